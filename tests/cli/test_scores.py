"""The numbers, each tool's convention, and the thresholds."""

from pathlib import Path

import imagecodecs
import imageio.v2 as imageio
import numpy as np
import pytest
import pytorch_msssim
import skimage.data
import skimage.io
import torch.nn.functional as F
from PIL import Image
from skimage.metrics import structural_similarity
from torchmetrics.functional.image import structural_similarity_index_measure

from support import reference
from support.image_files import as_batch, assert_scores, exif, noisy, photograph, save


def test_each_pair_and_the_mean(run, folders):
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, outcome.err) == (0, "")
    records = outcome.pairs()
    assert list(records) == ["1.png", "2.png", "10.png"]
    for name, (x, y) in folders.items():
        assert_scores(records[name], x, y, 255)
    for key, mean in outcome.json()["mean"].items():
        assert mean == pytest.approx(np.mean([record[key] for record in records.values()]))


def test_the_table_has_the_convention_and_the_same_numbers(run, folders):
    document = run("compare", "a", "b", "--like", "3dgs", "--json").json()
    lines = run("compare", "a", "b", "--like", "3dgs").out.splitlines()
    assert "3D Gaussian Splatting" in lines[0]
    assert "zero padding" in lines[0]
    expected = [*document["pairs"], {**document["mean"], "name": "mean of 3 pairs"}]
    assert [line.split(maxsplit=3) for line in lines[-4:]] == [
        [f"{r['ssim']:.6f}", f"{r['ms_ssim']:.6f}", f"{r['psnr']:.3f}", r["name"]] for r in expected
    ]


def test_the_published_value(score):
    camera = skimage.data.camera()
    noise = 20 * np.random.RandomState(5).randn(512, 512)
    other = np.clip(camera + noise, 0, 255).astype(np.uint8)
    record = score(save("a.png", camera), save("b.png", other))
    assert record["ssim"] == pytest.approx(0.3579642, abs=1e-6)


def _splatting(x, y, white):
    x, y = as_batch(x) / white, as_batch(y) / white
    taps = reference.taps_of(11, 1.5)
    window = taps.outer(taps).expand(x.shape[1], 1, 11, 11)
    mx, my, xx, yy, xy = (
        F.conv2d(t, window, padding=5, groups=x.shape[1]) for t in (x, y, x * x, y * y, x * y)
    )
    numerator = (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4)
    return (numerator / ((mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4))).mean()


