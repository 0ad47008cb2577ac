"""An error from a module names the module, rather than the function that it calls."""

from __future__ import annotations


def name_module_in(error: Exception, module: object, *functions: str) -> None:
    """For an `except` clause, which costs nothing until there is an error."""
    function, _, rest = str(error).partition(": ")
    if function in functions:
        error.args = (f"{type(module).__name__}: {rest}",)
