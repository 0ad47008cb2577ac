"""The relay needs more shared memory than the suite's emulated GPU has."""

PROGRAM = """
    from functools import partial
    from support import reference
    from support.backends import Backend
    from support.compare import assert_matches
    from support.images import pair

    backend = Backend("cuda-emulated", "cpu")
    x, y = pair((1, 1, 17, 70, 40))  # Six tiles on five cores, so that shares end within tiles.
    for ours, theirs, options in (
        (halofuse.lncc3d, lambda x, y, data_range: reference.lncc(x, y), {}),
        (halofuse.ssim3d, reference.ssim, {"padding": "reflect", "reduction": "none"}),
    ):
        with backend.activate():
            assert_matches(backend, ours, theirs, x, y, wrt="x", **options)
            print(halofuse.explain(partial(ours, **options), x.clone().requires_grad_(), y))
"""


def test_the_relay_on_an_emulated_hopper(run):
    accounts = run(PROGRAM, ["CUDA_DRIVER", "NVRTC"], TEST_CAPABILITY=90, TEST_CORES=5)
    launches = [line for line in accounts.splitlines() if "volume_" in line]
    assert len(launches) >= 4
    assert all("5 blocks" in line and "threads=512" in line for line in launches)
