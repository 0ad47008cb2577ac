"""Which pixels are scored: Y, crops, common sizes, halves and masks."""

import numpy as np
import pytest
from PIL import Image

from support.image_files import assert_scores, noisy, photograph, save

TRUTH = photograph(60, 70)
RENDER = noisy(TRUTH)
KEPT = np.zeros(TRUTH.shape[:2], bool)
KEPT[12:50, 10:45] = True


def enlarged(image):
    """Large enough for MS-SSIM."""
    return image.repeat(3, axis=0).repeat(3, axis=1)


def studio_y(rgb):
    """ITU-R BT.601's coefficients for 8 bits, as MATLAB's rgb2ycbcr has them."""
    return 16 + rgb / 255 @ [65.481, 128.553, 24.966]


@pytest.fixture
def paths():
    return save("x.png", RENDER), save("y.png", TRUTH)


@pytest.mark.parametrize("flags", [["--channels", "y"], ["--like", "basicsr"]])
@pytest.mark.parametrize("crop", [0, 4])
def test_cropped_y(run, paths, flags, crop):
    inside = np.s_[crop : 60 - crop, crop : 70 - crop]
    document = run("compare", *paths, *flags, "--crop", crop, "--json").json()
    assert_scores(document["pairs"][0], studio_y(RENDER)[inside], studio_y(TRUTH)[inside], 255)
    described = document["convention"]["pixels"]
    assert described == f"studio-range Y of BT.601, {crop} cropped from each edge"


def test_like_basicsr_in_colour(score, paths):
    record = score(*paths, "--like", "basicsr", "--channels", "rgb", "--crop", 2)
    assert_scores(record, RENDER[2:-2, 2:-2], TRUTH[2:-2, 2:-2], 255)


def test_y_of_grey_images(score):
    x, y = RENDER[..., 1], TRUTH[..., 1]
    x3, y3 = np.dstack([x] * 3), np.dstack([y] * 3)
    assert_scores(score(save("x.png", x), save("y.png", y), "--channels", "y"), x, y, 255)
    for truth in (y, y3):
        record = score(save("x.png", x3), save("y.png", truth), "--channels", "y")
        assert_scores(record, studio_y(x3), studio_y(y3), 255)


def test_a_crop_that_leaves_nothing(refusal, paths):
    assert "--crop 30 leaves nothing of 70x60" in refusal(*paths, "--crop", 30)


def test_a_common_size_comes_before_the_crop(score, refusal):
    paths = save("x.png", RENDER[:56]), save("y.png", TRUTH[:, :68])
    assert "--common-size" in refusal(*paths)
    record = score(*paths, "--common-size", "--crop", 3)
    assert_scores(record, RENDER[3:53, 3:65], TRUTH[3:53, 3:65], 255)
    assert record["notes"] == ["too small for MS-SSIM, which needs 161 a side"]
    low = save("x.png", RENDER[::2, ::2])
    assert "at most a fifth of a side" in refusal(low, "y.png", "--common-size")


def test_side_by_side_has_the_truth_on_the_left(run):
    save("renders/val_step29999_0000.png", np.hstack([TRUTH, RENDER]))
    save("renders/odd.png", TRUTH[:, 1:])
    records = run("compare", "renders", "--side-by-side", "--json", "--crop", 1).pairs()
    assert_scores(records["val_step29999_0000.png"], RENDER[1:-1, 1:-1], TRUTH[1:-1, 1:-1], 255)
    assert "69x60, which has no two equal halves" in records["odd.png"]["error"]


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("m.png", Image.fromarray(KEPT)),
        ("m.png", KEPT * np.uint8(255)),
        ("m.png", KEPT * np.uint8(1)),
        ("m.png", np.dstack([KEPT * np.uint16(65535)] * 3)),
        ("m.png", np.dstack([TRUTH, KEPT * np.uint8(255)])),
        ("m.png", np.dstack([KEPT * np.uint8(255)] * 3 + [np.full(KEPT.shape, 255, np.uint8)])),
        ("m.npy", KEPT),
        ("m.npy", KEPT * 1.0),
    ],
    ids=["1-bit", "255", "1", "deep-rgb", "cut-out", "opaque", "bool", "float"],
)
def test_masks_as_they_are_saved(score, paths, name, stored):
    assert_scores(score(*paths, "--masks", save(name, stored)), RENDER, TRUTH, 255, KEPT)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("m.jpg", "L", {}),
        ("m.jpg", "RGB", {"quality": 50}),
        ("m.webp", "RGB", {"lossless": False}),
        ("m.avif", "RGB", {"speed": 10}),
        ("m.tif", "L", {"compression": "jpeg"}),
    ],
)
def test_a_lossy_masks_ringing_is_no_weight(score, paths, name, mode, options):
    disc = np.hypot(*(np.indices(KEPT.shape) - 30)) < 23
    Image.fromarray(disc).convert(mode).save(name, **options)
    with Image.open(name) as image:
        assert len(np.unique(image)) > 2
    assert_scores(score(*paths, "--masks", name), RENDER, TRUTH, 255, disc)


