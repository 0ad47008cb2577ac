"""What a file's values mean as colours, whether two files agree on it, and conversion to sRGB.

Little CMS does the arithmetic. Pillow's binding, which is always installed, compares encodings;
that of imagecodecs has what it lacks, which is floats and profiles made from tags.
"""

from __future__ import annotations

import io
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Chromaticities = tuple[float, ...]
"""x and y of white, red, green and blue."""

D65 = (0.3127, 0.329)
REC_709 = (*D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_SMPTE_C = ("BT.601 (525)", (*D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07))

# By their codes in ITU-T H.273, which AVIF, PNG and JPEG XL all use. 2 is "unspecified".
PRIMARIES: dict[int, tuple[str, Chromaticities]] = {
    1: ("BT.709", REC_709),
    2: ("BT.709", REC_709),
    5: ("BT.601 (625)", (*D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06)),
    6: _SMPTE_C,
    7: _SMPTE_C,
    9: ("BT.2020", (*D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", (0.314, 0.351, *_P3)),
    12: ("Display P3", (*D65, *_P3)),
}
CURVES: dict[int, float | str] = {
    **dict.fromkeys((2, 13), "sRGB"),
    **dict.fromkeys((1, 6, 14, 15), 2.4),  # Video is shown as BT.1886 says.
    **{4: 2.2, 5: 2.8, 8: 1.0, 16: "PQ", 17: 2.6, 18: "HLG"},
}

_RELATIVE_COLORIMETRIC = 1
# Colours of every hue, and greys. Editions of one profile put them within two levels of each other.
_PROBES = np.array(
    [*product(range(32, 256, 48), repeat=3), *((level,) * 3 for level in range(0, 256, 5))], "u1"
)
_EDITIONS = 2


@dataclass(frozen=True)
class Encoding:
    """An ICC profile, or else chromaticities and a curve."""

    name: str = field(compare=False)
    chromaticities: Chromaticities = REC_709
    curve: float | str = "sRGB"  # an exponent that gives linear light, or a name
    profile: bytes | None = None

    @property
    def is_convertible(self) -> bool:
        """High dynamic range would need a choice of tone mapping."""
        return self.curve == "sRGB" or not isinstance(self.curve, str)

    def agrees_with(self, other: Encoding) -> bool:
        if self == other:
            return self != UNSEEN
        if {self, other} == {SRGB, LINEAR} or not (self.is_convertible and other.is_convertible):
            return False
        return bool(abs(_probed(self) - _probed(other)).max() <= _EDITIONS)


SRGB = Encoding("sRGB")
LINEAR = Encoding("linear light", curve=1.0)
ADOBE_RGB = Encoding("Adobe RGB", (*D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256)
UNSEEN = Encoding("an ICC profile that its decoder withholds", curve="unseen")


def of_tags(chromaticities: Chromaticities, curve: float | str) -> Encoding:
    """Chromaticities that span no triangle are damaged, and count as absent."""
    corners = np.reshape(chromaticities, (4, 2))
    is_sound = corners[0, 1] > 0 and abs(np.linalg.det(corners[2:] - corners[1])) > 1e-3
    near = (each for each in PRIMARIES.values() if np.allclose(each[1], chromaticities, atol=1e-3))
    listed = " ".join(f"{value:.4g}" for value in chromaticities)
    gamut, chromaticities = next(near, (listed, chromaticities)) if is_sound else PRIMARIES[1]
    if curve == 1:
        tone = LINEAR.name
    else:
        tone = f"the {curve} curve" if isinstance(curve, str) else f"gamma {curve:.3g}"
    name = tone if chromaticities == REC_709 else f"{tone} with the primaries {gamut}"
    encoding = Encoding(name, chromaticities, curve)
    return SRGB if encoding == SRGB else encoding


def of_codes(primaries: int, transfer: int) -> Encoding:
    if primaries in PRIMARIES and transfer in CURVES:
        return of_tags(PRIMARIES[primaries][1], CURVES[transfer])
    name = f"H.273's primaries {primaries} and transfer {transfer}"
    return Encoding(name, curve=name)


def of_profile(profile: object) -> Encoding | None:
    """None if there is none, or it is damaged: viewers show such a file as if it had none."""
    if not isinstance(profile, bytes):
        return None
    from PIL import ImageCms

    try:
        encoding = Encoding("", profile=profile)
        if encoding.agrees_with(SRGB):
            return SRGB
        title = ImageCms.getProfileDescription(io.BytesIO(profile)).strip()
    except ImageCms.PyCMSError:
        return None
    return replace(encoding, name=f'the ICC profile "{title}"')


def _is_grey(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"


@lru_cache(maxsize=16)
def _profile(encoding: Encoding) -> bytes:
    if encoding.profile is not None:
        return encoding.profile
    import imagecodecs

    if encoding == SRGB:
        return bytes(imagecodecs.cms_profile("srgb"))
    tone: dict[str, object] = {"gamma": encoding.curve}
    if encoding.curve == "sRGB":
        ramp = np.linspace(0, 1, 4096, dtype=np.float32).repeat(3)
        tone = {"transferfunction": _linear(ramp, SRGB)[:, 1].clip(0, 1)}
    white, primaries = encoding.chromaticities[:2], encoding.chromaticities[2:]
    return bytes(imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, **tone))


@lru_cache(maxsize=16)
def _probed(encoding: Encoding) -> NDArray[Any]:
    """The probes in sRGB. A grey profile is a curve for each channel."""
    if encoding == SRGB:
        return _PROBES.astype(int)
    from PIL import Image, ImageCms

    profile = _profile(encoding)
    shown = ImageCms.profileToProfile(
        Image.fromarray(_PROBES if _is_grey(profile) else _PROBES[None]),
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        ImageCms.Intent(_RELATIVE_COLORIMETRIC),
        "RGB",
        flags=ImageCms.Flags.NOOPTIMIZE,
    )
    return np.asarray(shown, int)[..., 1] if _is_grey(profile) else np.asarray(shown, int)[0]


def _linear(values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    """Light with sRGB's primaries, as (N, 3), for each grey or triple of `values`."""
    import imagecodecs

    space, channels = ("gray", 1) if _is_grey(_profile(encoding)) else ("rgb", 3)
    light: NDArray[Any] = imagecodecs.cms_transform(
        values.astype(np.float32).reshape(1, -1, channels),
        _profile(encoding),
        _profile(LINEAR),
        colorspace=space,
        planar=False,
        intent=_RELATIVE_COLORIMETRIC,
        outcolorspace="rgb",
        out=np.empty((1, values.size // channels, 3), np.float32),
    )
    return light.reshape(-1, 3)


def in_srgb(colours: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    """Of (..., C) with white at 1. What sRGB cannot show is clipped. Other than three channels are
    so many greys."""
    if encoding == LINEAR:
        light = colours
    elif _is_grey(_profile(encoding)):
        light = _linear(colours, encoding)[:, 1]
    elif colours.shape[-1] == 3:
        light = _linear(colours, encoding)
    else:
        light = _linear(colours.repeat(3), encoding)[:, 1]
    # IEC 61966-2-1's curve, whose constants a profile would round, and so cap a PSNR at 106 dB.
    light = light.reshape(colours.shape).clip(0, 1)
    upper: NDArray[Any] = 1.055 * light ** (1 / 2.4) - 0.055
    return np.where(light <= 0.0031308, 12.92 * light, upper)
