import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.large
def test_the_demo_recovers_the_photograph(tmp_path):
    picture = tmp_path / "demo.png"
    printed = run("recover_photograph.py", "--steps", 100, "--output", picture)
    before, after = map(float, re.search(r"SSIM (\S+) -> (\S+)", printed).groups())
    assert before < 0.05
    assert after > 0.99
    middle = np.asarray(Image.open(picture))[36:548, 528:1040].astype(int)
    assert np.abs(middle - skimage.data.astronaut()).mean() < 1


@pytest.mark.large
def test_an_hdr_image_is_fitted(tmp_path):
    printed = run("fit_hdr.py", "--steps", 100, "--output", tmp_path / "hdr.png")
    before, after = map(float, re.search(r"SSIM (\S+) -> (\S+)", printed).groups())
    assert before < 0.05
    assert after > 0.99


@pytest.mark.large
def test_volumes_of_two_contrasts_are_registered(tmp_path):
    picture = tmp_path / "registration.png"
    printed = run("register_volumes.py", "--size", 64, 80, 96, "--steps", 50, "--output", picture)
    before, after = map(float, re.search(r"voxels: (\S+) -> (\S+)", printed).groups())
    assert after < before / 3
    assert Image.open(picture).height == 364


@pytest.mark.large
def test_splats_follow_the_same_curve_in_less_memory(tmp_path):
    plot = tmp_path / "splats.png"
    printed = run("fit_splats.py", "--width", 128, "--splats", 200, "--steps", 60, "--plot", plot)
    usual, ours = np.array(re.findall(r"PSNR at step \d+ +(\S+) +(\S+)", printed), float).T
    assert ours[-1] > ours[0] + 5
    assert np.abs(usual - ours).max() < 0.1
    usual_memory, our_memory = map(float, re.search(r"loss, MiB +(\S+) +(\S+)", printed).groups())
    # The gradient, and the copy that autograd gives the render; fused-ssim holds six images.
    two_images = 2 * 3 * 128 * 128 * 4 / 2**20
    assert our_memory == pytest.approx(two_images, abs=0.006)  # It is printed to two places.
    assert usual_memory > 3 * two_images
    assert Image.open(plot).size == (1000, 340)


@pytest.mark.large
@pytest.mark.parametrize("library", ["jax", "cupy"])
def test_a_photograph_is_fitted_without_torch(library):
    if library == "jax":
        pytest.importorskip("jax", "0.10")
    printed = run(f"fit_with_{library}.py")
    before, after = map(float, re.search(r"SSIM (\S+) -> (\S+)", printed).groups())
    assert before < 0.05
    assert after > 0.99
