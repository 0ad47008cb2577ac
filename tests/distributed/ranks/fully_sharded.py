"""Under FSDP a rank holds slices of a layer, so the optimiser refuses to train it by rows."""

import pytest
import torch
from torch.distributed import fsdp

from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW
from support.active_row import mask_of, normal

pytestmark = pytest.mark.skipif(
    not hasattr(fsdp, "fully_shard"), reason="this torch's FSDP needs a GPU"
)


@pytest.fixture(params=["flat", "original parameters", "version 2"])
def sharded(request, line):
    torch.manual_seed(0)
    layer = ActiveRowLinear(8, 12)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), layer)
    if request.param == "version 2":
        return fsdp.fully_shard(model, mesh=line, reshard_after_forward=False), layer
    options = {"device_id": torch.device("cpu"), "use_orig_params": request.param != "flat"}
    return fsdp.FullyShardedDataParallel(model, **options), layer


def local(parameters):
    return [(p.to_local() if hasattr(p, "to_local") else p).detach().clone() for p in parameters]


@pytest.mark.parametrize("evaluates_first", [False, True])
def test_inactive_rows_are_refused_before_anything_changes(sharded, evaluates_first):
    model, layer = sharded
    parameters, x = list(model.parameters()), normal((4, 8), 0)
    optimiser, before = ActiveRowAdamW(parameters), local(parameters)
    layer.active = mask_of(12, 3)
    model(x).sum().backward()
    if evaluates_first:
        with torch.no_grad():
            model(x)
    with pytest.raises(RuntimeError, match=r"ActiveRowLinear\(in_features=8.* is sharded"):
        optimiser.step()
    assert all(map(torch.equal, local(parameters), before))
    assert not optimiser.state


def test_all_rows_train_but_a_policy_cannot_be_stepped(sharded):
    model, layer = sharded
    before = local(model.parameters())
    optimiser = ActiveRowAdamW(model.parameters())
    model(normal((4, 8), 0)).sum().backward()
    optimiser.step()
    assert not all(map(torch.equal, local(model.parameters()), before))
    layer.policy = TopRows(0.5)
    with pytest.raises(RuntimeError, match="a policy needs the whole gradient"):
        layer.step_policy()
