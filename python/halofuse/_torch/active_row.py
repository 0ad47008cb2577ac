"""The active-row operators, with their arguments and autocast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse._base import core
from halofuse._base.arguments import type_name
from halofuse._base.plan import Plan
from halofuse._torch import tensors as library
from halofuse._torch.active_row_backward import (
    BACKWARD,
    ActiveRowOperator,
    check_mask,
    constant_unless,
)
from halofuse._torch.operator import Operator, Options, Runner, Tensors, Wanted
from halofuse._torch.registration import register

__all__ = ["BACKWARD", "LINEAR", "TABLE", "check_mask"]


class Table(Operator):
    """What `ActiveRows` prepares from a mask. The core never writes or reads a part of it, which
    is `zeroed` for anyone who might compare two."""

    def __init__(self) -> None:
        super().__init__("active_row_table", ["Tensor mask", "bool zeroed"], ["mask"], (), 1)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        # Only the core knows the table's length, so `int` fixes a mask's that is a symbol.
        mask = tensors[0]
        spec = core.active_row_table(
            core.TensorSpec(library.dtype_of(mask), [*map(int, mask.shape)])
        )

        def kernel(mask: Tensor, table: Tensor) -> None:
            core.list_active_rows(mask, table.zero_() if options[0] else table)

        return Plan(
            kernel, library.allocator_in_order(mask, library.DTYPES[spec.dtype], spec.shape)
        )

    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        return super().dispatch(tensors, (True,))


class _Product(Plan):
    """The forward pass is PyTorch's own, which allocates for itself, and for fake tensors too."""

    def __init__(self) -> None:
        self.run = self.unfilled

    def unfilled(self, *inputs: Any) -> Tensors:
        x, weight, bias = inputs[:3]
        cast = None if weight.dtype is x.dtype else weight.to(x.dtype)
        bias = bias if bias is None or bias.dtype is x.dtype else bias.to(x.dtype)
        y = F.linear(x, weight if cast is None else cast, bias)
        # With leading axes y is a view, which an in-place activation could not write to.
        y = y if x.ndim == 2 else y.detach()
        return (y,) if cast is None else (y, cast)


class Linear(ActiveRowOperator):
    """Casts the parameters to the dtype of x itself, so that under autocast the scatter can write
    their gradients in their own dtype, with no further pass over the whole weight. The second
    output is the cast weight, if there is one."""

    detached = (1,)

    def __init__(self) -> None:
        schema = (
            "Tensor x, Tensor weight, Tensor? bias, Tensor mask, Tensor? table, SymInt count, "
            "bool exact_input_grad, ScalarType? autocast"
        )
        names = "x", "weight", "bias", "active", "table"
        super().__init__("active_row_linear", schema.split(", "), names, range(3), 2)

    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        super().check(op, tensors, given)
        if not isinstance(given[1], bool):
            raise TypeError(f"{op}: exact_input_grad must be a bool; got {type_name(given[1])}")

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        x, weight = (library.spec(tensor, options[2]) for tensor in tensors[:2])
        bias = None if tensors[2] is None else library.spec(tensors[2], options[2])
        core.ActiveRowPlan.linear(x, weight, bias, library.spec(tensors[3]))  # for its checks
        return _Product()

    def prepare(self, tensors: Tensors, options: Options) -> Runner:
        run = super().prepare(tensors, options)
        if True in self.wanted(tensors):
            return run
        return lambda x, weight, bias, *_: (F.linear(x, weight, bias),)  # with autocast's own cache

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        """Its derivatives are those that the backward pass gives."""
        x, weight, bias, mask, _ = tensors
        weight = constant_unless(mask, weight).to(x.dtype)
        bias = None if bias is None else constant_unless(mask, bias).to(x.dtype)
        if options[1]:
            return (F.linear(x, weight, bias),)
        active = F.linear(x, torch.where(mask[:, None], weight, 0), bias)
        return (torch.where(mask, active, F.linear(x, weight, bias).detach()),)

    def for_onnx(self, tensors: Tensors, options: Options) -> Tensors:
        return (F.linear(*tensors[:3]),)

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return 2 * int(tensors[0].numel()) * len(tensors[1])

    def saved(self, wanted: Wanted) -> Sequence[int | None]:
        """x, the weight, its cast, the mask and the table."""
        return 0 if wanted[1] else None, *((1, 6) if wanted[0] else (None, None)), 3, 4

    def backward_options(self, tensors: Tensors, options: Options, wanted: Wanted) -> Options:
        x, weight, bias = tensors[:3]
        dtypes = weight.dtype, bias.dtype if wanted[2] else None
        return *options[:2], *dtypes, library.order_of(x), library.order_of(weight)

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        return BACKWARD.as_backward_of(ctx, upstreams[0])


TABLE = register(Table())
LINEAR = register(Linear())
