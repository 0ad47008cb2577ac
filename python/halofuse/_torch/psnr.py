"""PSNR as an operator."""

from __future__ import annotations

import math

import torch

from halofuse._base import operators, steps
from halofuse._base.operators import IMAGE, MEAN
from halofuse._torch import images
from halofuse._torch.metric import Metric
from halofuse._torch.operator import Options, Tensors
from halofuse._torch.registration import register


class Psnr(Metric):
    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        data_range, reduction, last, rank, clamp = options
        x, y, weights, span = images.read_pair(tensors, data_range, rank, last)
        if clamp is not None:
            low, high = images.constant(clamp, x) if clamp else (0.0, span)
            x = steps.clamped(images, x, low, high)
        root = span**0.5  # Dividing by the range in two steps keeps the squares within float32.
        each = IMAGE if reduction == MEAN else reduction  # The mean is that of the images' ratios.
        errors = images.weighted_mean(((x - y) / root) ** 2, weights, each)
        if isinstance(root, torch.Tensor):
            root = root.reshape(-1, *[1] * (errors.ndim - 1))
        finite = -20 * (torch.where(errors == 0, 1, errors).sqrt() / root).log10()
        ratios = torch.where(errors == 0, math.inf, finite)
        return (ratios.mean() if reduction == MEAN else ratios,)


PSNR = register(Psnr(operators.PSNR))
