"""What frameworks with autodiff need of an image operator, from the roles of its arrays alone: how
`vmap`'s samples join into one call, and gradients for what kernels take as constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

from halofuse._base import core, steps
from halofuse._base.operators import COLOURS, IMAGE, MASK_MODES, MEAN, eps_of
from halofuse._base.plan import Arrays, Runner
from halofuse._base.signature import Options, Signature
from halofuse._base.steps import with_channels


class Library(steps.Library, Protocol):
    def broadcast_to(self, array: Any, shape: Sequence[int], /) -> Any: ...
    def grown(self, array: Any, fraction: Any, /) -> Any:
        """`array + array * fraction`; but what is not finite adds nothing, nor to a gradient."""


def has_image_rank(rank: int, spatial_rank: int, channels_last: bool) -> bool:
    return int(channels_last) <= rank - spatial_rank <= 2


def as_factors(upstream: Any, result: Sequence[core.SizeRule], rank: int) -> Any:
    """As the function of this name in include/halofuse/rescale.h."""
    sizes = {rule.axis: size for rule, size in zip(result, upstream.shape, strict=True)}
    return upstream.reshape([sizes.get(axis, 1) for axis in range(rank)]) if result else upstream


def _has_mode(options: Any, *modes: str) -> bool:
    return getattr(options, "mask_mode", None) in [MASK_MODES[mode] for mode in modes]


def _is_picture(name: str, array: Any, x: Any) -> bool:
    return name == "background" and steps.is_image(array.ndim - 1, x.ndim - 1)


def _colour_shape(name: str, x: Any, spatial_rank: int, channels_last: bool) -> tuple[int, ...]:
    """Of one image's background colour, matrix or offset."""
    has_channels = x.ndim > 1 + spatial_rank
    channels = x.shape[-1 if channels_last else -1 - spatial_rank] if has_channels else 1
    return (channels,) * (1 + (name == "color_matrix"))


def _fits(
    name: str, role: core.Role, array: Any, x: Any, spatial_rank: int, channels_last: bool
) -> bool:
    is_batch = x.ndim == spatial_rank + 3
    if _is_picture(name, array, x):
        if array.ndim != x.ndim:
            return bool(is_batch and array.shape[1:] == x.shape[2:])
        return all(own in (1, size) for own, size in zip(array.shape[1:], x.shape[1:], strict=True))
    if name in COLOURS:
        one = _colour_shape(name, x, spatial_rank, channels_last)
        shared = [(), (1, *one)] if name == "background" else []
        return tuple(array.shape[1:]) in [one, (x.shape[1] if is_batch else 1, *one), *shared]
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
    is_masked = _has_mode(named, "hide", "select") and batch[signature.places["mask"]] is not None
    if is_masked and named.reduction == MEAN and x.ndim == rank + 3 and x.shape[1] > 1:
        return False  # Such a mean pools its weights over the images.
    each = zip(signature.names, signature.roles, batch, strict=True)
    return (
        has_image_rank(x.ndim - 1, rank, named.channels_last)
        and 0 not in x.shape
        and all(
            a is None or _fits(name, role, a, x, rank, named.channels_last)
            for name, role, a in each
        )
    )


def as_more_images(
    library: Library, signature: Signature, size: int, batch: Arrays, options: Options, run: Runner
) -> Arrays:
    """Of samples that `can_join`: the outputs, from one `run(arrays, options)` on all images."""
    x, named = batch[0], signature.named(options)
    rank, is_last = getattr(named, "spatial_dims", 2), named.channels_last
    is_mean = getattr(named, "reduction", None) == MEAN
    count = x.shape[1] if x.ndim == rank + 3 else 1

    def merged(name: str, role: core.Role, array: Any) -> Any:
        if name in COLOURS and not _is_picture(name, array, x):
            one = _colour_shape(name, x, rank, is_last)
            array = array[(slice(None), *(None,) * (2 + len(one) - array.ndim))]
            array = library.broadcast_to(array, (*array.shape[:2], *one))
        elif role is core.Role.other and name not in COLOURS:
            return array[0]
        elif role is core.Role.per_image:
            array = array.reshape((array.shape[0], -1))
        else:
            if role is core.Role.per_pixel:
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

    each = zip(signature.names, signature.roles, batch, strict=True)
    arrays = tuple(None if a is None else merged(name, role, a) for name, role, a in each)
    outputs = run(arrays, tuple(named._replace(reduction=IMAGE) if is_mean else named))
    return tuple(None if out is None else by_sample(at, out) for at, out in enumerate(outputs))


def in_units(
    library: steps.Library, image: Any, maximum: float | None, span: Any, dtype: core.DType
) -> Any:
    """An image as the kernels read it: see include/halofuse/pixel_units.h."""
    image = library.cast(image, dtype)
    return image / maximum * span if maximum else image


def restated(
    library: Library, signature: Signature, arrays: Arrays, options: Options, learns_mask: bool
) -> tuple[Arrays, Options] | None:
    """For a call whose mask, or else whose data range, is to get a gradient: an equal one in which
    that is part of the images; or None, for a mask that does more than multiply them.

    A metric sees only `image / range`, which is `image * (detached / range) / detached`. That
    factor is exactly 1, so no pixel is rounded. An integer image that is read as a fraction of the
    range does not depend on it. Any steps come before the mask, and so are taken here too.
    """
    given, named = dict(zip(signature.names, arrays, strict=True)), signature.named(options)
    x, y, mask, ranges = given["x"], given["y"], given["mask"], given.get("data_range")
    if learns_mask and not _has_mode(named, "multiply", "render"):
        return None
    has_range = "data_range" in given  # Without one, integers are read as they are stored.
    stated = named.data_range if has_range else None
    units = core.pixel_units(library.dtype_of(x), library.dtype_of(y), stated)
    span: Any = units.data_range
    if ranges is not None:
        span = library.cast(ranges, units.arithmetic).reshape((-1, *[1] * (x.ndim - 1)))

    has_steps = steps.has_steps(given, named)
    roles = zip(signature.names, signature.roles, strict=True)
    images = {}
    for name in [name for name, role in roles if role is core.Role.image]:
        maximum = (units.y_maximum if name == "y" else units.x_maximum) if has_range else None
        if given[name] is not None and (learns_mask or has_steps or not maximum):
            images[name] = in_units(library, given[name], maximum, span, units.arithmetic)
    if has_steps:
        images["x"], images["y"] = steps.after_steps(
            library, images["x"], images["y"], span, given, named
        )
        given, named = steps.without_steps(given, named)

    if not learns_mask:
        for name, image in images.items():
            given[name] = library.grown(image, library.detach(span) / span - 1)
        return tuple({**given, "data_range": library.detach(ranges)}.values()), tuple(named)
    factors = with_channels(mask, x.ndim, named.spatial_dims, named.channels_last)
    factors = library.broadcast_to(library.cast(factors, units.arithmetic), x.shape)
    for name, image in images.items():
        given[name] = image if name == "y" and _has_mode(named, "render") else image * factors
    # What the caller left out is now stated, so that the products' values are not judged.
    named = named._replace(
        **{"data_range": units.data_range} if has_range else {"eps": eps_of(named)}
    )
    return tuple({**given, "mask": None}.values()), tuple(named)
