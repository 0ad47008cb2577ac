"""From a renderer's output to the loss, as a trainer would compose it: in float64, for
(N, C, ...) images, and with nothing of the library's."""

import torch

import halofuse
from support import reference
from support.compare import FLOAT64, IN_RANGE, assert_gradient
from support.images import noise

SOURCES = (
    *("x", "y", "pixel_weight", "adjusted"),
    *("alpha", "background", "color_matrix", "color_offset"),
)
PENALTIES = {
    "l1": lambda d, _: d.abs(),
    "l2": lambda d, _: d**2,
    "charbonnier": lambda d, eps: (d**2 + eps**2).sqrt(),
}


def _planes(weights, x):
    """(N, H, W) beside a batch lacks the channels."""
    return weights[:, None] if weights.ndim == x.ndim - 1 else weights


def _opacity(alpha, x):
    is_fraction = alpha.dtype in (torch.uint8, torch.uint16)
    return _planes(alpha.double() / (torch.iinfo(alpha.dtype).max if is_fraction else 1), x)


def _colours(values, x):
    values = torch.as_tensor(values, dtype=torch.float64)
    return values if values.ndim > 2 else values[(..., *(None,) * (x.ndim - 2))]


def clamped(x, low, high):
    """With the whole gradient at the bounds. Releases of `torch.clamp` differ there."""
    return torch.where(x < low, low, torch.where(x > high, high, x))


def after_steps(x, y, span, alpha, target_alpha, background, color_matrix, color_offset, clamp):
    if alpha is not None:
        x = x + (1 - _opacity(alpha, x)) * _colours(background, x)
    if target_alpha is not None:
        y = y * _opacity(target_alpha, x) + (1 - _opacity(target_alpha, x)) * _colours(
            background, x
        )
    if color_matrix is not None:
        matrix = torch.as_tensor(color_matrix, dtype=torch.float64)
        x = torch.einsum("nij,nj...->ni...", matrix.expand(len(x), -1, -1), x)
    if color_offset is not None:
        x = x + _colours(color_offset, x)
    if clamp:
        x = clamped(x, *((0, span) if clamp is True else clamp))
    return x, y


def composed(
    x,
    y,
    *,
    data_range=1.0,
    alpha=None,
    target_alpha=None,
    background=None,
    color_matrix=None,
    color_offset=None,
    clamp=False,
    mask=None,
    mask_mode="hide",
    adjusted=None,
    pixel_weight=None,
    pixel_loss="l1",
    pixel_eps=1e-3,
    multiscale=False,
    ssim_weight=0.2,
    reduction="mean",
    **options,
):
    """The loss and its two terms, of floats in the units of the range."""
    span = torch.as_tensor(data_range, dtype=torch.float64).view(-1, *[1] * (x.ndim - 1))
    x, y = after_steps(
        x, y, span, alpha, target_alpha, background, color_matrix, color_offset, clamp
    )
    x, y, adjusted = (image / span for image in (x, y, x if adjusted is None else adjusted))
    mask, pixel_weight = (t if t is None else _planes(t.double(), x) for t in (mask, pixel_weight))

    counts, difference = torch.ones_like(x), adjusted - y
    if mask is not None and mask_mode in ("hide", "select"):
        counts = mask.expand_as(x)
    if mask is not None and mask_mode != "hide":
        x, adjusted, y = mask * x, mask * adjusted, y if mask_mode == "render" else mask * y
        difference = difference if mask_mode == "select" else adjusted - y
    errors = PENALTIES[pixel_loss](difference, pixel_eps) * (
        1 if pixel_weight is None else pixel_weight
    )
    if mask_mode == "select" and reduction == "none":
        errors = counts * errors
    distance = reference.reduced(errors, counts, reduction)

    options.update(mask=mask if mask_mode == "hide" else None, reduction=reduction)
    if multiscale:
        weights = None if multiscale is True else multiscale
        structure = reference.ms_ssim_loss(x, y, weights=weights, **options)
    else:
        extras = {"adjusted": adjusted, "pixel_weight": pixel_weight}
        structure = reference.trainer_loss(x, y, ssim_weight=1.0, **extras, **options)[0]
    return (1 - ssim_weight) * distance + ssim_weight * structure, distance, 1 - structure


