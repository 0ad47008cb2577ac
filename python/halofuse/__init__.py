"""Fused, differentiable image operators for PyTorch, JAX, CuPy and NumPy.

Importing halofuse imports no framework.
"""

import importlib
import os
from types import ModuleType

from halofuse import _launch, _migrations  # noqa: F401
from halofuse._api import small_cases as _small_cases  # noqa: F401
from halofuse._api.active_row import (
    ActiveRows,
    active_row_grad_input,
    active_row_grad_weight,
    active_row_linear,
)
from halofuse._api.conv import conv2d, integrated_conv
from halofuse._api.explain import Explanation, explain
from halofuse._api.filter import gaussian_blur, separable_filter
from halofuse._api.lncc import lncc, lncc3d
from halofuse._api.loss import l1_ssim_loss, l1_ssim_loss_and_grad
from halofuse._api.moments import ssim_from_moments
from halofuse._api.psnr import psnr
from halofuse._api.ssim import ms_ssim, ssim, ssim3d
from halofuse._base import core as _core
from halofuse._base.backends import Backend, Backends, backends, force_kernels

_migrations.alias_modules()


def __getattr__(name: str) -> ModuleType:
    """`halofuse.nn` and its like import torch, so they are loaded on first use."""
    if name in ("compat", "distributed", "nn", "optim"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__: str = _core.version
cmake_prefix_path: str = os.path.dirname(_core.__file__)
"""Where CMake's `find_package` finds the C++ library and its headers."""
__all__ = [
    "ActiveRows",
    "Backend",
    "Backends",
    "Explanation",
    "active_row_grad_input",
    "active_row_grad_weight",
    "active_row_linear",
    "backends",
    "cmake_prefix_path",
    "conv2d",
    "explain",
    "force_kernels",
    "gaussian_blur",
    "integrated_conv",
    "l1_ssim_loss",
    "l1_ssim_loss_and_grad",
    "lncc",
    "lncc3d",
    "ms_ssim",
    "psnr",
    "separable_filter",
    "ssim",
    "ssim3d",
    "ssim_from_moments",
]

# A pickle names a function or a class by its module, and must not depend on the private ones.
for _name in set(__all__) - {"ActiveRows", "cmake_prefix_path"}:
    globals()[_name].__module__ = __name__
