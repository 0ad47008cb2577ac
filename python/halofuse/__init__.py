"""Fused, differentiable image operators for PyTorch and NumPy, on CPU, CUDA and Metal.

Importing halofuse does not import torch.
"""

from halofuse import _core
from halofuse._backends import Backend, Backends, backends, force_kernels
from halofuse._ssim import l1_ssim_loss, ms_ssim, ssim, ssim3d

__version__: str = _core.version
__all__ = [
    "Backend",
    "Backends",
    "backends",
    "force_kernels",
    "l1_ssim_loss",
    "ms_ssim",
    "ssim",
    "ssim3d",
]
