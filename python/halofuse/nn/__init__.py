"""The operators as PyTorch modules."""

from halofuse.nn.losses import L1SSIMLoss, MSSSIMLoss, SSIMLoss

__all__ = ["L1SSIMLoss", "MSSSIMLoss", "SSIMLoss"]
