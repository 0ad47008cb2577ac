"""The operators as PyTorch modules.

Importing this also registers `torch.ops.halofuse`, which a saved program needs in order to load.
"""

from halofuse import _torch
from halofuse.nn.active_row import ActiveRowLinear
from halofuse.nn.blur import GaussianBlur
from halofuse.nn.conv import Conv2d, IntegratedConv, convert
from halofuse.nn.losses import L1SSIMLoss, LNCCLoss, MSSSIMLoss, SSIMLoss
from halofuse.nn.row_policy import TopRows

__all__ = [
    "ActiveRowLinear",
    "Conv2d",
    "GaussianBlur",
    "IntegratedConv",
    "L1SSIMLoss",
    "LNCCLoss",
    "MSSSIMLoss",
    "SSIMLoss",
    "TopRows",
    "convert",
]

_torch.register_all()
