import datetime
import os

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh


@pytest.fixture(scope="session", autouse=True)
def rank():
    """The timeout makes a failure of what would be a hang."""
    backend = os.environ["HALOFUSE_TEST_PROCESS_GROUP"]
    dist.init_process_group(backend, timeout=datetime.timedelta(minutes=3))
    yield dist.get_rank()
    # gloo's threads need the GIL to let go of their last tensors, and torch 2.4 holds it while it
    # joins them. The barrier gives them their turn first.
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="session")
def line(rank):
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    return init_device_mesh(device, (dist.get_world_size(),))


@pytest.fixture(scope="session")
def square(rank):
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
