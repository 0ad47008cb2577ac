import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import halofuse
from halofuse._base.backends import _compiler_folders
from support.images import pair


def test_the_widest_instruction_set_is_used_unless_another_is_forced():
    sets = halofuse.backends().instruction_sets
    assert halofuse.backends().instruction_set == sets[-1]
    with halofuse.force_kernels(instruction_set=sets[0]):
        assert halofuse.backends().instruction_set == sets[0]
    assert halofuse.backends().instruction_set == sets[-1]


def test_forcing_an_instruction_set_changes_the_kernel():
    """SSE2 has no fused multiply-add, so it rounds differently."""
    if halofuse.backends().instruction_sets[:2] != ("sse2", "avx2"):
        pytest.skip("needs both SSE2 and AVX2")
    maps = []
    for name in ("sse2", "avx2"):
        with halofuse.force_kernels(instruction_set=name):
            maps.append(halofuse.ssim(*pair((40, 40)), reduction="none"))
    assert not torch.equal(*maps)


def test_an_instruction_set_that_is_not_here_is_refused():
    with pytest.raises(ValueError, match="instruction_set must be one of"):
        halofuse.force_kernels(instruction_set="mmx").__enter__()


def test_the_compilers_of_pips_packages_are_looked_for_but_not_in_the_working_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", ["", os.path.abspath("site")])
    folders = list(map(Path, _compiler_folders()))
    assert Path("site/torch/lib").absolute() in folders
    assert Path("site/nvidia/cuda_nvrtc").absolute() in [folder.parent for folder in folders]
    assert all(folder.is_absolute() for folder in folders)


def test_the_suite_keeps_its_kernels_out_of_the_users_cache():
    assert Path(halofuse.backends().cache.folder).is_relative_to(
        Path(__file__).parents[1] / "build"
    )


def test_rocm_is_not_told_to_install_cuda(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    status = halofuse.backends().cuda
    assert not status.available
    assert status.detail == "this PyTorch is for ROCm"


def test_the_package_does_not_pin_or_link_torch():
    try:
        requirements = importlib.metadata.requires("halofuse")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("running from the source tree")
    required = {re.match(r"\w+", r)[0] for r in requirements if "extra ==" not in r}
    imaging = {"imagecodecs", "netpbmfile", "OpenEXR", "pillow", "simplejpeg", "tifffile"}
    assert required == {"filetype", "jinja2", "numpy", "tqdm", *imaging}
    with open(halofuse._core.__file__, "rb") as extension:
        binary = extension.read()
    assert b"libtorch" not in binary
    assert b"libcudart.so" not in binary


def test_submodules_load_on_first_use():
    program = "import halofuse; halofuse.nn.SSIMLoss(); halofuse.optim.ActiveRowAdamW"
    subprocess.run([sys.executable, "-c", program], check=True)
