"""What happens when a kernel is first wanted."""

import pytest
import torch

import halofuse
from support.images import pair

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_other_threads_run_while_a_kernel_is_compiled(run, tmp_path):
    """The stand-in compiles until the main thread, which needs the GIL, removes a file."""
    program = """
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        from support import host
        compiling = os.environ["HALOFUSE_TEST_COMPILING"]
        with host.cpu_tensors_on("cuda"), ThreadPoolExecutor() as pool:
            score = pool.submit(halofuse.psnr, torch.zeros(4, 4), torch.ones(4, 4), data_range=10)
            while not os.path.exists(compiling) and not score.done():
                time.sleep(0.01)
            del os.environ["HALOFUSE_TEST_COMPILING"]
            os.remove(compiling)
            print(round(score.result().item(), 3), halofuse.backends().cache.kernels > 0)
    """
    settings = {"TEST_COMPILING": tmp_path / "compiling"}
    assert run(program, ["CUDA_DRIVER", "NVRTC"], timeout=180, **settings) == "20.0 True\n"


def test_a_missing_compiler_is_named_with_what_to_install(run, tmp_path):
    """The made-up GPU is one that no NVRTC of 13 knows, and none of 12 is left to be found."""
    program = """
        from support import host
        halofuse._core.search_for_compilers_in([])
        status = halofuse.backends().cuda
        with host.cpu_tensors_on("cuda"):
            try:
                status.available or halofuse.psnr(torch.zeros(4, 4), torch.ones(4, 4))
            except RuntimeError as error:
                print(error)
    """
    error = run(program, ["CUDA_DRIVER"], TEST_CAPABILITY=70)
    if not error:
        pytest.skip("the system has an NVRTC of CUDA 12")
    assert error.startswith("psnr: ")
    assert "pip install nvidia-cuda-nvrtc-cu12" in error


@needs_gpu
def test_images_of_every_size_share_a_few_cuda_kernels():
    def kernels_for(*size):
        x, y = (image.cuda() for image in pair((1, 3, *size)))
        choices = halofuse.explain(halofuse.l1_ssim_loss, x.requires_grad_(), y).choices
        return {(choice.kernel, choice.configuration) for choice in choices if choice.ran}

    first = kernels_for(1080, 1920)
    for size in ((1081, 1917), (720, 1280), (545, 979), (1063, 1600), (2160, 3840)):
        assert kernels_for(*size) == first, size
    # Planes that would leave much of their last strip empty have two other layouts.
    others = set().union(*(kernels_for(side, side + 3) for side in range(40, 1100, 53))) - first
    assert len(others) <= 2, others


@needs_gpu
def test_a_cuda_graph_is_captured_with_a_cold_cache_which_a_later_process_then_reads(run, tmp_path):
    program = """
        x, y = torch.rand(2, 1, 3, 200, 300, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            loss, gradient = halofuse.l1_ssim_loss_and_grad(x, y)
        x.uniform_()
        graph.replay()
        expected = halofuse.l1_ssim_loss_and_grad(x.cpu(), y.cpu())
        torch.testing.assert_close(loss.cpu(), expected[0])
        assert (gradient.cpu() - expected[1]).norm() < 1e-4 * expected[1].norm()
    """

    def entries():
        return {path.name: path.stat().st_ino for path in tmp_path.glob("kernels/*")}

    run(program)
    cold = entries()
    run(program)
    assert cold
    assert entries() == cold
