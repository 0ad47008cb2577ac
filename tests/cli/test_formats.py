"""Every format gives the pixels that were stored, or a message that says why not."""

import os
import pickle
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import tifffile
from PIL import Image, ImageOps

from support.image_files import (
    assert_scores,
    exif,
    photograph,
    png_bytes,
    png_chunk,
    save,
    save_exr,
    truth,
)

RGB = photograph()
DEEP = RGB * np.uint16(256) + np.random.RandomState(1).randint(0, 256, RGB.shape).astype(np.uint16)
UNIT = RGB / np.float32(255)


@pytest.mark.parametrize("extension", ["png", "tiff", "webp", "bmp", "ppm", "gif"])
@pytest.mark.parametrize("mode", ["RGB", "L", "1", "P"])
def test_eight_bits_and_fewer(same, extension, mode):
    image = Image.fromarray(RGB).convert(mode)
    if (extension, mode) in (("gif", "RGB"), ("ppm", "P")):
        image = image.quantize(16).convert("RGB")
    assert same(save(f"a.{extension}", image), truth(image.convert("RGB")))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_jpeg_is_decoded_as_pillow_decodes_it(same, mode, options):
    path = save("a.jpg", Image.fromarray(RGB).convert(mode), **options)
    with Image.open(path) as image:
        assert same(path, truth(image))


@pytest.mark.parametrize("extension", ["png", "tif", "npy", "jxl", "jp2", "j2k"])
@pytest.mark.parametrize("channels", [slice(None), 0], ids=["rgb", "grey"])
def test_sixteen_bits_are_all_read(score, extension, channels):
    x, y = DEEP[..., channels], DEEP[..., channels] & 0xFF00  # They differ only in the low byte.
    assert_scores(score(save(f"x.{extension}", x), save(f"y.{extension}", y)), x, y, 65535)


def pnm(pixels, white):
    kind, (height, width) = b"P6" if pixels.ndim == 3 else b"P5", pixels.shape[:2]
    samples = pixels.astype(">u2" if white > 255 else "u1").tobytes()
    return b"%b\n# a comment\n%d %d\n%d\n%b" % (kind, width, height, white, samples)


def packed_tiff(path, pixels, bits):
    """tifffile writes the tags, around samples that are packed here."""
    spread = np.unpackbits(pixels.astype(">u2")[..., None].view(np.uint8), axis=-1)[..., -bits:]
    strip = np.packbits(spread.reshape(len(pixels), -1), axis=1).tobytes()
    layout = {"shape": pixels.shape, "dtype": pixels.dtype, "photometric": "rgb"}
    tifffile.imwrite(path, iter([zlib.compress(strip)]), compression="zlib", **layout)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite((bits,) * 3)
    return path


@pytest.mark.parametrize("extension", ["ppm", "tif", "avif", "jp2", "j2k", "jxl"])
@pytest.mark.parametrize("bits", [10, 12])
def test_ten_and_twelve_bits_keep_their_values_and_their_white(score, extension, bits):
    white = 2**bits - 1

    def saved(name, pixels):
        if extension == "tif":
            return packed_tiff(name, pixels, bits)
        return save(name, pnm(pixels, white) if extension == "ppm" else pixels, bitspersample=bits)

    x = DEEP >> (16 - bits)
    y = x & 0xFFF0
    paths = saved(f"x.{extension}", x), saved(f"y.{extension}", y)
    for flags in ([], ["--data-range", white]):
        assert_scores(score(*paths, *flags), x, y, white)
        assert_scores(score(paths[0], save("b.png", RGB), *flags), x / white, RGB / 255, 1)


def test_pnm_of_other_depths(same):
    ramp = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    assert same(save("a.pgm", pnm(ramp, 65535)), save("b.png", ramp))
    assert same(save("a.ppm", pnm(RGB >> 4, 15)), truth((RGB >> 4) * 17))
    assert same(save("a.pgm", b"P2 2 1 255 7 9\n"), truth(np.uint8([[7, 9]])))


def test_png_with_long_text(same):
    text = png_chunk(b"zTXt", b"workflow\0\0" + zlib.compress(b"a" * 9_000_000))
    assert same(save("a.png", RGB, extra=text), truth(RGB))


def test_png_gamma_is_not_applied(same):
    pixels = np.dstack([DEEP, DEEP[..., 0]])
    path = save("a.png", pixels, extra=png_chunk(b"gAMA", struct.pack(">I", 45455)))
    assert same(path, truth(pixels), "--channels", "all")


