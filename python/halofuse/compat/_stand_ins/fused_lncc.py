"""What `import fused_lncc` finds after `halofuse.compat.install()`."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("halofuse.compat.fused_lncc")
