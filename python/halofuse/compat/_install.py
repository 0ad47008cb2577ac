"""Makes other libraries' import names lead to the drop-ins.

The names are modules in a folder on `sys.path`, rather than entries in `sys.modules`, so that
nothing is imported early and `multiprocessing` hands them on to the processes that it spawns.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_STAND_INS = Path(__file__).parent / "_stand_ins"
_RASTERISER = "diff_gaussian_rasterization._C"


def _replace_ssim_in(rasteriser: ModuleType) -> None:
    ours = importlib.import_module("halofuse.compat.gaussian_splatting")
    for name in ("fusedssim", "fusedssim_backward"):
        setattr(rasteriser, name, getattr(ours, name))


class _RasteriserLoader(Loader):
    def __init__(self, original: Loader) -> None:
        self._original = original

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._original.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        self._original.exec_module(module)
        _replace_ssim_in(module)


class _RasteriserFinder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != _RASTERISER:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(fullname, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _RasteriserLoader(spec.loader)
                return spec
        return None


_FINDER = _RasteriserFinder()


def install() -> None:
    """Make `fused_ssim`, `fused_ssim_cuda` and `pytorch_msssim` import as the drop-ins.

    They need not be installed. If `diff_gaussian_rasterization` is, `fusedssim` and
    `fusedssim_backward` in its `_C` are replaced too. Call this before importing any of them.
    """
    if str(_STAND_INS) not in sys.path:
        # The first entry stays the script's folder, which scripts rely on.
        sys.path.insert(0 if getattr(sys.flags, "safe_path", False) else 1, str(_STAND_INS))
    for name in sorted(path.stem for path in _STAND_INS.glob("*.py")):
        imported = sys.modules.get(name)
        if imported is not None and not imported.__name__.startswith("halofuse."):
            del sys.modules[name]
            message = f"install: {name} was imported earlier; code that holds it keeps the original"
            warnings.warn(message, stacklevel=2)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if _RASTERISER in sys.modules:
        _replace_ssim_in(sys.modules[_RASTERISER])
