"""The registered operators, and the modes and kinds of tensor that lead to them."""

import contextlib
from functools import partial
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

import halofuse
from halofuse._torch.operator import Operator
from support.active_row import mask_of, operands
from support.images import LAYOUTS, pair
from support.operators import CASES, DIFFERENTIABLE, OPERATORS, Case, assert_same_step, each, step


class Recorder(TorchDispatchMode):
    """Notes the first call of each operator of ours."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "halofuse":
            self.calls.setdefault(function, args)
        return function(*args, **(kwargs or {}))


def prepared_rows(x, weight, bias, mask):
    with torch.autocast(x.device.type, torch.bfloat16):
        return halofuse.active_row_linear(x, weight, bias, halofuse.ActiveRows(mask))


def mean_and_map(x, y):
    """Each tap makes the formula slower to trace."""
    return [halofuse.lncc(x, y, window=(1, 3), reduction=kind) for kind in ("mean", "none")]


OWN_CASES = {
    "prepared": Case(prepared_rows, OPERATORS["active_row_linear"].inputs, 3),
    "lncc": Case(mean_and_map, OPERATORS["ssim"].inputs, 2),
}
CHECKED = [
    *("ssim-map", "l1_ssim_loss-extras", "psnr", "separable_filter-fixed", "gaussian_blur"),
    *("ssim_from_moments", "conv2d-depthwise", "integrated_conv-1d", "active_row_linear"),
    *("l1_ssim_loss_and_grad", "fusedssim"),
]


def calls_of(case, device):
    with Recorder() as recorder:
        step(case, case.tensors(device=device))
        with torch.no_grad():
            case(*case.tensors(device=device))
    return recorder.calls


@each({name: CASES[name] for name in CHECKED} | OWN_CASES)
def test_opcheck(device, case):
    """With gradients wanted of everything, so a backward operator's own are checked too."""

    def leaf(value):
        is_real = torch.is_tensor(value) and value.is_floating_point()
        return value.detach().requires_grad_() if is_real else value

    for operator, arguments in calls_of(case, device).items():
        torch.library.opcheck(operator, tuple(map(leaf, arguments)))


def test_opcheck_reaches_every_operator():
    halofuse.nn  # noqa: B018 - this registers them all
    cases = [*OWN_CASES.values(), *(CASES[name] for name in CHECKED)]
    checked = {operator.name() for case in cases for operator in calls_of(case, "cpu")}
    names = torch._C._dispatch_get_all_op_names()
    aliases = "conv2d_auto", "ssim", "l1_ssim_loss_and_grad_v2"
    composite = {f"halofuse::{name}" for name in aliases}
    assert checked | composite == {name for name in names if name.startswith("halofuse::")}


def described(tensors):
    """Strides along axes of one element mean nothing."""
    return [
        (
            t.shape,
            t.dtype,
            [step for step, size in zip(t.stride(), t.shape, strict=True) if size > 1],
        )
        for group in tensors
        for t in group
    ]


@each({name: case for name, case in CASES.items() if name != "conv2d-depthwise"})
def test_meta_tensors(case):
    """There, "auto" is always PyTorch's convolution."""
    assert described(step(case, case.tensors(device="meta"))) == described(
        step(case, case.tensors())
    )


@each(CASES)
def test_fake_tensors(device, case):
    tensors = case.tensors(device=device)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fakes = [mode.from_tensor(tensor) for tensor in tensors]
        inside = step(case, fakes)
    assert described(inside) == described(step(case, tensors))
    assert described([case(*fakes)]) == described(inside[:1])


def test_shapes_are_checked_without_values():
    x = torch.empty(1, 3, 20, 20, device="meta")
    with pytest.raises(ValueError, match="ssim: y must have the shape of x"):
        halofuse.ssim(x, x[..., 1:])