def test_a_lossy_masks_greys_are_weights(score, paths):
    with Image.open(save("m.jpg", KEPT * np.uint8(200) + np.uint8(55))) as image:
        assert_scores(
            score(*paths, "--masks", "m.jpg"), RENDER, TRUTH, 255, np.asarray(image) / 255
        )


@pytest.mark.parametrize(("mode", "background"), [("multiply", 0), ("dtu", 255)])
def test_masks_that_multiply(run, paths, mode, background):
    levels = KEPT * np.uint8(255)
    levels[20:30] //= 2
    flags = ["--masks", save("m.png", levels), "--mask-mode", mode, "--json"]
    document = run("compare", *paths, *flags).json()
    (record,), cover = document["pairs"], levels[..., None] / 255
    x, y = (image * cover + background * (1 - cover) for image in (RENDER, TRUTH))
    psnr = 10 * np.log10(255**2 / np.mean((x - y) ** 2))
    if mode == "dtu":  # Only its PSNR leaves pixels out.
        kept = 10 * np.log10(255**2 / np.mean((x - y)[levels == 255] ** 2))
        assert record["psnr"] == pytest.approx(kept, abs=1e-3)
        record["psnr"] = psnr
    assert_scores(record, x, y, 255)
    assert "mask" in document["convention"]["pixels"]


def test_a_mask_multiplies_colours_and_not_their_y(score, paths):
    flags = ["--masks", save("m.npy", KEPT), "--mask-mode", "multiply", "--channels", "y"]
    x, y = (studio_y(image * KEPT[..., None]) for image in (RENDER, TRUTH))
    assert_scores(score(*paths, *flags), x, y, 255)


def test_a_soft_mask_is_cut_like_the_images(score):
    levels = TRUTH[..., 0] * KEPT
    paths = save("x.png", RENDER[:56]), save("y.png", TRUTH)
    record = score(*paths, "--masks", save("m.png", levels), "--common-size", "--crop", 2)
    inside = np.s_[2:54, 2:68]
    assert_scores(record, RENDER[inside], TRUTH[inside], 255, levels[inside] / 255)


def test_ms_ssim_is_of_the_same_pixels(score):
    x, y, levels = map(enlarged, (RENDER, TRUTH, TRUTH[..., 0] * KEPT))
    flags = ["--masks", save("m.png", levels), "--common-size", "--crop", 2, "--channels", "y"]
    record = score(save("x.png", x[:176]), save("y.png", y), *flags)
    inside = np.s_[2:174, 2:-2]
    assert_scores(record, studio_y(x)[inside], studio_y(y)[inside], 255, levels[inside] / 255)


@pytest.mark.parametrize("like", ["paper", "3dgs", "torchmetrics"])
def test_hidden_pixels_change_nothing(score, like):
    render, truth, kept = map(enlarged, (RENDER // 2, TRUTH // 2, KEPT))
    flags = ["--masks", save("m.npy", kept), "--like", like, "--map", "map.png"]
    before = score(save("x.png", render), save("y.png", truth), *flags)
    save("x.png", np.where(kept[..., None], render, np.uint8(255)))
    after = score("x.png", "y.png", *flags)
    assert all(after[key] == pytest.approx(before[key]) for key in ("ssim", "ms_ssim", "psnr"))
    with Image.open("map.png") as image:
        np.testing.assert_array_equal(np.asarray(image) > 0, kept)


def test_a_folder_of_masks(run):
    for name in ("s/1", "2", "3"):
        save(f"a/{name}.png", RENDER)
        save(f"b/{name}.bmp", TRUTH)
    save("b/masks/s/1_mask.npy", KEPT)
    save("b/masks/2.bmp.png", Image.fromarray(KEPT[::-1]))  # as COLMAP names it
    flags = ["--masks", "b/masks", "--suffix", "_mask"]
    records = run("compare", "a", "b", *flags, "--json").pairs()
    assert list(records) == ["2.png", "3.png", "s/1.png"]
    assert_scores(records["s/1.png"], RENDER, TRUTH, 255, KEPT)
    assert_scores(records["2.png"], RENDER, TRUTH, 255, KEPT[::-1])
    assert records["3.png"]["error"] == "no mask in b/masks"
    outcome = run("compare", "a/2.png", "b/2.bmp", *flags, "--map", "b/masks/2.bmp.png")
    assert "would overwrite the input" in outcome.err


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (KEPT[1:], "the mask m.npy is 70x59, and y.png 70x60"),
        (KEPT & False, "hides every pixel"),
        (TRUTH, "is in colour"),
        (KEPT * 255.0, "runs from 0 to 255"),
        (KEPT * np.nan, "holds NaN"),
        (KEPT * (TRUTH[..., 0] // 64), "several levels up to 3, as labels do"),
    ],
)
def test_masks_that_are_refused(refusal, paths, stored, cause):
    assert cause in refusal(*paths, "--masks", save("m.npy", stored))


def test_a_mask_that_keeps_no_windows_centre(score):
    edge = np.zeros_like(enlarged(KEPT))
    edge[:5] = True
    paths = save("x.png", enlarged(RENDER)), save("y.png", enlarged(TRUTH))
    record = score(*paths, "--masks", save("m.npy", edge))
    assert record["ssim"] is record["ms_ssim"] is None
    assert 20 < record["psnr"] < 40
