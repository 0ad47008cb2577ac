"""An exported program that holds each operator which a forward pass can reach.

The file comes from running this one with the operators' schemas as 0.1.0 has them.
"""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import halofuse
import halofuse.nn
from halofuse.compat import fused_ssim

FILE = Path(__file__).parent / "0.1.0" / "operators.pt2"
WRITER = "2.16"


class Everything(torch.nn.Module):
    def forward(self, x, y, span):
        plane, taps = x[0, 0], x[0, 0, 0, :3]
        options = {"window": 5, "data_range": span, "mask": y[0, 0], "mask_mode": "multiply"}
        extras = {"adjusted": 0.9 * x, "return_terms": True, "return_map": True}
        kernels = x[0, :, None, :3, :3]
        return (
            *halofuse.l1_ssim_loss(x, y, pixel_weight=plane, **options, **extras),
            *halofuse.l1_ssim_loss_and_grad(x, y, scale=span, **options, **extras),
            *halofuse.l1_ssim_loss_and_grad(x, y, scale=3.0, padding="zeros"),
            *fused_ssim.fusedssim(1e-4, 9e-4, x, y),
            halofuse.ms_ssim(x, y, weights=(0.4, 0.6), window=3),
            halofuse.psnr(x, y, reduction="channel", data_range=span),
            halofuse.separable_filter(x, taps, (1.0, 2.0, 1.0), padding="valid"),
            halofuse.ssim_from_moments(x, y, x * x + 1, x * y, y * y, y + 1, 1e-4, 9e-4),
            halofuse.conv2d(x, kernels, padding="same", groups=2, backend="native"),
            halofuse.integrated_conv(x, kernels[0], kernels[1]),
        )


def inputs():
    x = torch.linspace(0, 40, 2 * 2 * 12 * 13).sin().abs().view(2, 2, 12, 13)
    return x, x.flip(0), torch.tensor(1.5)


def step(module):
    x, *others = inputs()
    outputs = module(x.requires_grad_(), *others)
    return outputs, torch.autograd.grad(sum(t.sum() for t in outputs if t.requires_grad), x)


@pytest.mark.skipif(torch.__version__ < WRITER, reason="no earlier torch reads that format")
def test_it_computes_what_the_functions_do():
    program = torch.export.load(FILE)
    for name in ("ssim_v2", "l1_ssim_loss_and_grad_v2", "ssim_with_derivatives"):
        assert f"halofuse.{name}." in program.graph_module.print_readable(print_output=False)
    assert_close(step(program.module()), step(Everything()))


@pytest.mark.skipif(torch.__version__ < "2.5", reason="it cannot export the raw-kernel drop-ins")
def test_a_new_export_does_too():
    program = torch.export.export(Everything(), inputs())
    assert_close(step(program.module()), step(Everything()))


if __name__ == "__main__":
    exported = torch.export.export(Everything(), inputs())
    for module in exported.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds the paths of this checkout.
    exported.example_inputs = None
    torch.export.save(exported, FILE)
