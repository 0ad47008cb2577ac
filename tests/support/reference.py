"""The textbook formulas in float64, under autograd. They share nothing with the kernels."""

import torch
import torch.nn.functional as F


def taps_of(window=11, sigma=1.5):
    if not isinstance(window, int):
        taps = torch.tensor(window, dtype=torch.float64)
    elif sigma is None:
        taps = torch.ones(window, dtype=torch.float64)
    else:
        distances = torch.arange(window, dtype=torch.float64) - window // 2
        taps = torch.exp(-(distances**2) / (2 * sigma**2))
    return taps / taps.sum()


def windows_of(rank, window=11, sigma=1.5):
    """The taps of each spatial axis."""
    is_shared = isinstance(window, int) or any(isinstance(value, float) for value in window)
    windows = [window] * rank if is_shared or len(window) != rank else window
    sigmas = sigma if isinstance(sigma, (tuple, list)) else [sigma] * rank
    return [taps_of(*pair) for pair in zip(windows, sigmas, strict=True)]


def padded(image, radii, padding, fill=0.0):
    """Pad the spatial axes of (N, C, ...), each by its radius."""
    if padding == "valid":
        return image
    amounts = [radius for radius in reversed(radii) for _ in range(2)]
    if padding in ("zeros", "same"):
        return F.pad(image, amounts, value=fill)
    return F.pad(image, amounts, mode=padding)


def correlate(image, taps_by_axis):
    """Filter each spatial axis of (N, C, ...), with no padding."""
    for axis, taps in enumerate(taps_by_axis, start=2):
        length = image.shape[axis] - len(taps) + 1
        image = sum(tap * image.narrow(axis, k, length) for k, tap in enumerate(taps.tolist()))
    return image


def in_range(x, y, data_range):
    """Both images as float64 in the units of the data range, and that range."""
    integers = x.dtype == y.dtype and not x.is_floating_point()
    if data_range is None:
        data_range = torch.iinfo(x.dtype).max if integers else 1
    arithmetic = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32

    def read(image):
        if image.is_floating_point() or integers:
            return image.double()
        return (image.to(arithmetic) / torch.iinfo(image.dtype).max * data_range).double()

    return read(x), read(y), float(data_range)


def visible(x, y, mask):
    """The images with their hidden pixels cleared, and the mask with their shape."""
    mask = torch.ones_like(x) if mask is None else mask.double().expand_as(x)
    return torch.where(mask > 0, x, 0), torch.where(mask > 0, y, 0), mask


def textbook_moments(x, y, weights, windows):
    """Each window's means, its variances, and its covariance."""
    coverage = correlate(weights, windows)
    coverage = torch.where(coverage > 0, coverage, 1)

    def mean(values):
        return correlate(weights * values, windows) / coverage

    mean_x, mean_y = mean(x), mean(y)
    var_x, var_y = mean(x * x) - mean_x**2, mean(y * y) - mean_y**2
    return mean_x, mean_y, var_x, var_y, mean(x * y) - mean_x * mean_y


def centred_moments(x, y, weights, windows):
    """The same, from distances to each window's own means: an axis at a time, by the law of total
    variance. It is slower, but far beyond the range the textbook's way loses 1e-4."""
    var_x = var_y = covariance = torch.zeros_like(x)
    for axis, taps in enumerate(windows, start=2):
        fields = x, y, weights, var_x, var_y, covariance
        xs, ys, shares, var_x, var_y, covariance = (f.unfold(axis, len(taps), 1) for f in fields)
        weights = shares @ taps
        shares = shares * taps / torch.where(weights > 0, weights, 1)[..., None]
        x, y = (shares * xs).sum(-1), (shares * ys).sum(-1)
        u, v = xs - x[..., None], ys - y[..., None]
        var_x, var_y = (shares * (var_x + u * u)).sum(-1), (shares * (var_y + v * v)).sum(-1)
        covariance = (shares * (covariance + u * v)).sum(-1)
    return x, y, var_x, var_y, covariance


