"""SSIM's formula alone, as an operator."""

from __future__ import annotations

from collections.abc import Callable

from halofuse._base import core
from halofuse._plans import moments
from halofuse._plans.plan import Plan
from halofuse._torch import tensors as library
from halofuse._torch.operator import FusedOperator, Options, Tensors, spread
from halofuse._torch.registration import register


class Moments(FusedOperator):
    name = "ssim_from_moments"
    tensor_schema = ", ".join(f"Tensor {moment}" for moment in moments.NAMES)
    option_schema = "float c1, float c2"
    sources = len(moments.NAMES)
    options_of = staticmethod(moments.options_of)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        return moments.plan(library, tensors, options)

    def backward_kernel(self, tensors: Tensors, options: Options) -> Callable[..., None]:
        c1, c2 = options
        return lambda upstream, *rest: core.ssim_from_moments_backward(
            rest[:6], c1, c2, upstream, rest[6:]
        )

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        dtype = library.arithmetic_dtype(*tensors)
        mu1, mu2, xx, xy, mu2_sq, sigma2_sq = (moment.to(dtype) for moment in tensors)
        c1, c2 = options
        luminance = (2 * mu1 * mu2 + c1) / (mu1**2 + mu2_sq + c1)
        return (luminance * (2 * (xy - mu1 * mu2) + c2) / (xx - mu1**2 + sigma2_sq + c2),)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors:
        tensors = tuple(spread(size, moment) for moment in batch)
        shape = tensors[0].shape
        if len(shape) > 5:
            tensors = tuple(moment.flatten(0, 1) for moment in tensors)
        return (self.dispatch(tensors, options)[0].reshape(shape),)


MOMENTS = register(Moments())
