"""What makes a pass of the core a PyTorch operator.

Each is an `Operator`, which states its schema, its plan, and its formula in PyTorch's own
operators. It is called with a tuple of tensors and a tuple of other arguments.

In plain eager mode the first call of its kind is checked and planned, and what came of that is
remembered under the call's fingerprint: the plan itself, or an autograd node around it if a
gradient is wanted. Later calls only look that up and run it. Compilers, transforms, modes and
tensor subclasses get the registered operator instead: see `registration.py`.

First derivatives come from kernels. Higher ones, and forward mode, come from the formula, which
nothing evaluates until they are asked for.
"""

from __future__ import annotations

import contextlib
import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from halofuse._base import core
from halofuse._base.arguments import errors_named
from halofuse._plans.plan import Arrays as Tensors
from halofuse._plans.plan import Options, Plan, Wanted, gradients_of
from halofuse._torch import metal, node, private
from halofuse._torch import tensors as library

__all__ = ["Entry", "FusedOperator", "Gradient", "Operator", "Options", "Tensors", "Wanted"]

Runner: TypeAlias = Callable[..., Tensors]

_MOST_REMEMBERED = 8192


class Entry(ABC):
    """The one path from a call to whatever runs it."""

    name: str

    def __init__(self) -> None:
        # Errors and autograd's nodes leave out the version of the schema.
        self.label = re.sub(r"_v\d+", "", self.name)
        self._runners: dict[bytes | None, Runner] = {}

    def __call__(self, tensors: Tensors, given: Any, op: str | None = None) -> Tensors:
        """`op` names a public function, whose caller has `given` these arguments. Without one they
        are options already."""
        is_eager = not is_dynamo_compiling()
        if is_eager and (outputs := core.replay(self._runners, tensors, (op, given))):
            return outputs
        key = core.fingerprint(tensors, (op, given)) if is_eager and core.can_read() else None
        self.check(op or self.label, tensors, given)
        options = given if op is None else self.options_of(op, tensors, given)
        if key is None:
            return self.dispatch(tensors, options)
        with errors_named(op) if op else contextlib.nullcontext():
            return self.remembered(key, tensors, self.prepare(tensors, options))

    def remembered(self, key: bytes | None, tensors: Tensors, run: Runner) -> Tensors:
        """The outputs of a first call. What ran it is kept for the next, if there is a key."""
        if library.backend_of(tensors[0]) is core.Device.metal:
            metal.check(self.label)
        outputs = run(*tensors)
        if len(self._runners) >= _MOST_REMEMBERED:
            # Not the oldest: in a cycle through a data set, those are the next to be needed.
            for stale in list(self._runners)[::2]:
                self._runners.pop(stale, None)
        if key:
            self._runners[key] = run
        return outputs

    @abstractmethod
    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        """That these are tensors which the core could be given. It checks their shapes itself."""

    def options_of(self, op: str, tensors: Tensors, given: Any, /) -> Options:
        return tuple(given)

    @abstractmethod
    def prepare(self, tensors: Tensors, options: Options) -> Runner:
        """What runs this plain eager call, and any like it. It must not hold on to the tensors."""

    @abstractmethod
    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        """The call, by way of PyTorch's dispatcher."""


