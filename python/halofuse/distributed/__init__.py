"""Training across processes, on torch.distributed."""

from halofuse.distributed._active_rows import keep_rows_equal
from halofuse.distributed._lncc import lncc, lncc3d
from halofuse.distributed._ssim import l1_ssim_loss, ssim, ssim3d

__all__ = ["keep_rows_equal", "l1_ssim_loss", "lncc", "lncc3d", "ssim", "ssim3d"]
