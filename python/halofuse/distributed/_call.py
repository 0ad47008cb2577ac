"""What every sharded metric does, from its arguments to its DTensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from halofuse.distributed._agreement import agree, sharing_errors
from halofuse.distributed._dtensor import DTensor, Replicate, sharded_like
from halofuse.distributed._halo import Part
from halofuse.distributed._operands import check_unknown, checked, from_planar
from halofuse.distributed._shards import SPATIAL, Shards
from halofuse.distributed._units import check_units

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Results = Callable[[Part], Sequence[Tensor]]
"""A rank's results: the means that all ranks have, or its own box of each map."""


def _mesh_among(op: str, values: Iterable[object]) -> DeviceMesh | None:
    mesh = next((value.device_mesh for value in values if isinstance(value, DTensor)), None)
    if mesh is not None and mesh.get_coordinate() is None:
        raise ValueError(f"{op}: only the ranks of x's mesh may call it; got {mesh}")
    return mesh


def _evaluate_eagerly(
    op: str, x: Any, y: Any, given: Mapping[str, Any], results_of: Results
) -> list[DTensor]:
    with sharing_errors(_mesh_among(op, (x, y, *given.values()))):
        operands = checked(op, x, y, given)
    mesh = x.device_mesh
    held = agree(op, mesh, operands.facts, operands.x.shape)
    part = Part(operands, Shards(op, mesh, operands.split_by, operands.shape, held))
    check_units(op, mesh, operands, part.own.tensors.get("mask"))
    results = results_of(part)

    if operands.reduction != "none":
        everywhere = [Replicate()] * mesh.ndim
        return [
            DTensor.from_local(result.to(operands.dtype), mesh, everywhere, run_check=False)
            for result in results
        ]
    axes, margins = operands.axes, (*[0] * SPATIAL, *part.margins)
    sides = [side - 2 * margins[axis] for side, axis in zip(x.shape, axes, strict=True)]
    whole = torch.empty(sides, device="meta")
    return [sharded_like(x, from_planar(local, axes).contiguous(), whole) for local in results]


def _refuse_eagerly(
    op: str, images: Sequence[object], given: Mapping[str, object], known: Sequence[str]
) -> None:
    with sharing_errors(_mesh_among(op, (*images, *given.values()))):
        check_unknown(op, given, known)


# What a rank does depends on what the others tell it, which no graph can hold.
evaluate: Callable[..., list[DTensor]] = torch.compiler.disable(_evaluate_eagerly)
_refuse: Callable[..., None] = torch.compiler.disable(_refuse_eagerly)


def refusing_on_all_ranks(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Python would refuse an unknown keyword on one rank alone, and leave the others waiting."""
    op, known = function.__name__, ("x", "y", *(function.__kwdefaults__ or ()))

    @functools.wraps(function)
    def call(*images: Parameters.args, **given: Parameters.kwargs) -> Result:
        if unknown := [name for name in given if name not in known]:
            _refuse(op, images, given, known)
            for name in unknown:  # These are idle, as in `adjusted=None`.
                del given[name]
        return function(*images, **given)

    return call
