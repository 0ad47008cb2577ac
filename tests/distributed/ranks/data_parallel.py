"""Each rank trains on its share of a batch, beside a copy that trains on all of it."""

import contextlib

import pytest
import torch
import torch.distributed as dist
import torchmetrics
from torch.nn.parallel import DistributedDataParallel
from torchmetrics.image import StructuralSimilarityIndexMeasure as TheirMetric

import halofuse
from halofuse import nn
from halofuse.compat import monai
from halofuse.compat import torchmetrics as drop_in
from halofuse.compat.torchmetrics import StructuralSimilarityIndexMeasure
from halofuse.distributed import keep_rows_equal
from halofuse.optim import ActiveRowAdamW
from support.sharded import images

ROWS = 24


def share(batch):
    return batch.chunk(dist.get_world_size())[dist.get_rank()]


def on_first_rank(tensor):
    copy = tensor.clone()
    dist.broadcast(copy, 0)
    return copy


def assert_trained_alike(model, alone):
    for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
        assert torch.equal(ours, on_first_rank(ours.detach()))
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-9)


def seeded(seed, make):
    torch.manual_seed(seed)
    return make().double()


@pytest.mark.parametrize(
    "loss",
    [nn.SSIMLoss(), nn.L1SSIMLoss(padding="zeros"), nn.MSSSIMLoss([0.4, 0.6], window=5)],
    ids=lambda loss: type(loss).__name__,
)
def test_image_modules(rank, loss):
    def make():
        return torch.nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, backend="native"),
            nn.Conv2d(4, 4, 5, padding=2, groups=4, backend="native"),
            nn.IntegratedConv(2, 3),
            nn.GaussianBlur(0.5),
            torch.nn.Sigmoid(),
        )

    alone, model = seeded(0, make), DistributedDataParallel(seeded(rank, make))
    start = [parameter.clone() for parameter in alone.parameters()]
    optimiser = torch.optim.SGD([*alone.parameters(), *model.parameters()], lr=0.1)
    for step in range(4):
        x, y = images((4, 2, 20, 22), seed=step)
        y = (y + alone(x).detach()) / 2  # MS-SSIM has no gradient where it is clipped.
        optimiser.zero_grad()
        loss(alone(x), y).backward()
        loss(model(share(x)), share(y)).backward()
        optimiser.step()
    assert not any(map(torch.equal, start, alone.parameters()))
    assert_trained_alike(model, alone)


def network(**rows):
    return torch.nn.Sequential(
        nn.ActiveRowLinear(6, ROWS, **rows), torch.nn.Tanh(), nn.ActiveRowLinear(ROWS, ROWS, **rows)
    )


def train(model, choose_rows=lambda draw: None):
    """Steps of two accumulated batches. Returns the last layer's mask for each batch."""
    is_parallel = isinstance(model, DistributedDataParallel)
    *_, layer = model.modules()
    optimiser = ActiveRowAdamW(model.parameters(), lr=0.01)
    masks = []
    for draw in range(16):
        choose_rows(draw)
        x, y = images((8, 6), seed=draw)[0], images((8, ROWS), seed=-draw)[0]
        x, y = (share(x), share(y)) if is_parallel else (x, y)
        with model.no_sync() if is_parallel and draw % 2 == 0 else contextlib.nullcontext():
            torch.nn.functional.mse_loss(model(x), y).backward()
        masks.append(layer.rows_state_dict()["mask"])
        if draw % 2 == 1:
            optimiser.step()
            optimiser.zero_grad()
    masks = torch.stack(masks)
    assert len(masks.unique(dim=0)) > 2
    return masks


@pytest.mark.parametrize(
    "options", [{}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}], ids=str
)
def test_equal_policies_choose_equal_rows_unaided(rank, options):
    def make():
        return network(policy=nn.TopRows(0.5, refresh_every=2))

    alone, model = seeded(0, make), DistributedDataParallel(seeded(rank, make), **options)
    assert torch.equal(train(model), train(alone))
    assert_trained_alike(model, alone)


