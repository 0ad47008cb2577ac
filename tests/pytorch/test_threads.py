"""Python threads, forked workers, and the number of threads that a kernel may use."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse._base import core
from halofuse._base.plan import Plan
from support.images import pair
from support.operators import CASES, OPERATORS, each, step

OURS = {name: case for name, case in OPERATORS.items() if name != "conv2d-vendor"}
LARGE = 20  # Enough work for several threads.

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux alone")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_threads_that_share_their_inputs(device):
    jobs = [(case, case.tensors(n, device=device)) for case in CASES.values() for n in (0, 6)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda job: step(*job), [job for job in jobs for _ in range(4)]))
    expected = [result for job in jobs for result in [step(*job)] * 4]
    assert_close(actual, expected, rtol=0, atol=0)


def test_threads_that_run_one_backward_node():
    x, y = pair((2, 3, 60, 70))
    loss = 3 * halofuse.ssim(x.requires_grad_(), y)
    with ThreadPoolExecutor(4) as pool:
        gradients = list(
            pool.map(lambda _: torch.autograd.grad(loss, x, retain_graph=True), range(8))
        )
    assert_close(gradients, [torch.autograd.grad(loss, x)] * 8, rtol=0, atol=0)


@each(OURS)
def test_the_gil_is_released_around_the_kernels(case, set_threads):
    """With no switching by the clock, the other thread only runs if this one lets go."""
    ticks, done, kernels, plan = [0], threading.Event(), [], Plan.__init__

    def tick():
        while not done.wait(1e-5):
            ticks[0] += 1

    def run_until_it_ticks(kernel, *arguments):
        kernels.append(kernel)
        before, deadline = ticks[0], time.monotonic() + 20
        while ticks[0] == before:
            assert time.monotonic() < deadline
            kernel(*arguments)

    def repeating(self, kernel, *allocators):
        plan(self, partial(run_until_it_ticks, kernel), *allocators)

    set_threads(1)
    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)
    ticker.start()
    try:
        with (
            mock.patch.object(Plan, "__init__", repeating),
            mock.patch.object(core, "fingerprint", return_value=None),  # No plan is remembered,
            mock.patch.object(core, "replay", return_value=None),  # and none recalled.
        ):
            step(case, case.tensors(LARGE))
    finally:
        done.set()
        sys.setswitchinterval(interval)
        ticker.join()
    assert kernels


def share_of_other_threads(function):
    """Of the processor time that a function takes."""
    process, thread = time.process_time(), time.thread_time()
    while time.thread_time() - thread < 0.2:
        function()
    return 1 - (time.thread_time() - thread) / (time.process_time() - process)


@pytest.mark.parametrize("convert", [torch.Tensor.detach, torch.Tensor.numpy])
def test_set_num_threads(set_threads, convert):
    x, y = map(convert, pair((1, 3, 1000, 1000)))
    shares = []
    for count in (1, 2):
        set_threads(count)
        shares.append(share_of_other_threads(lambda: halofuse.ssim(x, y)))
    assert shares[0] < 0.1 < shares[1]


# Autograd counts devices at its first pass. After an export it would find one, and start threads.
torch.ones((), requires_grad=True).backward()


class Steps(torch.utils.data.Dataset):
    # With a GPU, autograd has threads of its own, and refuses any backward pass in a forked child.
    has_backward = not torch.cuda.is_available()

    def __len__(self):
        return len(OURS)

    def __getitem__(self, index):
        case = list(OURS.values())[index]
        with torch.set_grad_enabled(self.has_backward):
            return step(case, case.tensors(LARGE))


@needs_fork
def test_forked_data_loader_workers(set_threads):
    set_threads(2)
    expected = [Steps()[index] for index in range(len(OURS))]  # The parent's pool is running now.
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert_close(list(torch.utils.data.DataLoader(Steps(), batch_size=None, **options)), expected)


@needs_fork
def test_a_forked_child_that_uses_several_threads(set_threads):
    """PyTorch's own operators hang there."""
    set_threads(2)
    x, y = pair((1, 3, 500, 500))
    expected = halofuse.ssim(x, y).item()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(halofuse.ssim(x, y).item() != expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


BUSY_AT_EXIT = """
import threading, time
import numpy as np
import halofuse

def score(side, started):
    x = np.ones((3, side, side), np.float32)
    while True:
        halofuse.ssim(x, x, reduction="none")
        started.set()

class Lingering:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)  # while the interpreter exits, for the threads to ask for the GIL

for side in (16, 200):
    started = threading.Event()
    threading.Thread(target=score, args=(side, started), daemon=True).start()
    started.wait()
time.lingering = Lingering()
"""


def test_daemon_threads_in_a_call_let_the_interpreter_exit():
    command = [sys.executable, "-c", BUSY_AT_EXIT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_whose_launches_need_different_shared_memory(cuda):
    """These layers run the same few kernels, with tiles on either side of the default limit."""
    generator = torch.Generator().manual_seed(0)
    layers = [
        [torch.rand(shape, generator=generator).to("cuda", dtype) for shape in shapes]
        for dtype in (torch.bfloat16, torch.float32)
        for side in (24, 40, 56, 96)
        for shapes in [((2, 16, side, side), (16, 1, taps, taps)) for taps in (13, 31, 63)]
    ]

    def convolve(layer):
        return halofuse.conv2d(*layer, padding="same", groups=16, backend="native")

    def repeats(layer, expected):
        outputs = [convolve(layer) for _ in range(50)]  # with no wait between the launches
        return all(torch.equal(output, expected) for output in outputs)

    expected = [convolve(layer) for layer in layers]
    with ThreadPoolExecutor(len(layers)) as pool:
        assert all(pool.map(repeats, layers, expected))
