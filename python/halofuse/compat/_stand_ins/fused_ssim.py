"""What `import fused_ssim` finds after `halofuse.compat.install()`."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("halofuse.compat.fused_ssim")
