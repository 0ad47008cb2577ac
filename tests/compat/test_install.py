"""`install()` and `python -m halofuse.compat`, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import halofuse

TRAINER = """
    import sys
    assert "torch" not in sys.modules
    import multiprocessing
    import helper
    import torch
    from diff_gaussian_rasterization._C import fusedssim, fusedssim_backward, rasterize
    from fused_ssim import fused_ssim
    from fused_ssim_cuda import fusedssim as with_partials
    from pytorch_msssim import SSIM
    from pytorch_msssim.ssim import _fspecial_gauss_1d, _ssim, gaussian_filter, ms_ssim

    def report():
        print(fused_ssim.__module__, flush=True)

    if __name__ == "__main__":
        x = torch.rand(1, 3, 16, 16)
        print(sys.argv[1:], fused_ssim(x, x).item(), rasterize())
        for ours in (fusedssim, fusedssim_backward, with_partials, SSIM, ms_ssim):
            print(ours.__module__, flush=True)
        child = multiprocessing.get_context("spawn").Process(target=report)
        child.start()
        child.join()
        sys.exit(7)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python where a rasteriser and another fused_ssim are installed."""
    files = {
        "site/diff_gaussian_rasterization/__init__.py": "from . import _C",
        "site/diff_gaussian_rasterization/_C.py": "fusedssim = fusedssim_backward = None\n"
        "def rasterize(): return 'kept'",
        "site/fused_ssim.py": "",
        "project/helper.py": "",
        "project/train.py": textwrap.dedent(TRAINER),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    paths = os.pathsep.join(map(str, [tmp_path / "site", Path(halofuse.__file__).parents[1]]))

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *map(textwrap.dedent, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": paths},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


@pytest.mark.large
def test_an_unmodified_trainer(python):
    done = python("-m", "halofuse.compat", "project/train.py", "-h", "--", "x")
    assert done.returncode == 7, done.stderr
    first, *modules = done.stdout.splitlines()
    assert first == "['-h', '--', 'x'] 1.0 kept"
    assert [module.removeprefix("halofuse.compat.") for module in modules] == [
        *["gaussian_splatting"] * 2,
        "fused_ssim",
        *["pytorch_msssim"] * 2,
        "fused_ssim",
    ]


@pytest.mark.large
def test_installing_late_and_twice_and_without_torchmetrics(python):
    script = """
        import sys
        import fused_ssim, diff_gaussian_rasterization as rasteriser, halofuse.compat
        halofuse.compat.install()
        import fused_ssim
        before = sys.path[:], sys.meta_path[:]
        halofuse.compat.install()
        assert before == (sys.path, sys.meta_path)
        print(fused_ssim.__name__, rasteriser._C.fusedssim.__module__)

        sys.modules["torchmetrics"] = None
        from halofuse.compat.torchmetrics import structural_similarity_index_measure
        from halofuse.compat.torchmetrics import StructuralSimilarityIndexMeasure
    """
    done = python("-c", script)
    assert done.stdout == "halofuse.compat.fused_ssim halofuse.compat.gaussian_splatting\n"
    assert done.stderr.count("install: fused_ssim was imported earlier") == 1
    assert "needs torchmetrics (pip install torchmetrics)" in done.stderr.splitlines()[-1]


def test_a_module_runs_too(python):
    assert "2024" in python("-m", "halofuse.compat", "-m", "calendar", "2024", "2").stdout


@pytest.mark.parametrize("arguments", [[], ["-m"], ["absent.py"]], ids=str)
def test_nothing_to_run(python, arguments):
    done = python("-m", "halofuse.compat", *arguments)
    assert done.returncode == 2
    assert done.stderr.startswith("usage: python -m halofuse.compat")


def test_numpy_callers_import_no_torch(python):
    script = """
        import sys, numpy, halofuse
        from halofuse.compat.skimage import structural_similarity
        x = numpy.ones((12, 12))
        structural_similarity(x, x, data_range=1, gradient=True)
        halofuse.psnr(x, halofuse.gaussian_blur(x))
        halofuse.ssim_from_moments(x, x, x, x, x, x, 1, 1)
        print({"torch", "skimage"} & set(sys.modules))
    """
    assert python("-c", script).stdout == "set()\n"
