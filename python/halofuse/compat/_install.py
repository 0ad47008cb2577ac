"""Makes other libraries' import names lead to the drop-ins.

The names are modules in a folder on `sys.path`, rather than entries in `sys.modules`, so that
nothing is imported early and `multiprocessing` hands them on to the processes that it spawns.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

from halofuse.compat import _hooks

_STAND_INS = Path(__file__).parent / "_stand_ins"
RASTERISER = "diff_gaussian_rasterization._C"
WITH_CLASSES = (
    "monai.losses.image_dissimilarity",
    "monai.metrics.regression",
    "neurite.nn.modules",
    "voxelmorph.torch.losses",
)


def _replace_ssim_in(rasteriser: ModuleType) -> None:
    ours = importlib.import_module("halofuse.compat.gaussian_splatting")
    for name in ("fusedssim", "fusedssim_backward"):
        setattr(rasteriser, name, getattr(ours, name))


def _replace_methods_in(module: ModuleType) -> None:
    from halofuse.compat import _methods

    _methods.replace_in(module)


def stand_ins() -> list[str]:
    return sorted(path.stem for path in _STAND_INS.glob("*.py"))


def install() -> None:
    """Make `fused_ssim`, `fused_ssim_cuda`, `fused_lncc` and `pytorch_msssim` import as drop-ins.

    They need not be installed. If `diff_gaussian_rasterization` is, `fusedssim` and
    `fusedssim_backward` in its `_C` are replaced too. Call this before importing any of them.

    MONAI's and VoxelMorph's own classes for local correlation and SSIM then run halofuse's kernels.
    """
    if str(_STAND_INS) not in sys.path:
        # The first entry stays the script's folder, which scripts rely on.
        sys.path.insert(0 if getattr(sys.flags, "safe_path", False) else 1, str(_STAND_INS))
    for name in stand_ins():
        imported = sys.modules.get(name)
        if imported is not None and not imported.__name__.startswith("halofuse."):
            del sys.modules[name]
            message = f"install: {name} was imported earlier; code that holds it keeps the original"
            warnings.warn(message, stacklevel=2)
    _hooks.after_import(RASTERISER, _replace_ssim_in)
    for name in WITH_CLASSES:
        _hooks.after_import(name, _replace_methods_in)
