"""What makes a pass of the core a PyTorch operator.

Each is an `Operator`, which states its schema, its plan, how to run, and its formula in PyTorch's
own operators. It is called with a tuple of tensors and a tuple of options, and takes one of three
routes:

- A bare call of the core, if the call is direct and no gradient is wanted.
- One autograd node around that, if one is.
- Otherwise its registered operator, `torch.ops.halofuse.<name>`: see `registration.py`.

First derivatives come from kernels. Higher ones, and forward mode, come from the formula, which
nothing evaluates until they are asked for.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from halofuse._torch import nodes, registration
from halofuse._torch.call import TorchCall

Tensors: TypeAlias = tuple[Any, ...]
"""Tensors, with None for those that are absent."""
Options: TypeAlias = tuple[Any, ...]
"""Hashable values, in the order of the schema."""
Wanted: TypeAlias = Sequence[bool]


def pullback(
    function: Callable[[Tensors], Tensors], tensors: Tensors, upstreams: Tensors, wanted: Wanted
) -> Tensors:
    """The wanted gradients of `Σ upstream · output`, which can be differentiated in turn."""
    chosen = [index for index, is_wanted in enumerate(wanted) if is_wanted]
    live = [index for index, upstream in enumerate(upstreams) if upstream is not None]

    def of_chosen(*primals: Tensor) -> Tensors:
        varied = dict(zip(chosen, primals, strict=True))
        outputs = function(tuple(varied.get(i, tensor) for i, tensor in enumerate(tensors)))
        return tuple(outputs[index] for index in live)

    backward = torch.func.vjp(of_chosen, *(tensors[index] for index in chosen))[1]
    gradients = dict(zip(chosen, backward(tuple(upstreams[index] for index in live)), strict=True))
    return tuple(gradients.get(index) for index in range(len(wanted)))


def replaced(plan: Any, **shapes: object) -> Any:
    """A copy, because plans are cached."""
    plan = copy.copy(plan)
    vars(plan).update(shapes)
    return plan


class Operator(ABC):
    name: str
    tensor_schema: str
    option_schema: str = ""
    sources: int
    """How many tensors, from the first, can have gradients."""
    outputs: int = 1
    results: int = 1
    """How many outputs, from the first, can be differentiated."""

    def __init__(self) -> None:
        self.tensor_names = [field.split()[1] for field in self.tensor_schema.split(", ")]
        self.no_gradients = (None,) * (len(self.tensor_names) - self.sources)
        self._record_node = nodes.recorder(self.name)
        self.registered = registration.register(self)

    @abstractmethod
    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Any:
        """Have the core check the options against `call.spec` of the tensors."""

    def generalise(self, plan: Any, tensors: Tensors, options: Options) -> Any:
        """The plan with its shapes restated in these tensors' sizes, which may be symbols."""
        return plan

    @abstractmethod
    def run(self, call: TorchCall, plan: Any, tensors: Tensors, options: Options) -> Tensors:
        """Allocate the outputs and fill them. Absent ones at the end may be left out."""

    @abstractmethod
    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        """The results, from differentiable operators."""

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """For `vmap`, all samples in one call; or None, for one call each.

        Each tensor has a new first axis: of this size, or of 1 if the samples share it. The samples
        have not been checked, and a bad one should be left to the loop, which reports it.
        """
        return None

    def save(self, ctx: Any, tensors: Tensors, outputs: Tensors) -> None:
        """Keep what `backward` needs. `ctx` has the `options`, and which sources are `wanted`."""
        ctx.save_for_backward(*tensors)

    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        """The sources' gradients, from those of the results; at least one of these is present."""
        return pullback(
            lambda tensors: self.formula(tensors, ctx.options),
            ctx.saved_tensors,
            upstreams,
            ctx.wanted,
        )

    def record(self, ctx: Any, call: TorchCall, tensors: Tensors) -> Tensors:
        """The forward pass, when it is known that a backward pass may follow."""
        outputs = self.evaluate(call, tensors, ctx.options)
        self.save(ctx, tensors, outputs)
        return outputs

    def evaluate(self, call: TorchCall, tensors: Tensors, options: Options) -> Tensors:
        """The outputs, with no autograd history."""
        if call.direct:
            return self.run(call, self.plan(call, tensors, options), tensors, options)
        return registration.call_below_autograd(self, tensors, options)

    def needs_graph(self, tensors: Tensors) -> bool:
        if torch.is_grad_enabled():
            for tensor in tensors[: self.sources]:
                if tensor is not None and tensor.requires_grad:
                    return True
        return False

    def with_node(self, call: TorchCall, tensors: Tensors, options: Options) -> Tensors:
        """The outputs, with a node that leads to the sources alone."""
        for constant in tensors[self.sources :]:
            if constant is not None and constant.requires_grad:
                tensors = registration.detached(tensors, self.sources)
        outputs: Tensors = self._record_node((self, call, options), *tensors)
        return outputs

    def apply(self, call: TorchCall, tensors: Tensors, options: Options) -> Tensors:
        """`call` must have accepted the tensors."""
        if not call.direct:
            return self.dispatch(tensors, options)
        if self.needs_graph(tensors):
            return self.with_node(call, tensors, options)
        return self.run(call, self.plan(call, tensors, options), tensors, options)

    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        outputs = self.registered(*tensors, *options)
        return (outputs,) if self.outputs == 1 else tuple(outputs)


