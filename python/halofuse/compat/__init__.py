"""Drop-ins for other libraries, with their names, arguments, defaults and results."""

from halofuse.compat._install import install

__all__ = ["install"]
