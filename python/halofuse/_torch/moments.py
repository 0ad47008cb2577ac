"""SSIM's formula alone, as an operator."""

from __future__ import annotations

import torch
from torch import Tensor

from halofuse import _core
from halofuse._moments import NAMES, OP, forward
from halofuse._torch.call import TorchCall
from halofuse._torch.operator import FusedOperator, Options, Tensors, spread


class Moments(FusedOperator):
    """The core has no plan for it, so the two constants stand for one."""

    name = OP
    tensor_schema = ", ".join(f"Tensor {moment}" for moment in NAMES)
    option_schema = "float c1, float c2"
    sources = len(NAMES)

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Options:
        return options

    def run(self, call: TorchCall, plan: Options, tensors: Tensors, options: Options) -> Tensors:
        return (forward(call, tensors, *plan),)

    def run_backward(
        self, call: TorchCall, plan: Options, saved: Tensors, upstream: Tensor, gradients: Tensors
    ) -> None:
        call.run(_core.ssim_from_moments_backward, call.views(*saved, upstream, *gradients), *plan)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        is_double = any(moment.dtype is torch.float64 for moment in tensors)
        mu1, mu2, xx, xy, mu2_sq, sigma2_sq = (
            moment.to(torch.float64 if is_double else torch.float32) for moment in tensors
        )
        c1, c2 = options
        luminance = (2 * mu1 * mu2 + c1) / (mu1**2 + mu2_sq + c1)
        return (luminance * (2 * (xy - mu1 * mu2) + c2) / (xx - mu1**2 + sigma2_sq + c2),)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors:
        moments = tuple(spread(size, moment) for moment in batch)
        shape = moments[0].shape
        if len(shape) > 5:
            moments = tuple(moment.flatten(0, 1) for moment in moments)
        return (self.dispatch(moments, options)[0].reshape(shape),)


MOMENTS = Moments()
