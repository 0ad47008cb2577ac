"""The metrics, and each tool's way of computing them. docs/migration.md has the reasons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Metric(NamedTuple):
    key: str  # in JSON and CSV
    title: str
    decimals: int
    unit: str = ""
    is_distance: bool = False  # so that less is better

    def format(self, value: float | None) -> str:
        return "n/a" if value is None else f"{value:.{self.decimals}f}"


SSIM = Metric("ssim", "SSIM", 6)
MS_SSIM = Metric("ms_ssim", "MS-SSIM", 6)
PSNR = Metric("psnr", "PSNR", 3, "dB")
LPIPS = Metric("lpips", "LPIPS", 6, is_distance=True)
METRICS = (SSIM, MS_SSIM, PSNR)  # of every pair

# A window of 11 must fit after four halvings, which round up.
MS_SSIM_LEAST_SIDE = 161
# A pixel must be left after each network's strides.
LPIPS_LEAST_SIDES = {"vgg": 16, "alex": 31}


class Range(NamedTuple):
    """Of --data-range. With a black it is a window."""

    white: float
    black: float | None = None

    def __str__(self) -> str:
        return f"{self.white:g}" if self.black is None else f"{self.black:g}..{self.white:g}"


# Pillow and imageio apply no profile, and turn none of these. Pillow does turn a TIFF.
_UNTURNED_BY_PILLOW = ("PNG", "JPEG", "WebP", "AVIF")
_UNTURNED_BY_IMAGEIO = (*_UNTURNED_BY_PILLOW, "TIFF")


@dataclass(frozen=True)
class Convention:
    name: str
    source: str
    padding: Literal["valid", "zeros", "reflect"] = "valid"
    window: int = 11
    sigma: float | None = 1.5
    sample_covariance: bool = False
    measures_range: bool = False
    channels: str | None = None  # unless --channels is given
    unscaled_networks: tuple[str, ...] = ()  # those to which it gives [0, 1] in place of [-1, 1]
    crops_for_lpips: bool = True
    colour: str | None = None  # unless --color is given
    unturned: tuple[str, ...] = ()  # the formats whose EXIF orientation its reader ignores
    has_volumes: bool = True

    def k2(self, rank: int) -> float:
        """Scaling the variances and the covariance by n / (n - 1) is the same as dividing C2."""
        samples = self.window**rank
        return float(0.03 * (1 - 1 / samples) ** 0.5) if self.sample_covariance else 0.03

    @property
    def least_side(self) -> int:
        return {"valid": self.window, "reflect": self.window // 2 + 1}.get(self.padding, 1)

    @property
    def border(self) -> int:
        """The pixels at each edge on which no window is centred."""
        return self.window // 2 if self.padding == "valid" else 0

    def describe_ssim(self) -> str:
        size = f"{self.window}x{self.window}"
        borders = {"valid": "border left out", "zeros": "zero padding", "reflect": "reflection"}
        traits = [
            f"{size} uniform" if self.sigma is None else f"{size} Gaussian, sigma {self.sigma}",
            borders[self.padding],
            *["sample covariance"] * self.sample_covariance,
            *["range measured from each pair"] * self.measures_range,
        ]
        return f"as {self.source}: {', '.join(traits)}"


CONVENTIONS = {
    convention.name: convention
    for convention in (
        Convention("paper", "Wang et al. (2004)"),
        Convention(
            "3dgs",
            "3D Gaussian Splatting",
            "zeros",
            unscaled_networks=("vgg", "alex"),
            colour="stored",
            unturned=_UNTURNED_BY_PILLOW,
            has_volumes=False,
        ),
        Convention(
            "gsplat",
            "gsplat",
            "reflect",
            unscaled_networks=("vgg",),
            colour="stored",
            unturned=_UNTURNED_BY_IMAGEIO,
            has_volumes=False,
        ),
        Convention(
            "basicsr",
            "BasicSR",
            channels="y",
            crops_for_lpips=False,
            colour="stored",
            has_volumes=False,
        ),
        Convention(
            "skimage",
            "scikit-image",
            window=7,
            sigma=None,
            sample_covariance=True,
            colour="stored",
            unturned=_UNTURNED_BY_IMAGEIO,
        ),
        Convention("pytorch-msssim", "pytorch-msssim"),
        Convention("torchmetrics", "torchmetrics", padding="reflect", measures_range=True),
    )
}


@dataclass(frozen=True)
class Recipe:
    """A convention, with the flags that a reader of the scores must know about."""

    convention: Convention
    channels: str | None = None
    crop: int = 0
    common_size: bool = False
    side_by_side: bool = False
    mask_mode: str | None = None
    network: str | None = None  # LPIPS's
    colour: str | None = None
    data_range: tuple[Range, ...] = ()

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (*METRICS, LPIPS) if self.network else METRICS

    @property
    def scales_for_lpips(self) -> bool:
        return self.network not in self.convention.unscaled_networks

    def _describe_lpips(self) -> str:
        source = "Zhang et al. (2018)" if self.scales_for_lpips else self.convention.source
        scale = "scaled to [-1, 1]" if self.scales_for_lpips else "left in [0, 1]"
        whole = ", not cropped" * bool(self.crop and not self.convention.crops_for_lpips)
        return f"as {source}: {self.network}, version 0.1, RGB {scale}{whole}"

    def descriptions(self) -> dict[str, str]:
        """By title: each metric, and then the pixels, unless they are all scored as they are."""
        brightness = {"y": "studio-range Y of BT.601", "luma": "full-range luma of BT.601"}
        masks = {
            "hide": "weighted by masks",
            "multiply": "multiplied by masks",
            "dtu": "masked to white, with the PSNR of what the masks keep",
        }
        colours = {"stored": "colours as stored", "srgb": "converted to sRGB"}
        has_window = any(each.black is not None for each in self.data_range)
        steps = [
            "right half against left half" * self.side_by_side,
            "cut to a common size" * self.common_size,
            f"clipped to the range {':'.join(map(str, self.data_range))}" * has_window,
            colours.get(self.colour or ""),
            brightness.get(self.channels or ""),
            f"{self.crop} cropped from each edge" * (self.crop > 0 or self.channels == "y"),
            masks.get(self.mask_mode or ""),
        ]
        texts = {
            SSIM.title: self.convention.describe_ssim(),
            MS_SSIM.title: "as Wang et al. (2003): 5 scales, 11x11 Gaussian, border left out",
            PSNR.title: "in dB, over all channels",
            LPIPS.title: self._describe_lpips() if self.network else "",
            "Pixels": ", ".join(filter(None, steps)),
        }
        return {title: text for title, text in texts.items() if text}
