"""LPIPS through the real loading code, on seeded backbones in place of ImageNet's."""

import functools
import json
import os
import sys
import warnings
from pathlib import Path
from urllib.error import URLError

import lpips
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision

from support.image_files import as_batch, noisy, photograph, save

TRUTH = photograph()
RENDER = noisy(TRUTH, 0.1)
BACKBONES = {"alex": "alexnet", "vgg": "vgg16"}


@functools.cache
def seeded(network):
    """The backbone's state. The classifier, which LPIPS drops, is one zero seen many times."""
    with torch.device("meta"):
        shapes = torchvision.models.get_model(BACKBONES[network]).state_dict()
    generator = torch.Generator().manual_seed(0)
    return {
        key: torch.randn(like.shape, generator=generator) * (2 / like[0].numel()) ** 0.5 / 2
        if key.startswith("features")
        else torch.zeros(()).expand(like.shape)
        for key, like in shapes.items()
    }


def weights_file(network):
    url = torchvision.models.get_model_weights(BACKBONES[network]).IMAGENET1K_V1.url
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


@pytest.fixture(autouse=True)
def _offline_hub(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    for name in ("normal_", "kaiming_uniform_"):  # These would only cost time.
        monkeypatch.setattr(torch.nn.init, name, lambda tensor, *_, **__: tensor)
    # The command turns this off, for the rest of its process.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    weights_file("vgg").parent.mkdir(parents=True)
    for network in BACKBONES:  # VGG's file is older than the zip format.
        is_zip = network != "vgg"
        torch.save(seeded(network), weights_file(network), _use_new_zipfile_serialization=is_zip)


def distances(network, x, y):
    """The paper's formula in float64, of inputs as the network gets them: a map for each layer."""
    with torch.device("meta"):
        backbone = torchvision.models.get_model(BACKBONES[network])
    backbone.load_state_dict(seeded(network), assign=True)
    calibration = torch.load(
        Path(lpips.__file__).parent / f"weights/v0.1/{network}.pth", "cpu", weights_only=False
    )
    # ImageNet's mean and deviation, for inputs in [-1, 1].
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    both = (torch.cat([as_batch(x), as_batch(y)]) - (2 * mean - 1)) / (2 * deviation)
    taps, maps = {"alex": (1, 4, 7, 9, 11), "vgg": (3, 8, 15, 22, 29)}[network], []
    for index, layer in enumerate(backbone.features[: taps[-1] + 1].double().requires_grad_(False)):
        both = layer(both)
        if index in taps:
            squares = F.normalize(both, dim=1).diff(dim=0).square()
            weights = calibration[f"lin{len(maps)}.model.1.weight"]
            maps.append((weights * squares).sum(1, keepdim=True))
    return maps


def expected(network, x, y, is_scaled=True):
    x, y = (2 * image / 255.0 - 1 if is_scaled else image / 255 for image in (x / 1.0, y / 1.0))
    return pytest.approx(sum(each.mean().item() for each in distances(network, x, y)), rel=1e-4)


@pytest.fixture
def paths():
    return save("x.png", RENDER), save("y.png", TRUTH)


@pytest.mark.parametrize(
    ("network", "like", "is_scaled"),
    [("vgg", "paper", True), ("vgg", "3dgs", False), ("alex", "gsplat", True)],
)
def test_each_convention_scales_as_its_tool_does(run, paths, network, like, is_scaled):
    document = run("compare", *paths, "--lpips", network, "--like", like, "--json").json()
    assert document["mean"]["lpips"] == expected(network, RENDER, TRUTH, is_scaled)
    assert document["mean"]["lpips"] != expected(network, RENDER, TRUTH, not is_scaled)
    assert ("[-1, 1]" if is_scaled else "[0, 1]") in document["convention"]["lpips"]


def packaged(network, monkeypatch):
    """The authors' model, as their own code loads it."""
    with warnings.catch_warnings(), monkeypatch.context() as patch:
        patch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
        warnings.simplefilter("ignore")
        return lpips.LPIPS(net=network, verbose=False)


def test_it_is_the_packages_value_in_every_output(run, paths, monkeypatch):
    model = packaged("alex", monkeypatch)
    value = model(*(as_batch(i).float() / 255 for i in (RENDER, TRUTH)), normalize=True).item()
    flags = ["--lpips", "alex", "--json", "o.json", "--csv", "o.csv", "--report", "o.html"]
    text = run("compare", *paths, *flags).out
    written = json.loads(Path("o.json").read_text())["pairs"][0]["lpips"]
    assert written == pytest.approx(value, rel=1e-5)
    assert str(written) in Path("o.csv").read_text()
    assert f"{written:.6f}" in text
    assert f"{written:.6f}" in Path("o.html").read_text("utf-8")


def test_convolutions_run_without_tf32(score, paths, monkeypatch):
    convolve, allowed = F.conv2d, []

    def watched(*arguments):
        allowed.append(torch.backends.cudnn.allow_tf32)
        return convolve(*arguments)

    monkeypatch.setattr(F, "conv2d", watched)
    score(*paths, "--lpips", "alex")
    assert set(allowed) == {False}


def test_it_stays_in_colour_and_basicsr_does_not_crop_it(score, paths):
    flags = ["--lpips", "alex", "--crop", 2]
    inside = RENDER[2:-2, 2:-2], TRUTH[2:-2, 2:-2]
    assert score(*paths, *flags, "--channels", "y")["lpips"] == expected("alex", *inside)
    assert score(*paths, *flags, "--like", "basicsr")["lpips"] == expected("alex", RENDER, TRUTH)


def test_grey_and_small_images(run):
    for name, part in {"grey": np.s_[:31, :, 0], "small": np.s_[:30]}.items():
        save(f"a/{name}.png", RENDER[part] * np.uint16(257))
        save(f"b/{name}.png", TRUTH[part])
    records = run("compare", "a", "b", "--lpips", "alex", "--json").pairs()
    grey = (image[:31, :, [0, 0, 0]] for image in (RENDER, TRUTH))
    assert records["grey.png"]["lpips"] == expected("alex", *grey)
    assert records["small.png"]["lpips"] is None
    assert "too small for LPIPS, which needs 31 a side" in records["small.png"]["notes"]


def test_a_mask_darkens_the_images_and_weights_the_distances(score, paths):
    kept = np.zeros(TRUTH.shape[:2], bool)
    kept[:, :30] = True
    x, y = (2 * (image / 255 * kept[..., None]) - 1 for image in (RENDER, TRUTH))
    total = sum(
        F.interpolate(each, kept.shape, mode="bilinear") for each in distances("alex", x, y)
    )
    record = score(*paths, "--lpips", "alex", "--masks", save("m.npy", kept))
    assert record["lpips"] == pytest.approx(total[0, 0][kept].mean().item(), rel=1e-4)


def test_a_mask_that_multiplies_leaves_the_distances_unweighted(score, paths):
    kept = np.zeros((*TRUTH.shape[:2], 1), bool)
    kept[:, :30] = True
    flags = ["--lpips", "alex", "--masks", save("m.npy", kept), "--mask-mode", "dtu"]
    over_white = (np.where(kept, image, 255) for image in (RENDER, TRUTH))
    assert score(*paths, *flags)["lpips"] == expected("alex", *over_white)


def test_signed_images_need_their_black(score, refusal):
    paths = save("x.npy", RENDER / 127.5 - 1), save("y.npy", TRUTH / 127.5 - 1)
    flags = ["--lpips", "alex", "--data-range"]
    assert "black is in doubt" in refusal(*paths, *flags, 2)
    assert score(*paths, *flags, "-1..1")["lpips"] == expected("alex", RENDER, TRUTH)


@pytest.mark.skipif("HALOFUSE_TEST_VGG" not in os.environ, reason="needs VGG's ImageNet weights")
@pytest.mark.parametrize(("like", "is_scaled"), [("paper", True), ("3dgs", False)])
def test_the_imagenet_weights_give_the_packages_value(score, monkeypatch, like, is_scaled):
    """HALOFUSE_TEST_VGG is the path of model.safetensors from timm/vgg16.tv_in1k."""
    import safetensors

    with safetensors.safe_open(os.environ["HALOFUSE_TEST_VGG"], "pt") as file:
        features = {key: file.get_tensor(key) for key in seeded("vgg") if "features" in key}
    torch.save(seeded("vgg") | features, weights_file("vgg"))
    y = photograph(256, 320)
    x = noisy(y)
    record = score(save("x.png", x), save("y.png", y), "--lpips", "vgg", "--like", like)
    batches = (as_batch(image).float() / 255 for image in (x, y))
    value = packaged("vgg", monkeypatch)(*batches, normalize=is_scaled).item()
    assert record["lpips"] == pytest.approx(value, rel=1e-5)


def test_the_table_and_the_trainers_files(run):
    for method, render in (("near", noisy(TRUTH, 0.02)), ("far", RENDER)):
        save(f"{method}/garden/test/ours_30000/renders/00000.png", render)
        save(f"{method}/garden/test/ours_30000/gt/00000.png", TRUTH)
    lines = run("table", "far", "near", "--lpips", "vgg", "--write-results").out.splitlines()
    assert lines[0].endswith("LPIPS ↓ |")
    assert (lines[2].count("**"), lines[3].count("**")) == (0, 6)
    (means,) = json.loads(Path("far/garden/results.json").read_text()).values()
    assert list(means) == ["SSIM", "PSNR", "LPIPS"]
    assert means["LPIPS"] == expected("vgg", RENDER, TRUTH, is_scaled=False)
    assert "LPIPS scores, which would be lost" in run("table", "far", "--write-results").err


@pytest.mark.parametrize("fault", ["no torch", "no lpips", "no weights", "damaged weights"])
def test_what_is_missing_is_said_before_any_work(run, paths, monkeypatch, fault):
    if fault == "damaged weights":
        weights_file("alex").write_bytes(b"<html>")
    elif fault == "no weights":
        weights_file("alex").unlink()
    remedy = f"to {weights_file('alex')}" if "weights" in fault else "pip install 'halofuse[lpips]'"
    with monkeypatch.context() as patch:
        if "weights" not in fault:
            patch.setitem(sys.modules, fault.split()[1], None)
        outcome = run("compare", *paths, "--lpips", "alex", "--map", "map.png")
    assert (outcome.status, outcome.out, Path("map.png").exists()) == (2, "", False)
    assert remedy in outcome.err
