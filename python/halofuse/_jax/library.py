"""JAX's arrays. The module itself is the `Library` of `_base/metrics.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from halofuse._base import core
from halofuse._base.plan import Arrays

DTYPES = {code: jnp.dtype(code.name) for code in core.DType}
CODES = {dtype: code for code, dtype in DTYPES.items()}

detach, broadcast_to, where = jax.lax.stop_gradient, jnp.broadcast_to, jnp.where


def constant(values: Sequence[float], like: jax.Array) -> jax.Array:
    return jnp.asarray(values, like.dtype)


def dtype_of(array: jax.Array) -> core.DType:
    return CODES[array.dtype]


def is_floating(array: jax.Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def cast(array: jax.Array, dtype: core.DType) -> jax.Array:
    return array.astype(DTYPES[dtype])


def grown(array: jax.Array, fraction: jax.Array) -> jax.Array:
    return array + jnp.where(jnp.isfinite(array), array, 0) * fraction


def summed_into(terms: jax.Array, like: jax.Array) -> jax.Array:
    """In the dtype and shape of an array that broadcasts to them."""
    shape = (1,) * (terms.ndim - like.ndim) + like.shape
    axes = [axis for axis, size in enumerate(shape) if size == 1]
    return terms.sum(axes).reshape(like.shape).astype(like.dtype)


def varying_with(others: Arrays, arrays: Arrays) -> Arrays:
    """Under `shard_map`, the arrays as varying along each mesh axis that any of the others does."""

    def axes_of(array: Any) -> frozenset[Any]:
        return frozenset(() if array is None else jax.typeof(array).manual_axis_type.varying)

    def widened(array: Any, axes: frozenset[Any]) -> Any:
        return array if array is None or not axes else jax.lax.pcast(array, (*axes,), to="varying")

    every = frozenset[Any]().union(*map(axes_of, others))
    return tuple(widened(array, every - axes_of(array)) for array in arrays)
