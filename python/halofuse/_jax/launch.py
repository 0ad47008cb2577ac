"""A pass of the core as one call through XLA's foreign function interface; see bindings/xla.cpp."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from halofuse._base import core
from halofuse._base.plan import Arrays
from halofuse._base.signature import Options, Signature
from halofuse._jax import library

_TARGET = "halofuse"
_ATTRIBUTES = {
    core.Kind.flag: np.bool_,
    core.Kind.integer: np.int64,
    core.Kind.number: np.float64,
    core.Kind.integers: np.int64,
    core.Kind.numbers: np.float64,
}

if jax.__version_info__ < (0, 10):
    raise ImportError(
        f"halofuse needs JAX 0.10 or later, not {jax.__version__}: pip install -U jax"
    )
if not (_handler := getattr(core, "xla_handler", None)):
    raise ImportError(
        "this halofuse was built without jaxlib, whose headers it needs for JAX; install it "
        "from source again, with jaxlib installed, and pip's option --no-build-isolation"
    )
for _platform in ("cpu", "CUDA"):
    jax.ffi.register_ffi_target(_TARGET, _handler(_platform == "CUDA"), platform=_platform)


def prepared(signature: Signature, options: Options, arrays: Arrays) -> core.Prepared:
    """All that can be refused without values is refused here, while JAX traces."""
    layouts = [a if a is None else core.Layout(library.dtype_of(a), a.shape) for a in arrays]
    return signature.native.prepare(layouts, options, thorough=True)


def launch(signature: Signature, options: Options, arrays: Arrays) -> Arrays:
    outputs = prepared(signature, options, arrays).outputs
    attributes: dict[str, Any] = {
        option.name: np.array(value, _ATTRIBUTES[option.kind])[()]
        for option, value in zip(signature.native.options, options, strict=True)
        if value is not None and (value != () or option.optional)
    }
    given = sum(1 << at for at, array in enumerate(arrays) if array is not None)
    shapes = [jax.ShapeDtypeStruct(o.shape, library.DTYPES[o.dtype]) for o in outputs if o]
    present = library.varying_with(arrays, tuple(array for array in arrays if array is not None))
    results = jax.ffi.ffi_call(_TARGET, shapes)(
        *present, signature=signature.native.name, given=np.uint64(given), **attributes
    )
    written = iter(library.varying_with(arrays, tuple(results)))

    def finished(output: core.Output) -> jax.Array:
        if output.summed_into is None:
            return next(written)  # type: ignore[no-any-return]
        return library.summed_into(next(written), arrays[output.summed_into])

    return tuple(output and finished(output) for output in outputs)
