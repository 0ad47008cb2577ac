"""Separable filters as operators.

A filter is linear, so its backward pass is its adjoint, and the adjoint's is the filter.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from halofuse._base import core, operators
from halofuse._base.arguments import Padding
from halofuse._base.metrics import has_image_rank
from halofuse._base.operators import PADDINGS
from halofuse._base.plan import Plan
from halofuse._base.windows import Taps, natural_window, taps_of
from halofuse._torch import images, private
from halofuse._torch import tensors as library
from halofuse._torch.declared import Declared
from halofuse._torch.operator import Operator, Options, Tensors, Wanted, pullback
from halofuse._torch.registration import register

_named = operators.FILTER.named
_Y, _X, _Z = range(3)
_ONNX_MODES = {PADDINGS["zeros"]: "constant", **{PADDINGS[m]: m for m in ("reflect", "replicate")}}


def _axes(options: Any) -> tuple[int, ...]:
    """From the outermost. An axis goes by the place of its taps among the tensors of taps."""
    return (_Y, _X) if options.spatial_dims == 2 else (_Z, _Y, _X)


def _image_axis(options: Any, axis: int) -> int:
    return (-2, -1, -3)[axis] - int(options.channels_last)


def _image_shape(upstream: Tensor, taps: Tensors, options: Options) -> list[int]:
    shape, named = list(upstream.shape), _named(options)
    for axis in _axes(named) if named.padding == PADDINGS["valid"] else ():
        shape[_image_axis(named, axis)] += len(_taps_of(taps, named, axis)) - 1
    return shape


def _taps_of(taps: Tensors, options: Any, axis: int) -> Any:
    """A tensor, or numbers."""
    if taps[axis] is not None:
        return taps[axis]
    sigma, size, listed = (
        getattr(options, f"{o}_{'yxz'[axis]}") for o in ("sigma", "size", "taps")
    )
    return listed if sigma is None else taps_of(size or natural_window(sigma), sigma)


def _flops(result: Tensor, taps: Tensors, options: Options) -> int:
    named = _named(options)
    return 2 * result.numel() * sum(len(_taps_of(taps, named, axis)) for axis in _axes(named))


def _kernel_for_onnx(taps: Any, like: Tensor) -> Tensor:
    """A tap at a time, which the exporters fold: torch 2.11 cannot add a constant tensor to a
    program that has been exported already."""
    if isinstance(taps, Tensor):
        return taps.to(like.dtype)
    return torch.cat([torch.full((1,), t, dtype=like.dtype, device=like.device) for t in taps])


def _padded_for_onnx(batch: Tensor, radii: list[int], sides: list[int], padding: int) -> Tensor:
    """By one Pad. A side too short for a single reflection is indexed, and so fixed at its size."""
    if padding == PADDINGS["valid"]:
        return batch
    pads: list[int] = []
    for axis, (radius, side) in enumerate(zip(radii, sides, strict=True), 2):
        is_short = padding == PADDINGS["reflect"] and side <= radius
        if is_short:
            period = max(2 * side - 2, 1)
            phase = torch.arange(-radius, side + radius, device=batch.device).abs() % period
            batch = batch.index_select(axis, torch.minimum(phase, period - phase))
        pads = [0 if is_short else radius] * 2 + pads
    return F.pad(batch, pads, _ONNX_MODES[padding])


def _taps_gradient(
    image: Tensor, weights: Tensor, taps: Tensors, options: Options, axis: int
) -> Tensor:
    """The gradient of `sum(weights * filter(image))` by the taps of one axis."""
    dtype, named = library.arithmetic_dtype(weights), _named(options)
    image, weights = image.to(dtype), weights.to(dtype)
    others = (None if at == axis else own for at, own in enumerate(taps))
    (lines,) = FILTER((image, *others), named._replace(**{f"taps_{'yxz'[axis]}": (1.0,)}))
    along, size = _image_axis(named, axis), taps[axis].shape[0]
    lines = images.padded(lines, along, size // 2, named.padding)
    length = weights.shape[along]
    return torch.stack([(weights * lines.narrow(along, k, length)).sum() for k in range(size)])


def _taps_gradients(
    ctx: Any, image: Tensor, weights: Tensor, taps: Tensors, options: Options
) -> list[Tensor | None]:
    return [
        _taps_gradient(image, weights, taps, options, axis) if ctx.step.wanted[1 + axis] else None
        for axis in range(len(taps))
    ]


def _filter_batch(
    operator: Operator, batch: Tensors, options: Options, *more: Any
) -> Tensors | None:
    """Samples that share their taps are so many more images. `more` are last options."""
    (image, *taps), named, options = batch, _named(options), (*options, *more)
    is_image = has_image_rank(image.ndim - 1, named.spatial_dims, named.channels_last)
    if not is_image or any(t is not None and len(t) > 1 for t in taps):
        return None
    shared = [None if t is None else t[0] for t in taps]
    if image.ndim < named.spatial_dims + 3:
        return operator.dispatch((image, *shared), options)
    (result,) = operator.dispatch((image.flatten(0, 1), *shared), options)
    return (result.unflatten(0, image.shape[:2]),)


class Filter(Declared):
    def __init__(self) -> None:
        super().__init__(operators.FILTER)
        self.sources = 0, 1, 2, 3  # `backward` adds the taps' gradients.

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        for taps in tensors[1:]:  # The result's rule is for this many, so a graph must be.
            list(map(int, () if taps is None else taps.shape))
        return super().plan(tensors, options)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        x, named = tensors[0], _named(options)
        image = x.to(library.arithmetic_dtype(x))
        for axis in _axes(named):
            along, taps = _image_axis(named, axis), _taps_of(tensors[1:], named, axis)
            taps = taps.to(image.dtype).unbind() if isinstance(taps, Tensor) else taps
            size = len(taps)
            image = images.padded(image, along, size // 2, named.padding)
            length = image.shape[along] - size + 1
            image = sum(tap * image.narrow(along, k, length) for k, tap in enumerate(taps))
        return (image.to(x.dtype) if x.is_floating_point() else image,)

    def for_onnx(self, tensors: Tensors, options: Options) -> Tensors:
        """A depthwise convolution for each axis, which ties the graph to so many channels."""
        x, named = tensors[0], _named(options)
        image, rank = x if x.is_floating_point() else x.float(), named.spatial_dims
        # The TorchScript exporter writes a negative axis into a Transpose as it is.
        image = image.movedim(x.ndim - 1, x.ndim - 1 - rank) if named.channels_last else image
        batch = image[(None,) * (rank + 2 - x.ndim)]
        windows = [_taps_of(tensors[1:], named, axis) for axis in _axes(named)]
        with warnings.catch_warnings():  # The channels and the taps are meant to be constants.
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
            self.prepared(tensors, options)  # for its checks
            _, channels, *sides = library.spec(batch).shape
            radii = [len(taps) // 2 for taps in windows]
        batch = _padded_for_onnx(batch, radii, sides, named.padding)
        convolve = F.conv2d if rank == 2 else F.conv3d
        for axis, taps in enumerate(windows, 2):
            shape = [-1 if at == axis else 1 for at in range(rank + 2)]
            weight = (
                _kernel_for_onnx(taps, batch).reshape(shape).repeat(channels, *[1] * (rank + 1))
            )
            batch = convolve(batch, weight, groups=channels)
        image = batch[(0,) * (rank + 2 - x.ndim)]
        return (image.movedim(x.ndim - 1 - rank, x.ndim - 1) if named.channels_last else image,)

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return _flops(outputs[0], tensors[1:], options)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        return _filter_batch(self, batch, options)

    def saved(self, wanted: Wanted) -> Sequence[int | None]:
        """Only the taps' gradients need the image's values; its own needs just its layout."""
        return 0 if True in wanted[1:] else None, 1, 2, 3

    def backward_options(self, tensors: Tensors, options: Options, wanted: Wanted) -> Options:
        return *options, library.order_of(tensors[0])

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        saved, step, by_image = ctx.saved_tensors, ctx.step, None
        if step.wanted[0]:
            (by_image,) = _ADJOINT((upstreams[0], *saved[1:]), step.backward_options)
        return by_image, *_taps_gradients(ctx, saved[0], upstreams[0], saved[1:], step.options)


class Adjoint(Operator):
    """`order` is that of the result's axes in memory."""

    def __init__(self) -> None:
        fields = [*(field.partition("=")[0] for field in FILTER.fields), "int[] order"]
        super().__init__("separable_filter_adjoint", fields, FILTER.names, FILTER.sources, 1)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        (upstream, *taps), (*own, order) = tensors, options
        shape = _image_shape(upstream, tuple(taps), tuple(own))
        image = core.Layout(library.dtype_of(upstream), [*map(private.example_size, shape)])
        first, *others = (None if t is None else library.spec(t) for t in tensors)
        run = FILTER.signature.backward.native.prepare([first, image, *others], (*own, [1])).run
        return Plan(
            # The pass never looks at x, so any tensor can take its place.
            lambda upstream, *rest: run(upstream, upstream, *rest, None, None, None),
            library.allocator_in_order(upstream, upstream.dtype, shape, order),
        )

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        taps, options = tensors[1:], options[:-1]
        shape = _image_shape(tensors[0], taps, options)
        image = tensors[0].new_zeros(shape)
        return pullback(lambda t: FILTER.formula(t, options), (image, *taps), tensors[:1], [True])[
            :1
        ]

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return _flops(tensors[0], tensors[1:], options[:-1])

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        return _filter_batch(self, batch, options[:-1], ())

    def saved(self, wanted: Wanted) -> Sequence[int | None]:
        return FILTER.saved(wanted)

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        saved, options, upstream = ctx.saved_tensors, ctx.step.options[:-1], upstreams[0]
        by_image = FILTER((upstream, *saved[1:]), options)[0] if ctx.step.wanted[0] else None
        return by_image, *_taps_gradients(ctx, upstream, saved[0], saved[1:], options)


FILTER = register(Filter())
_ADJOINT = register(Adjoint())


def with_taps(x: Tensor, taps_y: Taps, taps_x: Taps, *, padding: Padding) -> Tensor:
    options = None, None, None, None, (*taps_y,), (*taps_x,), PADDINGS[padding], False
    result: Tensor = FILTER((x, None, None, None), (*options, 2, None, None, ()))[0]
    return result
