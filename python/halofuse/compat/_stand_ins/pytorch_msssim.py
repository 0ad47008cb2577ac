"""What `import pytorch_msssim` finds after `halofuse.compat.install()`."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("halofuse.compat.pytorch_msssim")
sys.modules[f"{__name__}.ssim"] = sys.modules[__name__]  # where the original defines them
