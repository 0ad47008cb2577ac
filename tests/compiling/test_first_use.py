"""On Metal and AMD, an operator's first use is checked against the CPU."""

from unittest import mock

import pytest
import torch

import halofuse
import halofuse.optim  # It has a case of its own.
from halofuse import _torch
from halofuse._base import core
from halofuse._base.backends import small_cases
from halofuse._torch import first_use
from halofuse._torch.operator import Entry
from support import host, metal_executor
from support.backends import BACKENDS
from support.images import pair

needs_executor = pytest.mark.skipif(
    "metal-executor" not in [backend.name for backend in BACKENDS], reason="needs the executor"
)


@pytest.fixture
def unchecked():
    """As in a new process. The emulators take CPU tensors, so the reference must get past them."""
    on_cpu = host.host_with(cpu_tensors_on=core.Device.cpu)(first_use._on_cpu)
    with mock.patch.multiple(first_use, _passed=set(), _on_cpu=mock.Mock(side_effect=on_cpu)):
        yield first_use._on_cpu


def test_every_operator_has_a_case():
    _torch.register_all()
    values = [value for name in _torch.__all__ for value in vars(getattr(_torch, name)).values()]
    labels = {value.label for value in values if isinstance(value, Entry)}
    labels |= {name for name in torch._C._dispatch_get_all_op_names() if "halofuse::" in name}
    assert len(labels) > 20
    assert all(first_use.case_for(label) for label in labels)


@needs_executor
@pytest.mark.parametrize("case", small_cases)
def test_sound_kernels_pass_once(unchecked, case):
    with metal_executor.installed(checks_first_use=True):
        for _ in range(2):
            first_use.check(case, case, torch.zeros(1))
    unchecked.assert_called_once_with(case)


@needs_executor
@pytest.mark.parametrize("kernel", ["psnr_sum_chunk", "psnr_gradient"])
def test_a_broken_kernel_is_caught_every_time(unchecked, kernel):
    def half_of_the_threads(source):
        if f"HF_ENTRY({kernel}," in source:
            source = source.replace("int(position.x)", "int(position.x & ~1U)")
        return metal_executor.Library(source)

    images = [image[:, 1:] for image in pair((9, 14))]  # A layout that has not been planned before.
    with metal_executor.installed(half_of_the_threads, checks_first_use=True):
        for _ in range(2):
            with pytest.raises(
                RuntimeError, match="psnr: a small case on Metal differs from the CPU"
            ):
                halofuse.psnr(*images)


@needs_executor
def test_the_check_leaves_no_trace_whatever_the_callers_modes(unchecked):
    images = [image[:, 2:] for image in pair((9, 14))]
    state = torch.get_rng_state()
    with (
        metal_executor.installed(checks_first_use=True),
        torch.inference_mode(),
        torch.autocast("cpu"),
    ):
        first, second = (str(halofuse.explain(halofuse.psnr, *images)) for _ in range(2))
    unchecked.assert_called_once()
    assert first == second
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("backend", core.Device)
def test_only_metal_and_amd_are_checked_and_by_the_public_functions_case(unchecked, backend):
    with (
        mock.patch.object(torch.mps, "compile_shader", create=True),
        mock.patch.object(first_use, "backend_of", return_value=backend),
    ):
        halofuse.ms_ssim(*pair((30, 31 + backend.value)), weights=(0.5, 0.5))
    is_untried = backend.name in ("metal", "hip")
    assert unchecked.call_args_list == [mock.call("ms_ssim")] * is_untried


@pytest.mark.parametrize("trains", [False, True])
def test_steps_and_windows_by_axis_have_cases_that_the_plain_loss_is_spared(unchecked, trains):
    x, y = pair((30, 41))
    with (
        mock.patch.object(torch.mps, "compile_shader", create=True),
        mock.patch.object(first_use, "backend_of", return_value=core.Device.metal),
    ):
        halofuse.l1_ssim_loss(x.requires_grad_(trains), y)
        unchecked.assert_called_once_with("l1_ssim_loss")
        halofuse.l1_ssim_loss(x, y, color_offset=[0.1])
        halofuse.l1_ssim_loss(x, y, window=(3, 5))
    assert unchecked.call_args_list[1:] == [mock.call("ssim_after_steps"), mock.call("ssim3d")]
