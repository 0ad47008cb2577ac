"""A prepared call's second run records its launches on a GPU, and later ones repeat them."""

import pytest
import torch
from torch.testing import assert_close

import halofuse
from support import covering
from support.backends import BACKENDS
from support.images import pair
from support.operators import step


@pytest.fixture(params=[b for b in BACKENDS if b.name.startswith("cuda")], ids=lambda b: b.name)
def gpu(request):
    with request.param.activate():
        yield request.param


def planned_anew(function, *arguments):
    """Launches are not repeated while they are explained."""
    results = []
    with torch.no_grad():  # So that `explain` adds no backward pass.
        halofuse.explain(lambda: results.append(torch.enable_grad()(function)(*arguments)))
    return results[0]


@pytest.mark.parametrize("name", sorted(covering.CALLS.keys() - {"optimiser"}))
def test_repeated_launches_take_each_calls_own_tensors(gpu, name):
    case, dtype = covering.CALLS[name]
    alive = [case.tensors(dtype=dtype, device=gpu.device) for _ in range(3)]
    earlier = [step(case, tensors) for tensors in alive[:2]]
    first = alive[2][0].detach()
    first.copy_(first.flip(-1))
    got = step(case, alive[2])
    assert_close(earlier[1], earlier[0], rtol=0, atol=0)
    assert_close(got, planned_anew(step, case, alive[2]), rtol=0, atol=0)
    assert not torch.equal(got[0][0], earlier[0][0][0])


def test_tensors_that_were_one_in_the_recording_are_told_apart(gpu):
    x, y = (gpu.put(image) for image in pair((1, 3, 23, 239)))
    for _ in range(3):
        assert halofuse.ssim(x, x).item() == pytest.approx(1)
    assert halofuse.ssim(x, y) == planned_anew(halofuse.ssim, x, y) < 0.99
