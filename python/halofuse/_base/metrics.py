"""What frameworks with autodiff need of an image operator, from the roles of its arrays alone: how
`vmap`'s samples join into one call, and gradients for what kernels take as constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

from halofuse._base import core
from halofuse._base.operators import IMAGE, MASK_MODES, MEAN
from halofuse._base.plan import Arrays, Runner
from halofuse._base.signature import Options, Signature


class Library(Protocol):
    """What is not a method of both PyTorch's and JAX's arrays."""

    def dtype_of(self, array: Any, /) -> core.DType: ...
    def cast(self, array: Any, dtype: core.DType, /) -> Any: ...
    def detach(self, array: Any, /) -> Any: ...
    def broadcast_to(self, array: Any, shape: Sequence[int], /) -> Any: ...
    def grown(self, array: Any, fraction: Any, /) -> Any:
        """`array + array * fraction`; but what is not finite adds nothing, nor to a gradient."""


def has_image_rank(rank: int, spatial_rank: int, channels_last: bool) -> bool:
    return int(channels_last) <= rank - spatial_rank <= 2


def with_channels(weights: Any, axes: int, spatial_rank: int, channels_last: bool) -> Any:
    """Weights that have fewer axes than their images lack the one for the channels."""
    if weights.ndim == axes:
        return weights
    at = weights.ndim - (0 if channels_last else spatial_rank)
    return weights.reshape((*weights.shape[:at], 1, *weights.shape[at:]))


def as_factors(upstream: Any, result: Sequence[core.SizeRule], rank: int) -> Any:
    """As the function of this name in include/halofuse/rescale.h."""
    sizes = {rule.axis: size for rule, size in zip(result, upstream.shape, strict=True)}
    return upstream.reshape([sizes.get(axis, 1) for axis in range(rank)]) if result else upstream


def _hides(options: Any) -> bool:
    return bool(getattr(options, "mask_mode", None) == MASK_MODES["hide"])


def _fits(role: core.Role, array: Any, x: Any, spatial_rank: int) -> bool:
    is_batch = x.ndim == spatial_rank + 3
    if role is core.Role.image:
        return bool(array.shape[1:] == x.shape[1:])
    if role is core.Role.per_pixel:
        return array.ndim in (1 + spatial_rank, x.ndim - is_batch, x.ndim)
    if role is core.Role.per_image:
        return bool(
            math.prod(array.shape[1:]) == 1 or (is_batch and array.shape[1:] == x.shape[1:2])
        )
    return bool(array.shape[0] == 1)


def can_join(signature: Signature, batch: Arrays, options: Options) -> bool:
    """Whether `vmap`'s samples can be one call.

    Each array has a new first axis: of the batch's size, or of 1 if the samples share it. The
    samples have not been checked, and a bad one is left to a call of its own, which reports it.
    """
    if signature.roles[0] is not core.Role.image:
        return False
    x, named = batch[0], signature.named(options)
    rank = getattr(named, "spatial_dims", 2)
    is_masked = _hides(named) and batch[signature.places["mask"]] is not None
    if is_masked and named.reduction == MEAN and x.ndim == rank + 3 and x.shape[1] > 1:
        return False  # Such a mean pools its weights over the images.
    pairs = zip(signature.roles, batch, strict=True)
    return (
        has_image_rank(x.ndim - 1, rank, named.channels_last)
        and 0 not in x.shape
        and all(array is None or _fits(role, array, x, rank) for role, array in pairs)
    )


def as_more_images(
    library: Library, signature: Signature, size: int, batch: Arrays, options: Options, run: Runner
) -> Arrays:
    """Of samples that `can_join`: the outputs, from one `run(arrays, options)` on all images."""
    x, named = batch[0], signature.named(options)
    rank, is_last = getattr(named, "spatial_dims", 2), named.channels_last
    is_mean = getattr(named, "reduction", None) == MEAN
    count = x.shape[1] if x.ndim == rank + 3 else 1

    def merged(role: core.Role, array: Any) -> Any:
        if role is core.Role.other:
            return array[0]
        if role is core.Role.per_image:
            array = array.reshape((array.shape[0], -1))
        else:
            array = with_channels(array, x.ndim, rank, is_last)
            array = array[(slice(None), *(None,) * (rank + 3 - array.ndim))]
        own = array.shape[2:]
        return library.broadcast_to(array, (size, count, *own)).reshape((size * count, *own))

    def by_sample(at: int, output: Any) -> Any:
        shape = (count, *output.shape[1:])
        if output.ndim > 2:  # a map
            return output.reshape((size, *shape[1 - x.ndim :]))
        output = output.reshape((size, *shape))
        is_kept = at >= signature.outputs - signature.native.kept
        return output.mean(1) if is_mean and not is_kept else output

    pairs = zip(signature.roles, batch, strict=True)
    arrays = tuple(None if array is None else merged(role, array) for role, array in pairs)
    outputs = run(arrays, tuple(named._replace(reduction=IMAGE) if is_mean else named))
    return tuple(None if out is None else by_sample(at, out) for at, out in enumerate(outputs))


def restated(
    library: Library, signature: Signature, arrays: Arrays, options: Options, learns_mask: bool
) -> tuple[Arrays, Options] | None:
    """For a call whose mask, or else whose data range, is to get a gradient: an equal one in which
    that is part of the images; or None, for a mask that does not multiply them.

    A metric sees only `image / range`, which is `image * (detached / range) / detached`. That
    factor is exactly 1, so no pixel is rounded. An integer image that is read as a fraction of the
    range does not depend on it.
    """
    given, named = dict(zip(signature.names, arrays, strict=True)), signature.named(options)
    x, y, mask, ranges = (given[name] for name in ("x", "y", "mask", "data_range"))
    if learns_mask and (_hides(named) or not hasattr(named, "mask_mode")):
        return None
    units = core.pixel_units(library.dtype_of(x), library.dtype_of(y), named.data_range)
    span: Any = units.data_range
    if ranges is not None:
        span = library.cast(ranges, units.arithmetic).reshape((-1, *[1] * (x.ndim - 1)))

    def moved_in(image: Any, maximum: float | None) -> Any:
        if maximum and not learns_mask:
            return image
        image = library.cast(image, units.arithmetic)
        if not learns_mask:
            return library.grown(image, library.detach(span) / span - 1)
        factors = with_channels(mask, x.ndim, named.spatial_dims, named.channels_last)
        factors = library.broadcast_to(library.cast(factors, units.arithmetic), image.shape)
        return (image / maximum * span if maximum else image) * factors

    for name, role in zip(signature.names, signature.roles, strict=True):
        if role is core.Role.image and given[name] is not None:
            given[name] = moved_in(given[name], units.y_maximum if name == "y" else units.x_maximum)
    if learns_mask:
        given["mask"], named = None, named._replace(data_range=units.data_range)
    else:
        given["data_range"] = library.detach(ranges)
    return tuple(given.values()), tuple(named)
