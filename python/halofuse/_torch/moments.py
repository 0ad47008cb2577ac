"""SSIM's formula alone, as an operator."""

from __future__ import annotations

from halofuse._base import operators
from halofuse._torch import tensors as library
from halofuse._torch.declared import Differentiable
from halofuse._torch.operator import Options, Tensors, spread
from halofuse._torch.registration import register


class Moments(Differentiable):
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


MOMENTS = register(Moments(operators.MOMENTS))