def _widened(given):
    """In float64, with the images in the units of their range."""
    wide = {
        name: value.double() if torch.is_tensor(value) and value.is_floating_point() else value
        for name, value in given.items()
    }
    span = given.get("data_range")
    is_tensor = torch.is_tensor(span)  # Then the images are floats.
    x, y, number = reference.in_range(given["x"], given["y"], None if is_tensor else span)
    wide.update(x=x, y=y, data_range=wide["data_range"] if is_tensor else number)
    return wide


def with_channels_last(given):
    rank = given["x"].ndim

    def moved(name, value):
        if not torch.is_tensor(value) or name == "color_matrix":
            return value
        if name == "background" and value.ndim == rank - 1:
            return value.movedim(0, -1)
        return value.movedim(1, -1) if value.ndim == rank else value

    return {name: moved(name, value) for name, value in given.items()} | {"channel_axis": -1}


def assert_span(backend, given, *, wrt=None, tolerance=None, channels_last=False, truth=None):
    """`l1_ssim_loss(**given)`, its terms, and the gradients that `wrt` names: by default those of
    every floating-point source but y. `truth` has arguments that the reference takes instead."""
    x, y = given["x"], given["y"]
    is_double = torch.float64 in (x.dtype, y.dtype)
    tolerance = tolerance or (FLOAT64 if is_double else IN_RANGE)
    wrt = [
        name
        for name in (set(SOURCES) - {"y"} if wrt is None else wrt)
        if torch.is_tensor(given.get(name)) and given[name].is_floating_point()
    ]

    def with_leaves(values):
        return values | {name: values[name].detach().requires_grad_() for name in wrt}

    placed = with_leaves({k: backend.put(v) if torch.is_tensor(v) else v for k, v in given.items()})
    wide = with_leaves(_widened(given | (truth or {})))
    actual = halofuse.l1_ssim_loss(
        **(with_channels_last(placed) if channels_last else placed),
        spatial_dims=x.ndim - 2,
        return_terms=True,
    )
    is_map = given.get("reduction") == "none"
    actual = [term.movedim(-1, 1) if is_map and channels_last else term for term in actual]
    expected = composed(**wide)

    for name, ours, theirs in zip(("loss", "pixel term", "ssim"), actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (
            theirs.shape,
            torch.float64 if is_double else torch.float32,
        )
        # A mean distance between bright images can be so large that its dtype has no such digits.
        limit = 2 * torch.finfo(ours.dtype).eps * (theirs.detach().abs() - 2).clamp(min=0)
        error = (ours.detach().cpu().double() - theirs.detach()).abs()
        assert (error <= limit + (tolerance.map if is_map else tolerance.mean)).all(), (
            name,
            error.max(),
        )
    if not wrt:
        return

    upstream = 0.5 + noise((expected[0].numel(),), 7).view(expected[0].shape)
    actual[0].backward(upstream.to(actual[0]))
    expected[0].backward(upstream.double())
    for name in sorted(wrt):
        gradient, dtype = placed[name].grad, given[name].dtype
        assert gradient.dtype is dtype, name
        try:
            is_narrow = is_double and dtype is not torch.float64
            assert_gradient(gradient, wide[name].grad, IN_RANGE if is_narrow else tolerance)
        except AssertionError as error:
            raise AssertionError(f"the gradient of {name}") from error


def opacity(shape, seed):
    """A fifth is clear, and a fifth opaque."""
    return ((noise(shape, seed) - 0.2) / 0.6).clamp(0, 1)


def mixing(*shape):
    """Colour matrices, which are far from symmetric."""
    return 0.8 * torch.eye(shape[-1]) + 0.4 * noise(shape, 21) - 0.15


def every_step(shape=(2, 3, 19, 23)):
    """The arguments of a loss that takes them all, each as a tensor."""
    (images, channels, *sides), x = shape, noise(shape, 0)
    alpha = opacity((images, 1, *sides), 2)
    return {
        "x": alpha * (1.5 * x - 0.25),
        "y": 0.8 * x + 0.2 * noise(shape, 1),
        "alpha": alpha,
        "target_alpha": (0.8 * alpha + 0.2 * opacity(alpha.shape, 3)),
        "background": noise((channels,), 4),
        "color_matrix": mixing(channels, channels),
        "color_offset": 0.1 * noise((channels,), 5),
        "clamp": True,
    }