def test_policies_follow_the_first_rank(rank):
    def make(seed):
        return seeded(seed, lambda: network(policy=nn.TopRows(0.5, refresh_every=2, seed=seed)))

    alone, model = make(0), DistributedDataParallel(make(rank))
    keep_rows_equal(model).remove()
    assert torch.equal(train(model), train(alone))
    assert_trained_alike(model, alone)


@pytest.mark.parametrize("form", [torch.clone, halofuse.ActiveRows], ids=["mask", "prepared"])
@pytest.mark.parametrize("is_kept", [True, False])
def test_masks_that_each_rank_draws_follow_the_first_rank(rank, form, is_kept):
    def drawing(layer, seed):
        def choose_rows(draw):
            layer.active = form(images((ROWS,), seed=100 * seed + draw)[0] < 0.3)

        return choose_rows

    alone, model = seeded(0, network), DistributedDataParallel(seeded(rank, network))
    if is_kept:
        keep_rows_equal(model)
    masks, expected = (
        train(model, drawing(model.module[2], rank)),
        train(alone, drawing(alone[2], 0)),
    )
    if is_kept:
        assert torch.equal(masks, expected)
        assert_trained_alike(model, alone)
    else:
        weight = model.module[2].weight.detach()
        assert torch.equal(weight, on_first_rank(weight)) == (rank == 0)


def test_one_rank_may_evaluate_alone(rank):
    model = DistributedDataParallel(seeded(rank, network))
    keep_rows_equal(model)
    if rank == 0:
        with torch.no_grad():
            assert model(torch.zeros(1, 6, dtype=torch.float64)).shape == (1, ROWS)
    with pytest.raises(TypeError, match="model must be a DistributedDataParallel; got Sequential"):
        keep_rows_equal(model.module)


@pytest.mark.parametrize("reduction", ["elementwise_mean", "sum", "none"])
@pytest.mark.parametrize("maps", [False, True])
def test_the_metric_sums_across_ranks(rank, reduction, maps):
    options = {"data_range": 1.0, "reduction": reduction, "return_full_image": maps}
    x, y = images((5, 3, 24, 24), torch.float32)
    metric = StructuralSimilarityIndexMeasure(**options)
    # Scores are gathered batch by batch; with maps, rank by rank.
    batches = [[[0, 1], [2]], [[3, 4]]] if maps else [[[0, 1], [3, 4]], [[2]]]
    for batch in batches[rank]:
        metric.update(x[batch], y[batch])
    alone = TheirMetric(sync_on_compute=False, **options)
    alone.update(x, y)
    torch.testing.assert_close(
        metric.compute(), alone.compute(), rtol=0, atol=1e-4 if maps else 1e-5
    )


def test_monais_metric_gathers_its_scores(rank):
    x, y = images((3, 1, 12, 12), torch.float32)
    metric = monai.SSIMMetric(2)
    expected = metric(x, y)
    for shares in ([[0, 1], [2]], [[], [0, 1, 2]]):
        metric.reset()
        for index in shares[rank]:
            metric(x[[index]], y[[index]])
        torch.testing.assert_close(metric.aggregate("none"), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MultiScaleStructuralSimilarityIndexMeasure", {"betas": (0.4, 0.6), "reduction": "none"}),
        ("PeakSignalNoiseRatio", {}),
    ],
)
def test_the_other_metrics_take_uneven_batches(rank, name, options):
    x, y = images((3, 3, 24, 24), torch.float32)
    y = (x + y) / 2
    metric = getattr(drop_in, name)(data_range=1.0, **options)
    for index in range(rank, 3, 2):
        metric.update(x[[index]], y[[index]])
    alone = getattr(torchmetrics.image, name)(data_range=1.0, sync_on_compute=False, **options)
    alone.update(x, y)
    torch.testing.assert_close(metric.compute(), alone.compute())