class FusedOperator(Operator):
    """One whose first result's gradients all come from one more pass over its tensors."""

    kept_schema: str = ""
    """Outputs after the first that the backward pass reads too."""

    def __init__(self, gradient: type[Gradient] | None = None) -> None:
        super().__init__()
        self.gradient = (gradient or Gradient)(self)

    @abstractmethod
    def run_backward(
        self, call: TorchCall, plan: Any, saved: Tensors, upstream: Tensor, gradients: Tensors
    ) -> None:
        """Fill those of the sources' gradients that are present."""

    def save(self, ctx: Any, tensors: Tensors, outputs: Tensors) -> None:
        ctx.save_for_backward(*tensors, *(outputs[1:] if self.kept_schema else ()))

    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        tensors = (upstreams[0], *ctx.saved_tensors)
        return self.gradient.apply(call, tensors, (*ctx.options, ctx.wanted))


class Gradient(Operator):
    """`<name>_backward`. It takes the upstream gradient first, and last which are wanted: as
    integers, because `torch.jit.trace` cannot record a list of bools."""

    def __init__(self, of: FusedOperator) -> None:
        self.of = of
        self.name = f"{of.name}_backward"
        self.tensor_schema = registration.joined(
            "Tensor upstream", of.tensor_schema, of.kept_schema
        )
        self.option_schema = registration.joined(of.option_schema, "int[] wanted")
        self.sources = 1 + of.sources
        self.outputs = self.results = of.sources
        super().__init__()

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Any:
        return self.of.plan(call, tensors[1:], options[:-1])

    def run(self, call: TorchCall, plan: Any, tensors: Tensors, options: Options) -> Tensors:
        saved = tensors[1:]
        gradients = empty_gradients(saved, options[-1])
        self.of.run_backward(call, plan, saved, tensors[0], gradients)
        return gradients

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        inputs = tensors[1 : 1 + len(self.of.tensor_names)]
        return pullback(
            lambda primals: self.of.formula(primals, options[:-1]), inputs, tensors[:1], options[-1]
        )

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """The gradients of the forward pass's one call, in which no sample shares a source."""
        wanted, inputs = options[-1], batch[1 : 1 + len(self.of.tensor_names)]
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


def spread(size: int, tensor: Tensor) -> Tensor:
    """A tensor of a batch, with an element for each sample."""
    return tensor.expand(size, *tensor.shape[1:])


def empty_gradients(sources: Tensors, wanted: Wanted) -> Tensors:
    pairs = zip(sources, wanted, strict=False)
    return tuple([torch.empty_like(source) if is_wanted else None for source, is_wanted in pairs])
