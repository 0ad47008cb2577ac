"""Which kernels a call runs."""

from __future__ import annotations

import sys
from collections.abc import Callable

from halofuse import _torch
from halofuse._base import core

Explanation = core.Explanation


def explain(function: Callable[..., object], /, *args: object, **kwargs: object) -> Explanation:
    """An account of the kernels that `function(*args, **kwargs)` runs, and of why any faster one
    stood aside. Print it, or ask it `ran(kernel)`.

    The function is really called; it may be an operator, a module, a drop-in or code of your own.
    If tensors among the arguments, or a module's parameters, require gradients, a backward pass to
    them follows, which leaves their `grad` alone. Calls on other threads meanwhile are listed too.

    Example:
        >>> x = numpy.random.rand(64, 64)
        >>> [choice.kernel for choice in halofuse.explain(halofuse.psnr, x, x).choices]
        ['psnr']
    """
    explanation, outer = Explanation(), core.host.explanation
    core.host.explanation = explanation
    try:
        outputs = function(*args, **kwargs)
        if "torch" in sys.modules:
            _torch.tensors.differentiate(outputs, [function, *args, *kwargs.values()])
    finally:
        core.host.explanation = outer
    return explanation
