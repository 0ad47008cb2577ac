"""Both exporters write standard operators, which onnxruntime evaluates to our results."""

import onnx
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from halofuse import nn
from support.images import noise
from support.models import MODELS

HAS_DYNAMO = torch.__version__ >= "2.6"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
EXPORTERS = [
    "torchscript",
    pytest.param("dynamo", marks=pytest.mark.skipif(not HAS_DYNAMO, reason="torch is too old")),
]


def exported(model, x, exporter, path, free_axes=()):
    """The file's operators, and a function that runs it."""
    if exporter == "torchscript":
        options = {"dynamo": False} if HAS_DYNAMO else {}
        options["dynamic_axes"] = {"x": {axis: f"size{axis}" for axis in free_axes}}
    else:
        sizes = dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)
        options = {"dynamo": True, "verbose": False, "dynamic_shapes": [sizes] if sizes else None}
    torch.onnx.export(model, (x,), str(path), input_names=["x"], **options)
    nodes = onnx.load(path).graph.node
    assert {node.domain for node in nodes} == {""}
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return (
        [node.op_type for node in nodes],
        lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0]),
    )


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("kind", ["auto", "native", "others"])
def test_a_model_runs_at_other_sizes(tmp_path, exporter, kind):
    model, x = MODELS[kind]().eval(), noise((2, 3, 20, 21), 0)
    model(x)  # What eager mode remembers must not get in the way.
    operators, run = exported(model, x, exporter, tmp_path / "model.onnx", (0, 2, 3))
    assert operators.count("Conv") == (3 if kind == "others" else 4)
    for image in (x, noise((3, 3, 33, 17), 1)):
        assert_close(run(image), model(image).detach())


class Blurs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        paddings = ("valid", "zeros", "reflect", "replicate")
        self.planar = torch.nn.ModuleList(nn.GaussianBlur(1.0, (3, 5), padding=p) for p in paddings)
        self.interleaved = nn.GaussianBlur((0.5, 0.8), channel_axis=-1)
        self.volumes = nn.GaussianBlur((0.5, 0.8, 1.0), (3, 5, 3), spatial_dims=3)

    def forward(self, x):
        images = [blur(x) for blur in self.planar] + [self.interleaved(x.permute(0, 2, 3, 1))]
        images += [self.planar[2](part) for part in (x[0], x[0, 0], x[..., :2], x[..., :1, :])]
        images += [self.planar[2]((255 * x).to(torch.uint8)) / 255, self.volumes(x)]
        return torch.cat([image.flatten() for image in images])


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_every_kind_of_blur(tmp_path, exporter):
    model, x = Blurs().eval(), noise((2, 3, 9, 11), 0)
    assert_close(exported(model, x, exporter, tmp_path / "blur.onnx")[1](x), model(x))


@pytest.mark.skipif(not HAS_DYNAMO, reason="torch is too old")
def test_a_program_that_was_exported_first(tmp_path):
    model = torch.nn.Sequential(nn.GaussianBlur(), MODELS["native"]()).eval()
    x = noise((2, 3, 20, 21), 0)
    program = torch.export.export(model, (x,))
    assert "halofuse.conv2d" in program.graph_module.code
    assert_close(exported(program, x, "dynamo", tmp_path / "model.onnx")[1](x), model(x).detach())