class Operator(Entry):
    tensor_schema: str
    option_schema: str = ""
    names: Sequence[str] = ()
    """What errors call the tensors, if not as the schema does."""
    sources: int
    """How many tensors, from the first, can have gradients."""
    constants: Sequence[int] = ()
    """The places of others that can too, though not from the kernels: see `restated`."""
    outputs: int = 1
    results: int = 1
    """How many outputs, from the first, can be differentiated."""
    registered: Callable[..., Any]

    def __init__(self) -> None:
        super().__init__()
        fields = [field.split() for field in self.tensor_schema.split(", ")]
        self.names = self.names or [name for _, name in fields]
        self._optional = tuple(at for at, (kind, _) in enumerate(fields) if kind == "Tensor?")
        self._record = node.recorder(self.label)

    @abstractmethod
    def plan(self, tensors: Tensors, options: Options) -> Plan:
        """The tensors may be fake, and their sizes symbols. Absent last outputs may be left out."""

    @abstractmethod
    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        """The results, from differentiable operators."""

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """For `vmap`, all samples in one call; or None, for one call each.

        Each tensor has a new first axis: of this size, or of 1 if the samples share it. The samples
        have not been checked, and a bad one should be left to the loop, which reports it.
        """
        return None

    def restated(self, tensors: Tensors, options: Options) -> tuple[Tensors, Options] | None:
        """For a call that `learns` a constant: an equal one in which that is part of the sources;
        or None, and the formula serves."""
        return None

    def judges_units(self, tensors: Tensors, options: Options) -> bool:
        """Whether the core may refuse this call for its images' units, which `restated` hides."""
        return False

    def as_restated(
        self, tensors: Tensors, options: Options, evaluate: Callable[[Tensors], Tensors]
    ) -> Tensors | None:
        """The outputs of the restated call, if there is one. Units are judged by `evaluate`, on the
        caller's own images; the result is taken from there, so that no compiler drops that pass."""
        if not (restated := self.restated(tensors, options)):
            return None
        if not self.judges_units(tensors, options):
            return self(*restated)
        value = evaluate(detached(tensors))[0]
        result, *others = self(*restated)
        return value + (result - result.detach()).nan_to_num(), *others

    def for_onnx(self, tensors: Tensors, options: Options) -> Tensors | None:
        """The results from operators that ONNX has; or None, and the exporter refuses this one."""
        return None

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        """As `FlopCounterMode` counts: two for each multiply-add of a convolution or a product."""
        return 0

    def saved(self, wanted: Wanted) -> Sequence[int | None]:
        """What `backward` needs, by its places among the tensors and then the outputs."""
        return range(len(self.names))

    def backward_options(self, tensors: Tensors, options: Options, wanted: Wanted) -> Options:
        """Whatever `backward` can be told beforehand, as `ctx.step.backward_options`."""
        return *options, wanted

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        """The sources' gradients, from those of the outputs; at least one of these is present."""
        formula = functools.partial(self.formula, options=ctx.step.options)
        return pullback(formula, ctx.saved_tensors, upstreams[: self.results], ctx.step.wanted)

    def step(
        self, tensors: Tensors, options: Options, wanted: Wanted, run: Runner, **own: Any
    ) -> node.Step:
        usual: dict[str, Any] = {
            "saved": self.saved(wanted),
            "results": self.results,
            "backward": self.backward,
        }
        later = self.backward_options(tensors, options, wanted)
        return node.Step(run, options=options, wanted=wanted, backward_options=later, **usual | own)

    def direct_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> node.Step:
        return self.step(tensors, options, wanted, self.plan(tensors, options).run)

    def traced_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> node.Step:
        return self.step(tensors, options, wanted, functools.partial(self.below_autograd, options))

    def wanted(self, tensors: Tensors) -> Wanted:
        enabled = is_grad_enabled()
        return tuple(
            [enabled and t is not None and t.requires_grad for t in tensors[: self.sources]]
        )

    def learns(self, tensors: Tensors, *constants: int) -> bool:
        """Whether any of these constants, or by default any at all, is to get a gradient."""
        return is_grad_enabled() and any(
            tensors[at] is not None and private.requires_grad_at_any_level(tensors[at])
            for at in constants or self.constants
        )

    def in_node(self, tensors: Tensors, step: node.Step) -> Runner:
        """The node leads to the sources alone."""
        record = functools.partial(self._record, step)
        if any(t is not None and t.requires_grad for t in tensors[self.sources :]):
            return lambda *later: record(*detached(later, self.sources))
        return record

    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        library.check(op, self.names, tensors, self._optional)

    def prepare(self, tensors: Tensors, options: Options) -> Runner:
        if self.learns(tensors):
            run = self.plan(tensors, options).run
            run(*tensors)  # Its errors name the caller's own arguments.
            return functools.partial(self._learn, run, options)
        if True not in (wanted := self.wanted(tensors)):
            return self.plan(tensors, options).run
        return self.in_node(tensors, self.direct_step(tensors, options, wanted))

    def _learn(self, run: Runner, options: Options, *tensors: Any) -> Tensors:
        outputs = self.as_restated(tensors, options, lambda plain: run(*plain))
        return outputs or self.dispatch(tensors, options)

    def as_backward_of(self, ctx: Any, upstream: Tensor) -> Tensors:
        """Run on what a node saved. Later nodes of its step go straight to this call's plan."""
        tensors, options = (upstream, *ctx.saved_tensors), ctx.step.backward_options
        gradients = self(tensors, options)
        if not is_grad_enabled() and library.can_read(*tensors):
            ctx.step.gradients = self._runners.get(core.fingerprint(tensors, (None, options)))
        return gradients

    def on_device(self, tensors: Tensors, options: Options) -> Tensors:
        """The registered operator's kernel."""
        key = core.fingerprint(tensors, (options,))
        if run := self._runners.get(key):
            return run(*tensors)
        self.check(self.label, tensors, options)
        return self.remembered(key, tensors, self.plan(tensors, options).run)

    def without_values(self, tensors: Tensors, options: Options) -> Tensors:
        """For fake tensors. The core checks this call's sizes; a graph's later calls, their own."""
        self.check(self.label, tensors, options)
        return self.plan(tensors, options).unfilled(*tensors)

    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        if not is_dynamo_compiling():
            if private.in_onnx_export() and (standard := self.for_onnx(tensors, options)):
                return standard
            for formulas in private.flop_formulas():
                formulas.setdefault(getattr(torch.ops.halofuse, self.name), self._flop_formula)
        return self._as_tuple(self.registered(*tensors, *options))

    def _as_tuple(self, outputs: Any) -> Tensors:
        return (outputs,) if self.outputs == 1 else tuple(outputs)

    def _flop_formula(self, *arguments: Any, out_val: Any) -> int:
        count = len(self.names)
        return self.flops(arguments[:count], arguments[count:], self._as_tuple(out_val))

    def below_autograd(self, options: Options, *tensors: Any) -> Tensors:
        with private.below_autograd():
            return self.dispatch(tensors, options)


