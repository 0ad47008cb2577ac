"""Checks one rank's arguments to a sharded metric, and states them as local (N, C, ...) views."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat, TypeGuard

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

import halofuse
from halofuse._base import arguments as _arguments
from halofuse._base import core
from halofuse._base.operators import LNCC_EPS, bounds_of, spatial_rank_of
from halofuse._base.windows import sigma_of, sizes_of, window_of
from halofuse._torch.tensors import spec
from halofuse.distributed._dtensor import DTensor, Replicate, Shard, shard_of
from halofuse.distributed._shards import BATCH, CHANNEL, SPATIAL, axis_names

Axes = tuple[int, ...]
"""For each dimension of a caller's tensor, which axis of the view it is. The width is highest."""

# The loss's arguments that shards cannot take, and what serves in their place.
_REFUSED = {
    "adjusted": "add two calls, with an ssim_weight of 0 and of 1",
    "adjust_luminance": "gather the images for halofuse.l1_ssim_loss",
    "return_map": "call ssim with reduction='none'",
    **dict.fromkeys(("alpha", "target_alpha", "background"), "composite the images first"),
    **dict.fromkeys(("color_matrix", "color_offset"), "correct the colours of x first"),
    "multiscale": "gather the images for halofuse.l1_ssim_loss",
}


def planar_shape(shape: Sequence[int], axes: Axes) -> tuple[int, ...]:
    return tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in range(max(axes) + 1))


def to_planar(tensor: Tensor, axes: Axes) -> Tensor:
    ordered = tensor.permute([axes.index(axis) for axis in sorted(axes)])
    return ordered.view(planar_shape(tensor.shape, axes))


def from_planar(tensor: Tensor, axes: Axes) -> Tensor:
    ordered = tensor.view(tensor.shape[-len(axes) :])
    return ordered.permute([sorted(axes).index(axis) for axis in axes])


def is_for_each_image(span: object) -> TypeGuard[Tensor]:
    return isinstance(span, Tensor) and span.ndim == 1 and len(span) != 1


def for_images(options: Mapping[str, Any], images: range) -> dict[str, Any]:
    """The options of a call on some of the batch."""
    if is_for_each_image(span := options.get("data_range")):
        return {**options, "data_range": span[images.start : images.stop]}
    return dict(options)


@dataclasses.dataclass
class Weights:
    """A mask or a pixel_weight."""

    local: Tensor  # whole along the axes that are not in `split_by`
    split_by: dict[int, int]


@dataclasses.dataclass
class Operands:
    x: Tensor
    y: Tensor
    weights: dict[str, Weights]  # those that were given, by name
    axes: Axes
    shape: tuple[int, ...]  # of the whole batch
    split_by: dict[int, int]
    options: dict[str, Any]  # for the views: all but the weights and the reduction
    given: Mapping[str, Any]  # the same, before a data_range or eps that is None gets its default
    reduction: str
    radii: tuple[int, ...]  # of the window, along each spatial axis
    dtype: torch.dtype  # of the result
    facts: dict[str, object]  # what all ranks must agree on


def _axes_of(op: str, shape: Sequence[int], channel_axis: object, spatial_rank: int) -> Axes:
    is_last = _arguments.channels_last(op, channel_axis, shape, spatial_rank)
    if len(shape) - spatial_rank not in ((1, 2) if is_last else (0, 1, 2)):
        sides = ", ".join("DHW"[-spatial_rank:])
        first = f"({sides}), (C, {sides}) or (N, C, {sides})"
        forms = f"({sides}, C) or (N, {sides}, C)" if is_last else first
        raise ValueError(f"{op}: x must be {forms}; got {tuple(shape)}")
    spatial = range(SPATIAL, SPATIAL + spatial_rank)
    return ((BATCH, *spatial, CHANNEL) if is_last else (BATCH, CHANNEL, *spatial))[-len(shape) :]


def _names_of(axes: Axes) -> str:
    names = axis_names(max(axes) + 1 - SPATIAL)
    return ", ".join(names[axis] for axis in axes)


