"""How every benchmark measures; docs/performance.md gives the reasons. Times are in µs."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Mapping

import torch

Work = Callable[[], object]
REPEATS = 21


@functools.cache
def _larger_than_l2() -> torch.Tensor:
    return torch.empty(256 * 2**20, dtype=torch.uint8, device="cuda")


def _host_seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def gpu_time(work: Work, repeats: int = REPEATS) -> float:
    """The median time of all of the work's kernels, from a cold L2.

    They are queued behind a sleep, so that the GPU never waits for the host between them.
    """
    for _ in range(3):
        host_seconds = _host_seconds(work)
        torch.cuda.synchronize()
    sleep_cycles = int(2e9 * (3 * host_seconds + 1e-3))
    times = []
    for _ in range(repeats):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(sleep_cycles)
        _larger_than_l2().zero_()
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return statistics.median(times)


def busy_time(work: Work, repeats: int = REPEATS) -> float:
    """The mean sum of the kernels' own times, for work that waits for the GPU part of the way.

    After such a wait the GPU idles while the host catches up, and `gpu_time` counts that.
    """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
    on_gpu = [e for e in profile.events() if e.device_type == torch.profiler.DeviceType.CUDA]
    return sum(event.time_range.elapsed_us() for event in on_gpu) / repeats


def alternating_times(works: Mapping[str, Work], repeats: int = REPEATS) -> dict[str, float]:
    """Median wall times. The sides take turns, so that a noisy spell falls on all of them."""
    for work in works.values():
        work()
    rounds = [{name: _host_seconds(work) for name, work in works.items()} for _ in range(repeats)]
    return {name: 1e6 * statistics.median(one[name] for one in rounds) for name in works}


def gpu_wall_times(works: Mapping[str, Work], rounds: int = 11) -> dict[str, float]:
    """The wall time of a call, in a loop of them with one sync at its end.

    A loop has 100 calls, or as many as take about 50 ms.
    """

    def loop(work: Work, calls: int) -> None:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()

    def times(counts: Mapping[str, int], repeats: int) -> dict[str, float]:
        loops = {
            name: functools.partial(loop, works[name], calls) for name, calls in counts.items()
        }
        totals = alternating_times(loops, repeats)
        return {name: totals[name] / calls for name, calls in counts.items()}

    rough = times(dict.fromkeys(works, 2), 1)
    return times({name: min(100, max(3, int(50_000 / t))) for name, t in rough.items()}, rounds)


def peak_mib(work: Work) -> float:
    """The most that torch's CUDA allocator holds during the work, above what it held before."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


@functools.cache
def _ceilings(device: str) -> tuple[float, float]:
    """Scalar instructions and bytes a microsecond."""
    source = torch.rand(2**27 if device == "cuda" else 2**24, device=device)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    if device == "cuda":
        gpu = torch.cuda.get_device_properties(0)
        megahertz = getattr(gpu, "clock_rate", 0) / 1000 or torch.cuda.clock_rate()
        return 128 * gpu.multi_processor_count * megahertz, 2 * source.nbytes / gpu_time(copy)
    # oneDNN's convolution comes nearer the peak than a matrix product does on some processors.
    image, weight = (
        torch.rand(shape).contiguous(memory_format=torch.channels_last)
        for shape in ((8, 128, 34, 34), (128, 128, 3, 3))
    )
    times = alternating_times({"dense": lambda: torch.conv2d(image, weight), "copy": copy})
    return 8 * 32 * 32 * weight.numel() / times["dense"], 2 * source.nbytes / times["copy"]


def floor(device: str, instructions: float, bytes_moved: float) -> float:
    """The time that the arithmetic alone or the traffic alone would take, whichever is longer.

    A multiply-add is one instruction. A GPU's rate is its issue slots; a CPU's is what a large
    dense convolution reaches. The bandwidth is a large copy's.
    """
    instruction_rate, byte_rate = _ceilings(device)
    return max(instructions / instruction_rate, bytes_moved / byte_rate)
