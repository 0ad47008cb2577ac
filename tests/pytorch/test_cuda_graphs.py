"""Whole training steps replayed from CUDA graphs, against the same steps run eagerly."""

import copy

import pytest
import torch
from torch._dynamo.utils import counters
from torch.testing import assert_close

import halofuse
from halofuse import nn
from halofuse.optim import ActiveRowAdamW
from support.active_row import mask_of
from support.images import pair
from support.operators import CASES, each, upstream_like


class Restorer(torch.nn.Module):
    """Every operator, on the way to one loss."""

    def __init__(self, **rows):
        super().__init__()
        self.widen = nn.Conv2d(3, 16, 3, padding=1, backend="native")
        self.depthwise = nn.Conv2d(16, 16, 7, padding=3, groups=16, backend="native")
        self.integrated = nn.IntegratedConv(8, 3)
        self.mix = nn.ActiveRowLinear(8, 12, **rows)
        self.taps = torch.nn.Parameter(torch.tensor([0.2, 0.6, 0.2]))
        self.blur = nn.GaussianBlur(0.7)
        self.losses = torch.nn.ModuleList([nn.L1SSIMLoss(), nn.MSSSIMLoss([0.5, 0.5])])

    def forward(self, noisy, clean):
        features = self.integrated(self.depthwise(self.widen(noisy))).movedim(1, -1)
        change = self.mix(features).unflatten(-1, (4, 3)).mean(-2).movedim(-1, 1)
        image = halofuse.separable_filter(noisy + self.blur(change), self.taps, self.taps)
        return sum(loss(image, clean) for loss in self.losses) - 0.01 * halofuse.psnr(image, clean)


def twins(**rows):
    torch.manual_seed(0)
    model = Restorer(**rows).cuda()
    return model, copy.deepcopy(model)


def batch(seed):
    return [image.cuda() for image in pair((2, 3, 40, 50), seed)]


def stepper(model, forward=None, **options):
    # A large eps keeps Adam from turning the rounding of a gradient near 0 into a whole step.
    optimiser = ActiveRowAdamW(model.parameters(), eps=1e-3, **options)

    def step(images):
        optimiser.zero_grad()
        loss = (model if forward is None else forward)(*images)
        loss.backward()
        optimiser.step()
        return loss.detach().clone()

    return step


def warm_up(function):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.current_stream().wait_stream(stream)


@pytest.mark.parametrize("prepare", [torch.clone, halofuse.ActiveRows])
def test_graph_capture_of_a_training_step(cuda, prepare):
    model, twin = twins(active=prepare(mask_of(12, 5)))
    step, eager_step = (stepper(m, capturable=True) for m in (model, twin))
    images, graph = batch(0), torch.cuda.CUDAGraph()
    warm_up(lambda: step(images))
    eager_step(images)
    with torch.cuda.graph(graph):
        loss = step(images)
    for seed in range(1, 4):
        for image, new in zip(images, batch(seed), strict=True):
            image.copy_(new)
        graph.replay()
        assert loss == eager_step(images)
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)


@each(CASES)
def test_graph_capture_of_each_operator(cuda, case):
    tensors = case.tensors(1, device="cuda")
    with torch.no_grad():
        upstream = upstream_like(case(*tensors)[0])

    def step():
        outputs, sources = case(*tensors), tensors[: case.sources]
        gradients = torch.autograd.grad(outputs[0], sources, upstream) if sources else ()
        return [output.detach() for output in outputs], gradients

    warm_up(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    tensors[0].detach().mul_(0.9)
    graph.replay()
    assert_close(captured, step())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_graphed_loss_differentiated_twice(cuda, dtype):
    """Its backward pass is a graph of its own, which replays without the forward one."""
    x, y = (image.to(dtype) for image in batch(0))
    sample = x.clone().requires_grad_(), y.clone()
    graphed = torch.cuda.make_graphed_callables(nn.L1SSIMLoss(), sample)
    (expected,) = torch.autograd.grad(0.2 * nn.L1SSIMLoss()(x.requires_grad_(), y), x)
    loss = 0.2 * graphed(x, y)
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], expected, rtol=0, atol=0)


def test_one_graph_of_both_passes_copies_no_gradient(cuda):
    x, y = (torch.rand(1, 3, 500, 700, device="cuda") for _ in range(2))
    x.requires_grad_()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.autograd.grad(0.2 * halofuse.l1_ssim_loss(x, y), x)
    assert torch.cuda.max_memory_allocated() - before < 1.5 * x.nbytes


@pytest.mark.large
def test_reduce_overhead_replays_graphs(cuda):
    """The policy changes the rows between replays."""
    torch.compiler.reset()
    counters.clear()
    model, twin = twins(policy=nn.TopRows(0.5, refresh_every=3))
    step = stepper(model, torch.compile(model, mode="reduce-overhead", fullgraph=True))
    eager_step = stepper(twin)
    for seed in range(8):
        assert_close(step(batch(seed)), eager_step(batch(seed)))
    assert_close(model.state_dict(), twin.state_dict())
    with torch.autograd.profiler.profile() as profile:
        step(batch(0))
    assert not counters["inductor"]["cudagraph_skips"]
    assert not [event for event in profile.function_events if event.name.startswith("halofuse::")]
