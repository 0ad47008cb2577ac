"""Holds the whole of a sharded pair of images to the rules for their units.

No rank may judge by its own shard: that may be black or dark, and one that raised alone would leave
the others waiting. So ranks report their levels, and all judge the total. As in one process, a grid
of pixels may clear a call on the CPU, and a GPU's are all looked at until a call has passed.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from halofuse._base import core
from halofuse._torch.tensors import spec
from halofuse.distributed._agreement import gather
from halofuse.distributed._operands import Operands
from halofuse.distributed._shards import SPATIAL

_GRID = 16
_NONE = (math.inf, -math.inf, 0.0, 0.0)
_passed_on_a_gpu: set[tuple[object, ...]] = set()


def _levels_of(image: Tensor, mask: Tensor | None, dtype: torch.dtype) -> Sequence[float]:
    image = image.detach().to(dtype)
    values = image[image.isfinite() if mask is None else image.isfinite() & (mask != 0)]
    if len(values) == 0:
        return _NONE
    return [*torch.stack((*values.aminmax(), values.sum())).tolist(), len(values)]


def _total(parts: Sequence[Sequence[float]]) -> core.Levels:
    least, most, sums, counts = zip(_NONE, *parts, strict=True)
    return core.Levels(min(least), max(most), sum(sums), sum(counts))


def check_units(op: str, mesh: DeviceMesh, operands: Operands, mask: Tensor | None) -> None:
    """Every rank of the mesh calls this, with the mask of its own shard."""
    x, y, is_correlation = operands.x, operands.y, "eps" in operands.given
    scale = operands.given["eps" if is_correlation else "data_range"]
    dtypes = spec(x).dtype, spec(y).dtype
    kind = op, mesh, operands.shape, dtypes, scale is None
    are_floats = x.is_floating_point() and y.is_floating_point()
    if ((are_floats or is_correlation) and scale is not None) or kind in _passed_on_a_gpu:
        return
    ranges = sorted(set(scale.flatten().tolist())) if isinstance(scale, Tensor) else [scale]

    def check(steps: Sequence[int]) -> None:
        picked: tuple[slice, ...] = tuple(slice(None, None, step) for step in steps)
        weights = None if mask is None else mask[picked]
        own = [_levels_of(image[picked], weights, operands.dtype) for image in (x, y)]
        reported = [report["levels"] for report in gather(mesh, {"levels": own})]
        of_x, of_y = map(_total, zip(*reported, strict=True))
        if is_correlation:
            return core.check_default_eps(op, *dtypes, of_x, of_y)
        for data_range in ranges:
            core.check_units(op, *dtypes, data_range, of_x, of_y)

    if x.is_cpu:
        with contextlib.suppress(ValueError):
            return check([1] * SPATIAL + [side // _GRID | 1 for side in x.shape[SPATIAL:]])
    check([1] * x.ndim)
    if not x.is_cpu:
        _passed_on_a_gpu.add(kind)
