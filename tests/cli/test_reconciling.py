"""Pairs whose depth, range, alpha or channels differ, or are in doubt."""

import numpy as np
import pytest
from PIL import Image

from support.image_files import assert_scores, noisy, photograph, save

RGB = photograph()
OTHER = noisy(RGB)
UNIT = RGB / np.float32(255)
ALPHA = np.random.RandomState(2).randint(0, 256, (*RGB.shape[:2], 1)).astype(np.uint8)
RGBA = np.dstack([RGB, ALPHA])


def test_depths_are_compared_on_one_scale(score, same):
    deep = save("deep.png", RGB * np.uint16(257))
    assert same(deep, save("a.png", RGB))
    assert same(deep, save("a.npy", UNIT))
    assert_scores(score(save("b.png", OTHER), deep), OTHER, RGB, 255)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64", "uint32"])
def test_an_unknown_range_must_be_given(score, refusal, dtype):
    path = save("a.npy", OTHER.astype(dtype))
    for partner in (save("b.png", RGB), save("b.npy", RGB.astype(dtype))):
        message = refusal(path, partner)
        assert f"a.npy holds {dtype} from {OTHER.min()} to {OTHER.max()}" in message
        assert "--data-range" in message
        assert_scores(score(path, partner, "--data-range", 255), OTHER, RGB, 255)


def test_floats_outside_the_unit_range(score, refusal):
    x, y = 2 * OTHER / 255 - 1, 2 * RGB / 255 - 1
    paths = save("x.npy", x), save("y.npy", y)
    assert "--data-range" in refusal(*paths)
    assert_scores(score(*paths, "--data-range", 2), x, y, 2)


def test_a_range_of_one_leaves_an_integer_partner_at_full_scale(score):
    for partner in (RGB, RGB * np.uint16(257)):
        record = score(save("a.npy", 1.5 * UNIT), save("b.png", partner), "--data-range", 1)
        assert_scores(record, 1.5 * UNIT, UNIT, 1)


@pytest.mark.parametrize("white", [1e-25, 1e25])
def test_extreme_ranges(score, white):
    x, y = (image * np.float32(white / 255) for image in (OTHER, RGB))
    assert_scores(score(save("x.npy", x), save("y.npy", y), "--data-range", white), x, y, white)


def test_values_that_overflow_the_arithmetic(refusal):
    paths = save("x.npy", 1e30 * UNIT), save("y.npy", UNIT)
    assert "too far past --data-range" in refusal(*paths, "--data-range", "1:1")


def test_twelve_bits_in_a_sixteen_bit_file(score):
    x, y = OTHER * np.uint16(16), RGB * np.uint16(16)
    twelve, partner = save("x.png", x), save("y.png", y)
    assert_scores(score(twelve, partner, "--data-range", 4080), x, y, 4080)
    assert_scores(score(twelve, partner, "--data-range", 65535), x, y, 65535)
    for white in ("4080", "4080:255"):
        assert_scores(score(twelve, save("eight.png", RGB), "--data-range", white), x, y, 4080)


LABELS = (RGB > 128).astype(np.uint8)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (OTHER * np.uint16(16), RGB * np.uint16(16)),
        (OTHER * np.uint16(16), RGB * np.uint16(257)),
        (OTHER * np.uint16(16), RGB * np.uint16(0)),
        (OTHER * np.uint16(16), RGB),
        (OTHER * np.uint16(18), RGB * np.uint16(16)),
        (OTHER / 255**2, RGB / 255**2),
        (1.2 * OTHER / 255**2, RGB / 255**2),
        (OTHER / 255**2, RGB),
        (LABELS, LABELS[::-1]),
        (LABELS, LABELS * 255),
    ],
)
def test_a_white_that_is_in_doubt(refusal, x, y):
    paths = save("x.npy", x), save("y.npy", y)
    for message in (refusal(*paths), refusal(*paths[::-1])):
        assert "its white may not be" in message
        assert "--data-range" in message