@each(OPERATORS)
def test_a_subclass_that_wraps_other_tensors(case):
    tensors = [t.detach() for t in case.tensors()]
    other = tensors[0].flip(-1)
    outputs = case(TwoTensor(tensors[0], other), *tensors[1:])
    assert_close([t.a for t in outputs], case(*tensors))
    assert_close([t.b for t in outputs], case(other, *tensors[1:]))


def test_a_subclass_and_a_negated_view():
    class Image(torch.Tensor):
        pass

    x, y = pair((20, 20))
    assert type(halofuse.gaussian_blur(x.as_subclass(Image))) is Image
    negated = torch.complex(x, -x).conj().imag
    assert negated.is_neg()
    assert halofuse.ssim(negated, y) == halofuse.ssim(x, y)


@each(CASES)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, Recorder], ids=["direct", "registered"])
def test_inference_mode(device, case, mode):
    expected = step(case, case.tensors(device=device))[0]
    with torch.inference_mode(), mode():
        assert_close(case(*case.tensors(device=device)), expected)


def _keep_ours(_, operator, *args, **kwargs):
    return operator.namespace == "halofuse"


CHECKPOINTS = {
    "reentrant": {"use_reentrant": True},
    "not reentrant": {"use_reentrant": False},
    "selective": {
        "use_reentrant": False,
        "context_fn": lambda: checkpoint.create_selective_checkpoint_contexts(_keep_ours),
    },
}


@each(DIFFERENTIABLE)
@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_activation_checkpointing(device, case, kind):
    if kind == "selective" and not hasattr(checkpoint, "create_selective_checkpoint_contexts"):
        pytest.skip("needs torch 2.5")

    def block(*tensors):
        return case(*(t.clone() for t in tensors))[0].sin()

    def gradients(function):
        tensors = case.tensors(device=device)
        function(*tensors).sum().backward()
        return [tensor.grad for tensor in tensors]

    assert_close(
        gradients(partial(checkpoint.checkpoint, block, **CHECKPOINTS[kind])), gradients(block)
    )


@pytest.fixture
def deterministic(monkeypatch):
    """The mode also fills new tensors with NaN, so an element that is not written shows."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@each(DIFFERENTIABLE)
def test_deterministic_mode(device, case, deterministic):
    def two_orders():
        tensors = case.tensors(1, device=device)
        sources, loss = tensors[: case.sources], case(*tensors)[0].sin().sum()
        first = torch.autograd.grad(loss, sources, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), sources)
        return step(case, tensors), first, second

    assert_close(two_orders(), two_orders(), rtol=0, atol=0)


@each(CASES)
def test_a_mode_changes_no_result(device, case):
    def observed(*tensors):
        with Recorder():
            return case(*tensors)

    assert_same_step(observed, case, case.tensors(device=device))


@each(CASES)
def test_plain_eager_calls_skip_the_dispatcher(device, case):
    """A default device is a mode too, but no reason to take the slower route."""
    tensors = case.tensors(device=device)
    with mock.patch.object(Operator, "dispatch") as dispatch, torch.device(device):
        step(case, tensors)
    assert not dispatch.called


@pytest.mark.parametrize("layout", ["interleaved", "transposed"])
@pytest.mark.parametrize(
    "name", ["ssim", "ssim-masked", "psnr", "gaussian_blur", "integrated_conv"]
)
def test_a_gradient_keeps_its_layout_through_the_dispatcher(name, layout):
    first, *others = OPERATORS[name].tensors()
    first = LAYOUTS[layout](first.detach()).requires_grad_()
    with Recorder():
        assert step(OPERATORS[name], [first, *others])[1][0].stride() == first.stride()


def test_a_registered_operator_refuses_tensors_on_two_devices():
    x, weight, _, grad_y = operands((4,), 8, 12)
    with Recorder() as recorder:
        halofuse.active_row_grad_input(grad_y, weight, mask_of(12, 5))
    ((operator, arguments),) = recorder.calls.items()
    with pytest.raises(ValueError, match="x must be on the first argument's device"):
        operator(grad_y, x.to("meta"), *arguments[2:])
