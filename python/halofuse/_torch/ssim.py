"""The SSIM family as operators."""

from __future__ import annotations

from typing import Any

import torch

from halofuse import _migrations
from halofuse._base import core, operators, steps
from halofuse._torch import first_use, ssim_formula
from halofuse._torch.metric import OnePassMetric
from halofuse._torch.operator import Entry, Options, Runner, Tensors, detached
from halofuse._torch.registration import register, register_alias


class Ssim(OnePassMetric):
    def before_planning(self, tensors: Tensors, options: Options) -> None:
        """The steps, and the kernels of volumes and of windows by axis, have checks on first use of
        their own, which other calls are spared."""
        if type(tensors[0]) not in core.host.plain_types:
            return
        given, named = dict(zip(self.names, tensors, strict=True)), self.signature.named(options)
        if steps.has_steps(given, named):
            first_use.check(self.label, "ssim_after_steps", tensors[0])
        if named.spatial_dims == 3 or named.sizes or named.sigmas:
            first_use.check(self.label, "ssim3d", tensors[0])

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        named = dict(zip(self.names, tensors, strict=True))
        return (ssim_formula.formula(named, self.signature.named(options)),)


SSIM = register(Ssim(operators.SSIM))
_migrations.alias_operators(register_alias, torch.ops.halofuse)


class LossAndGrad(Entry):
    """`ssim_with_gradients`, with no history."""

    def __init__(self) -> None:
        self.signature = operators.LOSS_AND_GRAD
        super().__init__("l1_ssim_loss_and_grad", self.signature.names)

    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        SSIM.with_gradients.check(op, tensors, given)

    def prepare(self, tensors: Tensors, options: Options) -> Runner:
        return SSIM.with_gradients.plan(tensors, options).run

    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        return SSIM.with_gradients.dispatch(detached(tensors), options)


LOSS_AND_GRAD = LossAndGrad()
