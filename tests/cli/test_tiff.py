"""TIFF's layouts and colour spaces give the pixels that were stored, or a reason why not."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from support.image_files import assert_scores, photograph, save, truth

RGB = photograph()
DEEP = RGB * np.uint16(256) + np.random.RandomState(1).randint(0, 256, RGB.shape).astype(np.uint16)
UNIT = RGB / np.float32(255)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DEEP, {"byteorder": ">", "compression": "zlib", "predictor": True}),
        (DEEP, {"tile": (16, 16), "bigtiff": True}),
        (DEEP, {"compression": "zstd"}),
        (DEEP, {"compression": "lzw"}),
        (UNIT, {}),
        (UNIT.astype(np.float16), {}),
        (RGB / 255, {}),
    ],
)
def test_tiff_layouts(same, pixels, options):
    assert same(save("a.tif", pixels, **options), truth(pixels))


def test_other_tiffs(same, refusal):
    assert same(save("a.tif", DEEP.transpose(2, 0, 1), planarconfig="separate"), truth(DEEP))
    assert same(save("a.tif", Image.fromarray(RGB), compression="tiff_lzw"), truth(RGB))
    assert same(save("a.tif", RGB[..., 0], photometric="miniswhite"), truth(255 - RGB[..., 0]))
    assert "white is zero" in refusal(
        save("a.tif", DEEP[..., 0], photometric="miniswhite"), "a.tif"
    )
    assert "complex64" in refusal(save("a.tif", RGB[..., 0].astype(np.complex64)), "a.tif")
    cut_out = Image.fromarray(RGB).quantize(16).convert("PA")
    cut_out.putalpha(Image.fromarray(RGB[..., 0]))
    assert same(save("a.tif", cut_out), truth(cut_out.convert("RGBA")), "--channels", "all")
    assert "CIELAB" in refusal(save("a.tif", RGB, photometric="cielab"), "a.tif")


def test_a_pyramids_levels_are_no_frames(same):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(RGB)
        file.write(RGB[::2, ::2], subfiletype=1)
    assert same("a.tif", truth(RGB))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "compression"), [("YCbCr", "raw"), ("YCbCr", "jpeg"), ("P", "raw"), ("1", "group4")]
)
def test_tiffs_that_are_converted_and_turned(score, mode, compression, orientation):
    image = Image.fromarray(RGB).convert(mode)
    quality = {"quality": 95} if compression == "jpeg" else {}
    path = save("a.tif", image, **quality, compression=compression, tiffinfo={0x0112: orientation})
    stored = image.convert("RGB")
    stored.getexif()[0x0112] = orientation
    assert score(path, truth(ImageOps.exif_transpose(stored)))["ssim"] > 0.95
    assert score(path, truth(stored), "--ignore-exif")["ssim"] > 0.95


def test_a_ycbcr_tiff_that_is_cut_short(refusal):
    content = save("whole.tif", Image.fromarray(RGB).convert("YCbCr")).read_bytes()
    assert "ends early" in refusal(save("a.tif", content[: len(content) // 2]), "a.tif")


@pytest.mark.parametrize("white", [255, 65535])
def test_tiled_cmyk(score, white):
    inks = np.dstack([RGB, RGB[::-1, :, 0] // 2]) * np.min_scalar_type(white).type(white // 255)
    path = save("a.tif", inks, photometric="separated", tile=(16, 16))
    light = np.rint(white * (1 - inks[..., :3] / white) * (1 - inks[..., 3:] / white))
    record = score(path, save("b.png", RGB), "--channels", "rgb")
    assert_scores(record, light / white, RGB / 255, 1)


@pytest.mark.parametrize("scale", [1, 256, 257])
def test_a_palette_in_each_of_its_scales(same, scale):
    palette = np.random.RandomState(0).randint(0, 256, (256, 3)).astype(np.uint8)
    tifffile.imwrite("a.tif", RGB[..., 0], colormap=palette.T * np.uint16(scale))
    assert same("a.tif", truth(palette[RGB[..., 0]]))
