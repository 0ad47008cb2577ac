"""An operator under JAX's transformations: reverse-mode derivatives, and `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial

from halofuse._base import core, metrics
from halofuse._base.operators import LNCC
from halofuse._base.plan import Arrays
from halofuse._base.signature import Options, Signature
from halofuse._jax import library
from halofuse._jax.launch import launch, prepared

Wanted = Sequence[bool]


def evaluate(signature: Signature, options: Options, arrays: Arrays) -> Arrays:
    """The outputs, of which the first of a forward pass can be differentiated."""
    if signature is not signature.forward:
        return _run(signature, options, arrays)  # type: ignore[no-any-return]
    # Here, so that `shard_map` sums the gradient of an array that its shards share.
    result, *others = _differentiable(signature, options, library.varying_with(arrays, arrays))
    return result, *library.detach(others)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _run(signature: Signature, options: Options, arrays: Arrays) -> Any:
    """One pass, which `vmap` keeps as one if it can."""

    def rule(size: int, is_batched: Any, arrays: Arrays) -> tuple[Arrays, Any]:
        pairs = list(zip(arrays, is_batched[0], strict=True))
        batch = tuple(a if a is None or has_axis else a[None] for a, has_axis in pairs)

        def one(sample: Arrays) -> Any:
            return _run(signature, options, _replaced(arrays, sample))

        outputs = _batched(signature, options, size, batch) or jax.lax.map(
            one, tuple(a if has_axis else None for a, has_axis in pairs)
        )
        return outputs, jax.tree.map(lambda _: True, outputs)

    run = custom_vmap(partial(launch, signature, options))
    run.def_vmap(rule)
    return run(arrays)


@_run.defjvp
def _refuse(signature: Signature, *_: object) -> NoReturn:
    raise TypeError(
        f"{signature.forward.native.name}: in JAX the gradient that a kernel wrote cannot be "
        f"differentiated; there are first derivatives only"
    )


def _replaced(arrays: Arrays, others: Arrays) -> Arrays:
    return tuple(a if other is None else other for a, other in zip(arrays, others, strict=True))


def _vjp(
    function: Callable[[Arrays], Arrays], arrays: Arrays, wanted: Wanted
) -> tuple[Arrays, Any]:
    """The outputs, and the function from the first one's upstream to each array's gradient."""

    def of_sources(sources: Arrays) -> tuple[jax.Array, Arrays]:
        outputs = function(_replaced(arrays, sources))
        return outputs[0], outputs

    sources = tuple(a if is_wanted else None for a, is_wanted in zip(arrays, wanted, strict=True))
    _, pull, outputs = jax.vjp(of_sources, sources, has_aux=True)
    return outputs, Partial(_only, pull)


def _only(pull: Any, upstream: jax.Array) -> Any:
    return pull(upstream)[0]


def _batched(signature: Signature, options: Options, size: int, batch: Arrays) -> Arrays | None:
    """A pass with gradients is the derivative of the forward pass's one call on all samples."""
    forward, is_backward = signature.forward, signature is signature.forward.backward
    inputs = batch[is_backward : is_backward + len(forward.names)]
    own = options[: len(forward.native.options)]
    if size == 0 or not metrics.can_join(forward, inputs, own):
        return None

    def joined(inputs: Arrays) -> Arrays:
        return metrics.as_more_images(
            library, forward, size, inputs, own, lambda *call: evaluate(forward, call[1], call[0])
        )

    def spread(array: jax.Array) -> jax.Array:
        return jnp.broadcast_to(array, (size, *array.shape[1:]))

    if signature is forward:
        return joined(inputs)
    wanted = options[-1]
    inputs = tuple(spread(a) if w else a for a, w in zip(inputs, wanted, strict=True))
    outputs, pull = _vjp(joined, library.varying_with(batch, inputs), wanted)
    if is_backward:
        return tuple(pull(*library.varying_with(batch, (spread(batch[0]),))))
    factors = jnp.ones_like(outputs[0]) * (1 if batch[-1] is None else batch[-1])
    return *outputs, *pull(options[-2] * factors)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(signature: Signature, options: Options, arrays: Arrays) -> Any:
    return _run(signature, options, arrays)


