"""Separable filters as operators.

A filter is linear, so its backward pass is its adjoint, and the adjoint's is the filter.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halofuse import _filter_plan, _windows
from halofuse._arguments import PADDINGS
from halofuse._filter_plan import Plan, plan_for
from halofuse._torch import images
from halofuse._torch.call import TorchCall, order_of
from halofuse._torch.operator import Operator, Options, Tensors, pullback, replaced

_named = _filter_plan.Options._make
_VALID = PADDINGS["valid"]


def _image_axis(options: _filter_plan.Options, axis: int) -> int:
    """For the filter's axis 0 (y) or 1 (x)."""
    return axis - (3 if options.channels_last else 2)


def _window(options: Options, axis: int) -> Options:
    """Its sigma, size and taps."""
    return options[axis:6:2]


def _size(options: _filter_plan.Options, taps: Tensors, axis: int) -> int:
    sigma, size, listed = _window(options, axis)
    count: int = len(listed) if taps[axis] is None else taps[axis].shape[0]
    return count if sigma is None else size or _windows.natural_window(sigma)


def _image_shape(result_shape: tuple[int, ...], taps: Tensors, options: Options) -> tuple[int, ...]:
    if options[6] != _VALID:
        return result_shape
    named, shape = _named(options), list(result_shape)
    for axis in range(2):
        shape[_image_axis(named, axis)] += _size(named, taps, axis) - 1
    return tuple(shape)


def _with_stand_ins(call: TorchCall, taps: Tensors, options: Options) -> Options:
    """Taps that are tensors are planned as that many zeros."""
    if taps[0] is None and taps[1] is None:
        return options
    pairs = zip(taps, options[4:6], strict=True)
    listed = (known if t is None else (0.0,) * call.spec(t)[1][0] for t, known in pairs)
    return *options[:4], *listed, *options[6:]


