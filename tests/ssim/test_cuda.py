"""Manners on a GPU: torch's stream, torch's allocator, and no waiting."""

import pytest
import torch
from torch.testing import assert_close

import halofuse
from support.images import pair

OPTIONS = [{}, {"mask": True}, {"window": 31, "reduction": "image"}, {"data_range": True}]


def step(x, y, options):
    options = dict(options)
    if "mask" in options:
        options["mask"] = y > 0.2
    if "data_range" in options:
        options["data_range"] = y.max()
    loss = 0.5 * halofuse.l1_ssim_loss(x, y, **options).sum()
    return loss.detach(), torch.autograd.grad(loss, x)[0]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_side_stream(cuda, options):
    x, y = (cuda.put(image) for image in pair((1, 3, 200, 300)))
    expected = step(x.clone().requires_grad_(), y, options)
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # A kernel on any other stream would read the zeros.
        actual = step(late.copy_(x).requires_grad_(), y, options)
    torch.cuda.synchronize()
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_graph_capture(cuda, options):
    """Capture also fails on any host sync, and on any allocation that is not torch's."""
    x, y = (cuda.put(image) for image in pair((1, 3, 200, 300)))
    x.requires_grad_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(x, y, options)
    for seed in (5, 9):
        for image, new in zip((x.detach(), y), pair(x.shape, seed), strict=True):
            image.copy_(new)
        graph.replay()
        assert_close(captured, step(x.detach().requires_grad_(), y, options), rtol=0, atol=0)


def test_streams_and_graphs_that_overlap(cuda):
    """Each call counts its own blocks, however many others are under way."""
    pairs = [[cuda.put(image) for image in pair((1, 3, 60, 300), seed)] for seed in range(4)]
    expected = [halofuse.ssim(*images) for images in pairs]
    graphs, captured = [torch.cuda.CUDAGraph() for _ in pairs], []
    for graph, images in zip(graphs, pairs, strict=True):
        with torch.cuda.graph(graph):
            captured.append(halofuse.ssim(*images))
    seen = []
    for graph, images, value in zip(graphs, pairs, captured, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)  # Until all of the streams have their work.
            for _ in range(50):
                value.zero_()
                graph.replay()
                seen += value.clone(), halofuse.ssim(*images)
    torch.cuda.synchronize()
    assert torch.equal(torch.stack(seen), torch.stack(expected).repeat_interleave(100))


@pytest.mark.parametrize("training", [False, True])
def test_peak_memory_is_the_gradient(cuda, training):
    x, y = (torch.rand(1, 3, 1080, 1920, device=cuda.device) for _ in range(2))
    x.requires_grad_(training)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss = halofuse.l1_ssim_loss(x, y)
    if training:
        (0.2 * loss).backward()
    assert torch.cuda.max_memory_allocated() - before <= training * x.nbytes + 2**20


@pytest.mark.parametrize(
    ("dtype", "images"), [(torch.float32, 1.25), (torch.bfloat16, 1.4)], ids=str
)
def test_peak_memory_of_ms_ssim(cuda, dtype, images):
    x, y = (torch.rand(1, 3, 1080, 1920, device=cuda.device, dtype=dtype) for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    halofuse.ms_ssim(x.requires_grad_(), y).backward()
    assert torch.cuda.max_memory_allocated() - before <= x.nbytes + images * 4 * x.numel()


def test_peak_memory_of_a_trainer_s_loss_is_its_gradients_and_its_map(cuda):
    x, y, adjusted = (torch.rand(1, 3, 1080, 1920, device=cuda.device) for _ in range(3))
    weights, mask = x[:, :1].clone(), y[:, 0] > 0.1
    sources = [tensor.requires_grad_() for tensor in (x, adjusted, weights)]
    extras = {"adjusted": adjusted, "pixel_weight": weights, "mask": mask, "mask_mode": "multiply"}

    def peak_of(work):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before

    def train():
        loss, _ = halofuse.l1_ssim_loss(x, y, padding="zeros", return_map=True, **extras)
        loss.backward()

    outputs = peak_of(lambda: [torch.empty_like(tensor) for tensor in (*sources, x)])
    assert peak_of(train) <= outputs + 2**20


def test_a_range_on_the_cpu_serves_images_on_the_gpu(cuda):
    x, y = (cuda.put(image) for image in pair((1, 1, 20, 20)))
    assert halofuse.ssim(x, y, data_range=torch.tensor(2.0)) == halofuse.ssim(x, y, data_range=2)
    x, y, ranges = x.expand(2, -1, -1, -1), y.expand(2, -1, -1, -1), torch.tensor([1.0, 2.0])
    assert halofuse.ssim(x, y, data_range=ranges) == halofuse.ssim(
        x, y, data_range=cuda.put(ranges)
    )


def test_another_gpu_than_the_current_one(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, y = (cuda.put(image) for image in pair((1, 3, 40, 40)))
    assert halofuse.ssim(x.to("cuda:1"), y.to("cuda:1")).item() == halofuse.ssim(x, y).item()
    assert torch.cuda.current_device() == 0
