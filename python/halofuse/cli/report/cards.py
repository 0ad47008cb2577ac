"""The pictures of a page. A pair is read again, so that none is kept while others are scored."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from halofuse.cli import heat
from halofuse.cli.conventions import SSIM
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Pixels
from halofuse.cli.results import Result
from halofuse.cli.scoring import Scorer

_LONGEST_SIDE = 1280


class Preview(NamedTuple):
    kind: str
    content: str  # in base 64
    is_small: bool


class Card(NamedTuple):
    results: Mapping[str, Result]  # by label
    previews: Mapping[str | None, Preview]  # likewise; the truth has none
    slice: int | None = None
    error: str | None = None


def _preview(image: Image.Image) -> Preview:
    """Lossless if it is small. A preview must not add blocks of its own to the ones on show."""
    encoded = io.BytesIO()
    is_small = max(image.size) <= 400
    if is_small:
        image.save(encoded, kind := "png")
    else:
        image = image.convert("RGB")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
        image.save(encoded, kind := "jpeg", quality=90, subsampling=0)
    return Preview(kind, base64.b64encode(encoded.getvalue()).decode(), is_small)


def _preview_of(pixels: Pixels, white: float) -> Preview:
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8 or white != 255:
        shown = np.rint(255 * (shown / np.float32(white)).clip(0, 1)).astype(np.uint8)
    return _preview(Image.fromarray(shown))


def of_pair(scorer: Scorer, result: Result) -> Card:
    try:
        with scorer.loaded(result.pair) as loaded:
            (x, y, white), ssim, index = scorer.shown(loaded)
            previews = {
                "A": _preview_of(x, white),
                None: _preview_of(y, white),
                "SSIM": _preview(heat.painted(ssim)),
            }
    except PairError as error:
        return Card({"A": result}, {}, error=str(error))
    return Card({"A": result}, previews, index)


def of_view(scorer: Scorer, results: Mapping[str, Result]) -> Card:
    """Of volumes, every method shows the slice at which the worst of them is worst."""
    previews: dict[str | None, Preview] = {}
    index = None
    try:
        for method in sorted(results, key=lambda method: results[method].scores[SSIM]):
            with scorer.loaded(results[method].pair) as loaded:
                (x, y, white), _, index = scorer.shown(loaded, index)
                previews[method] = _preview_of(x, white)
                if None not in previews:
                    previews[None] = _preview_of(y, white)
    except PairError as error:
        return Card(results, {}, error=str(error))
    return Card(results, previews, index)
