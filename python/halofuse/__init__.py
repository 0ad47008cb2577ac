"""Fused, differentiable image operators for PyTorch and NumPy, on CPU, CUDA and Metal.

Importing halofuse does not import torch.
"""

import importlib
import sys
from types import ModuleType

from halofuse import _launch  # noqa: F401
from halofuse._api.active_row import (
    ActiveRows,
    active_row_grad_input,
    active_row_grad_weight,
    active_row_linear,
)
from halofuse._api.conv import conv2d, integrated_conv
from halofuse._api.explain import Explanation, explain
from halofuse._api.filter import gaussian_blur, separable_filter
from halofuse._api.moments import ssim_from_moments
from halofuse._api.psnr import psnr
from halofuse._api.ssim import l1_ssim_loss, l1_ssim_loss_and_grad, ms_ssim, ssim, ssim3d
from halofuse._base import core as _core
from halofuse._base.backends import Backend, Backends, backends, force_kernels

# A pickle names a class or a function by its module, and those of 0.1.0 name these.
for _module in ("active_row", "conv", "filter", "moments", "psnr", "ssim"):
    sys.modules[f"{__name__}._{_module}"] = sys.modules[f"{__name__}._api.{_module}"]
sys.modules[f"{__name__}._backends"] = sys.modules[f"{__name__}._base.backends"]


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
    "Explanation",
    "active_row_grad_input",
    "active_row_grad_weight",
    "active_row_linear",
    "backends",
    "conv2d",
    "explain",
    "force_kernels",
    "gaussian_blur",
    "integrated_conv",
    "l1_ssim_loss",
    "l1_ssim_loss_and_grad",
    "ms_ssim",
    "psnr",
    "separable_filter",
    "ssim",
    "ssim3d",
    "ssim_from_moments",
]
