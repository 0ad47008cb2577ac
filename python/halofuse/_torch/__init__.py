"""Everything that imports torch, apart from the public modules that subclass its classes.

The public functions reach a module here as an attribute, `_torch.ssim`. That imports it on first
use, costs nothing afterwards, and can be traced by `torch.compile`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from halofuse._torch import (
        active_row,
        conv,
        filter,
        integrated_conv,
        lncc,
        moments,
        psnr,
        ssim,
        ssim_derivatives,
        tensors,
    )

__all__ = [
    "active_row",
    "conv",
    "filter",
    "integrated_conv",
    "lncc",
    "moments",
    "psnr",
    "ssim",
    "ssim_derivatives",
    "tensors",
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register_all() -> None:
    """Each module registers its operators as it is imported."""
    for name in __all__:
        __getattr__(name)
