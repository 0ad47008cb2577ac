"""From a renderer's output to its gradient: one call, beside the same span composed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites.ssim import FULL_HD, Metric, images, training

Plain = Callable[..., Tensor]
"""`loss(x, y, ssim_weight=, padding=)` of (N, C, H, W) images, with no step of its own."""
Step = Callable[[], tuple[Tensor, ...]]

PATCHES = (16, 3, 256, 256)
TITLE = "From the renderer's output to its gradients"


class Span(NamedTuple):
    """`inputs(device)` are the arguments of `fused`, and of `composed` after its plain loss."""

    name: str
    inputs: Callable[[str], Sequence[Tensor]]
    fused: Callable[..., Tensor]
    composed: Callable[..., Tensor]
    shape: tuple[int, ...] = FULL_HD
    # For a compiler, where `composed` has shapes that depend on values and so waits for the GPU.
    static: Callable[..., Tensor] | None = None

    def ours(self, device: str) -> Step:
        return step(self.fused, self.inputs(device))


def step(loss: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Step:
    """It gives the loss and all its gradients."""
    sources = [tensor for tensor in inputs if tensor.requires_grad]

    def work() -> tuple[Tensor, ...]:
        value = loss(*inputs)
        return value, *torch.autograd.grad(value, sources)

    return work


def _overshooting(device: str) -> tuple[Tensor, Tensor]:
    x, y = images(FULL_HD, device)
    return 1.1 * x.detach() - 0.05, y


def _interleaved(image: Tensor) -> Tensor:
    return image.movedim(1, -1).contiguous()


def _bytes(image: Tensor) -> Tensor:
    return (255 * image).round().byte()


def _planar(image: Tensor) -> Tensor:
    """fused-ssim copies its first image itself, and its second in each pass unless it is so."""
    return image.movedim(-1, 1).contiguous()


def _masked(device: str) -> list[Tensor]:
    x, y = _overshooting(device)
    return [x.requires_grad_(), y, (torch.rand_like(y[:, :1]) > 0.1).float()]


def _masked_fused(x: Tensor, y: Tensor, mask: Tensor, **colours: Tensor) -> Tensor:
    options: dict[str, Any] = {"clamp": True, "mask_mode": "render", "padding": "zeros"}
    return halofuse.l1_ssim_loss(x, y, mask=mask, **options, **colours)


def _masked_composed(plain: Plain, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return plain(x.clamp(0, 1) * mask, y, ssim_weight=0.2, padding="zeros")


def _exposed(device: str) -> list[Tensor]:
    matrix = 0.9 * torch.eye(3, device=device) + 0.05 * torch.rand(3, 3, device=device)
    offset = 0.03 * torch.rand(3, device=device)
    return [*_masked(device), matrix.requires_grad_(), offset.requires_grad_()]


def _exposed_fused(x: Tensor, y: Tensor, mask: Tensor, matrix: Tensor, offset: Tensor) -> Tensor:
    return _masked_fused(x, y, mask, color_matrix=matrix, color_offset=offset)


def _exposed_composed(
    plain: Plain, x: Tensor, y: Tensor, mask: Tensor, matrix: Tensor, offset: Tensor
) -> Tensor:
    exposed = (x.squeeze(0).movedim(0, -1) @ matrix.T).movedim(-1, 0) + offset[:, None, None]
    return _masked_composed(plain, exposed[None], y, mask)


def _layered(device: str) -> list[Tensor]:
    x, y = (_interleaved(image)[0] for image in _overshooting(device))
    alpha = torch.rand_like(x[..., :1]).sqrt()
    rgba = _bytes(torch.cat([y, 0.9 * alpha + 0.1 * torch.rand_like(alpha)], -1))
    return [
        (alpha * x).requires_grad_(),
        rgba,
        alpha.requires_grad_(),
        torch.rand(3, device=device),
    ]


def _layered_fused(x: Tensor, rgba: Tensor, alpha: Tensor, background: Tensor) -> Tensor:
    layers = {"alpha": alpha, "target_alpha": rgba[..., 3:], "background": background}
    return halofuse.l1_ssim_loss(x, rgba[..., :3], clamp=True, channel_axis=-1, **layers)


def _layered_composed(
    plain: Plain, x: Tensor, rgba: Tensor, alpha: Tensor, background: Tensor
) -> Tensor:
    render, target = torch.addcmul(x, 1 - alpha, background).clamp(0, 1), rgba / 255
    target = torch.lerp(background, target[..., :3], target[..., 3:])
    return plain(_planar(render[None]), _planar(target[None]), ssim_weight=0.2, padding="valid")


def _selected(device: str) -> list[Tensor]:
    x, y = (_interleaved(image.detach()) for image in images(FULL_HD, device))
    return [x.requires_grad_(), _bytes(y), torch.rand_like(x[..., 0]) > 0.1]


def _selected_fused(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return halofuse.l1_ssim_loss(x, y, mask=mask, mask_mode="select", channel_axis=-1)


def _with_masked_ssim(plain: Plain, l1: Tensor, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    x, y = (_planar(image * mask[..., None]) for image in (x, y))
    return torch.lerp(l1, plain(x, y, ssim_weight=1.0, padding="valid"), 0.2)


def _selected_composed(plain: Plain, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    """By indexing, as gsplat selects."""
    y = y / 255
    return _with_masked_ssim(plain, F.l1_loss(x[mask], y[mask]), x, y, mask)


def _selected_static(plain: Plain, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    y = y / 255
    l1 = ((x - y).abs() * mask[..., None]).sum() / (3 * mask.sum())
    return _with_masked_ssim(plain, l1, x, y, mask)


def _charbonnier_composed(plain: Plain, x: Tensor, y: Tensor) -> Tensor:
    distance = ((x - y).square() + 1e-6).sqrt().mean()
    return torch.lerp(distance, plain(x, y, ssim_weight=1.0, padding="zeros"), 0.2)


SPANS = [
    Span("Clamp, and a mask on the render", _masked, _masked_fused, _masked_composed),
    Span("A colour matrix and offset first", _exposed, _exposed_fused, _exposed_composed),
    Span("(H, W, C): alpha, a clamp, an RGBA target", _layered, _layered_fused, _layered_composed),
    Span(
        "gsplat's masked loss, a uint8 target",
        _selected,
        _selected_fused,
        _selected_composed,
        static=_selected_static,
    ),
    Span(
        f"Charbonnier and SSIM at {shape_name(PATCHES)}",
        partial(images, PATCHES),
        partial(halofuse.l1_ssim_loss, pixel_loss="charbonnier", padding="zeros"),
        _charbonnier_composed,
        PATCHES,
    ),
]


def _with_fused_ssim(
    fused_ssim: Callable[..., Tensor], x: Tensor, y: Tensor, ssim_weight: float, padding: str
) -> Tensor:
    dissimilarity = 1 - fused_ssim(x, y, padding="same" if padding == "zeros" else padding)
    return (
        dissimilarity
        if ssim_weight == 1
        else torch.lerp(F.l1_loss(x, y), dissimilarity, ssim_weight)
    )


def check_agreement(name: str, mine: Step, theirs: Step) -> None:
    """A pixel within a rounding of a bound, or of its target, may take either slope."""
    (value, *gradients), (due, *others) = mine(), theirs()
    if not abs(value - due) < 2e-5:
        raise AssertionError(f"{name}: the losses differ: {value} and {due}")
    for actual, expected in zip(gradients, others, strict=True):
        if not (error := (actual - expected).norm() / expected.norm()) < 3e-3:
            raise AssertionError(f"{name}: a gradient differs by {error}")


def _compiled(span: Span) -> Callable[..., Tensor]:
    composed = span.static or span.composed
    return torch.compile(partial(composed, halofuse.l1_ssim_loss), fullgraph=True, dynamic=False)


def _gpu_rows(plain: Plain | None) -> Iterator[Row]:
    for span in SPANS:
        inputs = span.inputs("cuda")
        mine, rivals = step(span.fused, inputs), {}
        if plain:
            rivals["fused-ssim"] = step(partial(span.composed, plain), inputs)
            if span.static:
                rivals["fused-ssim, no indexing"] = step(partial(span.static, plain), inputs)
        rivals["torch.compile"] = step(_compiled(span), inputs)
        for name, theirs in rivals.items():
            check_agreement(f"{span.name}, {name}", mine, theirs)
        works = {"halofuse": mine, **rivals}
        gpu = {name: timing.gpu_time(work) for name, work in works.items()}
        wall = timing.gpu_wall_times(works)
        outputs = sum(output.nbytes for output in mine()) / 2**20
        for name, work in works.items():
            row = {
                "span": span.name,
                "with": name,
                "GPU µs": gpu[name],
                "GPU ratio": gpu[name] / gpu["halofuse"],
                "wall µs": wall[name],
                "wall ratio": wall[name] / wall["halofuse"],
                "MiB beyond the gradients": timing.peak_mib(work) - outputs,
            }
            if span.static and name == "fused-ssim":
                row["GPU µs without its waits"] = timing.busy_time(work)
            yield row


def _multiscale_works(shape: tuple[int, ...], device: str) -> dict[str, timing.Work]:
    x, y = images(shape, device)
    losses: dict[str, Metric] = {
        "MS-SSIM": halofuse.nn.MSSSIMLoss(),
        "with L1": halofuse.nn.L1SSIMLoss(0.84, multiscale=True),
    }
    return {name: training(loss, x, y) for name, loss in losses.items()}


def _multiscale_rows(device: str) -> Iterator[Row]:
    for shape in (FULL_HD, PATCHES):
        works = _multiscale_works(shape, device)
        if device == "cuda":
            times = {name: timing.gpu_time(work) for name, work in works.items()}
        else:
            times = timing.alternating_times(works, 11)
        yield {
            "shape": shape_name(shape),
            **{f"{name}, µs": time for name, time in times.items()},
            "ratio": times["with L1"] / times["MS-SSIM"],
        }


def on_cuda(report: Report) -> None:
    original = peer("fused_ssim")
    report.table(TITLE, _gpu_rows(original and partial(_with_fused_ssim, original.fused_ssim)))
    report.table("L1 with MS-SSIM, value and gradient", _multiscale_rows("cuda"))


def _cpu_rows() -> Iterator[Row]:
    for span in SPANS:
        inputs = span.inputs("cpu")
        works = {
            "one call": step(span.fused, inputs),
            "composed": step(partial(span.composed, halofuse.l1_ssim_loss), inputs),
            "plain": step(
                partial(halofuse.l1_ssim_loss, padding="zeros"), images(span.shape, "cpu")
            ),
        }
        check_agreement(span.name, works["one call"], works["composed"])
        times = timing.alternating_times(works, 11)
        yield {
            "span": span.name,
            "ms": times["one call"] / 1000,
            "the plain loss, ms": times["plain"] / 1000,
            "over the plain loss": times["one call"] / times["plain"],
            "composed around it, ms": times["composed"] / 1000,
        }


def on_cpu(report: Report) -> None:
    report.table(TITLE, _cpu_rows())
    report.table("L1 with MS-SSIM, value and gradient", _multiscale_rows("cpu"))
