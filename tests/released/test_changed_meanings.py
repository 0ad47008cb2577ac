"""What 0.1.0 stored with arguments that now mean something else, or are refused.

The files come from running this one with that release installed.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse import nn

FOLDER = Path(__file__).parent / "0.1.0"


def features():
    """Many channels of few pixels, as deep within a network."""
    return torch.linspace(0, 40, 2 * 6 * 4 * 4).sin().abs().view(2, 6, 4, 4)


def step(module):
    x = features().requires_grad_()
    output = module(x, features().flip(0)) if "Loss" in type(module).__name__ else module(x)
    return output.detach(), torch.autograd.grad(output.square().sum(), x)[0]


def with_a_learned_range():
    return nn.SSIMLoss(data_range=torch.nn.Parameter(torch.tensor(2.0)))


@pytest.fixture(scope="module")
def stored():
    return torch.load(FOLDER / "changed.pt", weights_only=False)


def test_pickled_modules_compute_what_they_did(stored):
    assert len(stored["modules"]) == 7
    for module, expected in zip(stored["modules"], stored["steps"], strict=True):
        assert_close(step(module), expected)


def test_a_pickled_loss_keeps_its_default_range_whatever_the_values(stored):
    loss, options = stored["modules"][0], {"window": (1.0, 2.0, 1.0), "channel_axis": 1}
    x, y = features(), features().flip(0)
    for pair, span in (((2 * x - 1, 2 * y - 1), 1), (((255 * x).byte(), (255 * y).byte()), 255)):
        assert loss(*pair) == nn.SSIMLoss(data_range=span, **options)(*pair)
    assert loss(x, y, data_range=2) == nn.SSIMLoss(data_range=2, **options)(x, y)


def test_a_pickled_multiscale_loss_keeps_the_published_definition_when_saved_again(stored):
    loss, x = pickle.loads(pickle.dumps(stored["modules"][2])), features()
    assert loss(x, 1 - x) == 1
    assert nn.MSSSIMLoss(**loss.options)(x, 1 - x) > 1


def test_an_assignment_that_had_no_effect_is_gone(stored):
    assert stored["modules"][1].ssim_weight == 0.2


def test_a_state_dict_without_the_learned_range(stored):
    loss = with_a_learned_range()
    loss.load_state_dict(stored["state"])
    assert loss.data_range == 2
    newer = loss.state_dict()
    del newer["data_range"]
    with pytest.raises(RuntimeError, match="data_range"):
        loss.load_state_dict(newer)


def test_an_exported_program_computes_what_it_did(stored):
    if torch.__version__ < (writer := stored["torch"].split("+")[0]):
        pytest.skip(f"torch {writer} wrote it, and no earlier one reads that format")
    assert_close(step(torch.export.load(FOLDER / "changed.pt2").module()), stored["program"])


def record():
    class Program(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = nn.ActiveRowLinear(4, 4, active=torch.tensor([True, False, True, False]))
            self.logits = torch.nn.Parameter(torch.randn(4, 4))

        def forward(self, x):
            y = halofuse.gaussian_blur(self.rows(x)).sigmoid()
            return halofuse.ssim(x, y, window=(1, 2, 1), mask=self.logits.sigmoid())

    torch.manual_seed(0)
    modules = [
        nn.SSIMLoss(window=(1, 2, 1)),
        nn.L1SSIMLoss(window=[3, 3, 3], spatial_dims=3),
        nn.MSSSIMLoss([0.4, 0.6], window=np.array([1, 4, 2]), padding="zeros"),
        nn.SSIMLoss(window=torch.tensor([1, 2, 1]), channel_axis=-1),
        nn.GaussianBlur(0.7),
        nn.ActiveRowLinear(4, 5, policy=nn.TopRows(0.4)),
        nn.ActiveRowLinear(4, 5, policy=nn.TopRows(0.4), exact_input_grad=True),
    ]
    modules[1].ssim_weight = 0.8
    program = torch.export.export(Program(), (features(),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of this checkout.
    program.example_inputs = None
    torch.export.save(program, FOLDER / "changed.pt2")
    stored = {
        "torch": str(torch.__version__),
        "modules": modules,
        "steps": [step(module) for module in modules],
        "state": with_a_learned_range().state_dict(),
        "program": step(program.module()),
    }
    torch.save(stored, FOLDER / "changed.pt")


if __name__ == "__main__":
    record()
