"""Local correlation and SSIM of scans, value and gradient, through the public calls."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites.ssim import FULL_HD, Metric, check_agreement, images, training

BRAIN = (1, 1, 160, 192, 224)
TEN_BRAINS = (1, 1, 344, 416, 480)
FEATURES = (2, 16, 128, 128, 128)
STACKS = (8, 2, 15, 256, 256)
CT = (1, 1, 96, 112, 128)
HOUNSFIELD = (40, 1200, 10, 38, 28), (60, 1100, 10, 55, 30)
"""Of the example's tissues, without and with a contrast agent."""

Box = Callable[[Tensor], Tensor]
Formula = Callable[[Tensor, Tensor, Tensor], Tensor]
"""A window's score, from its sums of centred products: xy, xx and yy."""

ssim3d = partial(halofuse.ssim3d, data_range=1, padding="zeros")
peer = cache(peer)


@cache
def _example() -> ModuleType:
    sys.path.append(str(Path(__file__).parents[2] / "examples"))
    return importlib.import_module("register_volumes")


def _scans(shape: tuple[int, ...], device: str) -> tuple[Tensor, Tensor]:
    """The example's head and its warped copy, in flat air. Each plane has another gain."""
    gains = torch.linspace(1, 0.5, shape[0] * shape[1], device=device).view(*shape[:2], 1, 1, 1)
    moving, fixed, _ = _example().scans(shape[2:], device)
    return (gains * moving).requires_grad_(), gains * fixed


def _check(sides: Mapping[str, Metric], x: Tensor, y: Tensor) -> None:
    """Under noise, which makes the libraries' small constants and their roundings negligible."""
    noise = torch.randn_like(x)
    x, y = (x.detach() + 0.5 * noise).requires_grad_(), y + 0.4 * noise + 0.3 * torch.randn_like(y)
    (_, ours), *others = sides.items()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for name, theirs in others:
            check_agreement(name, theirs, ours, x, y)


def _timed(case: str, works: Mapping[str, timing.Work], device: str) -> Iterator[Row]:
    """A ratio is over the first of the works."""
    first = next(iter(works))
    if device == "cpu":
        times = timing.alternating_times(works, 5)
        for name, time in times.items():
            yield {"case": case, "call": name, "ms": time / 1000, "ratio": time / times[first]}
        return
    walls = timing.gpu_wall_times(works, 3)
    times = {n: timing.gpu_time(w, 3 if walls[n] > 10_000 else 21) for n, w in works.items()}
    for name, work in works.items():
        yield {
            "case": case,
            "call": name,
            "GPU µs": times[name],
            "GPU ratio": times[name] / times[first],
            "wall µs": walls[name],
            "wall ratio": walls[name] / walls[first],
            "MiB": timing.peak_mib(work),
        }


def _beside(case: str, sides: Mapping[str, Metric], x: Tensor, y: Tensor) -> Iterator[Row]:
    _check(sides, x, y)
    works = {name: training(metric, x, y) for name, metric in sides.items()}
    return _timed(f"{shape_name(x.shape)}, {case}", works, x.device.type)


def _correlations(window: int, device: str) -> dict[str, Metric]:
    sides: dict[str, Metric] = {"halofuse": partial(halofuse.lncc3d, window=window)}
    if device == "cuda" and (fused := peer("fused_lncc")):
        sides["fused-lncc"] = lambda x, y: 1 - fused.fused_lncc_loss(x, y, window)
    if monai := peer("monai.losses"):
        loss = monai.LocalNormalizedCrossCorrelationLoss(kernel_size=window).to(device)
        sides["MONAI"] = lambda x, y: -loss(x, y)
    return sides


def _correlation_rows(device: str) -> Iterator[Row]:
    yield from _beside("box of 9", _correlations(9, device), *_scans(BRAIN, device))
    sides = _correlations(7, device)
    sides.pop("MONAI", None)  # It would take most of the suite's time.
    yield from _beside("box of 7", sides, *_scans(FEATURES, device))


