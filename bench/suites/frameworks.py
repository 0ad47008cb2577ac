"""The front ends for JAX, CuPy, NumPy and LibTorch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import cpp_extension

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites.ssim import FULL_HD, check_agreement, images, training

loss = partial(halofuse.l1_ssim_loss, padding="zeros")
loss_and_grad = partial(halofuse.l1_ssim_loss_and_grad, padding="zeros")


def _plain_ssim(blur: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    def ssim(x: Any, y: Any) -> Any:
        mx, my, squares, product = map(blur, (x, y, x * x + y * y, x * y))
        energy = mx * mx + my * my
        luminance = (2 * mx * my + 1e-4) / (energy + 1e-4)
        return (luminance * (2 * (product - mx * my) + 9e-4) / (squares - energy + 9e-4)).mean()

    return ssim


def _jax_forms(
    jax: Any, device: str, is_last: bool
) -> Iterator[tuple[str, Callable[[Any, Any], Any]]]:
    taps = np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)
    taps = (taps / taps.sum()).tolist()

    def by_slices(image: Any, keeps: Callable[[Any], Any] = lambda image: image) -> Any:
        for axis in (1, 2) if is_last else (2, 3):
            length = image.shape[axis] - len(taps) + 1
            shifted = partial(jax.lax.dynamic_slice_in_dim, image, slice_size=length, axis=axis)
            image = keeps(sum(tap * shifted(k) for k, tap in enumerate(taps)))
        return image

    yield "halofuse", partial(halofuse.ssim, channel_axis=-1 if is_last else 1)
    if device == "cuda":
        yield "shifted slices", _plain_ssim(by_slices)
        stored = partial(by_slices, keeps=jax.lax.optimization_barrier)
        yield "shifted slices, each axis stored", _plain_ssim(stored)
    if is_last and (dm_pix := peer("dm_pix")):
        drop_in = peer("halofuse.compat.dm_pix")
        yield "halofuse.compat.dm_pix", lambda x, y: drop_in.ssim(x, y).mean()
        yield "dm_pix", lambda x, y: dm_pix.ssim(x, y).mean()


def _jax_rows(jax: Any, device: str, is_last: bool) -> list[Row]:
    pair = (image.detach().movedim(1, -1 if is_last else 1) for image in images(FULL_HD, "cpu"))
    x, y = (jax.device_put(image.numpy(), jax.devices(device)[0]) for image in pair)
    steps = {
        name: jax.jit(jax.value_and_grad(form)) for name, form in _jax_forms(jax, device, is_last)
    }
    value, gradient = steps["halofuse"](x, y)
    for name, step in steps.items():
        theirs = step(x, y)
        error = np.linalg.norm(theirs[1] - gradient) / np.linalg.norm(gradient)
        if not (abs(theirs[0] - value) < 2e-4 and error < 1e-3):
            raise AssertionError(f"{name} and halofuse disagree")

    calls, repeats = (50, 11) if device == "cuda" else (1, 3)

    def loop(step: Any) -> None:
        for _ in range(calls):
            outputs = step(x, y)
        jax.block_until_ready(outputs)

    times = timing.alternating_times({n: partial(loop, s) for n, s in steps.items()}, repeats)
    return [
        {
            "images": shape_name(x.shape),
            "form": name,
            "wall µs": time / calls,
            "over halofuse": time / times["halofuse"],
        }
        for name, time in times.items()
    ]


def _jax_table(report: Report, device: str) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax := peer("jax"):
        rows = [*_jax_rows(jax, device, False), *_jax_rows(jax, device, True)]
        report.table(f"SSIM in JAX {jax.__version__} under jit, value and gradient", rows)


def _loss_in_cpp() -> Any:
    package = Path(halofuse.cmake_prefix_path)
    cpp_extension.load(
        "halofuse_bench",
        [str(Path(__file__).with_name("libtorch_loss.cpp"))],
        extra_cflags=["-O2"],
        extra_include_paths=[str(package / "include")],
        extra_ldflags=[str(package / "lib" / "libhalofuse.a")],
        with_cuda=True,
        is_python_module=False,
    )
    return torch.ops.halofuse_bench.loss


def on_cuda(report: Report) -> None:
    (x, y), in_cpp = images(FULL_HD, "cuda"), _loss_in_cpp()
    check_agreement("LibTorch", in_cpp, loss, x, y)
    works = {
        "PyTorch, l1_ssim_loss and backward": training(loss, x, y),
        "LibTorch, the same, called from Python": training(in_cpp, x, y),
        "PyTorch, l1_ssim_loss_and_grad": partial(loss_and_grad, x, y),
    }
    if cupy := peer("cupy"):
        arrays = cupy.from_dlpack(x.detach()), cupy.from_dlpack(y)
        if not torch.equal(torch.from_dlpack(loss_and_grad(*arrays)[1]), loss_and_grad(x, y)[1]):
            raise AssertionError("CuPy and PyTorch disagree")
        works["CuPy, the same"] = partial(loss_and_grad, *arrays)
    walls = timing.gpu_wall_times(works, 11)
    rows = [
        {"call": n, "GPU µs": timing.gpu_time(w), "wall µs": walls[n]} for n, w in works.items()
    ]
    report.table(f"The loss and its gradient, {shape_name(FULL_HD)}", rows)
    _jax_table(report, "cuda")


def on_cpu(report: Report) -> None:
    _jax_table(report, "cpu")
    tensors = [image.detach() for image in images((1, 1, 16, 16), "cpu")]
    works = {
        "tensors": partial(halofuse.ssim, *tensors),
        "NumPy arrays": partial(halofuse.ssim, *(tensor.numpy() for tensor in tensors)),
    }
    times = timing.alternating_times(works, 1001)
    report.table("A repeated ssim of 16×16", [{"of": n, "wall µs": t} for n, t in times.items()])
