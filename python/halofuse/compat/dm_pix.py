"""Drop-ins for dm_pix's SSIM and PSNR: floating-point JAX arrays, (H, W, C) or (N, H, W, C)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import halofuse
from halofuse.compat import _composed

__all__ = ["psnr", "ssim"]

_IMAGE_AXES = -3, -2, -1


def _pair(op: str, a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
    a, b = jnp.asarray(a), jnp.asarray(b)
    if a.ndim not in (3, 4):
        raise ValueError(f"{op}: a must be (H, W, C) or (N, H, W, C); got {a.shape}")
    if b.shape != a.shape:
        raise ValueError(f"{op}: b must have the shape of a, {a.shape}; got {b.shape}")
    if not all(jnp.issubdtype(image.dtype, jnp.floating) for image in (a, b)):
        raise TypeError(f"{op}: a and b must be floating point; got {a.dtype} and {b.dtype}")
    return a, b


def psnr(a: Any, b: Any, *, ignore_nans: bool = False) -> jax.Array:
    """Each image's ratio in decibels, for a range of 1."""
    a, b = _pair("psnr", a, b)
    mask = ~jnp.isnan(a - b) if ignore_nans else None
    ratios = halofuse.psnr(a, b, data_range=1.0, mask=mask, reduction="image", channel_axis=-1)
    ratios = ratios.reshape(a.shape[:-3]).astype(jnp.result_type(a, b))
    return ratios if mask is None else jnp.where(mask.any(_IMAGE_AXES), ratios, jnp.nan)


def _known(value: Any) -> Any:
    """A scalar array as its number, unless it is being traced."""
    is_concrete = not isinstance(value, jax.core.Tracer) and getattr(value, "ndim", None) == 0
    return value.item() if is_concrete else value


def _gaussian(size: int, sigma: Any) -> Callable[[jax.Array], jax.Array]:
    """Of any size, even ones too, where it lies inside the image."""
    taps = jax.nn.softmax(-0.5 * ((jnp.arange(size) - (size - 1) / 2) / sigma) ** 2)

    def blurred(image: jax.Array) -> jax.Array:
        for axis in (-2, -3):
            length = image.shape[axis] - size + 1
            shifted = [jax.lax.slice_in_dim(image, k, k + length, axis=axis) for k in range(size)]
            image = sum(taps[k] * shifted[k] for k in range(size))  # type: ignore[assignment]
        return image

    return blurred


def _map_from(mean: Any, a: jax.Array, b: jax.Array, c1: Any, c2: Any) -> jax.Array:
    """As in the original, the moments are held to what a filter with no negative weight gives."""
    least = jnp.finfo(jnp.float32).eps ** 2
    mean_a, mean_b = mean(a), mean(b)
    var_a, var_b = (jnp.maximum(mean(t * t) - m * m, least) for t, m in ((a, mean_a), (b, mean_b)))
    most = jnp.sqrt(var_a * var_b)
    covariance = jnp.clip(mean(a * b) - mean_a * mean_b, -most, most)
    luminance = (2 * mean_a * mean_b + c1) / (mean_a**2 + mean_b**2 + c1)
    return jnp.asarray(luminance * (2 * covariance + c2) / (var_a + var_b + c2))


def ssim(
    a: Any,
    b: Any,
    *,
    max_val: Any = 1.0,
    filter_size: int = 11,
    filter_sigma: Any = 1.5,
    k1: Any = 0.01,
    k2: Any = 0.03,
    return_map: bool = False,
    precision: object = jax.lax.Precision.HIGHEST,
    filter_fn: Callable[[jax.Array], jax.Array] | None = None,
    ignore_nans: bool = False,
) -> jax.Array:
    """Each image's mean SSIM, or the map. Sums are in full precision, whatever `precision` says.

    A `filter_fn`, a `filter_size` that is even, 1 or over 63, and constants that are being traced
    get the formula from JAX's own operators.
    """
    a, b = _pair("ssim", a, b)
    max_val, size, sigma, k1, k2 = map(_known, (max_val, filter_size, filter_sigma, k1, k2))
    if filter_fn is None and not 1 <= size <= min(a.shape[-3:-1]):
        raise ValueError(
            f"ssim: filter_size must be from 1 to each of the sides {a.shape[-3:-1]}; got {size}"
        )
    is_fused = filter_fn is None and size % 2 == 1 and 3 <= size <= 63
    if is_fused and isinstance(sigma, (float, int)) and _composed.constants_fit(max_val, k1, k2):
        options: dict[str, Any] = {"data_range": max_val, "window": size, "k1": k1, "k2": k2}
        options["reduction"] = "none" if return_map or ignore_nans else "image"
        scores: jax.Array = halofuse.ssim(a, b, sigma=sigma, channel_axis=-1, **options)
        if options["reduction"] == "image":
            return scores.reshape(a.shape[:-3])
    else:
        mean = filter_fn or _gaussian(size, sigma)
        scores = _map_from(mean, a, b, (k1 * max_val) ** 2, (k2 * max_val) ** 2)
    return scores if return_map else (jnp.nanmean if ignore_nans else jnp.mean)(scores, _IMAGE_AXES)
