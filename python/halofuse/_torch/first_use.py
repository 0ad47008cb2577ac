"""No Apple or AMD GPU has run these kernels, so there an operator must first agree with the CPU."""

from __future__ import annotations

import threading
from concurrent.futures import Future

import torch
from torch import Tensor

from halofuse._base import core
from halofuse._base.backends import metal_obstacle, small_cases
from halofuse._torch.tensors import backend_of

_UNTRIED = {core.Device.metal: "Metal", core.Device.hip: "HIP"}
_TOLERANCE = 1e-4  # of the error's norm, relative to the result's

_passed: set[tuple[str, torch.device]] = set()
_this_thread = threading.local()


def case_for(*names: str) -> str:
    return max((case for case in small_cases if case in " ".join(names)), key=len)


def check(op: str, operator: str, tensor: Tensor) -> None:
    """Raise unless the small case of the public function `op`, or else of the operator under it,
    has come out right on this tensor's device, now or before."""
    backend, device = backend_of(tensor), tensor.device
    if backend not in _UNTRIED or getattr(_this_thread, "is_checking", False):
        return
    if backend is core.Device.metal and not hasattr(torch.mps, "compile_shader"):
        raise RuntimeError(f"{op}: {metal_obstacle()}")
    case = case_for(op, operator)
    if (case, device) in _passed:
        return
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"{op}: on an AMD GPU, call it once before a graph is captured")

    # A new thread has none of the caller's modes, such as autocast or inference mode.
    outcome: Future[float] = Future()
    threading.Thread(target=_compare, args=(case, device, outcome), daemon=True).start()
    if not (error := outcome.result()) <= _TOLERANCE:
        raise RuntimeError(
            f"{op}: a small case on {_UNTRIED[backend]} differs from the CPU by {error:.1e}, so "
            "its results there cannot be trusted. Keep the tensors on the CPU, and please report "
            "this with the output of `halofuse doctor`"
        )
    _passed.add((case, device))


def _compare(case: str, device: torch.device, outcome: Future[float]) -> None:
    _this_thread.is_checking = True
    # An explanation is of what every such call runs.
    explanation, core.host.explanation = core.host.explanation, None
    try:
        try:
            pairs = zip(_results(case, device), _on_cpu(case), strict=True)
        finally:
            core.host.explanation = explanation
        errors = [(got - due).norm() / due.norm() for got, due in pairs]
        outcome.set_result(torch.stack(errors).max().item())
    except BaseException as error:
        outcome.set_exception(error)


def _on_cpu(case: str) -> list[Tensor]:
    return _results(case, torch.device("cpu"))


def _results(case: str, device: torch.device) -> list[Tensor]:
    """The output and its gradients, as copies on the CPU."""
    generator = torch.Generator().manual_seed(0)
    sources: list[Tensor] = []

    def noise(*shape: int) -> Tensor:
        values = torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")
        sources.append(values.to(device).requires_grad_())
        return sources[-1]

    output = small_cases[case](noise)
    if output.requires_grad:
        # The caller may be autograd's own thread for this device, and it is waiting.
        with torch.autograd.set_multithreading_enabled(False):
            output.backward(0.5 + noise(*output.shape).detach())
    gradients = [source.grad for source in sources if source.grad is not None]
    return [result.detach().cpu() for result in (output, *gradients)]
