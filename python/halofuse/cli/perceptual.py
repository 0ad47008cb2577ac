"""LPIPS, through its authors' package. Nothing else in the command line needs torch."""

from __future__ import annotations

import threading
import warnings
from pathlib import Path

import numpy as np

from halofuse.cli.conventions import Recipe
from halofuse.cli.errors import PairError, UsageError, reason
from halofuse.cli.readers.picture import Pixels

_BACKBONES = {"vgg": "vgg16", "alex": "alexnet"}  # torchvision's names


class Lpips:
    """Loaded when it is made, so that whatever is missing stops the command before any work."""

    def __init__(self, network: str, recipe: Recipe) -> None:
        try:
            import lpips
            import torch
            import torchvision
        except Exception as error:  # A torchvision built for another torch raises a RuntimeError.
            raise UsageError(
                f"--lpips needs torch, torchvision and lpips ({reason(error)}); "
                f"pip install 'halofuse[lpips]'"
            ) from None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # It calls torch and torchvision in older ways.
                model = lpips.LPIPS(
                    pretrained=False, net=network, spatial=recipe.mask_mode == "hide", verbose=False
                )
        except Exception as error:
            url = torchvision.models.get_model_weights(_BACKBONES[network]).IMAGENET1K_V1.url
            place = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
            raise UsageError(
                f"--lpips {network} cannot load its weights ({reason(error)}); "
                f"download {url} to {place}"
            ) from None
        # The package's own loading of its calibration fails in torch 2.16, which takes so old a
        # file only on trust. This one was installed with the code that has just been run.
        calibration = Path(lpips.__file__).parent / "weights" / "v0.1" / f"{network}.pth"
        model.load_state_dict(torch.load(calibration, "cpu", weights_only=False), strict=False)
        has_cuda, has_metal = torch.cuda.is_available(), torch.backends.mps.is_available()
        self._device = "cuda" if has_cuda else "mps" if has_metal else "cpu"
        # By default a GPU's convolutions keep only ten bits, and its scores would not be the CPU's.
        torch.backends.cudnn.allow_tf32 = False
        self._model = model.to(self._device)
        self._scales = recipe.scales_for_lpips
        self._turn = threading.Lock()  # One pair's activations take gigabytes.

    def __call__(self, x: Pixels, y: Pixels, mask: Pixels | None) -> float:
        """Of float32 (H, W, 3) in [0, 1]. A mask darkens both, and weights the distances."""
        import torch

        images = (x, y) if mask is None else (x * mask[..., None], y * mask[..., None])
        planes = [np.array(image.transpose(2, 0, 1), np.float32, order="C") for image in images]
        try:
            with self._turn, torch.inference_mode():
                batches = (torch.from_numpy(each)[None].to(self._device) for each in planes)
                distances = self._model(*batches, normalize=self._scales)[0, 0].cpu().numpy()
        except RuntimeError as error:  # as when memory runs out
            raise PairError(f"LPIPS failed: {reason(error)}") from None
        return float(np.average(distances.astype(np.float64), weights=mask))
