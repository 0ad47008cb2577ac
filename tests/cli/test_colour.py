"""Files whose colours are encoded alike are compared as stored, and others only as a flag says."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from support.image_files import (
    assert_scores,
    noisy,
    photograph,
    png_chunk,
    save,
    save_exr,
    truth,
)

RGB = photograph()
D65 = (0.3127, 0.329)
REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
ADOBE = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
REC_2020 = (0.708, 0.292, 0.17, 0.797, 0.131, 0.046)
ADOBE_GAMMA = 563 / 256
ADOBE_PROFILE = imagecodecs.cms_profile("adobergb")
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

# cjxl 0.7 wrote the files in this folder from these pixels, with tags that imagecodecs cannot.
JXL = Path(__file__).parent / "data"
GRADIENT = (np.indices((16, 24)).transpose(1, 2, 0) @ [[9, 0, 4], [0, 7, 3]] + 40).astype(np.uint8)


def decoded(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encoded(light):
    light = light.clip(0, 1)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def to_xyz(primaries):
    x, y = np.reshape([*primaries, *D65], (4, 2)).T
    columns = np.array([x, y, 1 - x - y]) / y
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def in_srgb(pixels, primaries, gamma=None):
    """By the standards' formulas. Without a gamma, the curve is sRGB's."""
    values = pixels / (255 if pixels.dtype == np.uint8 else 1)
    light = decoded(values) if gamma is None else values**gamma
    return encoded(light @ np.linalg.solve(to_xyz(REC_709), to_xyz(primaries)).T)


def fixed(kind, *values):
    return png_chunk(kind, struct.pack(f">{len(values)}I", *(round(1e5 * v) for v in values)))


def jp2_with(profile, pixels):
    content = imagecodecs.jpeg2k_encode(pixels, reversible=True)
    header, box = (content.index(kind) - 4 for kind in (b"jp2h", b"colr"))
    (length,) = struct.unpack_from(">I", content, header)
    new = struct.pack(">I4sB2x", 11 + len(profile), b"colr", 2) + profile
    resized = struct.pack(">I", length + len(new) - 15)
    return content[:header] + resized + content[header + 4 : box] + new + content[box + 15 :]


def bmp_with(profile, pixels):
    height, width, _ = pixels.shape
    rows = pixels[::-1, :, ::-1].tobytes()
    info = struct.pack("<IiiHH40x4s52x", 124, width, height, 1, 24, b"DEBM")
    place = struct.pack("<II4x", 124 + len(rows), len(profile))
    return struct.pack("<2s8xI", b"BM", 138) + info + place + rows + profile


def with_profile(name, pixels, profile):
    """The file, and the pixels that a lossy format keeps."""
    if maker := {".jp2": jp2_with, ".bmp": bmp_with}.get(Path(name).suffix):
        return save(name, maker(profile, pixels)), pixels
    with Image.open(save(name, Image.fromarray(pixels), icc_profile=profile)) as image:
        return name, np.asarray(image)


@pytest.fixture
def converts(score, same, refusal):
    """The whole rule, for a file that is not sRGB."""

    def converts(path, stored, expected):
        plain = truth(stored) if stored.dtype == np.uint8 else save("plain.png", RGB)
        for message in (refusal(path, plain), refusal(plain, path)):
            assert "--color stored" in message
            assert "--color srgb" in message
        assert same(path, truth(stored), "--color", "stored")
        # A profile holds its matrix to 16 bits, which the curve magnifies near black.
        assert float(score(path, truth(expected), "--color", "srgb")["psnr"]) > 70

    return converts


@pytest.mark.parametrize("extension", ["png", "jpg", "tif", "webp", "avif", "jp2", "bmp"])
def test_profiles(same, converts, extension):
    path, stored = with_profile(f"a.{extension}", RGB, ADOBE_PROFILE)
    converts(path, stored, in_srgb(stored, ADOBE, ADOBE_GAMMA))
    assert same(path, with_profile("b.png", stored, ADOBE_PROFILE)[0])
    path, stored = with_profile(f"a.{extension}", RGB, SRGB_PROFILE)
    assert same(path, truth(stored))


def test_a_profile_that_spans_several_of_a_jpegs_segments(converts):
    path, stored = with_profile("a.jpg", RGB, ADOBE_PROFILE + bytes(70_000))
    converts(path, stored, in_srgb(stored, ADOBE, ADOBE_GAMMA))


def test_a_profile_is_judged_by_its_colours_and_not_by_its_name(same, refusal):
    wide = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=ADOBE, gamma=2.2)
    assert same(with_profile("a.png", RGB, wide)[0], with_profile("b.png", RGB, ADOBE_PROFILE)[0])
    posing = wide.replace("RGB b".encode("utf-16-be"), "sRGB ".encode("utf-16-be"))
    message = refusal(with_profile("a.png", RGB, posing)[0], truth(RGB))
    assert 'a.png has the ICC profile "sRGB uilt-in", truth.npy sRGB' in message
    renamed = SRGB_PROFILE.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))
    assert same(with_profile("a.png", RGB, renamed)[0], truth(RGB))


@pytest.mark.parametrize(
    ("chunks", "primaries", "gamma"),
    [
        (fixed(b"gAMA", 1), REC_709, 1),
        (fixed(b"gAMA", 1 / 1.8), REC_709, 1.8),
        (fixed(b"cHRM", *D65, *P3), P3, None),
        (fixed(b"gAMA", 0.5) + fixed(b"cHRM", *D65, *ADOBE), ADOBE, 2),
        (png_chunk(b"cICP", bytes([9, 1, 0, 1])) + png_chunk(b"sRGB", b"\0"), REC_2020, 2.4),
    ],
    ids=["linear", "1.8", "cHRM", "both", "cICP"],
)
def test_a_pngs_tags(converts, chunks, primaries, gamma):
    converts(save("a.png", RGB, extra=chunks), RGB, in_srgb(RGB, primaries, gamma))


@pytest.mark.parametrize(
    "chunks",
    [
        fixed(b"gAMA", 1 / 2.2),
        fixed(b"gAMA", 1 / 2.2) + fixed(b"cHRM", *D65, *REC_709),
        png_chunk(b"sRGB", b"\0") + fixed(b"gAMA", 1),
        png_chunk(b"iCCP", b"x\0\0" + zlib.compress(SRGB_PROFILE)) + fixed(b"gAMA", 1),
        png_chunk(b"cICP", bytes([1, 13, 0, 1])),
    ],
    ids=["gAMA", "cHRM", "sRGB", "iCCP", "cICP"],
)
def test_the_ways_in_which_a_png_says_srgb(same, chunks):
    path = save("a.png", RGB, extra=chunks)
    assert same(path, truth(RGB))
    assert same(path, truth(RGB), "--color", "srgb")


def test_files_that_agree_are_scored_as_stored(score):
    paths = (
        save(n, p, extra=fixed(b"gAMA", 1)) for n, p in (("a.png", noisy(RGB)), ("b.png", RGB))
    )
    assert_scores(score(*paths), noisy(RGB), RGB, 255)


def test_grey(converts):
    grey = RGB[..., 1]
    profile = imagecodecs.cms_profile("gray", whitepoint=D65, gamma=1.8)
    converts(with_profile("a.png", grey, profile)[0], grey, encoded((grey / 255) ** 1.8))
    converts(save("a.png", grey, extra=fixed(b"gAMA", 1)), grey, encoded(grey / 255))


def test_conversion_follows_the_range_and_precedes_the_background(score):
    alpha = RGB[::-1, :, :1]
    path = save(
        "a.png", np.dstack([RGB * np.uint16(16), alpha * np.uint16(257)]), extra=fixed(b"gAMA", 1)
    )
    expected = truth(encoded(RGB / 255) * (alpha / 255))
    flags = ["--color", "srgb", "--alpha", "black", "--data-range", "4080:1"]
    assert float(score(path, expected, *flags)["psnr"]) > 100


def test_a_cameras_adobe_rgb(converts):
    tags = Image.Exif()
    tags[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    with Image.open(save("a.jpg", RGB, exif=tags)) as image:
        stored = np.asarray(image)
    converts("a.jpg", stored, in_srgb(stored, ADOBE, ADOBE_GAMMA))


def test_a_tiffs_chromaticities(converts):
    tags = [
        (code, "2I", len(values), [n for v in values for n in (round(1e4 * v), 10_000)])
        for code, values in ((318, D65), (319, P3))
    ]
    converts(save("a.tif", RGB, extratags=tags), RGB, in_srgb(RGB, P3))


def avif_with(name, primaries, transfer):
    content = save(name, RGB).read_bytes()
    at = content.index(b"nclx") + 4
    return save(name, content[:at] + struct.pack(">HH", primaries, transfer) + content[at + 4 :])


def test_an_avifs_codes(same, converts):
    converts(avif_with("a.avif", 12, 13), RGB, in_srgb(RGB, P3))
    assert same("a.avif", save("b.png", RGB, extra=fixed(b"cHRM", *D65, *P3)))
    assert same(avif_with("a.avif", 2, 2), truth(RGB))


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG"), (9, "transfer 9")])
def test_curves_with_no_one_conversion(same, refusal, transfer, name):
    path = avif_with("a.avif", 9, transfer)
    message = refusal(path, truth(RGB))
    assert (name in message, "--color stored" in message, "srgb" in message) == (True, True, False)
    assert "cannot convert" in refusal(path, truth(RGB), "--color", "srgb")
    assert same(path, save("b.png", RGB, extra=png_chunk(b"cICP", bytes([9, transfer, 0, 1]))))


def test_the_primaries_of_light(same, refusal, converts):
    light = (RGB | 128) / np.float32(256)  # which Radiance holds exactly
    planes = dict(zip("RGB", light.transpose(2, 0, 1), strict=True))
    wide = save_exr("wide.exr", planes, chromaticities=(*REC_2020, *D65))
    line = b"\nPRIMARIES= " + " ".join(map(str, (*REC_2020, *D65))).encode()
    radiance = save("wide.hdr", imagecodecs.rgbe_encode(light).replace(b"\n\n", line + b"\n\n", 1))
    plain = save("plain.exr", light)
    for path in (wide, radiance):
        converts(path, light, in_srgb(light, REC_2020, 1))
        assert "linear light with the primaries BT.2020, plain.exr linear" in refusal(path, plain)
    assert same(wide, radiance)
    assert same(save_exr("a.exr", planes, chromaticities=(*REC_709, *D65)), plain)
    assert "lin_ap1_scene" in refusal(
        save_exr("a.exr", planes, colorInteropID="lin_ap1_scene"), plain
    )


def test_exr_agrees_with_a_linear_png(same):
    assert same(save("a.exr", RGB / np.float32(255)), save("b.png", RGB, extra=fixed(b"gAMA", 1)))


def test_jpeg_xls_tags(score, converts):
    converts(JXL / "display_p3.jxl", GRADIENT, in_srgb(GRADIENT, P3))
    converts(JXL / "adobe.jxl", GRADIENT, in_srgb(GRADIENT, ADOBE, ADOBE_GAMMA))
    assert score(JXL / "turned.jxl", truth(np.rot90(GRADIENT, -1)))["psnr"] > 40
    assert score(JXL / "turned.jxl", truth(GRADIENT), "--ignore-exif")["psnr"] > 40


def test_jpeg_xl_with_a_profile(same, refusal):
    lossy, lossless = JXL / "lossy_profile.jxl", JXL / "lossless_profile.jxl"
    for flags in ([], ["--color", "stored"], ["--like", "3dgs"]):
        assert "convert it to PNG with djxl" in refusal(lossy, truth(GRADIENT), *flags)
    for partner in (truth(GRADIENT), lossless):
        assert "--color stored" in refusal(lossless, partner)
        assert same(lossless, partner, "--color", "stored")


def test_jpeg_xl_of_sixteen_bits_may_really_be_linear(refusal):
    assert "has linear light" in refusal(save("a.jxl", RGB * np.uint16(257)), truth(RGB))


def test_the_flag_outranks_a_convention_and_is_named_in_the_output(run):
    paths = save("a.png", RGB, extra=fixed(b"gAMA", 1)), truth(encoded(RGB / 255))
    document = run("compare", *paths, "--like", "3dgs", "--color", "srgb", "--json").json()
    assert float(document["mean"]["psnr"]) > 100
    assert document["convention"]["pixels"] == "converted to sRGB"