def test_pfm_is_stored_from_the_bottom_up(same):
    path = save("a.pfm", b"PF\n56 40\n-1.0\n" + UNIT[::-1].astype("<f4").tobytes())
    assert same(path, truth(UNIT))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("channels", [slice(None), 0], ids=["rgb", "grey"])
def test_exr(same, dtype, channels):
    pixels = UNIT[..., channels].astype(dtype)
    assert same(save("a.exr", pixels), truth(pixels))


def test_exr_layers(same, refusal):
    colours = dict(zip("RGB", UNIT.transpose(2, 0, 1), strict=True))
    depth = UNIT[::-1, :, 0]
    assert same(save_exr("a.exr", {**colours, "Z": 50 * depth}), truth(UNIT))

    layers = {f"View.Combined.{name}": plane for name, plane in colours.items()}
    assert same(save_exr("a.exr", layers), truth(UNIT))
    path = save_exr("a.exr", {**layers, "View.Depth.Z": depth})
    assert "--layer from View.Combined, View.Depth" in refusal(path, path)
    assert "has no layer Mist" in refusal(path, path, "--layer", "Mist")
    assert same(path, truth(UNIT), "--layer", "View.Combined")
    assert same(path, truth(depth), "--layer", "View.Depth")
    assert same(path, truth(UNIT[..., 1]), "--layer", "View.Combined.G")


def test_exr_integers_are_not_rescaled(same):
    labels = RGB[..., 0].astype(np.uint32)
    assert same(save_exr("a.exr", {"id": labels}), truth(labels), "--data-range", 255)


def test_exr_is_scored_over_its_display_window(same):
    def box(left, top, right, bottom):
        return np.array([left, top], np.int32), np.array([right, bottom], np.int32)

    grey = UNIT[..., 0]
    windows = {"dataWindow": box(-6, 4, 49, 43), "displayWindow": box(0, 0, 59, 29)}
    path = save_exr("a.exr", {"Y": grey}, type=OpenEXR.scanlineimage, **windows)
    assert same(path, truth(np.pad(grey[:26, 6:], [(4, 0), (0, 10)])))


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(same, extension, orientation):
    with Image.open(save(f"plain.{extension}", Image.fromarray(RGB))) as plain:
        stored = Image.fromarray(np.asarray(plain))
    stored.getexif()[0x0112] = orientation
    path = save(f"a.{extension}", Image.fromarray(RGB), exif=exif(orientation))
    assert same(path, truth(ImageOps.exif_transpose(stored)))
    assert same(path, truth(stored), "--ignore-exif")


def test_a_mismatch_that_exif_causes_names_the_flag(refusal):
    message = refusal(save("a.jpg", RGB, exif=exif(6)), save("b.png", RGB))
    assert "a.jpg is 40x56, b.png 56x40" in message
    assert "--ignore-exif" in message


@pytest.mark.parametrize("extension", ["gif", "png", "tif", "webp", "npy", "jxl", "avif"])
def test_several_frames(same, refusal, extension):
    frames = [np.roll(RGB[..., 0], shift, 0) for shift in (0, 5, 9)]
    first, *rest = map(Image.fromarray, frames)
    if extension == "npy":
        path = save("a.npy", np.stack(frames)[:, None])
    elif extension in ("jxl", "avif"):
        path = save(f"a.{extension}", np.stack(frames)[..., None].repeat(3, axis=3))
    else:
        path = save(f"a.{extension}", first, save_all=True, append_images=rest)
    unchosen, past = "holds 3 frames; choose one with --frame 0 to 2", "holds 3 frames"
    if extension == "jxl":  # Its header does not count them.
        unchosen, past = "is an animation; choose a frame with --frame", "has no frame 3"
    assert unchosen in refusal(path, truth(frames[0]))
    assert past in refusal(path, "truth.npy", "--frame", 3)
    for index, frame in enumerate(frames):
        assert same(path, truth(frame), "--frame", index)


def test_a_cameras_preview_is_no_frame(same):
    image = Image.fromarray(RGB)
    path = save("a.jpg", image, format="MPO", save_all=True, append_images=[image.reduce(2)])
    assert same(path, save("b.jpg", image))


