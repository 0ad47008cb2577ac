"""What makes a pass of the core a PyTorch operator.

Each is an `Operator`, which has a schema, a plan, and a formula in PyTorch's own operators. It is
called with a tuple of tensors and a tuple of options. `declared.py` derives all but the formula.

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
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from halofuse._base import core
from halofuse._base.arguments import errors_named
from halofuse._base.plan import Arrays as Tensors
from halofuse._base.plan import Plan, Runner, remember
from halofuse._base.signature import Given, Options, Signature
from halofuse._torch import first_use, node, private
from halofuse._torch import tensors as library
from halofuse._torch.node import Wanted

__all__ = ["Entry", "Operator", "Options", "Runner", "Tensors", "Wanted"]


class Entry(ABC):
    """The one path from a call to whatever runs it."""

    signature: Signature
    """For `call`. Set it on the instance: torch 2.4 cannot trace a class's."""

    def __init__(self, name: str, names: Sequence[str]) -> None:
        self.name, self.names = name, names
        # Errors and autograd's nodes leave out the version of the schema.
        self.label = re.sub(r"_v\d+", "", name)
        self._places = {tensor: at for at, tensor in enumerate(names)}
        self._runners: dict[bytes | None, Runner] = {}

    def call(self, op: str, /, **given: Any) -> Tensors:
        """With the arguments of the public function `op`, whose first is a tensor."""
        if not is_dynamo_compiling() and (
            outputs := core.replay(self._runners, self._places, given)
        ):
            return outputs
        settled = self.signature.settled(op, given, library.settle)
        tensors = self.signature.arrays_in(settled)
        if library.can_read(*tensors) and any(settled[name] is not given[name] for name in given):
            return self.call(op, **settled)
        self.check(op, tensors, settled)
        return self._first_call(op, given, tensors, self.options_of(op, settled))

    def __call__(self, tensors: Tensors, options: Options, op: str | None = None) -> Tensors:
        if not is_dynamo_compiling() and (
            outputs := core.replay(self._runners, self._places, (*tensors, options))
        ):
            return outputs
        self.check(op or self.label, tensors, options)
        return self._first_call(op, (*tensors, options), tensors, options)

    def _first_call(self, op: str | None, call: Any, tensors: Tensors, options: Options) -> Tensors:
        if not library.can_read(*tensors):
            return self.dispatch(tensors, options)
        with errors_named(op) if op else contextlib.nullcontext():
            return self.remembered(op, call, tensors, self.prepare(tensors, options))

    def remembered(self, op: str | None, call: Any, tensors: Tensors, run: Runner) -> Tensors:
        """The outputs of a first call. What ran it is kept for the next, if it has a key."""
        first_use.check(op or self.label, self.label, tensors[0])
        outputs = run(*tensors)
        remember(self._runners, core.fingerprint(self._places, call), run)
        return outputs

    def options_of(self, op: str, given: Given) -> Options:
        return self.signature.options_of(op, given)

    @abstractmethod
    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        """That these are tensors which the core could be given. It checks their shapes itself."""

    @abstractmethod
    def prepare(self, tensors: Tensors, options: Options) -> Runner:
        """What runs this plain eager call, and any like it. It must not hold on to the tensors."""

    @abstractmethod
    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        """The call, by way of PyTorch's dispatcher."""