def test_the_flag_settles_that_doubt(score):
    x, y = OTHER / 255**2, RGB / 255**2
    assert_scores(
        score(save("x.npy", x), save("y.npy", y), "--data-range", 1 / 255), OTHER, RGB, 255
    )
    assert_scores(score("x.npy", "y.npy", "--data-range", 1), x, y, 1)
    for partner in (LABELS[::-1], LABELS[::-1] * 255, LABELS[::-1] / 1.0):
        ranges = "1:255" if partner.max() > 1 else "1"
        record = score(save("x.npy", LABELS), save("y.npy", partner), "--data-range", ranges)
        assert_scores(record, LABELS, LABELS[::-1], 1)


def test_a_dim_partner_shows_that_a_scene_is_dark(score):
    x, y = OTHER * np.uint16(16), RGB // 16
    assert_scores(score(save("x.png", x), save("y.png", y)), x / 65535, y / 255, 1)


@pytest.mark.parametrize(
    ("x", "y", "white"),
    [
        (OTHER * np.uint16(257), RGB * np.uint16(257), 4095),
        (OTHER * np.uint16(257), RGB, 255),
        (OTHER, RGB, 4095),
        (OTHER.astype(np.int16), RGB.astype(np.int16), 1),
        (OTHER / 1.0, RGB / 1.0, 1),
        (OTHER / 255, RGB, 255),
        (OTHER / 255, RGB / 255, 255),
        (OTHER / 127.5 - 1, RGB / 127.5 - 1, 1),
    ],
)
def test_a_given_white_that_does_not_suit(score, refusal, x, y, white):
    paths = save("x.npy", x), save("y.npy", y)
    assert f"does not suit --data-range {white};" in refusal(*paths, "--data-range", white)
    psnr = 10 * np.log10(white**2 / np.mean((x / 1.0 - y) ** 2))
    assert score(*paths, "--data-range", f"{white}:{white}")["psnr"] == pytest.approx(
        psnr, abs=1e-3
    )


@pytest.mark.parametrize("partner", [RGB, RGB * np.uint16(257)], ids=["8", "16"])
def test_a_range_with_a_black(score, refusal, partner):
    paths = save("x.npy", 2 * OTHER.astype(np.float32) / 255 - 1), save("y.png", partner)
    assert_scores(score(*paths, "--data-range", "-1..1"), OTHER, RGB, 255)
    assert_scores(
        score(*paths, f"--data-range=-1..1:{np.iinfo(partner.dtype).max}"), OTHER, RGB, 255
    )
    for flag in ("2", "1", "2:255"):
        assert "black is in doubt" in refusal(*paths, "--data-range", flag)


def test_a_signed_range_for_floats_that_may_have_no_sign(score, refusal):
    signed, unit = save("x.npy", OTHER / 127.5 - 1), save("y.npy", UNIT)
    for paths in ((signed, unit), (unit, signed), (unit, save("x.png", OTHER))):
        assert "its black may be 0 and not -1" in refusal(*paths, "--data-range", "-1..1")
    assert_scores(score(signed, unit, "--data-range", "-1..1:1"), OTHER, RGB, 255)
    x, y = OTHER // 2 + 128, RGB // 2 + 128  # A bright scene has no negative values either.
    record = score(save("x.npy", x / 127.5 - 1), save("y.png", y), "--data-range", "-1..1")
    assert_scores(record, x, y, 255)


def test_a_span_without_a_black_serves_only_what_needs_none(score, refusal):
    paths = save("x.npy", OTHER / 127.5 - 1), save("y.npy", RGB / 127.5 - 1)
    assert_scores(score(*paths, "--data-range", "-1..1"), OTHER, RGB, 255)
    assert "black is in doubt" in refusal(*paths, "--data-range", 2, "--channels", "y")
    assert "black is in doubt" in refusal(paths[0], save("y.npy", UNIT), "--data-range", 2)


def test_noise_below_black_is_told_from_a_shifted_range(score, refusal):
    png, unclipped = save("y.png", RGB), UNIT + 0.1 * np.random.RandomState(0).randn(*RGB.shape)
    unclipped[0, 0] = -0.4
    assert_scores(score(save("x.npy", unclipped), png, "--data-range", 1), unclipped, UNIT, 1)
    assert "black is in doubt" in refusal(save("x.npy", UNIT - 0.5), png, "--data-range", 1)


