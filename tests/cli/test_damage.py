"""Damaged pixels are never scored, and damaged metadata never hides sound ones."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from support.image_files import exif, photograph, png_bytes, png_chunk, save, truth

RGB = photograph()
NONSENSE = bytes(range(20))


def with_bad_checksum(chunk):
    return chunk[:-1] + bytes([chunk[-1] ^ 1])


@pytest.mark.parametrize("place", ["extra", "late"])
@pytest.mark.parametrize(
    "chunk",
    [
        with_bad_checksum(png_chunk(b"tEXt", b"Title\0view")),
        with_bad_checksum(png_chunk(b"gAMA", struct.pack(">I", 100_000))),
        png_chunk(b"eXIf", NONSENSE),
        png_chunk(b"eXIf", exif(6)[6:18]),
        png_chunk(b"iCCP", b"name\0\7" + NONSENSE),
        png_chunk(b"iCCP", b"name\0\0" + zlib.compress(NONSENSE)),
        png_chunk(b"zTXt", b"Title\0\7"),
        png_chunk(b"tEXt", b"gamma\0002.2"),
        png_chunk(b"tEXt", b"Raw profile type exif\0\n\n\nno hex"),
        png_chunk(b"pHYs", b"\1"),
        png_chunk(b"gAMA", bytes(4)),
        png_chunk(b"cHRM", bytes(32)),
    ],
    ids=lambda chunk: chunk[4:8].decode(),
)
def test_a_pngs_metadata(same, chunk, place):
    for pixels in (RGB, RGB * np.uint16(257)):
        assert same(save("a.png", pixels, **{place: chunk}), truth(RGB))


def test_a_tag_after_a_pngs_pixels_and_beside_a_damaged_one(same):
    chunks = png_chunk(b"zTXt", b"Title\0\7") + png_chunk(b"eXIf", exif(3)[6:])
    assert same(save("a.png", RGB[::-1, ::-1], late=chunks), truth(RGB))
    xmp = png_chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="3"/>')
    assert same(save("a.png", RGB[::-1, ::-1], late=xmp), truth(RGB))


@pytest.mark.parametrize("extension", ["webp", "jpg", "avif"])
@pytest.mark.parametrize("tag", ["exif", "icc_profile"])
def test_the_metadata_of_other_formats(same, extension, tag):
    image = Image.fromarray(RGB)
    tags = Image.Exif()
    tags[0x010E] = "a description"
    sound = tags.tobytes() if tag == "exif" else b"MM\0*" + NONSENSE
    content = save(f"a.{extension}", image, **{tag: sound}).read_bytes()
    assert content.count(b"MM\0*") == 1
    damaged = save(f"a.{extension}", content.replace(b"MM\0*", b"\0\1\2\3"))
    assert same(damaged, save(f"b.{extension}", image))


def test_a_tiffs_metadata(same):
    tags = [(34675, 7, 20, NONSENSE), (274, "s", 0, "up"), (318, "s", 0, "white")]
    assert same(save("a.tif", RGB, extratags=tags), truth(RGB))


def test_what_libjpeg_remarks_on_outside_the_pixels(same):
    whole = save("whole.jpg", photograph(200, 200))
    content = whole.read_bytes()
    scan = content.index(b"\xff\xda")
    for altered in (
        content[:scan] + bytes(3) + content[scan:],
        content + b"a motion photo's video",
        content.replace(b"JFIF\0\1", b"JFIF\0\7"),
        content[: scan + 11] + bytes(3) + content[scan + 14 :],
    ):
        assert same(save("a.jpg", altered), whole)


def test_a_jpegs_tags_that_are_cut_short(same):
    whole = save("whole.jpg", RGB)
    content = whole.read_bytes()
    for marker, label in ((0xE0, b"JFIF\0"), (0xE2, b"ICC_PROFILE\0"), (0xEE, b"Adobe")):
        segment = struct.pack(">BBH", 0xFF, marker, 2 + len(label)) + label
        assert same(save("a.jpg", content[:2] + segment + content[2:]), whole)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_hole_in_a_jpeg(refusal, mode, options):
    whole = save("whole.jpg", Image.fromarray(photograph(96, 96)).convert(mode), **options)
    content = whole.read_bytes()
    path = save("a.jpg", content[:-300] + content[-100:])
    assert "a.jpg is a corrupt or unsupported file: Corrupt JPEG data" in refusal(path, whole)


@pytest.mark.parametrize(
    ("compression", "mode"),
    [("jpeg", "RGB"), ("jpeg", "L"), ("jpeg", "CMYK"), ("tiff_adobe_deflate", "RGB")],
)
def test_a_hole_in_a_tiff(same, refusal, compression, mode):
    image = Image.fromarray(photograph(96, 96)).convert(mode)
    whole = save("whole.tif", image, compression=compression)
    assert same(whole, whole, "--channels", "rgb")
    content = bytearray(whole.read_bytes())
    content[400:700] = bytes(300)
    assert "a.tif is a corrupt" in refusal(save("a.tif", bytes(content)), whole)


def test_a_pngs_pixels(refusal):
    content = bytearray(png_bytes(RGB))
    content[len(content) // 2] ^= 4
    assert "IDAT fails its checksum" in refusal(save("a.png", bytes(content)), truth(RGB))
    short = save("a.png", RGB, claimed_size=(56, 41))
    assert "a.png is a corrupt" in refusal(short, short)
    key = with_bad_checksum(png_chunk(b"tRNS", bytes(6)))
    assert "tRNS fails its checksum" in refusal(save("a.png", RGB, extra=key), truth(RGB))
