"""The look at a GPU's images is the one time that a call waits for it."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse._base import core
from support.host import host_with
from support.images import pair

X, Y = pair((1, 3, 40, 50))


def step(x, y, weight):
    """Everything in which a schedule makes each call differ from the last."""
    loss = halofuse.l1_ssim_loss(x, y, ssim_weight=weight) + halofuse.psnr(x, y)
    halofuse.l1_ssim_loss_and_grad(x, y, scale=1 + weight)
    return torch.autograd.grad(loss + halofuse.ssim(x, y, reduction="none").mean(), x)


def test_metal_reads_back_once_for_each_plan(backend):
    if not backend.is_metal:
        pytest.skip("only Metal reads back through Python")
    x, y = backend.put(X[..., :12, :12]).requires_grad_(), backend.put(Y[..., :12, :12])
    with host_with(read_back=mock.Mock(wraps=core.host.read_back)):
        halofuse.ssim(x, y, data_range=1)
        assert core.host.read_back.call_count == 0
        for weight in (0.1, 0.2):
            step(x, y, weight)
            assert core.host.read_back.call_count == 3


def waits(work):
    """Whether the host gets past the work only once the GPU has caught up with it."""
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    awake = torch.cuda.Event()
    awake.record()
    work()
    has_waited = awake.query()
    torch.cuda.synchronize()
    return has_waited


@pytest.mark.large
def test_only_a_plans_first_call_waits(cuda, forget_plans):
    x, y = cuda.put(X).requires_grad_(), cuda.put(Y)
    step(x, y, 0.1)  # Loading a kernel, or growing torch's pool, may wait too.
    halofuse.ssim(x, y, data_range=1)
    assert not waits(lambda: [step(x, y, weight) for weight in (0.1, 0.2, 0.3)])
    forget_plans()
    assert not waits(lambda: halofuse.ssim(x, y, data_range=1))
    assert waits(lambda: halofuse.ssim(x, y))


def test_the_look_is_on_the_callers_stream(cuda):
    x, y, late = cuda.put(255 * X), cuda.put(Y), cuda.put(X)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        with pytest.raises(ValueError, match="data_range"):
            halofuse.ssim(late.copy_(x), y)


def test_a_first_call_can_be_captured_and_leaves_the_look_to_the_next(cuda):
    x, y = cuda.put(X), cuda.put(Y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = halofuse.ssim(x, y), halofuse.psnr(x, y)
    graph.replay()
    for function, value in zip((halofuse.ssim, halofuse.psnr), captured, strict=True):
        with pytest.raises(ValueError, match="data_range"):
            function(255 * x, 255 * y)
        assert_close(value, function(x, y), rtol=0, atol=0)


def test_a_look_spoils_no_capture_on_another_thread(cuda):
    x, y, stream = cuda.put(X), cuda.put(Y), torch.cuda.Stream()

    def on_its_own_stream(**options):
        with torch.cuda.stream(stream):
            halofuse.psnr(x, y, **options)

    with ThreadPoolExecutor(1) as other:
        # This loads the kernels, and leaves the allocator blocks to hand out during the capture.
        other.submit(on_its_own_stream, reduction="image").result()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            graph.capture_begin()  # Unlike `torch.cuda.graph`, it does not empty the cache.
            doubled = 2 * x
            other.submit(on_its_own_stream).result()
            graph.capture_end()
    graph.replay()
    assert torch.equal(doubled, 2 * x)
