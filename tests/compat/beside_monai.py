"""Compares the drop-ins with MONAI, from the folder that is named; then installs them in it."""

import copy
import importlib
import inspect
import sys

import torch

import halofuse
import halofuse.compat

sys.path.append(sys.argv[1])
if not hasattr(torch.jit, "interface"):  # One of MONAI's networks still asks for it.
    torch.jit.interface = lambda interface: interface
monai = importlib.import_module("monai")
drop_ins = importlib.import_module("halofuse.compat.monai")

torch.manual_seed(0)
x = monai.data.MetaTensor(torch.rand(2, 2, 17, 18, 19))
y = 0.7 * x + 0.3 * torch.rand(x.shape)
Correlation = monai.losses.LocalNormalizedCrossCorrelationLoss
CASES = [
    (Correlation, {"reduction": monai.utils.LossReduction.NONE, "smooth_dr": 2}),
    (Correlation, {"kernel_size": 7, "kernel_type": "triangular", "smooth_nr": 1e-4}),
    (Correlation, {"kernel_size": 5, "kernel_type": "gaussian", "reduction": "sum"}),
    (monai.losses.SSIMLoss, {"spatial_dims": 3, "win_size": (3, 4, 5)}),
    (monai.metrics.SSIMMetric, {"spatial_dims": 3, "win_size": 3, "kernel_type": "uniform"}),
    (monai.metrics.MultiScaleSSIMMetric, {"spatial_dims": 3, "kernel_size": 3, "weights": (1, 2)}),
]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=2e-5)


def defaults(kind):
    return [(p.name, p.default) for p in inspect.signature(kind).parameters.values()]


originals = []
for kind, options in CASES:
    drop_in = getattr(drop_ins, kind.__name__)
    assert defaults(drop_in) == defaults(kind)
    theirs, ours = kind(**options), drop_in(**options)
    assert [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)] == []
    originals.append((copy.deepcopy(theirs), expected := theirs(x, y)))
    assert_close(ours(x, y), expected)
    if isinstance(theirs, monai.metrics.Cumulative):
        assert isinstance(ours, monai.metrics.CumulativeIterationMetric)
        assert_close(ours.aggregate(), theirs.aggregate())

too_wide, line = Correlation(1, 65), torch.rand(2, 1, 1, 80)
wide_loss = too_wide(*line)
halofuse.compat.install()
for theirs, expected in originals:
    assert any(name in str(halofuse.explain(theirs, x, y)) for name in ("lncc", "ssim"))
    assert_close(theirs(x, y), expected)
assert too_wide(*line) == wide_loss
