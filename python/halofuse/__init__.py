"""Fused, differentiable image operators for PyTorch and NumPy, on CPU, CUDA and Metal.

Importing halofuse does not import torch.
"""

import importlib
from types import ModuleType

from halofuse import _core
from halofuse._active_row import (
    ActiveRows,
    active_row_grad_input,
    active_row_grad_weight,
    active_row_linear,
)
from halofuse._backends import Backend, Backends, backends, force_kernels
from halofuse._conv import conv2d, integrated_conv
from halofuse._filter import gaussian_blur, separable_filter
from halofuse._moments import ssim_from_moments
from halofuse._psnr import psnr
from halofuse._ssim import l1_ssim_loss, ms_ssim, ssim, ssim3d


def __getattr__(name: str) -> ModuleType:
    """`halofuse.nn` and its like import torch, so they are loaded on first use."""
    if name in ("compat", "distributed", "nn", "optim"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__: str = _core.version
__all__ = [
    "ActiveRows",
    "Backend",
    "Backends",
    "active_row_grad_input",
    "active_row_grad_weight",
    "active_row_linear",
    "backends",
    "conv2d",
    "force_kernels",
    "gaussian_blur",
    "integrated_conv",
    "l1_ssim_loss",
    "ms_ssim",
    "psnr",
    "separable_filter",
    "ssim",
    "ssim3d",
    "ssim_from_moments",
]
