"""PSNR as an operator."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from halofuse._psnr import Plan, plan_for
from halofuse._ssim_options import IMAGE, MEAN
from halofuse._torch import images
from halofuse._torch.call import TorchCall
from halofuse._torch.operator import FusedOperator, Options, Tensors, replaced


def _units(reduction: int) -> int:
    """The mean is that of each image's ratio."""
    return IMAGE if reduction == MEAN else reduction


class Psnr(FusedOperator):
    name = "psnr"
    tensor_schema = "Tensor x, Tensor y, Tensor? mask, Tensor? range_tensor"
    option_schema = "float? data_range, int reduction, bool channels_last"
    kept_schema = "Tensor errors"
    sources = 2
    outputs = 2

    def plan(self, call: TorchCall, tensors: Tensors, options: Any) -> Plan:
        return plan_for(call.spec(tensors[0]), call.spec(tensors[1]), options)

    def generalise(self, plan: Plan, tensors: Tensors, options: Options) -> Any:
        _, reduction, last = options
        units = images.reduced_shape(tensors[0].shape, 2, last, _units(reduction))
        dtype, shape = plan.result[0], () if reduction == MEAN else units
        return replaced(plan, result=(dtype, shape), errors=(dtype, (math.prod(units),)))

    def run(self, call: TorchCall, plan: Plan, tensors: Tensors, options: Options) -> Tensors:
        return plan.forward(call, tensors)

    def run_backward(
        self, call: TorchCall, plan: Plan, saved: Tensors, upstream: Tensor, gradients: Tensors
    ) -> None:
        call.run(plan.native.run_backward, call.views(*saved, upstream, *gradients))

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        data_range, reduction, last = options
        x, y, weights = images.read_pair(tensors, data_range, 2, last)
        errors = images.weighted_mean((x - y) ** 2, weights, _units(reduction))
        finite = -10 * torch.where(errors == 0, 1, errors).log10()
        ratios = torch.where(errors == 0, math.inf, finite)
        return (ratios.mean() if reduction == MEAN else ratios,)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        data_range, reduction, last = options
        if (tensors := images.as_more_images(size, batch, 2, last)) is None:
            return None
        outputs = self.dispatch(tensors, (data_range, _units(reduction), last))
        ratios, errors = (output.unflatten(0, (size, -1)) for output in outputs)
        return ratios.mean(1) if reduction == MEAN else ratios, errors


PSNR = Psnr()
