"""SSIM and the L1 + SSIM loss, of images or volumes that are sharded across ranks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

import halofuse
from halofuse._api.loss import PixelLoss
from halofuse._api.ssim import Clamp, MaskMode, Reduction
from halofuse._base.arguments import Padding
from halofuse.distributed._agreement import agree, sharing_errors
from halofuse.distributed._dtensor import DTensor, Replicate, sharded_like
from halofuse.distributed._halo import Part
from halofuse.distributed._operands import check_unknown, checked, from_planar
from halofuse.distributed._shards import SPATIAL, Shards
from halofuse.distributed._units import check_units

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _mesh_among(op: str, values: Iterable[object]) -> DeviceMesh | None:
    mesh = next((value.device_mesh for value in values if isinstance(value, DTensor)), None)
    if mesh is not None and mesh.get_coordinate() is None:
        raise ValueError(f"{op}: only the ranks of x's mesh may call it; got {mesh}")
    return mesh


def _evaluate_eagerly(
    op: str, x: Any, y: Any, given: Mapping[str, Any], ssim_weight: float, with_terms: bool
) -> list[DTensor]:
    with sharing_errors(_mesh_among(op, (x, y, *given.values()))):
        operands = checked(op, x, y, given, ssim_weight)
        facts = {**operands.facts, "return_terms": bool(with_terms)}
    mesh = x.device_mesh
    held = agree(op, mesh, facts, operands.x.shape)
    part = Part(operands, Shards(op, mesh, operands.split_by, operands.shape, held))
    check_units(op, mesh, operands, part.own.mask)
    is_loss = op == "l1_ssim_loss"

    if operands.reduction != "none":
        loss, *terms = part.reduced(float(ssim_weight), with_terms or ssim_weight < 1)
        results = [loss, *terms] if with_terms else [loss if is_loss else 1 - loss]
        everywhere = [Replicate()] * mesh.ndim
        return [
            DTensor.from_local(result.to(operands.dtype), mesh, everywhere, run_check=False)
            for result in results
        ]

    def evaluate(*images: Tensor, **options: Any) -> Sequence[Tensor]:
        if not is_loss:
            return [halofuse.ssim(*images, **options)]
        if not with_terms:
            return [halofuse.l1_ssim_loss(*images, ssim_weight=ssim_weight, **options)]
        return [
            *halofuse.l1_ssim_loss(*images, ssim_weight=ssim_weight, return_terms=True, **options)
        ]

    axes = operands.axes
    sides = [n - 2 * part.margin * (axis >= SPATIAL) for n, axis in zip(x.shape, axes, strict=True)]
    whole = torch.empty(sides, device="meta")
    maps = part.maps(evaluate, 3 if with_terms else 1)
    return [sharded_like(x, from_planar(local, axes).contiguous(), whole) for local in maps]


def _refuse_eagerly(
    op: str, images: Sequence[object], given: Mapping[str, object], known: Sequence[str]
) -> None:
    with sharing_errors(_mesh_among(op, (*images, *given.values()))):
        check_unknown(op, given, known)


# What a rank does depends on what the others tell it, which no graph can hold.
_evaluate: Callable[..., list[DTensor]] = torch.compiler.disable(_evaluate_eagerly)
_refuse: Callable[..., None] = torch.compiler.disable(_refuse_eagerly)


def _refusing_on_all_ranks(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Python would refuse an unknown keyword on one rank alone, and leave the others waiting."""
    op, known = function.__name__, ("x", "y", *(function.__kwdefaults__ or ()))

    @functools.wraps(function)
    def call(*images: Parameters.args, **given: Parameters.kwargs) -> Result:
        if unknown := [name for name in given if name not in known]:
            _refuse(op, images, given, known)
            for name in unknown:  # These are idle, as in `pixel_weight=None`.
                del given[name]
        return function(*images, **given)

    return call


@_refusing_on_all_ranks
def ssim(
    x: DTensor,
    y: DTensor,
    *,
    data_range: float | Tensor | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Tensor | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> DTensor:
    """`halofuse.ssim` of sharded images. Every rank of their mesh must call it.

    Args:
        x: Sharded on any of its batch, channels and height, evenly or not; with
            `spatial_dims=3`, on its depth too.
        y: Sharded as x is.
        mask: Along each axis, sharded as x is or whole; a plain tensor counts as replicated. The
            other arguments are those of `halofuse.ssim`, the same on every rank.

    Returns:
        A replicated result, or for `reduction="none"` a map with the placements of x.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> x = distribute_tensor(torch.rand(3, 64, 64), mesh, [Shard(1)])
        >>> halofuse.distributed.ssim(x, x).to_local().item()
        1.0
    """
    options = {
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "mask_mode": mask_mode,
        "clamp": clamp,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    return _evaluate("ssim", x, y, options, 1.0, False)[0]


@_refusing_on_all_ranks
def ssim3d(
    x: DTensor,
    y: DTensor,
    *,
    data_range: float | Tensor | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Tensor | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 3,
) -> DTensor:
    """`halofuse.ssim3d` of sharded volumes. Every rank of their mesh must call it.

    Args:
        x: Sharded on any of its batch, channels, depth and height, evenly or not. The other
            arguments, and the result, are as for `halofuse.distributed.ssim`.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> scan = distribute_tensor(torch.rand(24, 16, 16), mesh, [Shard(0)])
        >>> scores = halofuse.distributed.ssim3d(scan, scan / 2, window=7, reduction="none")
        >>> tuple(scores.shape), scores.placements
        ((18, 10, 10), (Shard(dim=0),))
    """
    options = {
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "mask_mode": mask_mode,
        "clamp": clamp,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    return _evaluate("ssim3d", x, y, options, 1.0, False)[0]


@_refusing_on_all_ranks
def l1_ssim_loss(
    x: DTensor,
    y: DTensor,
    *,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    pixel_loss: PixelLoss = "l1",
    pixel_eps: float = 1e-3,
    data_range: float | Tensor | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Tensor | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Any:
    """`halofuse.l1_ssim_loss` of images or volumes, sharded as for `halofuse.distributed.ssim`. Any
    other option of that function gets an error that says what to do instead.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> x, y = (distribute_tensor(torch.rand(3, 64, 64), mesh, [Shard(1)]) for _ in range(2))
        >>> halofuse.distributed.l1_ssim_loss(x.requires_grad_(), y, padding="zeros").backward()
        >>> x.grad.placements
        (Shard(dim=1),)
    """
    options = {
        "pixel_loss": pixel_loss,
        "pixel_eps": pixel_eps,
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "mask_mode": mask_mode,
        "clamp": clamp,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    results = _evaluate("l1_ssim_loss", x, y, options, ssim_weight, return_terms)
    return tuple(results) if return_terms else results[0]
