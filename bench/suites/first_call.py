"""The default loss's first call in a process, with an empty cache of kernels and a filled one."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import torch

import halofuse
from bench.report import Report, Row

RUNS = 3


def _steps(device: str) -> dict[str, float]:
    """Milliseconds, once torch has made its context and taken a backward pass of its own."""
    x, y = torch.rand((2, 1, 3, 1080, 1920), device=device)
    x.requires_grad_()
    (x - y).abs().mean().backward()
    sizes = {"first call": x, "second call": x, "a new size": x[..., :1063, :1600].detach().clone()}
    times = {}
    for name, image in sizes.items():
        target = y[..., : image.shape[2], : image.shape[3]].contiguous()
        target.sum().item()  # It waits.
        start = time.perf_counter()
        loss = halofuse.l1_ssim_loss(image.requires_grad_(), target)
        loss.backward()
        loss.item()
        times[f"{name}, ms"] = 1e3 * (time.perf_counter() - start)
    return times


def _in_new_process(device: str, cache: str) -> dict[str, float]:
    environment = os.environ | {"HALOFUSE_CACHE_DIR": cache}
    output = subprocess.check_output([sys.executable, "-m", __name__, device], env=environment)
    return json.loads(output)


def _rows(device: str, states: tuple[str, ...]) -> Iterator[Row]:
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as cache:
            runs.append([_in_new_process(device, cache) for _ in states])
    for state, times in zip(states, zip(*runs, strict=True), strict=True):
        medians = {step: statistics.median(each[step] for each in times) for step in times[0]}
        yield {"cache": state, **medians}


def on_cuda(report: Report) -> None:
    report.table("l1_ssim_loss and backward at 1080p", _rows("cuda", ("empty", "filled")))


def on_cpu(report: Report) -> None:
    report.table("l1_ssim_loss and backward at 1080p", _rows("cpu", ("not used",)))


if __name__ == "__main__":
    print(json.dumps(_steps(sys.argv[1])))