TOOLS = {
    "3dgs": _splatting,
    "skimage": lambda x, y, white: structural_similarity(
        x, y, data_range=white, channel_axis=-1 if x.ndim == 3 else None
    ),
    "pytorch-msssim": lambda x, y, white: pytorch_msssim.ssim(
        as_batch(x), as_batch(y), data_range=white
    ),
    "gsplat": lambda x, y, white: structural_similarity_index_measure(
        as_batch(x) / white, as_batch(y) / white, data_range=1.0
    ),
    "torchmetrics": lambda x, y, _: structural_similarity_index_measure(as_batch(x), as_batch(y)),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("kind", ["rgb", "grey", "16-bit", "float"])
def test_like_reproduces_the_tool(score, tool, kind):
    dim = photograph(45, 61) // 2 + 30  # so that a measured range is not the nominal one
    y, white, extension = {
        "rgb": (dim, 255, "png"),
        "grey": (dim[..., 1], 255, "png"),
        "16-bit": (dim * np.uint16(257), 65535, "png"),
        "float": (dim / 255, 1, "npy"),
    }[kind]
    x = noisy(y)
    record = score(save(f"x.{extension}", x), save(f"y.{extension}", y), "--like", tool)
    assert record["ssim"] == pytest.approx(float(TOOLS[tool](x, y, white)), abs=5e-6)


@pytest.mark.parametrize("white", [1, 255])
def test_like_torchmetrics_with_a_given_range(run, white):
    x, y = noisy(photograph() // 2), photograph() // 2
    flags = ["--like", "torchmetrics", "--data-range", white, "--json"]
    document = run("compare", save("x.png", x), save("y.png", y), *flags).json()
    expected = structural_similarity_index_measure(as_batch(x), as_batch(y), data_range=255.0)
    assert document["mean"]["ssim"] == pytest.approx(float(expected), abs=2e-6)
    assert "measured" not in document["convention"]["ssim"]


def test_like_torchmetrics_on_flat_images(score):
    flat = save("flat.png", np.full((20, 20), 7, np.uint8))
    assert score(flat, flat, "--like", "torchmetrics")["ssim"] == 1


def test_like_torchmetrics_on_a_span_of_one_level(score):
    y = photograph() // 128 + 7
    x = y[::-1].copy()
    record = score(save("x.png", x), save("y.png", y), "--like", "torchmetrics")
    assert record["ssim"] == pytest.approx(float(TOOLS["torchmetrics"](x, y, 255)), abs=5e-6)


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(
    ("like", "read"),
    [("3dgs", Image.open), ("gsplat", imageio.imread), ("skimage", skimage.io.imread)],
)
def test_like_reads_a_tagged_file_as_the_tool_does(same, like, read, extension):
    tags = {"exif": exif(3), "icc_profile": imagecodecs.cms_profile("adobergb")}
    path = save(f"a.{extension}", Image.fromarray(photograph()), **tags)
    assert same(path, save("b.npy", np.asarray(read(path))), "--like", like)


def test_like_basicsr_turns_as_opencv_does_and_applies_no_profile(same):
    tags = {"exif": exif(3), "icc_profile": imagecodecs.cms_profile("adobergb")}
    path = save("a.png", Image.fromarray(photograph()), **tags)
    assert same(path, save("b.png", photograph()[::-1, ::-1]), "--like", "basicsr")


def test_identical_images(run):
    path = save("a.png", photograph(161, 161))
    mean = run("compare", path, path, "--json", "--fail-under", "psnr=99").json()["mean"]
    assert mean == {"ssim": 1, "ms_ssim": 1, "psnr": "Infinity"}
    assert run("compare", path, path).out.split()[-2] == "inf"


@pytest.mark.parametrize(
    ("like", "least"),
    [("paper", 11), ("3dgs", 1), ("skimage", 7), ("pytorch-msssim", 11), ("torchmetrics", 6)],
)
def test_small_images_get_the_scores_that_they_can(score, like, least):
    for side in {1, max(least - 1, 1), least, 160, 161}:
        y = photograph(side, 170)
        flags = ["--like", like, "--map", "map.png", "--report", "report.html"]
        record = score(save("x.png", noisy(y)), save("y.png", y), *flags)
        assert record["psnr"] > 20
        assert (record["ssim"] is not None) == (side >= least)
        assert (record["ms_ssim"] is not None) == (side >= 161)
        assert len(record["notes"]) == (side < least) + (side < 161)


def test_a_mean_says_how_many_pairs_it_covers(run, folders):
    before = run("compare", "a", "b", "--json").json()["mean"]
    save("a/small.png", noisy(photograph()))
    save("b/small.png", photograph())
    save("a/alone.png", photograph())
    outcome = run("compare", "a", "b")
    assert outcome.out.endswith("mean of 4 pairs, 3 for MS-SSIM; 1 not scored\n")
    assert f"{before['ms_ssim']:.6f}" in outcome.out.splitlines()[-1]
    assert "note: small.png: too small for MS-SSIM" in outcome.err


def test_by_folder_weighs_each_folder_the_same(run):
    truth, psnrs = photograph(), {}
    for name, sigma in {
        "x/1": 0.01,
        "x/deep/2": 0.02,
        "x/3": 0.03,
        "y/1": 0.1,
        "top": 0.05,
    }.items():
        render = noisy(truth, sigma)
        save(f"a/{name}.png", render)
        save(f"b/{name}.png", truth)
        psnrs[name] = 10 * np.log10(255**2 / np.mean((render / 1.0 - truth) ** 2))
    save("b/z/alone.png", truth)
    of_x = np.mean([value for name, value in psnrs.items() if name.startswith("x/")])
    overall = np.mean([psnrs["top"], of_x, psnrs["y/1"]])
    assert np.mean(list(psnrs.values())) > overall + 1

    flags = ["--by-folder", "--fail-under", f"mean-psnr={overall + 0.01}"]
    document = run("compare", "a", "b", "--json", *flags).json()
    means = {folder["name"]: folder["mean"]["psnr"] for folder in document["folders"]}
    assert means == pytest.approx({".": psnrs["top"], "x": of_x, "y": psnrs["y/1"], "z": None})
    assert document["mean"]["psnr"] == pytest.approx(overall)
    assert [entry["name"] for entry in document["under_threshold"]] == ["mean"]

    text = run("compare", "a", "b", "--by-folder", "--report", "out.html").out
    assert f"{of_x:.3f}  x/: mean of 3 pairs\n" in text
    assert text.endswith(f"{overall:.3f}  mean of 3 folders (5 pairs); 1 not scored\n")
    assert all(f"{value:.3f}" in Path("out.html").read_text("utf-8") for value in (of_x, overall))


@pytest.mark.parametrize("key", ["ssim", "ms_ssim", "psnr"])
def test_fail_under(run, folders, key):
    document = run("compare", "a", "b", "--json").json()
    worst, mean = document["pairs"][1][key], document["mean"][key]
    flag = key.replace("_", "-")

    def failures(*thresholds):
        outcome = run("compare", "a", "b", "--json", *(f"--fail-under={t}" for t in thresholds))
        names = [entry["name"] for entry in outcome.json()["under_threshold"]]
        assert outcome.status == bool(names)
        assert all(f"fail: {name}: " in outcome.err for name in names)
        return names

    assert failures(f"{flag}={worst}", f"mean-{flag}={mean}") == []
    assert failures(f"{flag}={worst + 1e-9}") == ["2.png"]
    assert failures(f"mean-{flag}={mean + 1e-9}") == ["mean"]
    assert failures("0", f"{flag}={worst + 1e-9}", f"mean-{flag}={mean + 1e-9}") == [
        "2.png",
        "mean",
    ]


def test_a_bare_threshold_is_for_ssim_and_an_error_outranks_it(run, folders):
    assert run("compare", "a", "b", "--fail-under", "0.7").status == 1
    save("a/2.png", b"")
    assert run("compare", "a", "b", "--fail-under", "0.999").status == 3


def test_a_score_that_is_absent_does_not_pass(run):
    path = save("a.png", photograph())
    outcome = run("compare", path, path, "--fail-under", "ms-ssim=0.5")
    assert outcome.status == 1
    assert "no MS-SSIM" in outcome.err


def test_an_identical_pair_does_not_lift_the_others_over_a_threshold(run, folders):
    others = run("compare", "a", "b", "--json").json()["mean"]["psnr"]
    for side in "ab":
        save(f"{side}/same.png", photograph())
    outcome = run("compare", "a", "b", "--json", "--fail-under", "mean-psnr=50")
    assert (outcome.status, outcome.json()["mean"]["psnr"]) == (1, "Infinity")
    assert "note: same.png: identical" in outcome.err
    assert f"the others' is {others:.3f}" in outcome.err
