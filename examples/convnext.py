"""Convert a torchvision ConvNeXt, check that nothing changed, and time its training step.

python examples/convnext.py [--bfloat16] [--channels-last] [--batch 64] [--size 224]
"""

from __future__ import annotations

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import torch
import torchvision
from torch import Tensor
from torch.nn import functional as F

import halofuse.nn


def disagreement(
    before: torch.nn.Module, after: torch.nn.Module, images: Tensor, labels: Tensor
) -> tuple[float, float]:
    """The relative error of the output, and the largest of any parameter's gradient."""
    results = []
    for model in (before, after):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            output = model(images)
            gradients = torch.autograd.grad(F.cross_entropy(output, labels), [*model.parameters()])
        results.append([output.detach(), *gradients])
    errors = torch.stack([(a - b).norm() / a.norm() for a, b in zip(*results, strict=True)])
    return errors[0].item(), errors[1:].max().item()


def timed_step(
    model: torch.nn.Module, images: Tensor, labels: Tensor, bfloat16: bool
) -> Callable[[], float]:
    """A function that runs forward, backward and AdamW, and returns the milliseconds that took."""
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> float:
        start = time.perf_counter()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if images.is_cuda:
            torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start)

    return step


def main() -> None:
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    parser.add_argument("--batch", type=int, help="64 on a GPU and 2 on the CPU by default")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--bfloat16", action="store_true", help="time the step under autocast")
    parser.add_argument("--channels-last", action="store_true")
    arguments = parser.parse_args()
    batch = arguments.batch or (64 if arguments.device == "cuda" else 2)
    layout = torch.channels_last if arguments.channels_last else torch.contiguous_format

    torch.manual_seed(0)
    with torch.device(arguments.device):
        # The default layer scale, 1e-6, would hide a wrong convolution from the check.
        before = torchvision.models.convnext_tiny(stochastic_depth_prob=0.0, layer_scale=0.5)
        images = torch.randn(batch, 3, arguments.size, arguments.size).to(memory_format=layout)
        labels = torch.randint(1000, (batch,))
    before = before.to(memory_format=layout)

    after = halofuse.nn.convert(copy.deepcopy(before))

    converted = sum(isinstance(layer, halofuse.nn.Conv2d) for layer in after.modules())
    # "auto" might hand a batch of two back to PyTorch, and the check would then show nothing.
    checked = halofuse.nn.convert(copy.deepcopy(before), backend="native")
    output_error, gradient_error = disagreement(before, checked, images[:2], labels[:2])
    print(f"Converted {converted} depthwise layers of ConvNeXt-T.")
    print(f"Relative error in float32: output {output_error:.1e}, gradients {gradient_error:.1e}")
    if not (output_error < 1e-4 and gradient_error < 1e-4):
        raise SystemExit("The converted model disagrees with the original.")

    steps = [timed_step(model, images, labels, arguments.bfloat16) for model in (before, after)]
    warm_up = 2
    rounds = [[step() for step in steps] for _ in range(warm_up + arguments.steps)][warm_up:]
    old, new = (statistics.median(times) for times in zip(*rounds, strict=True))
    hardware = torch.cuda.get_device_name() if images.is_cuda else "the CPU"
    print(
        f"A training step on {hardware}: {old:.1f} ms before, {new:.1f} ms after ({old / new:.2f}×)"
    )


if __name__ == "__main__":
    main()
