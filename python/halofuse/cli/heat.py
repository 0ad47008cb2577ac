"""Heat maps: dark where two images agree, bright where they differ.

The scale is the same for every pair. It is linear in sqrt(1 - SSIM), which is proportional to a
small error's amplitude, so that the faults of a good render still show.
"""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from halofuse.cli.readers.picture import Pixels

# Evenly spaced from an SSIM of 1 to one of 0. Each is lighter than the last, so the order survives
# colour blindness and grey print.
COLOURS = ("#06060f", "#33125e", "#80206f", "#cc3f4e", "#f7862a", "#fbd04c", "#fffbe0")


def _palette() -> bytes:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS])
    places = np.linspace(0, len(stops) - 1, 256)
    ramps = [np.interp(places, range(len(stops)), channel) for channel in stops.T]
    return np.stack(ramps, axis=1).round().astype(np.uint8).tobytes()


def place(ssim: Pixels) -> Pixels:
    """On the scale, from 0 to 1."""
    places: Pixels = np.sqrt((1 - ssim).clip(0, 1))
    return places


def painted(ssim: Pixels) -> Image.Image:
    """A palette image, whose indices are the places on the scale."""
    image = Image.fromarray(np.rint(255 * place(ssim)).astype(np.uint8))
    image.putpalette(_palette())
    return image


def as_png(image: Image.Image) -> bytes:
    """Noisy maps gain little from a slower compression."""
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
