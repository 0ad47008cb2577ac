"""What `import fused_ssim_cuda` finds after `halofuse.compat.install()`."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("halofuse.compat.fused_ssim")
