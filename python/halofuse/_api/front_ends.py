"""Which framework serves a call: that of its first array."""

from __future__ import annotations

import functools
import sys
from typing import Any, Protocol, TypeVar

from halofuse._arrays import OnArrays
from halofuse._base.signature import Signature

Image = TypeVar("Image")
"""A tensor, or an array of NumPy, JAX, CuPy or another library that has DLPack."""


class FrontEnd(Protocol):
    def call(self, op: str, /, **given: Any) -> tuple[Any, ...]:
        """The operator's outputs, for the arguments of the public function `op`."""


_on_arrays = functools.cache(OnArrays)


def without_torch(signature: Signature, first: object) -> FrontEnd:
    """Callers name a tensor's themselves, in `_torch`, so that `torch.compile` can follow."""
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(first, jax.Array):
        return _on_arrays(signature)
    from halofuse._jax import OnJax

    return OnJax(signature)