def _split_of(op: str, name: str, tensor: object, axes: Axes, mesh: DeviceMesh) -> dict[int, int]:
    """For each axis that is sharded, the dimension of the mesh that shards it."""
    if not isinstance(tensor, DTensor):
        return {}
    if tensor.device_mesh != mesh:
        raise ValueError(f"{op}: {name} must be on the mesh of x, {mesh}; got {tensor.device_mesh}")
    split_by: dict[int, int] = {}
    width = max(axes)
    for dim, placement in enumerate(tensor.placements):
        if isinstance(placement, Replicate):
            continue
        if type(placement) is not Shard or axes[placement.dim] in (width, *split_by):
            *others, last, _ = axis_names(width + 1 - SPATIAL)
            raise ValueError(
                f"{op}: {name} must be replicated, or sharded on its {', '.join(others)} or "
                f"{last}, each by one dimension of the mesh; got {tensor.placements} for the axes "
                f"({_names_of(axes)})"
            )
        split_by[axes[placement.dim]] = dim
    return split_by


def _weights_of(op: str, name: str, given: object, x: DTensor, axes: Axes) -> Weights:
    if not isinstance(given, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor; got {_arguments.type_name(given)}")
    shape, own = planar_shape(x.shape, axes), planar_shape(x.to_local().shape, axes)
    sides = shape[SPATIAL:]
    broadcasts = given.ndim == x.ndim and all(
        size in (1, full) for size, full in zip(given.shape, x.shape, strict=True)
    )
    lacks_channels = BATCH in axes and given.shape in ((1, *sides), (shape[BATCH], *sides))
    if not (given.shape == sides or broadcasts or lacks_channels):
        raise ValueError(
            f"{op}: {name} must have the shape {sides}, that beside the batch, or {x.ndim} axes "
            f"that broadcast to {tuple(x.shape)}, and be a DTensor if it is sharded; "
            f"got {tuple(given.shape)}"
        )
    its_axes = axes if broadcasts else (BATCH, *range(SPATIAL, len(shape)))[-given.ndim :]
    split_by = _split_of(op, name, given, its_axes, x.device_mesh)
    shard = shard_of(given) if isinstance(given, DTensor) else given
    local, whole = to_planar(shard, its_axes), planar_shape(given.shape, its_axes)
    expected = tuple(own[axis] if axis in split_by else size for axis, size in enumerate(whole))
    if (
        not split_by.items() <= _split_of(op, "x", x, axes, x.device_mesh).items()
        or any(whole[axis] != shape[axis] for axis in split_by)
        or local.shape != expected
    ):
        raise ValueError(
            f"{op}: along each axis, {name} must be replicated, or sharded as x is, {x.placements} "
            f"with a shard of {tuple(x.to_local().shape)}; got {getattr(given, 'placements', ())} "
            f"with a shard of {tuple(shard.shape)}"
        )
    return Weights(local, split_by)


def _check_pair(op: str, x: object, y: object) -> tuple[DTensor, DTensor]:
    if not (isinstance(x, DTensor) and isinstance(y, DTensor)):
        name, value = ("y", y) if isinstance(x, DTensor) else ("x", x)
        raise TypeError(
            f"{op}: {name} must be a DTensor; got {_arguments.type_name(value)}. "
            f"halofuse.{op} takes tensors that are not sharded"
        )
    for what, ours, theirs in (
        ("shape", tuple(x.shape), tuple(y.shape)),
        ("mesh", x.device_mesh, y.device_mesh),
        ("placements", x.placements, y.placements),
        ("local shape", tuple(x.to_local().shape), tuple(y.to_local().shape)),
    ):
        if ours != theirs:
            raise ValueError(f"{op}: y must have the {what} of x, {ours}; got {theirs}")
    return x, y


def check_unknown(op: str, given: Mapping[str, object], known: Sequence[str]) -> None:
    """Only what the unsharded loss takes may be given besides, and only as None or False."""
    for name, value in given.items():
        if op == "l1_ssim_loss" and name in _REFUSED:
            if value is not None and value is not False:
                raise ValueError(f"{op}: sharded images cannot take {name}; {_REFUSED[name]}")
        elif name not in known:
            raise TypeError(
                f"{op}: got the unexpected argument {name!r}; it takes {', '.join(known)}"
            )


def _options_of(op: str, given: Mapping[str, object]) -> dict[str, Any]:
    options = dict(given)
    if op == "l1_ssim_loss" and options["mask_mode"] == "select":
        raise ValueError(
            f"{op}: sharded images cannot take mask_mode='select'; add two calls, one under 'hide' "
            f"with an ssim_weight of 0 and one under 'multiply' with an ssim_weight of 1"
        )
    if "clamp" in options:
        bounds = bounds_of(op, options["clamp"])
        options["clamp"] = bounds or bounds is not None
    if op.endswith("3d"):
        _arguments.check_volumes(op, given["spatial_dims"])
    options["spatial_dims"] = spatial_rank_of(op, options)
    return options


def _range_of(op: str, span: object, images: int) -> object:
    if isinstance(span, DTensor):
        if not all(isinstance(placement, Replicate) for placement in span.placements):
            raise ValueError(f"{op}: data_range must be replicated; got {span.placements}")
        span = span.to_local()
    if is_for_each_image(span) and len(span) != images:
        raise ValueError(
            f"{op}: data_range must be a scalar, or ({images},) with a range for each image of "
            f"the whole batch; got {tuple(span.shape)}"
        )
    return span


def _summary(value: object) -> object:
    """Equal numbers read the same, whatever their types."""
    if isinstance(value, Tensor):
        return (*value.shape, value.dtype)
    return float(value) if isinstance(value, SupportsFloat) else value


def _with_defaults(options: Mapping[str, Any], x: Tensor, y: Tensor) -> dict[str, Any]:
    """With these left out, the single-process function would judge a shard's values by itself."""
    units = core.pixel_units(spec(x).dtype, spec(y).dtype)
    defaults = {"data_range": units.data_range, "eps": LNCC_EPS}
    return {name: defaults.get(name) if value is None else value for name, value in options.items()}


def checked(op: str, x: object, y: object, given: Mapping[str, object]) -> Operands:
    x, y = _check_pair(op, x, y)
    mesh = x.device_mesh
    options = _options_of(op, given)
    reduction = options.pop("reduction")
    _arguments.check_constant(op, "mask", options["mask"], "multiply the images by it")
    _arguments.check_constant(
        op, "data_range", options.get("data_range"), "divide the images by it"
    )
    spatial_rank = options["spatial_dims"]
    axes = _axes_of(op, x.shape, options["channel_axis"], spatial_rank)
    shape, split_by = planar_shape(x.shape, axes), _split_of(op, "x", x, axes, mesh)
    local_x, local_y = (to_planar(shard_of(image), axes) for image in (x, y))
    named = {name: options.pop(name, None) for name in ("mask", "pixel_weight")}
    weights = {
        name: _weights_of(op, name, t, x, axes) for name, t in named.items() if t is not None
    }
    if "data_range" in options:
        options["data_range"] = _range_of(op, options["data_range"], shape[BATCH])
    options["window"] = window_of(op, options["window"], spatial_rank)
    options["sigma"] = sigma_of(op, options["sigma"], spatial_rank)
    options["channel_axis"] = CHANNEL

    # A batch of no images gets all the checks of the single-process function, at no cost.
    nothing = (0, *shape[CHANNEL:])
    result = getattr(halofuse, op)(
        local_x.new_empty(nothing),
        local_y.new_empty(nothing),
        **{name: each.local.new_empty(nothing) for name, each in weights.items()},
        reduction=reduction,
        **for_images(options, range(0)),
    )
    for group in (mesh.get_group(dim) for axis, dim in split_by.items() if axis >= SPATIAL):
        if local_x.is_cuda and group.size() > 1 and "cuda:gloo" in dist.get_backend_config(group):
            raise ValueError(f"{op}: rows on a GPU need NCCL to travel; got a gloo group")

    if options["padding"] == "same":
        options["padding"] = "zeros"
    learned = [name for name, each in weights.items() if each.local.requires_grad]
    facts = {
        "the function": op,  # It decides which facts follow, and so must be compared first.
        "the mesh": mesh.mesh.tolist(),
        "the shape of x": tuple(x.shape),
        "the placements of x": x.placements,
        "spatial_dims": spatial_rank,  # It changes the axes too, and so must be compared first.
        "channel_axis": _names_of(axes),
        "the dtypes of x and y": (x.dtype, y.dtype),
        **{f"the shape and dtype of {name}": _summary(tensor) for name, tensor in named.items()},
        "reduction": reduction,
        **{name: _summary(value) for name, value in options.items() if name != "channel_axis"},
        # Only the backward passes of a map, and of weights that ranks share, need other ranks.
        "requires_grad": reduction == "none" and (local_x.requires_grad or local_y.requires_grad),
        "the placements of a pixel_weight that requires_grad": [
            sorted(weights[name].split_by.items()) for name in learned
        ],
    }
    return Operands(
        x=local_x,
        y=local_y,
        weights=weights,
        axes=axes,
        shape=shape,
        split_by=split_by,
        options=_with_defaults(options, local_x, local_y),
        given=options,
        reduction=reduction,
        radii=tuple(size // 2 for size in sizes_of(options["window"], spatial_rank)),
        dtype=(result[0] if options.get("return_terms") else result).dtype,
        facts=facts,
    )