class FusedOperator(Operator):
    """One whose first result's gradients all come from one more pass over its tensors."""

    kept_schema: str = ""
    """The second output, if the backward pass reads that too."""

    def __init__(self, gradient: type[Gradient] | None = None) -> None:
        super().__init__()
        self.gradient = (gradient or Gradient)(self)

    @abstractmethod
    def backward_kernel(self, tensors: Tensors, options: Options) -> Callable[..., None]:
        """It takes the upstream gradient, the tensors and kept outputs, and then the gradients."""

    def backward_flops(self, tensors: Tensors, upstream: Tensor, gradients: Tensors) -> int:
        return 0

    def saved(self, wanted: Wanted) -> Sequence[int | None]:
        count = len(self.names)
        return [*range(count), *([count + 1] if self.kept_schema else [])]

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        return self.gradient.as_backward_of(ctx, upstreams[0])


class Gradient(Operator):
    """`<name>_backward`. It takes the upstream gradient first, and last which are wanted: as
    integers, because `torch.jit.trace` cannot record a list of bools."""

    def __init__(self, of: FusedOperator) -> None:
        self.of = of
        self.name = f"{of.name}_backward"
        self.tensor_schema = joined("Tensor upstream", of.tensor_schema, of.kept_schema)
        self.option_schema = joined(of.option_schema, "int[] wanted")
        self.sources = 1 + of.sources
        self.outputs = self.results = of.sources
        super().__init__()

    def options_of(self, op: str, tensors: Tensors, given: Any) -> Options:
        return *self.of.options_of(op, tensors[1:], given[:-1]), given[-1]

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return self.of.backward_flops(tensors[1:], tensors[0], outputs)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        gradients = gradients_of(library, tensors[1:], options[-1])
        return Plan(self.of.backward_kernel(tensors[1:], options[:-1]), *gradients)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        formula = functools.partial(self.of.formula, options=options[:-1])
        return pullback(formula, tensors[1 : 1 + len(self.of.names)], tensors[:1], options[-1])

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """The gradients of the forward pass's one call, in which no sample shares a source."""
        wanted, inputs = options[-1], batch[1 : 1 + len(self.of.names)]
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


def joined(*schemas: str) -> str:
    return ", ".join(filter(None, schemas))


def detached(tensors: Tensors, first: int = 0) -> Tensors:
    return tuple(t if t is None or index < first else t.detach() for index, t in enumerate(tensors))


def spread(size: int, tensor: Tensor) -> Tensor:
    """A tensor of a batch, with an element for each sample."""
    return tensor.expand(size, *tensor.shape[1:])
