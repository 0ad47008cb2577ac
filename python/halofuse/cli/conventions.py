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

    @property
    def k2(self) -> float:
        """Scaling the variances and the covariance by n / (n - 1) is the same as dividing C2."""
        samples = self.window**2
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
        Convention("3dgs", "3D Gaussian Splatting", "zeros", unscaled_networks=("vgg", "alex")),
        Convention("gsplat", "gsplat", "reflect", unscaled_networks=("vgg",)),
        Convention("basicsr", "BasicSR", channels="y", crops_for_lpips=False),
        Convention("skimage", "scikit-image", window=7, sigma=None, sample_covariance=True),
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
    is_masked: bool = False
    network: str | None = None  # LPIPS's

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
        steps = [
            "right half against left half" * self.side_by_side,
            "cut to a common size" * self.common_size,
            brightness.get(self.channels or ""),
            f"{self.crop} cropped from each edge" * (self.crop > 0 or self.channels == "y"),
            "weighted by masks" * self.is_masked,
        ]
        texts = {
            SSIM.title: self.convention.describe_ssim(),
            MS_SSIM.title: "as Wang et al. (2003): 5 scales, 11x11 Gaussian, border left out",
            PSNR.title: "in dB, over all channels",
            LPIPS.title: self._describe_lpips() if self.network else "",
            "Pixels": ", ".join(filter(None, steps)),
        }
        return {title: text for title, text in texts.items() if text}