def at_centres(field, windows, padding):
    margins = [len(taps) // 2 if padding == "valid" else 0 for taps in windows]
    sides = zip(margins, field.shape[2:], strict=True)
    return field[(..., *(slice(margin, side - margin) for margin, side in sides))]


def all_padded(x, y, mask, windows, padding):
    radii = [len(taps) // 2 for taps in windows]
    return padded(x, radii, padding), padded(y, radii, padding), padded(mask, radii, padding, 1.0)


def maps(x, y, mask, data_range, padding="valid", window=11, sigma=1.5, k1=0.01, k2=0.03):
    """The luminance and contrast-structure maps, and the mask at the window centres."""
    windows = windows_of(x.ndim - 2, window, sigma)
    is_bright = (torch.maximum(x.abs(), y.abs()) > 4 * data_range).any()
    moments = centred_moments if is_bright else textbook_moments
    mean_x, mean_y, var_x, var_y, covariance = moments(
        *all_padded(x, y, mask, windows, padding), windows
    )
    centres = at_centres(mask, windows, padding)
    c1, c2 = (k1 * data_range) ** 2, (k2 * data_range) ** 2
    luminance = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return luminance, (2 * covariance + c2) / (var_x + var_y + c2), centres


def reduced(values, weights, reduction):
    """The weighted mean, which is 0 where nothing has any weight."""
    if reduction == "none":
        return torch.where(weights > 0, values, 0)
    axes = list(range({"mean": 0, "image": 1, "channel": 2}[reduction], values.ndim))
    total = weights.sum(axes)
    return (weights * values).sum(axes) / torch.where(total > 0, total, 1)


def ssim(x, y, *, data_range=None, mask=None, reduction="mean", **options):
    """For (N, C, H, W) or (N, C, D, H, W)."""
    x, y, data_range = in_range(x, y, data_range)
    luminance, contrast, centres = maps(*visible(x, y, mask), data_range, **options)
    return 1 - reduced(1 - luminance * contrast, centres, reduction)


def lncc(
    x,
    y,
    *,
    window=9,
    sigma=None,
    eps=1e-5,
    squared=True,
    padding="zeros",
    mask=None,
    mask_mode="hide",
    pixel_weight=None,
    reduction="mean",
    least_variance=0.0,
    numerator_eps=0.0,
    denominator_eps=0.0,
):
    """For (N, C, H, W) or (N, C, D, H, W). The mask and the weights broadcast to them."""
    x, y, windows = x.double(), y.double(), windows_of(x.ndim - 2, window, sigma)
    if mask is not None and mask_mode != "hide":
        x, y, mask = mask * x, y if mask_mode == "render" else mask * y, None
    x, y, mask = visible(x, y, mask)
    *_, var_x, var_y, cov = centred_moments(*all_padded(x, y, mask, windows, padding), windows)
    product = (var_x.clamp(min=least_variance) + eps) * (var_y.clamp(min=least_variance) + eps)
    scores = (
        (cov**2 + numerator_eps) / (product + denominator_eps) if squared else cov / product**0.5
    )
    if pixel_weight is not None:
        scores = scores * at_centres(torch.where(mask > 0, pixel_weight, 0), windows, padding)
    return reduced(scores, at_centres(mask, windows, padding), reduction)


def l1(x, y, *, data_range=None, mask=None, reduction="mean", **_):
    x, y, data_range = in_range(x, y, data_range)
    x, y, mask = visible(x, y, mask)
    return reduced((x - y).abs(), mask, reduction) / data_range


def l1_ssim_loss(x, y, *, ssim_weight=0.2, **options):
    return (1 - ssim_weight) * l1(x, y, **options) + ssim_weight * (1 - ssim(x, y, **options))


def trainer_loss(
    x,
    y,
    *,
    ssim_weight=0.2,
    pixel_weight=None,
    adjusted=None,
    adjust_luminance=False,
    mask=None,
    mask_mode="hide",
    data_range=1.0,
    reduction="mean",
    **options,
):
    """The loss, its terms and its error map, from float64 images in the units of the range. The
    mask, the weights and a tensor of ranges broadcast to them."""
    adjusted = x if adjusted is None else adjusted
    if mask is not None and mask_mode == "multiply":
        x, y, adjusted, mask = mask * x, mask * y, mask * adjusted, None
    adjusted = visible(adjusted, y, mask)[0]
    x, y, mask = visible(x, y, mask)
    luminance, contrast, centres = maps(x, y, mask, data_range, **options)
    if adjust_luminance:
        luminance = maps(adjusted, y, mask, data_range, **options)[0]
    errors = torch.where(centres > 0, 1 - luminance * contrast, 0)

    weights = torch.where(mask > 0, 1 if pixel_weight is None else pixel_weight, 0)
    margins = [(side - inner) // 2 for side, inner in zip(x.shape, errors.shape, strict=True)]
    inner = weights[tuple(slice(m, side - m) for m, side in zip(margins, x.shape, strict=True))]
    distance = reduced(weights * (adjusted - y).abs() / data_range, mask, reduction)
    dissimilarity = reduced(inner * errors, centres, reduction)
    loss = (1 - ssim_weight) * distance + ssim_weight * dissimilarity
    return loss, distance.detach(), 1 - dissimilarity.detach(), errors.detach()


def halved(image, halve=None):
    steps = [2 if shrinks else 1 for shrinks in halve or [True] * (image.ndim - 2)]
    odd = [side % step for side, step in zip(image.shape[2:], steps, strict=True)]
    image = F.pad(image, [n for extra in reversed(odd) for n in (0, extra)], "replicate")
    return (F.avg_pool2d if image.ndim == 4 else F.avg_pool3d)(image, steps)


def scale_terms(x, y, count, data_range=None, mask=None, halve=None, **options):
    """Each scale's mean for each channel."""
    x, y, data_range = in_range(x, y, data_range)
    x, y, mask = visible(x, y, mask)
    for scale in range(1, count + 1):
        luminance, contrast, centres = maps(x, y, mask, data_range, **options)
        term = luminance * contrast if scale == count else contrast
        yield 1 - reduced(1 - term, centres, "channel")
        pooled = halved(mask, halve)
        x, y = (
            halved(mask * image, halve) / torch.where(pooled > 0, pooled, 1) for image in (x, y)
        )
        mask = pooled


def ms_ssim(x, y, *, weights=None, reduction="mean", with_deficit=False, **options):
    weights = weights or (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
    product, deficit = 1, 0
    for weight, value in zip(weights, scale_terms(x, y, len(weights), **options), strict=True):
        product = product * torch.where(value > 0, value.clamp(min=1e-300) ** weight, 0.0**weight)
        deficit = deficit + value.clamp(max=0) * (with_deficit and weight > 0)
    score = product + deficit
    return {"mean": score.mean(), "image": score.mean(1), "channel": score}[reduction]


def ms_ssim_loss(x, y, **options):
    return 1 - ms_ssim(x, y, with_deficit=True, **options)