@pytest.mark.parametrize("extension", ["jpg", "tif"])
def test_cmyk(same, refusal, extension):
    path = save(f"a.{extension}", Image.fromarray(RGB).convert("CMYK"))
    with Image.open(path) as image:
        other = truth(image.convert("RGB"))
    assert "is CMYK" in refusal(path, other)
    assert same(path, other, "--channels", "rgb")


@pytest.mark.parametrize(
    "stored",
    [
        RGB.transpose(2, 0, 1),
        RGB.transpose(2, 0, 1)[None].copy(),
        RGB[None],
        np.asfortranarray(RGB),
        UNIT.astype(">f4"),
        RGB / 255,
    ],
    ids=["CHW", "NCHW", "NHWC", "Fortran", "big-endian", "float64"],
)
def test_npy_layouts(same, stored):
    assert same(save("a.npy", stored), save("b.png", RGB))


def test_npy_of_booleans(same):
    mask = RGB[..., 0] > 128
    assert same(save("a.npy", mask), save("b.png", Image.fromarray(mask)))


def test_npy_whose_channel_axis_is_in_doubt(score, refusal):
    x, y = np.random.RandomState(0).rand(2, 12, 20, 16)
    paths = save("x.npy", x), save("y.npy", y)
    assert "--channel-axis" in refusal(*paths)
    assert_scores(score(*paths, "--channel-axis", "last"), x, y, 1)
    first = score(*paths, "--channel-axis", "first")
    assert_scores(first, x.transpose(1, 2, 0), y.transpose(1, 2, 0), 1)


class _Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_pickles_are_never_loaded(refusal):
    assert "Python objects" in refusal(save("a.npy", np.array([[_Trap()]])), truth(RGB))
    assert "a.npy holds pickled" in refusal(save("a.npy", pickle.dumps(_Trap())), truth(RGB))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "is corrupt, or in a format other than"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04", "numpy.savez"),
        (b"\0\0\0\x18ftypisom\0\0\2\0isommp41", "is a video"),
        (b"RIFF\0\0\0\0AVI LIST", "is a video"),
        (b"%PDF-1.7", "unsupported .pdf file"),
        (np.zeros(5), "has the shape (5,)"),
        (np.zeros((0, 5)), "has the shape (0, 5)"),
        (np.zeros((20, 20), complex), "complex128"),
    ],
)
def test_files_that_are_not_images(refusal, content, cause):
    assert cause in refusal(save("a.npy", content), truth(RGB))


@pytest.mark.parametrize("real", ["png", "jpg", "tif", "exr", "webp", "npy", "avif", "jxl", "jp2"])
def test_the_content_decides_the_format(same, real):
    path = save(f"a.{real}", UNIT if real == "exr" else RGB)
    for name in ("misnamed.png", "misnamed.bmp", "no extension", "what?.png&x=1"):
        assert same(save(name, path.read_bytes()), path)


