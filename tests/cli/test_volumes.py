"""NIfTI files, TIFF stacks and arrays, scored in three dimensions."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
import pytorch_msssim
import tifffile
from PIL import Image
from skimage.metrics import structural_similarity
from torchmetrics.functional.image import structural_similarity_index_measure

from support import reference
from support.html_page import Page
from support.image_files import as_batch, noisy, photograph, save

TRUTH = np.stack([np.roll(photograph(20, 24)[..., 1], shift, 1) for shift in range(14)])
RENDER = noisy(TRUTH)
RAS = np.diag([0.8, 0.8, 2.5, 1])


def nifti(name, volume, affine=RAS, kind=nibabel.Nifti1Image):
    Path(name).parent.mkdir(exist_ok=True)
    kind(volume.T, affine).to_filename(name)
    return name


def stack(name, volume, **options):
    tifffile.imwrite(name, volume, **options)
    return name


def assert_volume(record, x, y, white, mask=None):
    x, y = (as_batch(each.reshape(*each.shape[:3], -1)) / white for each in (x, y))
    weights = None if mask is None else as_batch(mask[..., None])
    ssim = reference.ssim(x, y, mask=weights).item()
    error = np.average((x - y).square()[0].mean(0).numpy(), weights=mask)
    assert record["ssim"] == pytest.approx(ssim, abs=2e-6)
    assert record["psnr"] == pytest.approx(-10 * np.log10(error), abs=1e-3)
    assert [record[key] for key in ("channels", "depth", "height", "width")] == [*x.shape[1:]]
    assert record["ms_ssim"] is None


def test_folders_of_nifti(run):
    nifti("a/case 1.nii.gz", RENDER)
    nifti("b/case 1.nii", TRUTH, kind=nibabel.Nifti2Image)
    outcome = run("compare", "a", "b", "--json")
    assert outcome.status == 0
    assert_volume(outcome.pairs()["case 1.nii.gz"], RENDER, TRUTH, 255)
    assert "a volume, which has SSIM in three dimensions and no MS-SSIM" in outcome.err


def test_a_scans_units_are_scaled_and_need_their_range(score, refusal):
    x, y = RENDER * 8.0 - 1000, TRUTH * 8.0 - 1000
    image = nibabel.Nifti1Image(RENDER.T.astype(">i2"), RAS, nibabel.Nifti1Header(endianness=">"))
    image.set_data_dtype(np.int16)
    image.header.set_slope_inter(8, -1000)
    image.to_filename("x.nii")
    paths = "x.nii", nifti("y.nii", y.astype(np.int16))
    assert "--data-range" in refusal(*paths)
    assert_volume(score(*paths, "--data-range", 2040), x, y, 2040)
    windowed = (each.clip(-160, 240) + 160 for each in (x, y))
    assert_volume(score(*paths, "--data-range", "-160..240"), *windowed, 400)
    mri = nifti("mri.nii", TRUTH * np.uint16(100))
    assert "its range is unknown" in refusal(mri, mri)


@pytest.mark.parametrize(
    ("affine", "cause"),
    [
        (np.diag([-0.8, -0.8, 2.5, 1]), "orientations differ: x.nii is RAS, y.nii LPS"),
        (RAS[[1, 0, 2, 3]], "orientations differ: x.nii is RAS, y.nii ARS"),
        (np.eye(4), "different spacings or tilts"),
        (RAS + np.eye(4, k=3), "different origins"),
        (None, "x.nii states its orientation and y.nii does not"),
    ],
)
def test_grids_that_differ(score, refusal, affine, cause):
    paths = nifti("x.nii", RENDER), nifti("y.nii", TRUTH, affine)
    assert cause in refusal(*paths)
    assert_volume(score(*paths, "--ignore-orientation"), RENDER, TRUTH, 255)


def test_masks_crops_and_rounded_affines(score, refusal):
    kept = np.zeros(TRUTH.shape, np.uint8)
    kept[3:, 4:17, 2:] = 1
    paths = nifti("x.nii", RENDER[:, :, :23]), nifti("y.nii", TRUTH, RAS + 1e-4 * np.eye(4, k=1))
    flags = ["--common-size", "--crop", 1, "--masks"]
    x, y, mask = (each[1:-1, 1:-1, 1:22] for each in (RENDER, TRUTH, kept))
    assert_volume(score(*paths, *flags, nifti("m.nii", kept)), x, y, 255, mask)
    flipped = nifti("m.nii", kept, RAS * [-1, 1, 1, 1])
    assert "m.nii is LAS" in refusal(*paths, *flags, flipped)


def test_a_series_of_volumes_and_a_single_slice(score, same, refusal):
    paths = nifti("x.nii.gz", np.stack([TRUTH, RENDER])), nifti("y.nii", TRUTH)
    assert "holds 2 frames" in refusal(*paths)
    assert_volume(score(*paths, "--frame", 1), RENDER, TRUTH, 255)
    assert same(nifti("x.nii", TRUTH[:1], None), save("y.png", TRUTH[0]))


def test_nifti_that_is_refused(refusal):
    path = nifti("y.nii", TRUTH)
    content = Path(path).read_bytes()
    flipped = bytearray(gzip.compress(content, 0))
    flipped[-500] ^= 1
    for damaged in (content[:-1], gzip.compress(content)[:-50], bytes(flipped)):
        assert "x.nii is a corrupt" in refusal(save("x.nii", damaged), path)
    assert "is no NIfTI file" in refusal(save("x.nii", gzip.compress(b"text")), path)
    assert "is 24x20x14, past the limit" in refusal(path, path, "--max-pixels", TRUTH.size - 1)
    assert "scores no volumes" in refusal(path, path, "--like", "3dgs")
    broken = np.where(np.indices(TRUTH.shape)[0] == 5, np.nan, 0.5)
    assert "NaN at slice 5, row 0, column 0" in refusal(nifti("x.nii", broken), path)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"imagej": True}, {"ome": True}])
def test_tiff_stacks(score, refusal, options):
    paths = stack("x.tif", RENDER, **options), save("y.npy", TRUTH)
    assert "or all with --volume" in refusal(*paths)
    assert_volume(score(*paths, "--volume"), RENDER, TRUTH, 255)


def test_stacks_with_channels_and_times(score, refusal):
    x, y = (np.stack([each, each[::-1]], axis=-1) for each in (RENDER, TRUTH))
    series = np.moveaxis(np.stack([y, x]), -1, 2)
    paths = (
        stack("x.tif", series, imagej=True, metadata={"axes": "TZCYX"}),
        stack("y.tif", np.moveaxis(y, -1, 0), ome=True, metadata={"axes": "CZYX"}),
    )
    assert "holds 2 frames" in refusal(*paths, "--volume")
    assert_volume(score(*paths, "--volume", "--frame", 1), x, y, 255)
    assert "its depth is in doubt" in refusal(stack("x.tif", series), "y.tif", "--volume")

    x, y = (np.stack([each] * 3, axis=-1) for each in (RENDER, TRUTH))
    first, *rest = map(Image.fromarray, x)
    path = save("x.tif", first, save_all=True, append_images=rest)
    assert_volume(score(path, save("y.npy", y), "--volume"), x, y, 255)


def test_stacks_that_are_refused(refusal):
    path = stack("y.tif", TRUTH)
    first, second = Image.fromarray(TRUTH[0]), Image.fromarray(TRUTH[0, 1:])
    uneven = save("x.tif", first, save_all=True, append_images=[second])
    assert "pages of different sizes" in refusal(uneven, path, "--volume")
    assert "x.png is 24x20, y.tif 24x20x14" in refusal(save("x.png", TRUTH[0]), path, "--volume")
    large = stack("x.tif", TRUTH, imagej=True, truncate=True)  # as ImageJ saves one of over 4 GB
    assert "lists 1 of its 14 pages" in refusal(large, large)


def test_a_volume_that_is_too_thin_for_ssim(score):
    record = score(save("x.npy", RENDER[:10]), save("y.npy", TRUTH[:10]), "--volume")
    assert (record["ssim"], record["psnr"] > 20) == (None, True)


TOOLS = {
    "skimage": lambda x, y: structural_similarity(RENDER, TRUTH, data_range=255),
    "pytorch-msssim": lambda x, y: pytorch_msssim.ssim(x, y, data_range=255),
    "torchmetrics": structural_similarity_index_measure,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_like_reproduces_the_tool(score, tool):
    record = score(nifti("x.nii", RENDER), nifti("y.nii", TRUTH), "--like", tool)
    expected = TOOLS[tool](as_batch(RENDER[..., None]), as_batch(TRUTH[..., None]))
    assert record["ssim"] == pytest.approx(float(expected), abs=5e-6)


def test_the_outputs_show_the_worst_slice(run):
    faulty = TRUTH.copy()
    faulty[8] = noisy(TRUTH[8], 0.3)
    for name, volume in {"bad": faulty, "fair": noisy(TRUTH, 0.01), "truth": TRUTH}.items():
        nifti(f"{name}/0.nii", volume)
    run("compare", "bad", "truth", "--report", "out.html", "--map", "maps", "--crop", 1)
    page = Page("out.html")
    x, y, heat = page.images()
    np.testing.assert_array_equal(
        [x[..., 0], y[..., 0]], [v[8, 1:-1, 1:-1] for v in (faulty, TRUTH)]
    )
    np.testing.assert_array_equal(heat, Image.open("maps/0.png").convert("RGB"))
    assert {"at its worst slice, 8", "22×18×12×1"} <= set(page.texts)

    run("table", "fair", "bad", "--truth", "truth", "--report", "out.html")
    shown = [image[..., 0] for image in Page("out.html").images()]
    np.testing.assert_array_equal(shown, [TRUTH[8], noisy(TRUTH, 0.01)[8], faulty[8]])
