"""Tries the checks on one back end, and times the loss there."""

from __future__ import annotations

import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import halofuse
from halofuse.cli.doctor.checks import Check, checks
from halofuse.cli.doctor.reference import Array
from halofuse.cli.doctor.targets import Target

_STEP = 1e-7
_TIMED_SHAPE, _TIMED_SECONDS = (1, 3, 1080, 1920), 0.25


class Finding(NamedTuple):
    is_right: bool
    text: str


def _wide(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value, np.float64)


def _gradient_error(check: Check, upstream: Array, index: int, gradient: Array) -> float:
    """An estimate of the relative L2 error, with no formula for the gradient: along a direction of
    standard normals, an error e changes the slope by about |e|."""
    inputs, generator = list(map(_wide, check.inputs)), np.random.default_rng(1)
    source, misses = inputs[index], []
    for direction in generator.standard_normal((3, *source.shape)):
        sides = []
        for step in (_STEP, -_STEP):
            inputs[index] = source + step * direction
            sides.append(check.due(*inputs))
        slope = np.vdot(upstream, sides[0] - sides[1]) / (2 * _STEP)
        misses.append(np.vdot(gradient, direction) - slope)
    return float(np.sqrt(np.mean(np.square(misses))) / np.linalg.norm(gradient))


def _value_and_gradients(check: Check, target: Target, upstream: Array) -> Sequence[Array]:
    inputs = list(map(target.put, check.inputs))
    if check.returns_gradient:
        return list(map(_wide, check.call(*inputs)))
    sources = [x.requires_grad_() for x in inputs[: check.sources]] if target.device else []
    value = check.call(*inputs)
    if not sources or value.shape != upstream.shape:
        return [_wide(value)]
    value.backward(target.put(upstream))
    return [_wide(value), *(_wide(source.grad) for source in sources)]


def _verdict(check: Check, target: Target) -> Finding:
    due = np.asarray(check.due(*map(_wide, check.inputs)))
    noise = np.random.default_rng(2).normal(size=due.shape)
    upstream = np.asarray(noise if due.ndim else 1, np.float32)
    results: list[Array] = []
    kernels = halofuse.explain(
        lambda: results.extend(_value_and_gradients(check, target, upstream))
    )
    value, *gradients = results
    if value.shape != due.shape:
        return Finding(False, f"the shape is {value.shape}, and should be {due.shape}")
    with np.errstate(all="ignore"):  # A NaN or an infinity is reported, as any wrong number is.
        errors = {"value": np.abs(value - due).max() / np.abs(due).max()}
        if gradients:
            each = [_gradient_error(check, upstream, *pair) for pair in enumerate(gradients)]
            errors["gradient"] = np.max(each)
    text = "  ".join(f"{name} {error:.0e}" for name, error in errors.items())
    if all(error <= check.tolerance for error in errors.values()):
        names = dict.fromkeys(choice.kernel for choice in kernels.choices if choice.ran)
        return Finding(True, f"{text:<29}{', '.join(names)}")
    return Finding(False, f"{text}  (the limit is {check.tolerance:.0e})\n{kernels}")


def _timing(target: Target) -> Finding:
    x, y = map(target.put, np.random.default_rng(0).random((2, *_TIMED_SHAPE), np.float32))
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < _TIMED_SECONDS:  # The first call warms up.
        start = time.perf_counter()
        loss = float(halofuse.l1_ssim_loss_and_grad(x, y, padding="zeros")[0])  # It waits.
        times.append(time.perf_counter() - start)
    if not 0 < loss < 1:
        return Finding(False, f"the loss is {loss}")
    text = f"{1e3 * statistics.median(times[1:]):.3g} ms for the loss and its gradient"
    if target.device and target.device.startswith("cuda"):
        import torch

        gpu = torch.cuda.get_device_properties(target.device)
        text += f", on {gpu.name}"
    return Finding(True, text)


def steps(target: Target) -> dict[str, Callable[[], Finding]]:
    found = {c.name: partial(_verdict, c, target) for c in checks(target.device is not None)}
    return {**found, "1080p": partial(_timing, target)}


def take(step: Callable[[], Finding], target: Target) -> Finding:
    try:
        with halofuse.force_kernels(
            instruction_set=target.instruction_set, general_cuda=target.general_cuda
        ):
            return step()
    except Exception as error:
        return Finding(False, "".join(traceback.format_exception_only(error)).strip())
