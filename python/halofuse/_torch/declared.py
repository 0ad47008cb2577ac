"""Operators whose schemas, plans and backward passes follow from the core's signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from halofuse._base import core
from halofuse._base.plan import Allocator, Plan
from halofuse._base.signature import Signature
from halofuse._migrations import SCHEMA_NAMES
from halofuse._torch import tensors as library
from halofuse._torch.operator import Operator, Options, Tensors, Wanted, pullback, spread

_TYPES = {
    core.Kind.flag: "bool",
    core.Kind.integer: "int",
    core.Kind.number: "float",
    core.Kind.integers: "int[]",
    core.Kind.numbers: "float[]",
}


def _fields(native: core.Signature) -> list[str]:
    """The last ones have defaults, so that a saved program still loads once its operator has gained
    an argument. A schema cannot state one for an optional list, unless that is None."""
    last = max(
        *(t.position for t in native.tensors if not t.optional),
        *(o.position for o in native.options if o.optional and isinstance(o.fallback, list)),
        0,
    )
    options = [option.name for option in native.options]

    def field(kind: str, name: str, parameter: Any, default: object) -> str:
        text = f"{kind}{'?' * parameter.optional} {SCHEMA_NAMES.get(name, name)}"
        return f"{text}={default}" if parameter.position > last else text

    return [
        field("Tensor", f"{t.name}_tensor" if t.name in options else t.name, t, None)
        for t in native.tensors
    ] + [field(_TYPES[o.kind], o.name, o, o.fallback) for o in native.options]


def _summed(kernel: Callable[..., None], at: int, new_terms: Allocator, *tensors: Any) -> None:
    """For a gradient that the kernel writes in a wider shape or dtype."""
    terms = new_terms()
    kernel(*tensors[:at], terms, *tensors[at + 1 :])
    tensors[at].copy_(terms.sum_to_size(tensors[at].shape))


class Declared(Operator):
    def __init__(self, signature: Signature, name: str = "") -> None:
        self.signature, native = signature, signature.native
        super().__init__(
            name or SCHEMA_NAMES.get(native.name, native.name),
            _fields(native),
            signature.names,
            [at for at, is_source in enumerate(signature.sources) if is_source],
            native.outputs,
            [t.position for t in native.tensors] + [o.position for o in native.options],
        )

    def prepared(self, tensors: Tensors, options: Options) -> core.Prepared:
        layouts = [None if tensor is None else library.spec(tensor) for tensor in tensors]
        device = library.backend_of(tensors[0]) or core.Device.cpu
        return self.signature.native.prepare(layouts, options, device)

    def plan_of(self, prepared: core.Prepared, tensors: Tensors) -> Plan:
        kernel: Callable[..., None] = prepared.run
        outputs, allocators = prepared.outputs, []
        for at, output in enumerate(outputs, len(tensors)):
            allocator = library.allocator(output, tensors[output.like]) if output else None
            if output and allocator and output.summed_into is not None:
                kernel = partial(_summed, kernel, at, allocator)
                own = tensors[output.summed_into]
                allocator = library.allocator_in_order(
                    own, own.dtype, own.shape, library.order_of(own)
                )
            allocators.append(allocator)
        return Plan(kernel, *allocators)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        return self.plan_of(self.prepared(tensors, options), tensors)


class Differentiable(Declared):
    """One whose first output's gradients all come from the core's backward pass."""

    def __init__(self, signature: Signature, gradient: type[Gradient] | None = None) -> None:
        super().__init__(signature)
        self.detached = range(1, self.outputs)
        self.gradient = (gradient or Gradient)(self)
        self.derived = [self.gradient]

    def backward_flops(self, tensors: Tensors, upstream: Tensor, gradients: Tensors) -> int:
        return 0

    def saved(self, wanted: Wanted) -> Sequence[int | None]:
        end = len(self.names) + self.outputs
        return [*range(len(self.names)), *range(end - self.signature.native.kept, end)]

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        return self.gradient.as_backward_of(ctx, upstreams[0])


class Gradient(Declared):
    """`<name>_backward`. Its tensors start with the upstream gradient, and its options end with
    which are wanted."""

    def __init__(self, of: Differentiable) -> None:
        super().__init__(of.signature.backward, f"{of.name}_backward")
        self.of, self.sources = of, (0, *self.sources)

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return self.of.backward_flops(tensors[1:], tensors[0], outputs)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        formula = partial(self.of.formula, options=options[:-1])
        return pullback(formula, tensors[1 : 1 + self.outputs], tensors[:1], options[-1])

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """The gradients of the forward pass's one call, in which no sample shares a source."""
        wanted, inputs = options[-1], batch[1 : 1 + self.outputs]
        inputs = tuple(
            spread(size, t) if any(wanted[i : i + 1]) else t for i, t in enumerate(inputs)
        )

        def forward(primals: Tensors) -> Tensors:
            outputs = self.of.batched(size, primals, options[:-1])
            if outputs is None:
                raise _NotInOneCallError
            return outputs

        try:
            return pullback(forward, inputs, (spread(size, batch[0]),), wanted)
        except _NotInOneCallError:
            return None


class _NotInOneCallError(Exception):
    pass