def _ssim_rows(device: str) -> Iterator[Row]:
    x, y = _scans(BRAIN, device)
    sides: dict[str, Metric] = {"halofuse": ssim3d}
    if device == "cuda" and (fused := peer("fused_ssim")):
        sides["fused_ssim3d"] = fused.fused_ssim3d
    _check(sides, x, y)
    for case, ours in (("", ssim3d), (", ours with a mask", partial(ssim3d, mask=y > 0))):
        works = {name: training(side, x, y) for name, side in (sides | {"halofuse": ours}).items()}
        yield from _timed(shape_name(BRAIN) + case, works, device)

    window = (15, 11, 11)
    sides = {"halofuse": partial(halofuse.ssim3d, data_range=1, window=window, sigma=None)}
    if device == "cuda" and (monai := peer("monai.losses")):
        loss = monai.SSIMLoss(3, kernel_type="uniform", win_size=window)
        sides["MONAI"] = lambda x, y: 1 - loss(x, y)
    yield from _beside(f"box of {window}", sides, *_scans(STACKS, device))


def _fortran(volume: Tensor) -> Tensor:
    """As a NIfTI file loads."""
    return volume.detach().transpose(2, 4).contiguous().transpose(2, 4)


def _option_rows(device: str) -> Iterator[Row]:
    x, y = _scans(BRAIN, device)
    head, fortran_x, fortran_y = y > 0, _fortran(x).requires_grad_(), _fortran(y)
    learned_y = y.clone().requires_grad_()
    lncc3d = halofuse.lncc3d
    works = {
        "box of 9": training(lncc3d, x, y),
        "value only": partial(lncc3d, x.detach(), y),
        "Fortran order": training(lncc3d, fortran_x, fortran_y),
        "Fortran order, the fixed one only": training(lncc3d, x, fortran_y),
        "mask": training(partial(lncc3d, mask=head), x, y),
        "pixel_weight": training(partial(lncc3d, pixel_weight=head.float()), x, y),
        "both gradients": lambda: torch.autograd.grad(lncc3d(x, learned_y), (x, learned_y)),
        "Gaussian of 9": training(partial(lncc3d, sigma=1.5), x, y),
        "bfloat16": training(lncc3d, x.detach().bfloat16().requires_grad_(), y.bfloat16()),
        shape_name(TEN_BRAINS): training(lncc3d, *_scans(TEN_BRAINS, device)),
    }
    yield from _timed("lncc3d", works, device)
    works = {
        "Gaussian of 11": training(ssim3d, x, y),
        "Fortran order": training(ssim3d, fortran_x, fortran_y),
    }
    yield from _timed("ssim3d", works, device)


def _image_rows(device: str) -> Iterator[Row]:
    """Noise is SSIM's best case. On the head's flat tissues its guard may repeat the work."""
    x, y = (scan[:, 0, 1:-1] for scan in _scans((1, 1, 5, *FULL_HD[2:]), device))
    cases = {
        "noise": images(FULL_HD, device),
        "slices of the head": (x.detach().requires_grad_(), y),
    }
    metrics = {"ssim": halofuse.ssim, "lncc": halofuse.lncc}
    for case, pair in cases.items():
        works = {n: training(partial(f, padding="zeros"), *pair) for n, f in metrics.items()}
        yield from _timed(f"{shape_name(FULL_HD)}, {case}", works, device)


def _convolutions(volume: Tensor) -> Tensor:
    for shape in (9, 1, 1), (1, 9, 1), (1, 1, 9):
        volume = torch.conv3d(volume, volume.new_ones(1, 1, *shape), padding="same")
    return volume


