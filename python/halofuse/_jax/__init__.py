"""Calls on JAX's arrays. Only a program that has imported JAX gets here."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from halofuse._base.arguments import check_array, errors_named, type_name
from halofuse._base.plan import Arrays
from halofuse._base.signature import Given, Signature
from halofuse._jax import library
from halofuse._jax.passes import evaluate

_evaluate = jax.jit(evaluate, static_argnums=(0, 1), inline=True)


def _settle(op: str, name: str, is_list: bool, given: Given) -> Any:
    """Kernels read these as floating point."""
    value = given[name]
    if not isinstance(value, jax.Array):
        return None
    if name == "scale":
        if value.size != 1:
            raise ValueError(f"{op}: {name} must be a scalar; got the shape {value.shape}")
        is_double = any(getattr(given[n], "dtype", None) == jnp.float64 for n in ("x", "y"))
        return value.astype(jnp.float64 if is_double else jnp.float32).reshape(())
    return value if library.is_floating(value) else value.astype(jnp.float32)


class OnJax:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def call(self, op: str, /, **given: Any) -> Arrays:
        signature = self.signature
        settled = signature.settled(op, given, _settle)
        arrays = signature.arrays_in(settled)
        for name, array, optional in zip(signature.names, arrays, signature.optional, strict=True):
            if isinstance(array, jax.Array):
                check_array(op, name, array.dtype, array.ndim, library.CODES)
            elif array is not None or not optional:
                raise TypeError(
                    f"{op}: {name} must be a JAX array, as the first argument is; "
                    f"got {type_name(array)}"
                )
        options = signature.options_of(op, settled)
        with errors_named(op):
            outputs: Arrays = _evaluate(signature, options, arrays)
        return outputs
