"""What every layer may use: the compiled core, checks of arguments, back ends and windows."""

from halofuse import _core as core

__all__ = ["core"]