@pytest.mark.parametrize(
    "extension",
    ["png", "jpg", "tif", "webp", "bmp", "gif", "exr", "hdr", "ppm", "npy", "avif", "jxl", "jp2"],
)
def test_a_file_that_is_cut_short_is_never_scored(refusal, extension):
    whole = save(f"whole.{extension}", UNIT if extension in ("exr", "hdr") else RGB)
    content = whole.read_bytes()
    for length in (9, 30, len(content) // 3, len(content) - 40):
        path = save(f"cut.{extension}", content[:length])
        assert refusal(path, whole).startswith(f"{path} is ")


@pytest.mark.parametrize(
    "extension",
    ["png", "jpg", "tif", "webp", "bmp", "gif", "exr", "hdr", "npy", "ppm", "avif", "jxl", "jp2"],
)
def test_the_pixel_limit(same, refusal, extension):
    path = save(f"a.{extension}", UNIT if extension in ("exr", "hdr") else RGB)
    assert same(path, path, "--max-pixels", 40 * 56)
    assert "is 56x40, past the limit of 2,239 pixels" in refusal(path, path, "--max-pixels", 2239)
    assert "--max-pixels" in refusal(path, path, "--max-pixels", 10)


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_the_limit_is_checked_from_the_header(refusal, side):
    """These files lack the pixels that they claim, so decoding would end in another error."""
    header = b"P5 %d %d 255 " % (side, side)
    bmp = bytearray(save("small.bmp", RGB).read_bytes())
    struct.pack_into("<ii", bmp, 18, side, side)
    # The height, less one, in 18 bits; a ratio of 1:1; and defaults for all else.
    jxl = b"\xff\x0a" + (0b100 | side - 1 << 3 | 0b1001 << 21).to_bytes(4, "little")
    radiance = b"#?RADIANCE\n\n-Y %d +X %d\n" % (side, side)
    for content in (png_bytes(RGB, claimed_size=(side, side)), header, bytes(bmp), jxl, radiance):
        assert "past the limit of 128,000,000 pixels" in refusal(save("a", content), "a")


def bmp_with_fields(planes, masks, header, bits, height_sign=1):
    """Each plane holds its field's own values."""
    words = sum(
        plane.astype(np.uint32) * (mask & -mask) for plane, mask in zip(planes, masks, strict=True)
    )
    height, width = words.shape
    rows = np.pad(words[::-height_sign], [(0, 0), (0, width % 2 * (bits == 16))])
    compression = 6 if header == 40 and len(masks) == 4 else 3
    fields = struct.pack(f"<{len(masks)}I", *masks).ljust(header - 40, b"\0")
    info = struct.pack("<IiiHHI20x", header, width, height_sign * height, 1, bits, compression)
    start = struct.pack("<2s8xI", b"BM", 54 + len(fields))
    return start + info + fields + rows.astype(f"<u{bits // 8}").tobytes()


@pytest.mark.parametrize(("header", "height_sign"), [(40, 1), (124, -1)])
@pytest.mark.parametrize(
    ("bits", "masks"),
    [
        (16, (0xF800, 0x7E0, 0x1F)),
        (16, (0xF00, 0xF0, 0xF, 0xF000)),
        (16, (0x30, 0xE, 0x1)),
        (32, (0xFF0000, 0xFF, 0xFF000000)),
        (32, (0x3FF00000, 0xFFC00, 0x3FF, 0xC0000000)),
        (32, (0xFFE00000, 0x1FFC00, 0x3FF)),
    ],
)
def test_bmp_bit_fields(score, bits, masks, header, height_sign):
    whites = [mask // (mask & -mask) for mask in masks]
    planes = [np.random.RandomState(white).randint(0, white + 1, (20, 15)) for white in whites]
    path = save("a.bmp", bmp_with_fields(planes, masks, header, bits, height_sign))
    record = score(path, truth(np.dstack(planes) / whites), "--channels", "all")
    assert float(record["psnr"]) > 20 * np.log10(255 if max(whites) < 256 else 65535)


def test_bit_fields_that_pillow_knows_are_read_as_it_reads_them(same):
    planes = RGB.transpose(2, 0, 1) >> np.uint8([3, 2, 3])[:, None, None]
    path = save("a.bmp", bmp_with_fields(planes, (0xF800, 0x7E0, 0x1F), 40, 16))
    with Image.open(path) as image:
        assert same(path, truth(image))


def test_radiance(same, refusal):
    mantissas = RGB | 128
    exponents = np.random.RandomState(0).randint(120, 131, (*RGB.shape[:2], 1))
    light = np.float32(mantissas * 2.0 ** (exponents - 136))
    stored = np.dstack([mantissas, exponents.astype(np.uint8)])
    start = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n# a comment\nEXPOSURE=2\n\n"
    runs = {
        b"-Y 40 +X 56": stored,
        b"+Y 40 +X 56": stored[::-1],
        b"-Y 40 -X 56": stored[:, ::-1],
        b"+X 56 -Y 40": stored.swapaxes(0, 1),
        b"+X 56 +Y 40": stored[::-1].swapaxes(0, 1),
        b"-X 56 -Y 40": stored[:, ::-1].swapaxes(0, 1),
    }
    for run, pixels in runs.items():
        path = save("a.hdr", start + run + b"\n" + pixels.tobytes())
        assert same(path, truth(light), "--data-range", 1)
    flat = light[:, :1].repeat(56, axis=1)
    assert same(
        save("b.hdr", imagecodecs.rgbe_encode(flat, rle=True)), truth(flat), "--data-range", 1
    )
    assert "holds XYZ" in refusal(save("b.hdr", path.read_bytes().replace(b"rgbe", b"xyze")), path)


def test_jpeg_xl_with_further_channels(same):
    cube = np.dstack([RGB, RGB[::-1]])[..., :5]
    path = save("a.jxl", cube.transpose(2, 0, 1), planar=True, photometric="gray")
    assert same(path, truth(cube), "--channel-axis", "last")