def _forward(signature: Signature, options: Options, primals: Any) -> tuple[Arrays, Any]:
    """What it saves is the function from the upstream gradient to the arrays' gradients."""
    arrays = tuple(p and p.value for p in primals)
    wanted = tuple(bool(p and p.perturbed and library.is_floating(p.value)) for p in primals)
    learned = [
        n for n, w, s in zip(signature.names, wanted, signature.sources, strict=True) if w > s
    ]
    if "target_alpha" in learned:
        raise ValueError(
            f"{signature.native.name}: target_alpha must not require a gradient, because it would "
            f"get none; pass jax.lax.stop_gradient(target_alpha), or composite y with it before "
            f"the call"
        )
    if "mask" in learned or "data_range" in learned:
        # The result is from the caller's own images, so that their units are judged.
        restated = partial(_restated, signature, options, "mask" in learned)
        return _run(signature, options, arrays), _vjp(restated, arrays, wanted)[1]

    if signature.native.with_gradients and True in wanted:
        both = signature.with_gradients
        plan = prepared(both, (*options, 1.0, wanted), (*arrays, None))
        if plan.early_scale and (result := plan.outputs[0]):
            outputs = _run(both, (*options, plan.early_scale, wanted), (*arrays, None))
            pull = Partial(
                partial(_scaled, result.rule, plan.early_scale), outputs[signature.outputs :]
            )
            return outputs[: signature.outputs], pull
    outputs = _run(signature, options, arrays)
    kept = outputs[signature.outputs - signature.native.kept :]
    return outputs, Partial(partial(_gradients, signature, options, wanted), arrays, kept)


def _backward(signature: Signature, options: Options, pull: Any, upstreams: Arrays) -> tuple[Any]:
    if isinstance(upstreams[0], SymbolicZero):
        return ((None,) * len(signature.names),)
    return (tuple(pull(upstreams[0])),)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)


def _restated(signature: Signature, options: Options, learns_mask: bool, arrays: Arrays) -> Arrays:
    if call := metrics.restated(library, signature, arrays, options, learns_mask):
        return evaluate(signature, call[1], call[0])
    weighted = "lncc" if signature is LNCC else "l1_ssim_loss"
    raise ValueError(
        f"{signature.native.name}: mask must not require a gradient, because it would get none; "
        f'pass jax.lax.stop_gradient(mask), or learn it with mask_mode="multiply" or as the '
        f'pixel_weight of {weighted}; mask_mode="hide" and "select" give it none'
    )


def _scaled(
    result: Sequence[core.SizeRule], scale: float, gradients: Arrays, upstream: jax.Array
) -> Arrays:
    """XLA fuses this with whatever reads a gradient, and drops it for a factor of 1."""

    def scaled(gradient: jax.Array) -> jax.Array:
        product = gradient * metrics.as_factors(upstream / scale, result, gradient.ndim)
        return jnp.where(gradient == 0, gradient, product.astype(gradient.dtype))

    return tuple(None if gradient is None else scaled(gradient) for gradient in gradients)


def _gradients(
    signature: Signature,
    options: Options,
    wanted: Wanted,
    arrays: Arrays,
    kept: Arrays,
    upstream: Any,
) -> Arrays:
    written = tuple(w and s for w, s in zip(wanted, signature.sources, strict=True))
    gradients = [None] * len(arrays)
    if True in written:
        gradients = list(_run(signature.backward, (*options, written), (upstream, *arrays, *kept)))
    for at in range(len(arrays)):
        if wanted[at] and not written[at]:
            gradients[at] = _by_taps(signature, options, arrays, at, upstream)
    return tuple(gradients)


def _by_taps(signature: Signature, options: Options, arrays: Arrays, at: int, upstream: Any) -> Any:
    """A filter is linear in its taps, so one tap's gradient comes from the filter of that alone."""
    image, taps = arrays[0].astype(jnp.promote_types(upstream.dtype, jnp.float32)), arrays[at]

    def by_one(unit: jax.Array) -> jax.Array:
        inputs = image, *arrays[1:at], unit, *arrays[at + 1 :]
        return (upstream * _run(signature, options, inputs)[0]).sum().astype(taps.dtype)  # type: ignore[no-any-return]

    return jax.lax.map(by_one, jnp.eye(len(taps), dtype=taps.dtype))