@pytest.mark.parametrize(("scale", "black", "white"), [(1.0, -1, 1), (1 / 255, 0, 255)])
def test_a_window_in_other_units(score, refusal, scale, black, white):
    paths, window = (save("x.npy", OTHER * scale), save("y.npy", RGB * scale)), f"{black}..{white}"
    assert f"does not suit --data-range {window};" in refusal(*paths, "--data-range", window)
    x, y = ((image * scale).clip(black, white) - black for image in (OTHER, RGB))
    assert_scores(score(*paths, "--data-range", f"{window}:{window}"), x, y, white - black)


def test_a_ct_window_clips(run):
    x, y = (image[..., 0].astype(np.int16) * 8 - 1000 for image in (OTHER, RGB))
    flags = ["--data-range", "-160..240", "--json"]
    document = run("compare", save("x.npy", x), save("y.npy", y), *flags).json()
    assert_scores(document["pairs"][0], x.clip(-160, 240) + 160, y.clip(-160, 240) + 160, 400)
    assert document["convention"]["pixels"] == "clipped to the range -160..240"


def test_a_window_leaves_alpha_its_own_scale(score):
    paths = save("x.npy", np.dstack([RGB / 127.5 - 1, ALPHA / 255])), save("y.png", OTHER)
    record = score(*paths, "--data-range", "-1..1", "--alpha", "black")
    assert_scores(record, RGB * (ALPHA / 255), OTHER, 255)


def test_sixteen_bit_depth_maps_against_floats(score, refusal):
    x, y = OTHER[..., 0] * np.uint16(30), RGB[..., 0] * 30.0
    paths = save("x.png", x), save("y.npy", y)
    assert "--data-range 8000:8000" in refusal(*paths, "--data-range", 8000)
    assert_scores(score(*paths, "--data-range", "8000:8000"), x, y, 8000)


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("extension", ["npy", "exr", "tif"])
def test_values_that_are_not_finite(refusal, extension, value, name):
    broken = UNIT.copy()
    broken[3, 7, 1] = value
    message = refusal(save("a.npy", UNIT), save(f"b.{extension}", broken), "--data-range", 1)
    assert f"b.{extension} holds {name} at row 3, column 7" in message


def test_exr_against_png(score, same, refusal):
    png = save("b.png", RGB)
    stored = save("stored.exr", UNIT)
    assert "--color srgb" in refusal(stored, png)
    assert "--color srgb" in refusal(stored, png, "--like", "3dgs")
    assert same(stored, png, "--color", "stored")
    assert same(stored, png, "--exr", "linear")

    light = np.where(UNIT <= 0.04045, UNIT / 12.92, ((UNIT + 0.055) / 1.055) ** 2.4)
    light[0, 0] = 30
    clipped = RGB.copy()
    clipped[0, 0] = 255
    assert score(save("a.exr", light), save("b.png", clipped), "--exr", "srgb")["psnr"] > 120

    cover = ALPHA / np.float32(255)
    light[0, 0] = 1
    paths = (
        save("a.exr", np.dstack([light * cover, cover])),
        save("b.png", np.dstack([clipped, ALPHA])),
    )
    assert score(*paths, "--exr", "srgb", "--alpha", "white")["psnr"] > 120


@pytest.mark.parametrize("extension", ["png", "tif", "webp", "npy"])
def test_opaque_alpha_is_dropped(same, extension):
    opaque = np.dstack([RGB, np.full_like(ALPHA, 255)])
    assert same(save(f"a.{extension}", opaque), save("b.png", RGB))


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("a.png", RGBA),
        ("a.png", RGBA * np.uint16(257)),
        ("a.tif", RGBA),
        ("a.webp", RGBA),
        ("a.avif", RGBA),
        ("a.jxl", RGBA),
        ("a.jp2", RGBA),
        ("a.npy", RGBA / 255),
    ],
)
def test_transparency(score, refusal, name, stored):
    paths = save(name, stored), save("b.png", OTHER)
    assert f"{name} has transparent pixels; choose a background with --alpha" in refusal(*paths)
    cover = ALPHA / 255
    expected = {"white": RGB * cover + 255 * (1 - cover), "black": RGB * cover, "ignore": RGB}
    for choice, flat in expected.items():
        assert_scores(score(*paths, "--alpha", choice), flat, OTHER, 255)


