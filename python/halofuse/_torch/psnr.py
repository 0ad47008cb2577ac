"""PSNR as an operator."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from halofuse._base.arguments import IMAGE, MEAN
from halofuse._plans import psnr
from halofuse._plans.plan import Plan
from halofuse._torch import constants, images
from halofuse._torch import tensors as library
from halofuse._torch.operator import FusedOperator, Options, Tensors
from halofuse._torch.registration import register


def _units(reduction: int) -> int:
    """The mean is that of each image's ratio."""
    return IMAGE if reduction == MEAN else reduction


class Psnr(FusedOperator):
    name = "psnr"
    tensor_schema = "Tensor x, Tensor y, Tensor? mask, Tensor? range_tensor"
    option_schema = "float? data_range, int reduction, bool channels_last"
    kept_schema = "Tensor errors"
    sources = 2
    constants = 2, 3
    outputs = 2
    names = psnr.NAMES
    options_of = staticmethod(psnr.options_of)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        return psnr.plan(library, tensors, options)

    def backward_kernel(self, tensors: Tensors, options: Options) -> Callable[..., None]:
        return psnr.native_plan(library, tensors, options).backward

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        data_range, reduction, last = options
        x, y, weights, span = images.read_pair(tensors, data_range, 2, last)
        root = span**0.5  # Dividing by the range in two steps keeps the squares within float32.
        errors = images.weighted_mean(((x - y) / root) ** 2, weights, _units(reduction))
        if isinstance(root, torch.Tensor):
            root = root.reshape(-1, *[1] * (errors.ndim - 1))
        finite = -20 * (torch.where(errors == 0, 1, errors).sqrt() / root).log10()
        ratios = torch.where(errors == 0, math.inf, finite)
        return (ratios.mean() if reduction == MEAN else ratios,)

    def restated(self, tensors: Tensors, options: Options) -> tuple[Tensors, Options] | None:
        x, y, mask, ranges = tensors
        if self.learns(tensors, 2):
            return None
        return (*constants.with_range_in((x, y), ranges), mask, ranges.detach()), options

    def judges_units(self, tensors: Tensors, options: Options) -> bool:
        x, y, _, ranges = tensors
        return constants.has_units_in_doubt(x, y, ranges, options[0])

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        data_range, reduction, last = options
        tensors = images.as_more_images(size, batch[:2], batch[2:3], batch[3], 2, last)
        if tensors is None:
            return None
        outputs = self.dispatch(tensors, (data_range, _units(reduction), last))
        ratios, errors = (output.unflatten(0, (size, -1)) for output in outputs)
        return ratios.mean(1) if reduction == MEAN else ratios, errors


PSNR = register(Psnr())