def _taps_gradient(
    call: TorchCall, image: Tensor, weights: Tensor, taps: Tensors, options: Options, axis: int
) -> Tensor:
    """The gradient of `sum(weights * filter(image))` by the taps of one axis."""
    dtype, named = torch.promote_types(weights.dtype, torch.float32), _named(options)
    image, weights = image.to(dtype), weights.to(dtype)
    if axis == 0:
        (lines,) = FILTER.apply(call, (image, None, taps[1]), named._replace(taps_y=(1.0,)))
    else:
        (lines,) = FILTER.apply(call, (image, taps[0], None), named._replace(taps_x=(1.0,)))
    along, size = _image_axis(named, axis), taps[axis].shape[0]
    lines = images.padded(lines, along, size // 2, named.padding)
    length = weights.shape[along]
    return torch.stack([(weights * lines.narrow(along, k, length)).sum() for k in range(size)])


def _taps_gradients(
    ctx: Any, call: TorchCall, image: Tensor, weights: Tensor, taps: Tensors, options: Options
) -> list[Tensor | None]:
    return [
        _taps_gradient(call, image, weights, taps, options, axis) if ctx.wanted[1 + axis] else None
        for axis in range(2)
    ]


def _filter_batch(operator: Operator, batch: Tensors, options: Options) -> Tensors | None:
    """Samples that share their taps are so many more images."""
    image, *taps = batch
    is_image = images.has_image_rank(image.ndim - 1, 2, _named(options[:8]).channels_last)
    if not is_image or any(t is not None and len(t) > 1 for t in taps):
        return None
    shared = [None if t is None else t[0] for t in taps]
    if image.ndim < 5:
        return operator.dispatch((image, *shared), options)
    (result,) = operator.dispatch((image.flatten(0, 1), *shared), options)
    return (result.unflatten(0, image.shape[:2]),)


class Filter(Operator):
    name = "separable_filter"
    tensor_schema = "Tensor x, Tensor? tensor_y, Tensor? tensor_x"
    option_schema = (
        "float? sigma_y, float? sigma_x, int? size_y, int? size_x, float[] taps_y, float[] taps_x, "
        "int padding, bool channels_last"
    )
    sources = 3

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Plan:
        return plan_for(call.spec(tensors[0]), _with_stand_ins(call, tensors[1:], options))

    def generalise(self, plan: Plan, tensors: Tensors, options: Options) -> Any:
        named, shape = _named(options), list(tensors[0].shape)
        for axis in range(2 if named.padding == _VALID else 0):
            shape[_image_axis(named, axis)] -= _size(named, tensors[1:], axis) - 1
        return replaced(plan, result=(plan.result[0], tuple(shape)))

    def run(self, call: TorchCall, plan: Plan, tensors: Tensors, options: Options) -> Tensors:
        return (plan.apply(call, tensors[0], tensors[1:]),)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        x, named = tensors[0], _named(options)
        image = x.to(torch.float64 if x.dtype is torch.float64 else torch.float32)
        for axis, tensor in enumerate(tensors[1:]):
            size, along = _size(named, tensors[1:], axis), _image_axis(named, axis)
            sigma, _, taps = _window(named, axis)
            if tensor is not None:
                taps = tensor.to(image.dtype).unbind()
            elif sigma is not None:
                taps = _windows.taps_of(size, sigma)
            image = images.padded(image, along, size // 2, named.padding)
            length = image.shape[along] - size + 1
            image = sum(tap * image.narrow(along, k, length) for k, tap in enumerate(taps))
        return (image.to(x.dtype) if x.is_floating_point() else image,)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        return _filter_batch(self, batch, options)

    def save(self, ctx: Any, tensors: Tensors, outputs: Tensors) -> None:
        """Only the taps' gradients need the image's values; its own needs just its layout."""
        ctx.save_for_backward(tensors[0] if True in ctx.wanted[1:] else None, *tensors[1:])
        ctx.order = order_of(tensors[0])

    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        saved, upstream, by_image = ctx.saved_tensors, upstreams[0], None
        if ctx.wanted[0]:
            (by_image,) = _ADJOINT.apply(call, (upstream, *saved[1:]), (*ctx.options, ctx.order))
        return by_image, *_taps_gradients(ctx, call, saved[0], upstream, saved[1:], ctx.options)


class Adjoint(Operator):
    """`order` is that of the result's axes in memory."""

    name = "separable_filter_adjoint"
    tensor_schema = Filter.tensor_schema
    option_schema = f"{Filter.option_schema}, int[] order"
    sources = 3

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Plan:
        dtype, shape = call.spec(tensors[0])
        planned = _with_stand_ins(call, tensors[1:], options[:-1])
        return plan_for((dtype, _image_shape(shape, (None, None), planned)), planned)

    def generalise(self, plan: Plan, tensors: Tensors, options: Options) -> Any:
        return replaced(plan, image_shape=_image_shape(tensors[0].shape, tensors[1:], options[:-1]))

    def run(self, call: TorchCall, plan: Plan, tensors: Tensors, options: Options) -> Tensors:
        result = call.empty_in_order(plan.image_shape, tensors[0].dtype, options[-1])
        call.run(plan.native.run, call.views(tensors[0], result, *tensors[1:]), True)
        return (result,)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        taps, options = tensors[1:], options[:-1]
        image = tensors[0].new_zeros(_image_shape(tensors[0].shape, taps, options))
        return pullback(lambda t: FILTER.formula(t, options), (image, *taps), tensors[:1], [True])

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        return _filter_batch(self, batch, (*options[:-1], ()))

    def save(self, ctx: Any, tensors: Tensors, outputs: Tensors) -> None:
        FILTER.save(ctx, tensors, outputs)

    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        saved, options, upstream = ctx.saved_tensors, ctx.options[:-1], upstreams[0]
        by_image = FILTER.apply(call, (upstream, *saved[1:]), options)[0] if ctx.wanted[0] else None
        return by_image, *_taps_gradients(ctx, call, upstream, saved[0], saved[1:], options)


FILTER = Filter()
_ADJOINT = Adjoint()