@pytest.mark.parametrize(
    ("name", "options"), [("a.exr", {}), ("a.tif", {"extrasamples": ["assocalpha"]})]
)
def test_premultiplied_alpha_is_not_multiplied_again(score, name, options):
    cover = ALPHA / np.float32(255)
    path = save(name, np.dstack([UNIT * cover, cover]), **options)
    record = score(path, save("b.npy", OTHER / 255), "--alpha", "white")
    assert_scores(record, UNIT * cover + 1 - cover, OTHER / 255, 1)


def test_tiff_alpha_of_each_kind(score):
    cover, partner = ALPHA / 255, save("b.png", OTHER)
    multiplied = np.dstack([np.rint(RGB * cover).astype(np.uint8), ALPHA])
    path = save("a.tif", multiplied, extrasamples=["assocalpha"])
    assert_scores(score(path, partner, "--alpha", "black"), multiplied[..., :3], OTHER, 255)

    unspecified = save("unspecified.tif", RGBA, extrasamples=["unspecified"])
    # The tag ExtraSamples, 338, becomes one with no meaning.
    undeclared = save("a.tif", unspecified.read_bytes().replace(b"R\1\3\0", b"\xf0\xfd\3\0", 1))
    for path in (unspecified, undeclared):
        assert_scores(score(path, partner, "--alpha", "black"), RGB * cover, OTHER, 255)

    # Colours that nowhere exceed their alpha are no sign of having been multiplied by it.
    path = save("a.tif", multiplied, extrasamples=["unspecified"])
    assert_scores(score(path, partner, "--alpha", "black"), multiplied[..., :3] * cover, OTHER, 255)


@pytest.mark.parametrize("extension", ["png", "gif"])
def test_a_transparent_palette_entry(same, refusal, extension):
    image = Image.fromarray(RGB).quantize(8)
    flat = np.where(np.asarray(image)[..., None] == 3, np.uint8(255), image.convert("RGB"))
    paths = save(f"a.{extension}", image, transparency=3), save("b.png", flat)
    assert "--alpha" in refusal(*paths)
    assert same(*paths, "--alpha", "white")


def test_grey_with_alpha(score):
    paths = save("a.png", RGBA[..., 2:]), save("b.png", OTHER[..., 2])
    assert_scores(
        score(*paths, "--alpha", "black"), RGB[..., 2:] * (ALPHA / 255), OTHER[..., 2], 255
    )


def test_alpha_can_be_scored_as_a_channel(score, refusal):
    other = noisy(RGBA)
    assert_scores(
        score(save("a.png", RGBA), save("b.png", other), "--channels", "all"), RGBA, other, 255
    )
    assert "a.png has 4, c.png 3" in refusal("a.png", save("c.png", RGB), "--channels", "all")


def test_grey_against_grey_stored_as_rgb(score):
    x, y = OTHER[..., 1], RGB[..., 1]
    assert_scores(score(save("a.png", x), save("b.png", np.dstack([y] * 3))), x, y, 255)


def test_grey_against_colour(score, refusal):
    grey = OTHER[..., 1]
    paths = save("a.png", RGB), save("b.png", grey)
    assert "b.png is grey and its partner is in colour; --channels luma" in refusal(*paths)
    assert_scores(score(*paths, "--channels", "luma"), RGB @ [0.299, 0.587, 0.114], grey, 255)
    assert_scores(score(*paths, "--channels", "rgb"), RGB, np.dstack([grey] * 3), 255)


def test_two_channels(score, refusal):
    paths = save("a.npy", RGB[..., :2]), save("b.npy", OTHER[..., :2])
    assert_scores(score(*paths), RGB[..., :2], OTHER[..., :2], 255)
    assert "a.npy has 2 channels" in refusal(*paths, "--channels", "luma")