def _depthwise(volume: Tensor) -> Tensor:
    """Of one volume, whose slices and then rows serve as channels. On a CPU this is several times
    quicker than `_convolutions`, and a little quicker than shifted sums or banded matrices."""

    def along(planes: Tensor, *shape: int) -> Tensor:
        ones = planes.new_ones(planes.shape[1], 1, *shape)
        return torch.conv2d(planes, ones, padding="same", groups=len(ones))

    planes = along(along(volume[0], 1, 9), 9, 1)
    return along(planes.transpose(1, 2), 9, 1).transpose(1, 2)[None]


def _our_formula(xy: Tensor, xx: Tensor, yy: Tensor) -> Tensor:
    return xy.square() / ((xx + 9**3 * 1e-5) * (yy + 9**3 * 1e-5))


def _composed(x: Tensor, y: Tensor, box: Box, formula: Formula = _our_formula) -> Tensor:
    """With a box of 9. In float64, the sums of whole numbers have no rounding."""
    sum_x, sum_y = box(x), box(y)
    products = (x * y, sum_x, sum_y), (x * x, sum_x, sum_x), (y * y, sum_y, sum_y)
    return formula(*(box(field) - a * b / 9**3 for field, a, b in products)).mean()


def _accuracy_rows(device: str) -> Iterator[Row]:
    """Each library beside its own formula."""
    formulas: dict[str, Formula] = {
        "halofuse": _our_formula,
        "fused-lncc": lambda xy, xx, yy: xy.square() / ((xx + 1e-5) * (yy + 1e-5)),
        "MONAI": lambda xy, xx, yy: xy.square() / (xx.clamp(min=1e-5) * yy.clamp(min=1e-5)),
    }
    example = _example()
    places = example.Warp(CT[2:], 1).to(device)().detach(), example.scans(CT[2:], device)[2]
    x, y = (
        (example.scan(at, [unit + 1000 for unit in units]) - 1000).round()
        for at, units in zip(places, HOUNSFIELD, strict=True)
    )
    x, exact_x = x.requires_grad_(), x.detach().double().requires_grad_()
    for name, metric in _correlations(9, device).items():
        value, exact = (
            metric(x, y),
            _composed(exact_x, y.double(), _depthwise, formulas[name]),
        )
        gradient, exact_gradient = torch.autograd.grad((value, exact), (x, exact_x))
        error = (gradient - exact_gradient).norm() / exact_gradient.norm()
        yield {
            "library": name,
            "mean": f"{value.item():.7g}",
            "in float64": f"{exact.item():.7g}",
            "error": f"{abs(value - exact).item():.1e}",
            "gradient, relative L2": f"{error.item():.1e}",
        }


def _step_rows(device: str) -> Iterator[Row]:
    moving, fixed, _ = _example().scans(BRAIN[2:], device)
    works = {
        name: _example().Registration(moving, fixed, lambda x, y, f=metric: 1 - f(x, y)).step
        for name, metric in _correlations(9, device).items()
    }
    return _timed(shape_name(BRAIN), works, device)


def _shared_tables(report: Report, device: str) -> None:
    report.table("SSIM of volumes, value and gradient", _ssim_rows(device))
    report.table("Images, value and gradient", _image_rows(device))
    report.table("A whole step of examples/register_volumes.py", _step_rows(device))
    report.table("Errors on CT values, with flat air, box of 9", _accuracy_rows(device))


def on_cuda(report: Report) -> None:
    torch.backends.cudnn.benchmark = True
    report.table("Local correlation, value and gradient", _correlation_rows("cuda"))
    _shared_tables(report, "cuda")
    report.table(f"Options at {shape_name(BRAIN)}, value and gradient", _option_rows("cuda"))


def on_cpu(report: Report) -> None:
    sides = _correlations(9, "cpu") | {
        "PyTorch, conv3d along each axis": partial(_composed, box=_convolutions),
        "PyTorch, depthwise conv2d along each axis": partial(_composed, box=_depthwise),
    }
    report.table(
        "Local correlation, value and gradient", _beside("box of 9", sides, *_scans(BRAIN, "cpu"))
    )
    _shared_tables(report, "cpu")
