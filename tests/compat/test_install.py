"""`install()` and `python -m halofuse.compat`, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

import halofuse
from halofuse.compat import _methods, _replace, gaussian_splatting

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


OWN_SSIM = """
    import torch
    import torch.nn.functional as F

    def ssim(img1, img2, window_size=11, size_average=True, mask=None):
        taps = torch.exp(-((torch.arange(window_size) - window_size // 2) ** 2) / 4.5)
        window = (taps.outer(taps) / taps.sum() ** 2).expand(3, 1, -1, -1)
        blur = lambda image: F.conv2d(image, window, padding="same", groups=3)
        a, b = blur(img1), blur(img2)
        spread = blur(img1**2 + img2**2) - a * a - b * b + 9e-4
        scores = (2 * a * b + 1e-4) / (a * a + b * b + 1e-4)
        scores = scores * (2 * (blur(img1 * img2) - a * b) + 9e-4) / spread
        scores = scores if mask is None else scores * mask
        return scores.mean() if size_average else scores.mean(1).mean(1).mean(1)
"""


OWN_NCC = """
    import torch
    import torch.nn.functional as F

    class NCC:
        def __init__(self, win=None):
            self.win = win

        def loss(self, y_true, y_pred):
            box = torch.ones(1, 1, 9, 9).to("cuda")
            total = lambda image: F.conv2d(image, box, padding=4)
            centred = lambda a, b: total(a * b) - total(a) * total(b) / 81
            spreads = centred(y_true, y_true) * centred(y_pred, y_pred)
            return -(centred(y_true, y_pred) ** 2 / (spreads + 1e-5)).mean()
"""


def notes(done):
    lines = (line.partition("halofuse.compat: ") for line in done.stderr.splitlines())
    return [note for before, prefix, note in lines if prefix and not before]


@pytest.fixture
def python(tmp_path):
    """Runs Python where a rasteriser and another fused_ssim are installed."""
    files = {
        "site/diff_gaussian_rasterization/__init__.py": "from . import _C",
        "site/diff_gaussian_rasterization/_C.py": "fusedssim = fusedssim_backward = None\n"
        "def rasterize(): return 'kept'",
        "site/fused_ssim.py": "",
        "site/voxelmorph/torch/losses.py": textwrap.dedent(OWN_NCC),
        "project/helper.py": "",
        "project/utils/losses.py": textwrap.dedent(OWN_SSIM),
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
    assert notes(done) == [
        "replaced fusedssim and fusedssim_backward in diff_gaussian_rasterization._C",
        *(f"replaced {name}" for name in ("fused_ssim", "fused_ssim_cuda", "pytorch_msssim")),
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


@pytest.mark.large
def test_a_trainers_own_ssim_and_torchmetrics_are_replaced(python, tmp_path):
    script = """
        import sys
        assert "torch" not in sys.modules
        import torch
        state = torch.get_rng_state()
        from utils.losses import ssim
        from halofuse.compat.torchmetrics import StructuralSimilarityIndexMeasure as DropIn
        from torchmetrics.functional.image import structural_similarity_index_measure as measure
        from torchmetrics.image import StructuralSimilarityIndexMeasure
        from halofuse import explain
        assert torch.equal(state, torch.get_rng_state())

        x, y = torch.rand(2, 2, 3, 16, 16)
        for args, kwargs, is_fused in [
            ((x[0], y[0]), {}, True),
            ((x, y, 5, False, None), {}, True),
            ((), {"img2": y, "img1": x}, True),
            ((x, y), {"mask": x > 0.5}, False),
            ((x, y[0]), {}, False),
        ]:
            assert ("ssim" in str(explain(ssim, *args, **kwargs))) == is_fused
            due = ssim.__wrapped__(*args, **kwargs)
            torch.testing.assert_close(ssim(*args, **kwargs), due)
        for theirs in (measure, StructuralSimilarityIndexMeasure()):
            assert "ssim" in str(explain(theirs, x, y))
            torch.testing.assert_close(theirs(x, y), DropIn()(x, y))
    """
    (tmp_path / "project/own.py").write_text(textwrap.dedent(script))
    flags = ["--replace", "utils.losses.ssim", "--torchmetrics"]
    done = python("-m", "halofuse.compat", *flags, "project/own.py")
    assert done.returncode == 0, done.stderr
    assert notes(done) == [
        "replaced utils.losses.ssim",
        "replaced torchmetrics' SSIM",
        "a call of utils.losses.ssim is unlike those compared; such calls run the original",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return scores.mean() if", "return 1 - scores.mean() if", r"it gives 0\.\d+, where"),
        ("scores.mean() if", "(scores.mean(), scores) if", "it gives a tuple"),
        ("scores.mean() if", "scores.mean().detach() if", "with no gradient"),
        ("scores.mean() if", "scores.clamp(min=0).mean() if", "where halofuse gives"),
        ("scores.mean(1).mean(1).mean(1)", "scores", "size_average=False it gives the shape"),
        ('"same"', '"valid"', "where halofuse gives"),
        ("1e-4", "4e-4", "where halofuse gives"),
        ("mask=None", "*, mask", "it raises TypeError"),
        ("window_size=11", "window_size=8", "a window_size that is odd"),
    ],
)
def test_a_fork_that_differs_is_refused(old, new, message):
    fork = {}
    exec(textwrap.dedent(OWN_SSIM).replace(old, new), fork)
    with pytest.raises(_replace.DiffersError, match=message):
        _replace.replace_function(fork["ssim"], print)


@pytest.mark.large
def test_a_registration_program(python, tmp_path):
    script = """
        import torch
        from fused_lncc import fused_lncc_loss
        from voxelmorph.torch.losses import NCC

        x = torch.rand(1, 1, 12, 12, 12)
        print(f"{fused_lncc_loss(x, 2 * x):.3f} {NCC().loss(y_true=x, y_pred=2 * x):.3f}")
    """
    (tmp_path / "project/register.py").write_text(textwrap.dedent(script))
    done = python("-m", "halofuse.compat", "project/register.py")
    assert done.stdout == "0.000 -1.000\n", done.stderr
    assert notes(done) == ["replaced fused_lncc", "replaced voxelmorph.torch.losses.NCC"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return -", "return 1 - ", r"it gives 0\.\d+, where halofuse gives -0"),
        ("1e-5", "1e-3", "where halofuse gives"),
        ("y_pred):", "y_pred, mask=None):", "its loss has other arguments"),
    ],
)
def test_a_class_that_differs_is_left_as_it_is(old, new, message):
    fork = types.ModuleType("voxelmorph.torch.losses")
    exec(textwrap.dedent(OWN_NCC).replace(old, new), vars(fork))
    original = fork.NCC.loss
    with pytest.warns(UserWarning, match=f"NCC is left as it is: .*{message}"):
        _methods.replace_in(fork)
    assert fork.NCC.loss is original


def test_the_drop_in_itself_may_be_named(monkeypatch):
    module = types.ModuleType("losses")
    module.ssim = drop_in = gaussian_splatting.ssim
    monkeypatch.setitem(sys.modules, "losses", module)
    _replace.replace_function(drop_in, pytest.fail)
    assert module.ssim.__wrapped__ is gaussian_splatting.ssim is drop_in


@pytest.mark.large
@pytest.mark.parametrize(
    ("function", "status", "last"),
    [
        ("ssim", 0, "the program ended without calling halofuse"),
        ("sim", 2, "cannot replace utils.losses.sim: utils.losses has no function 'sim'"),
    ],
)
def test_a_replacement_that_is_unused_or_refused(python, tmp_path, function, status, last):
    (tmp_path / "project/idle.py").write_text("import utils.losses; print('ran')")
    done = python("-m", "halofuse.compat", f"--replace=utils.losses.{function}", "project/idle.py")
    assert (done.returncode, done.stdout) == (status, "" if status else "ran\n")
    assert notes(done)[-1].startswith(last)


def test_a_module_runs_too_and_what_it_left_unused_is_named(python):
    done = python("-m", "halofuse.compat", "--replace", "a.b.ssim", "-m", "calendar", "2024", "2")
    assert "2024" in done.stdout
    first, second = notes(done)
    assert first == "a.b.ssim was not replaced: the program never imported a.b"
    assert second.startswith("the program ended without calling halofuse")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["-m"],
        ["absent.py"],
        ["--replace"],
        ["--unknown", "project/train.py"],
        ["--replace", "ssim", "project/train.py"],
        ["--replace", "train.ssim", "project/train.py"],
    ],
    ids=str,
)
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
