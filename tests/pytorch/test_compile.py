"""torch.compile, torch.export and torch.jit.trace, against the plain eager call."""

import contextlib
import copy
import io
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW
from support.active_row import mask_of, normal, train
from support.images import noise, pair
from support.operators import CASES, OPERATORS, Case, assert_same_step, each, step

IS_2_4 = torch.__version__ < "2.5"


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def no_recompiling():
    return torch._dynamo.config.patch(error_on_recompile=True)


def as_function(case):
    def function(*tensors):
        return case(*tensors)

    return function


class Wrapped(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def forward(self, *tensors):
        return self.case(*tensors)


@each(CASES)
def test_one_graph_serves_every_size(device, case):
    if torch.__version__ < "2.16" and case is CASES["torchmetrics-ms_ssim"]:
        pytest.skip("an earlier torch compiles its own pooling anew when a side's parity changes")
    compiled = torch.compile(as_function(case), backend="aot_eager", fullgraph=True, dynamic=True)
    # Sizes that happened to be equal in the first call would stay tied.
    assert_same_step(compiled, case, case.tensors(7, device=device))
    with no_recompiling():
        for n in (8, 11):
            assert_same_step(compiled, case, case.tensors(n, device=device))


@pytest.mark.large
def test_inductor(device):
    """All in one graph, because each compilation takes seconds. It checks the outputs' strides."""
    cases = list(OPERATORS.values())
    counts = [len(case.inputs(0)) for case in cases]

    def everything(*tensors):
        outputs, start = [], 0
        for case, count in zip(cases, counts):  # noqa: B905 - torch 2.4 cannot trace `strict`
            outputs += case(*[t.clone() for t in tensors[start : start + count]])
            start += count
        return outputs

    tensors = [tensor for case in cases for tensor in case.tensors(1, device=device)]
    assert_same_step(torch.compile(everything, fullgraph=True), everything, tensors)


def graphs_of(function, *tensors):
    """The operators of ours in the forward and backward graphs."""
    from torch._dynamo.backends.common import aot_autograd

    found = []

    def note(graph, _):
        found.append([str(n.target) for n in graph.graph.nodes if "halofuse" in str(n.target)])
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    step(torch.compile(function, backend=aot_autograd(fw_compiler=note), fullgraph=True), tensors)
    return found


def test_a_compiled_loss_is_still_one_pass():
    x, y = pair((1, 3, 20, 20))
    loss = Case(halofuse.l1_ssim_loss, None, 1)
    assert graphs_of(as_function(loss), x, y) == [["halofuse.ssim_v2.default"]]
    x.requires_grad_()
    assert graphs_of(as_function(loss), x, y) == [["halofuse.ssim_v2_with_gradients.default"], []]


@pytest.mark.parametrize(
    ("name", "is_ours"), [("conv2d-depthwise", True), ("conv2d-vendor", False)]
)
def test_a_compiled_convolution_keeps_the_rule_of_auto(name, is_ours):
    case = OPERATORS[name]
    ours = [["halofuse.conv2d.default"], ["halofuse.conv2d_backward.default"]]
    assert graphs_of(as_function(case), *case.tensors()) == (ours if is_ours else [[], []])


@pytest.mark.parametrize("name", ["ssim", "conv2d-depthwise", "active_row_linear", "psnr"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_and_autocast(device, name, dtype):
    def under_autocast(first, *others):
        with torch.autocast(device, dtype):
            return [4096 * output for output in OPERATORS[name](first.to(dtype), *others)]

    compiled = torch.compile(under_autocast, backend="aot_eager", fullgraph=True)
    tensors = OPERATORS[name].tensors(device=device)
    assert_same_step(compiled, under_autocast, tensors, torch.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["ssim-masked", "gaussian_blur", "conv2d-depthwise"])
def test_compiled_per_sample_gradients(device, name):
    first, *others = (t.detach() for t in OPERATORS[name].tensors(device=device))

    def gradients(samples):
        loss = lambda first: OPERATORS[name](first, *others)[0].square().sum()  # noqa: E731
        return torch.func.vmap(torch.func.grad(loss))(samples)

    samples = torch.stack([first, first.flip(0)])
    compiled = torch.compile(gradients, backend="aot_eager", fullgraph=True)
    assert_close(compiled(samples), gradients(samples))


def test_a_later_size_that_is_too_small_is_still_refused():
    compiled = torch.compile(halofuse.ssim, backend="aot_eager", fullgraph=True, dynamic=True)
    compiled(*pair((2, 3, 20, 21)))
    with pytest.raises(ValueError, match=r"ssim: .*valid"):
        compiled(*pair((2, 3, 8, 21)))


def test_the_first_call_of_a_process_may_be_compiled():
    program = """
        import halofuse, torch
        x = torch.rand(1, 2, 20, 20, requires_grad=True)
        loss = lambda x: halofuse.ssim(halofuse.gaussian_blur(x), x)
        compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
        compiled(x).backward()
        import colorsys
        torch._dynamo.config.error_on_recompile = True
        assert compiled(x) == loss(x)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)


@each(CASES)
@pytest.mark.parametrize("strict", [False, True])
def test_export(case, strict):
    if IS_2_4 and not case.sources:
        pytest.skip("torch 2.4 cannot export several outputs of a no_grad block")
    program = torch.export.export(Wrapped(case), tuple(case.tensors(1)), strict=strict)
    tensors = [
        t.detach().flip(-1).requires_grad_(t.requires_grad) if t.ndim else t
        for t in case.tensors(1)
    ]
    assert_same_step(program.module(), case, tensors)


def test_an_exported_model_is_saved_with_dynamic_sizes(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = halofuse.nn.Conv2d(6, 6, 5, padding=2, groups=6)
            self.integrated = halofuse.nn.IntegratedConv(3, 3)
            self.mix = ActiveRowLinear(3, 3, policy=TopRows(0.5))

        def forward(self, x):
            x = self.mix(self.integrated(self.conv(x)).movedim(1, -1)).movedim(-1, 1)
            return halofuse.ssim(halofuse.gaussian_blur(x), x, reduction="none", data_range=1)

    model, sizes = Model(), {axis: torch.export.Dim(f"n{axis}", min=16, max=999) for axis in (2, 3)}
    program = torch.export.export(model, (noise((2, 6, 20, 21), 0),), dynamic_shapes=[sizes])
    torch.export.save(program, tmp_path / "model.pt2")
    x = noise((2, 6, 33, 17), 1)
    torch.save((x, model(x)), tmp_path / "expected.pt")
    reader = """
        import torch, halofuse.nn
        x, expected = torch.load("expected.pt")
        assert torch.equal(torch.export.load("model.pt2").module()(x), expected)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(reader)], check=True, cwd=tmp_path)


@each(CASES)
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
def test_jit_trace(case):
    stored = io.BytesIO()
    torch.jit.save(torch.jit.trace(as_function(case), case.tensors(1), check_trace=False), stored)
    assert_same_step(torch.jit.load(io.BytesIO(stored.getvalue())), case, case.tensors(2))


def test_a_compiled_layer_trains_as_the_eager_one(device):
    """It is made on the CPU, and its rows change every other step."""
    eager = ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=2)).to(device)
    twin = copy.deepcopy(eager)
    train(eager, ActiveRowAdamW(eager.parameters()), range(6))
    compiled = torch.compile(twin, backend="aot_eager", fullgraph=True)
    optimiser = ActiveRowAdamW(twin.parameters())
    train(compiled, optimiser, range(1))
    # torch 2.4 ties a graph to the very tensors that a module holds.
    with contextlib.nullcontext() if IS_2_4 else no_recompiling():
        train(compiled, optimiser, range(1, 6))
    assert_close(twin.state_dict(), eager.state_dict())


@pytest.mark.parametrize("kind", ["in place", "mask", "prepared"])
def test_a_compiled_layer_updates_the_rows_of_every_backward_pass(device, kind):
    masks = [mask_of(12, 3, seed).to(device) for seed in range(3)]
    layer = ActiveRowLinear(8, 12, device=device, active=masks[0].clone())
    optimiser, before = ActiveRowAdamW(layer.parameters()), layer.weight.detach().clone()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for index, mask in enumerate(masks):
        if kind == "in place":
            layer.active.copy_(mask)
        else:
            layer.active = mask if kind == "mask" else halofuse.ActiveRows(mask)
        y = compiled(normal((4, 8), index).to(device))
        if index < 2:
            y.square().sum().backward()
    optimiser.step()
    assert torch.equal((layer.weight != before).any(1), masks[0] | masks[1])