class Operator(Entry):
    """
    Args:
        fields: The schema's, for the tensors and then the options.
        names: What errors call the tensors.
        sources: The places of the tensors that can have gradients.
        positions: Of each field in the schema, unless they are in order.
    """

    constants: Sequence[int] = ()
    """The places of tensors that get gradients, though not from the kernels: see `as_restated`."""
    detached: Sequence[int] = ()
    """The places of the outputs that cannot be differentiated."""
    derived: Sequence[Operator] = ()
    """Those that are registered along with it."""
    registered: Callable[..., Any]

    def __init__(
        self,
        name: str,
        fields: Sequence[str],
        names: Sequence[str],
        sources: Sequence[int],
        outputs: int,
        positions: Sequence[int] = (),
    ) -> None:
        super().__init__(name, names)
        self.fields, self.sources, self.outputs = fields, tuple(sources), outputs
        self.positions = tuple(positions or range(len(fields)))
        self.order = tuple(sorted(range(len(fields)), key=self.positions.__getitem__))
        self._optional = tuple(at for at, field in enumerate(fields) if "Tensor? " in field)
        self._record = node.recorder(self.label)

    @abstractmethod
    def plan(self, tensors: Tensors, options: Options) -> Plan:
        """The tensors may be fake, and their sizes symbols. Absent last outputs may be left out."""

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        """Each output that can be differentiated, from differentiable operators; else None."""
        return ()

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """For `vmap`, all samples in one call; or None, for one call each.

        Each tensor has a new first axis: of this size, or of 1 if the samples share it. The samples
        have not been checked, and a bad one should be left to the loop, which reports it.
        """
        return None

    def as_restated(
        self, tensors: Tensors, options: Options, evaluate: Callable[[Tensors], Tensors]
    ) -> Tensors | None:
        """For a call that `learns` a constant: the outputs of an equal one in which that is part of
        the sources; or None, and the formula serves. `evaluate` runs the kernel."""
        return None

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
        """The tensors' gradients, from those of the outputs; at least one of these is present."""
        formula = functools.partial(self.formula, options=ctx.step.options)
        return pullback(formula, ctx.saved_tensors, upstreams, ctx.step.wanted)

    def step(
        self, tensors: Tensors, options: Options, wanted: Wanted, run: Runner, **own: Any
    ) -> node.Step:
        usual: dict[str, Any] = {
            "saved": self.saved(wanted),
            "detached": self.detached,
            "backward": self.backward,
        }
        later = self.backward_options(tensors, options, wanted)
        return node.Step(run, options=options, wanted=wanted, backward_options=later, **usual | own)

    def direct_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> node.Step:
        return self.step(tensors, options, wanted, self.plan(tensors, options).run)

    def traced_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> node.Step:
        return self.step(tensors, options, wanted, functools.partial(self.below_autograd, options))

    def wanted(self, tensors: Tensors) -> Wanted:
        sources = self.sources if is_grad_enabled() else ()
        return tuple([at in sources and _is_tracked(t) for at, t in enumerate(tensors)])

    def learns(self, tensors: Tensors, *constants: int) -> bool:
        """Whether any of these constants, or by default any at all, is to get a gradient."""
        return is_grad_enabled() and any(
            tensors[at] is not None and private.requires_grad_at_any_level(tensors[at])
            for at in constants or self.constants
        )

    def in_node(self, tensors: Tensors, step: node.Step) -> Runner:
        """The node leads to the sources alone."""
        record = functools.partial(self._record, step)
        if any(at not in self.sources and _is_tracked(t) for at, t in enumerate(tensors)):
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
            key = core.fingerprint(self._places, (*tensors, options))
            ctx.step.gradients = self._runners.get(key)
        return gradients

    def on_device(self, tensors: Tensors, options: Options) -> Tensors:
        """The registered operator's kernel."""
        call = *tensors, options, "below autograd"
        if run := self._runners.get(core.fingerprint(self._places, call)):
            return run(*tensors)
        self.check(self.label, tensors, options)
        return self.remembered(None, call, tensors, self.plan(tensors, options).run)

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
        arguments = *tensors, *options
        return self._as_tuple(self.registered(*[arguments[at] for at in self.order]))

    def from_schema(self, arguments: Sequence[Any]) -> tuple[Tensors, Options]:
        """The dispatcher leaves out any last arguments that have their defaults."""
        if len(arguments) < len(self.fields):
            arguments = *arguments, *private.defaults_of(self.registered)[len(arguments) :]
        values, count = [arguments[at] for at in self.positions], len(self.names)
        options = tuple(tuple(a) if isinstance(a, list) else a for a in values[count:])
        return tuple(values[:count]), options

    def _as_tuple(self, outputs: Any) -> Tensors:
        return (outputs,) if self.outputs == 1 else tuple(outputs)

    def _flop_formula(self, *arguments: Any, out_val: Any) -> int:
        return self.flops(*self.from_schema(arguments), self._as_tuple(out_val))

    def below_autograd(self, options: Options, *tensors: Any) -> Tensors:
        with private.below_autograd():
            return self.dispatch(tensors, options)


def _is_tracked(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad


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
    return tuple(gradients.get(index) for index in range(len(tensors)))


def detached(tensors: Tensors, but: Sequence[int] = ()) -> Tensors:
    return tuple([t if t is None or at in but else t.detach() for at, t in enumerate(tensors)])


def spread(size: int, tensor: Tensor) -> Tensor:
    """A tensor of a batch, with an element for each sample."""
    return tensor.expand(size, *tensor.shape[1:])
