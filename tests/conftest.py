import collections
import gc
import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from support.backends import BACKENDS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("HALOFUSE_TEST_EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

gc.set_threshold(50_000)

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def _a_few_of_each(items, count):
    """Those that are kept are spread evenly over each test's cases."""
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    # An odd step does not keep to one of two back ends that take turns.
    return [item for cases in tests.values() for item in cases[:: -(-len(cases) // count) | 1]]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """HALOFUSE_TEST_CASES=3 keeps at most three cases of each test. HALOFUSE_TEST_SHARD=2/5 keeps
    every fifth, from the third on."""
    if count := os.environ.get("HALOFUSE_TEST_CASES"):
        items[:] = _a_few_of_each(items, int(count))
    shard, shards = map(int, os.environ.get("HALOFUSE_TEST_SHARD", "0/1").split("/"))
    items[:] = items[shard::shards]


def pytest_collection_finish():
    """Spares the collector from going through torch and the tests themselves again and again."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("Windows lacks what this needs")


def _fixture_over(backends):
    @pytest.fixture(params=backends, ids=lambda backend: backend.name)
    def fixture(request):
        with request.param.activate():
            yield request.param

    return fixture


backend = _fixture_over(BACKENDS)
hardware = _fixture_over([b for b in BACKENDS if not b.is_emulated])  # for large images
tuned = _fixture_over([b for b in BACKENDS if not b.is_metal])  # where tuned kernels have tiles
cuda = _fixture_over([b for b in BACKENDS if b.device == "cuda"])
