"""Gaussian blur, PSNR and SSIM from moments, through the public calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name

BATCH = (8, 3, 1080, 1920)
VOLUME = (1, 1, 160, 192, 224)
blur = halofuse.gaussian_blur


def _check(name: str, theirs: Any, ours: Any) -> None:
    """A time counts only for the right answer."""
    if not abs(theirs - ours).max() < 1e-3:
        raise AssertionError(f"{name} and halofuse disagree")


def _backward(function: Callable[..., Tensor], *inputs: Tensor) -> timing.Work:
    inputs = tuple(tensor.detach().requires_grad_() for tensor in inputs)
    result = function(*inputs)
    return partial(torch.autograd.grad, result, inputs, torch.rand_like(result), retain_graph=True)


def _two_convolutions(x: Tensor) -> timing.Work:
    """Depthwise, on an image that was padded beforehand."""
    taps = torch.exp(-(torch.arange(-5.0, 6, device=x.device) ** 2) / (2 * 1.5**2))
    along = (taps / taps.sum()).repeat(x.shape[1], 1, 1, 1)
    down = along.mT.contiguous()
    padded = torch.nn.functional.pad(x, [5] * 4, mode="reflect")
    convolve = partial(torch.conv2d, groups=x.shape[1])
    return lambda: convolve(convolve(padded, down), along)


def _general(work: timing.Work) -> object:
    with halofuse.force_kernels(general_cuda=True):
        return work()


def _blur_rows(x: Tensor) -> Iterator[Row]:
    interleaved = x.contiguous(memory_format=torch.channels_last)
    peers = {"two F.conv2d": _two_convolutions(x)}
    if vision := peer("torchvision.transforms.v2.functional"):
        peers["torchvision"] = partial(vision.gaussian_blur, x, [11, 11], [1.5, 1.5])
    for name, work in peers.items():
        _check(name, work(), blur(x))
    works = {
        "a copy": partial(torch.empty_like(x).copy_, x),
        "halofuse": partial(blur, x),
        "halofuse, backward": _backward(blur, x),
        "halofuse, interleaved": partial(blur, interleaved),
        "halofuse, valid": partial(blur, x, padding="valid"),
        "halofuse, bfloat16": partial(blur, x.bfloat16()),
        "halofuse, 3 taps": partial(blur, x, window=3),
        "halofuse, 15 taps": partial(blur, x, 2.0),
        "halofuse, 17 taps": partial(blur, x, 2.2),
        "halofuse, general kernel": partial(_general, partial(blur, x)),
        "halofuse, 31 taps": partial(blur, x, 4.3),
        "halofuse, 63 taps": partial(blur, x, 8.9),
        "halofuse, 127 taps": partial(blur, x, 18.0),
        "halofuse, 255 taps": partial(blur, x, 36.3),
        "halofuse, 1023 taps": partial(blur, x, 146.0),
        "halofuse, 1023 taps, backward": _backward(partial(blur, sigma=146.0), x),
        **peers,
    }
    times = {name: timing.gpu_time(work) for name, work in works.items()}
    for name, time in times.items():
        yield {"call": name, "µs": time, "over a copy": time / times["a copy"]}


def _with_gradient(function: Callable[..., Tensor], x: Tensor, *others: Tensor) -> timing.Work:
    x = x.detach().requires_grad_()
    upstream = torch.rand_like(function(x, *others))
    return lambda: torch.autograd.grad(function(x, *others), x, upstream)


def _beside(name: str, peer_name: str, ours: timing.Work, theirs: timing.Work) -> Row:
    works = {"halofuse": ours, "peer": theirs}
    walls = timing.gpu_wall_times(works, 5)
    row: dict[str, object] = {"call": name, "peer": peer_name}
    for side, work in works.items():
        row |= {f"{side}, GPU µs": timing.gpu_time(work), f"{side}, wall µs": walls[side]}
    return row


def _blur_beside_convolutions(x: Tensor, window: int, layout: str) -> Row:
    """With zero padding, which F.conv2d does itself: in one call for 3 taps, or else in two."""
    radius, channels = window // 2, x.shape[1]
    taps = torch.exp(-((torch.arange(window, device=x.device) - radius) ** 2) / (2 * 1.5**2))
    along = (taps / taps.sum()).repeat(channels, 1, 1, 1)
    weights = [along.mT * along] if window == 3 else [along.mT.contiguous(), along]

    def convolve(image: Tensor) -> Tensor:
        for weight in weights:
            padding = [side // 2 for side in weight.shape[2:]]
            image = torch.conv2d(image, weight, padding=padding, groups=channels)
        return image

    ours = partial(blur, window=window, padding="zeros")
    _check("F.conv2d", convolve(x), ours(x))
    name = f"blur of {shape_name(x.shape)}, {layout}, {window} taps"
    return _beside(name, "F.conv2d", _with_gradient(ours, x), _with_gradient(convolve, x))


def _psnr_beside_mse(name: str, x: Tensor, y: Tensor) -> Row:
    ours = partial(halofuse.psnr, channel_axis=-1)
    _check("psnr", _plain_psnr(x, y), ours(x, y))
    works = (_with_gradient(loss, x, y) for loss in (ours, torch.nn.functional.mse_loss))
    return _beside(f"psnr of {name}", "F.mse_loss", *works)


def _awkward_rows() -> Iterator[Row]:
    rand = partial(torch.rand, device="cuda")
    yield _blur_beside_convolutions(rand(3, 64, 512, 512), 11, "planar")
    for images, channels in ((12, 16), (6, 31), (3, 64)):
        x = rand(images, 512, 512, channels).movedim(-1, 1)
        yield _blur_beside_convolutions(x, 11, "channels last")
    yield _blur_beside_convolutions(rand(256, 512, 14, 14), 3, "planar")
    x, y = rand(2, 100_000, 16, 16, 1)
    yield _psnr_beside_mse("100000×1×16×16", x, y)
    x, y = rand(8, 1080, 1920, 4), rand(8, 1080, 1920, 3)
    yield _psnr_beside_mse("the colours of 8×1080×1920×4", x[..., :3], y)


def _plain_psnr(x: Tensor, y: Tensor) -> Tensor:
    return -10 * (x - y).square().mean((1, 2, 3)).log10().mean()


def _plain_formula(*moments: Tensor) -> Tensor:
    mu1, mu2, xx, xy, mu2_sq, sigma2_sq = moments
    product, square = mu1 * mu2, mu1 * mu1
    numerator = (2 * product + 1e-4) * (2 * (xy - product) + 9e-4)
    return numerator / ((square + mu2_sq + 1e-4) * (xx - square + sigma2_sq + 9e-4))


def _both_times(device: str, ours: timing.Work, theirs: timing.Work, rounds: int) -> Row:
    works = {"halofuse, µs": ours, "PyTorch, µs": theirs}
    if device == "cuda":
        times = {side: timing.gpu_time(work) for side, work in works.items()}
    else:
        times = timing.alternating_times(works, rounds)
    return {**times, "ratio": times["PyTorch, µs"] / times["halofuse, µs"]}


def _pointwise_rows(device: str) -> Iterator[Row]:
    x, y = torch.rand((2, 1, *BATCH[1:]), device=device)
    mu1, mu2, xx, xy, yy = map(blur, (x, y, x * x, x * y, y * y))
    formula = partial(halofuse.ssim_from_moments, c1=1e-4, c2=9e-4)
    cases = {
        "psnr": (halofuse.psnr, _plain_psnr, (x, y)),
        "ssim_from_moments": (formula, _plain_formula, (mu1, mu2, xx, xy, mu2**2, yy - mu2**2)),
    }
    for name, (ours, theirs, inputs) in cases.items():
        _check(name, theirs(*inputs), ours(*inputs))
        for label, make in ((name, partial), (f"{name}, backward", _backward)):
            times = _both_times(device, make(ours, *inputs), make(theirs, *inputs), 9)
            yield {"call": label, **times}


def _three_convolutions(x: Tensor) -> Tensor:
    """With zero padding, which F.conv3d does itself."""
    for axis, weight in enumerate(_volume_weights(x.device)):
        x = torch.conv3d(x, weight, padding=[5 * (at == axis) for at in range(3)])
    return x


@cache
def _volume_weights(device: torch.device) -> list[Tensor]:
    taps = torch.exp(-(torch.arange(-5.0, 6, device=device) ** 2) / (2 * 1.5**2))
    shapes = (11, 1, 1), (1, 11, 1), (1, 1, 11)
    return [(taps / taps.sum()).view(1, 1, *shape) for shape in shapes]


def _clamped_psnr(x: Tensor, y: Tensor) -> Tensor:
    return -10 * torch.nn.functional.mse_loss(x.clamp(0, 1), y).log10()


def _volume_rows(device: str) -> Iterator[Row]:
    backwards = (4, 3, 2, 1, 0)
    orders = {
        "C": torch.rand((2, *VOLUME), device=device).unbind(),
        "Fortran": [v.permute(backwards) for v in torch.rand((2, *VOLUME[::-1]), device=device)],
    }
    cases: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor], int]] = {
        "blur": (partial(blur, padding="zeros", spatial_dims=3), _three_convolutions, 1),
        "clamped psnr": (partial(halofuse.psnr, clamp=True, spatial_dims=3), _clamped_psnr, 2),
    }
    for (name, (ours, theirs, count)), (order, volumes) in product(cases.items(), orders.items()):
        inputs = volumes[:count]
        _check(name, theirs(*inputs), ours(*inputs))
        for label, make in ((name, partial), (f"{name}, with its gradient", _with_gradient)):
            times = _both_times(device, make(ours, *inputs), make(theirs, *inputs), 5)
            yield {"call": label, "order": order, **times}


def _opencv_rows(cv2: Any) -> Iterator[Row]:
    cv2.setNumThreads(torch.get_num_threads())
    planar = torch.rand(BATCH[1:])
    array = planar.permute(1, 2, 0).contiguous().numpy()
    for window, sigma in ((11, 1.5), (3, 0.8), (31, 4.3)):
        works = {
            "cv2.GaussianBlur": partial(cv2.GaussianBlur, array, (window, window), sigma),
            "halofuse, the same array": partial(blur, array, sigma, window, channel_axis=-1),
            "halofuse, a planar tensor": partial(blur, planar, sigma, window),
        }
        _check("OpenCV", works["cv2.GaussianBlur"](), works["halofuse, the same array"]())
        times = timing.alternating_times(works, 41)
        for name, time in times.items():
            ratio = times["cv2.GaussianBlur"] / time
            yield {"taps": window, "call": name, "ms": time / 1000, "speed over OpenCV's": ratio}


def on_cuda(report: Report) -> None:
    torch.backends.cudnn.benchmark = True
    x = torch.rand(BATCH, device="cuda")
    report.table(f"Blur of {shape_name(BATCH)}, 11 taps unless stated", _blur_rows(x))
    report.table("PSNR and the formula at 1×3×1080×1920", _pointwise_rows("cuda"))
    report.table("Small planes and many channels, value and gradient", _awkward_rows())
    report.table(f"Volumes of {shape_name(VOLUME)}", _volume_rows("cuda"))


def on_cpu(report: Report) -> None:
    if cv2 := peer("cv2"):
        report.table("Blur of a 1080p RGB float32 image", _opencv_rows(cv2))
    report.table("PSNR and the formula at 1×3×1080×1920", _pointwise_rows("cpu"))
    report.table(f"Volumes of {shape_name(VOLUME)}", _volume_rows("cpu"))
