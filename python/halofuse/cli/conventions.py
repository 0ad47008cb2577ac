"""The metrics, and each tool's way of computing SSIM. docs/migration.md has the reasons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from halofuse._arguments import Padding


class Metric(NamedTuple):
    key: str  # in JSON and CSV
    title: str
    decimals: int
    unit: str = ""

    def format(self, value: float | None) -> str:
        return "n/a" if value is None else f"{value:.{self.decimals}f}"


SSIM = Metric("ssim", "SSIM", 6)
MS_SSIM = Metric("ms_ssim", "MS-SSIM", 6)
PSNR = Metric("psnr", "PSNR", 3, "dB")
METRICS = (SSIM, MS_SSIM, PSNR)

# A window of 11 must fit after four halvings, which round up.
MS_SSIM_LEAST_SIDE = 161


@dataclass(frozen=True)
class Convention:
    name: str
    source: str
    padding: Padding = "valid"
    window: int = 11
    sigma: float | None = 1.5
    sample_covariance: bool = False
    measures_range: bool = False

    @property
    def k2(self) -> float:
        """Scaling the variances and the covariance by n / (n - 1) is the same as dividing C2."""
        samples = self.window**2
        return float(0.03 * (1 - 1 / samples) ** 0.5) if self.sample_covariance else 0.03

    @property
    def least_side(self) -> int:
        return {"valid": self.window, "reflect": self.window // 2 + 1}.get(self.padding, 1)

    def descriptions(self) -> dict[Metric, str]:
        size = f"{self.window}x{self.window}"
        borders = {"valid": "border left out", "zeros": "zero padding", "reflect": "reflection"}
        traits = [
            f"{size} uniform" if self.sigma is None else f"{size} Gaussian, sigma {self.sigma}",
            borders[self.padding],
            *["sample covariance"] * self.sample_covariance,
            *["range measured from each pair"] * self.measures_range,
        ]
        return {
            SSIM: f"as {self.source}: {', '.join(traits)}",
            MS_SSIM: "as Wang et al. (2003): 5 scales, 11x11 Gaussian, border left out",
            PSNR: "in dB, over all channels",
        }


CONVENTIONS = {
    convention.name: convention
    for convention in (
        Convention("paper", "Wang et al. (2004)"),
        Convention("3dgs", "3D Gaussian Splatting", padding="zeros"),
        Convention("skimage", "scikit-image", window=7, sigma=None, sample_covariance=True),
        Convention("pytorch-msssim", "pytorch-msssim"),
        Convention("torchmetrics", "torchmetrics", padding="reflect", measures_range=True),
    )
}
