"""The hot cases get the kernels that were tuned for them, and the others are told why not."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse.compat.fused_ssim import fused_ssim, fusedssim
from support.active_row import mask_of, operands
from support.images import LAYOUTS, as_dtype, noise, pair

X, Y = pair((1, 3, 22, 240))  # Narrower planar images share a strip, as interleaved ones do.
loss = partial(halofuse.l1_ssim_loss, padding="zeros")
depthwise = partial(halofuse.conv2d, padding=3, groups=3, backend="native")
KERNEL = noise((3, 1, 7, 7), 3)
HELPERS = {"ssim_survey_mask", "ssim_total_mask", "ssim_finish", "rescale"}
HELPERS |= {"ssim_exact", "ssim_exact_general"}  # which find nothing to do


def masked(x, y, mask):
    return loss(x, y, mask=mask)


def rows(x, weight, bias, mask):
    return halofuse.active_row_linear(x, weight, bias, mask, exact_input_grad=False)


# A call, whose first tensor gets a gradient; and its kernels on the CPU and on CUDA.
SSIM = ["ssim_rows"], ["ssim_strip"]
HOT = {
    "ssim": (halofuse.ssim, (X, Y), *SSIM),
    "loss": (loss, (X, Y), *SSIM),
    "loss and gradient": (halofuse.l1_ssim_loss_and_grad, (X, Y), *SSIM),
    "drop-in": (fused_ssim, (X, Y), *SSIM),
    "interleaved": (loss, tuple(map(LAYOUTS["interleaved"], (X, Y))), *SSIM),
    "uint8 target": (loss, (X, as_dtype(Y, torch.uint8)), *SSIM),
    "bfloat16": (loss, (X.bfloat16(), Y.bfloat16()), *SSIM),
    "masked": (masked, (X, Y, Y[0, 0] > 0.2), *SSIM),
    "ms_ssim": (partial(halofuse.ms_ssim, weights=(0.5, 0.5)), (X, Y), *SSIM),
    "blur": (halofuse.gaussian_blur, (X,), ["filter_rows"], ["filter_tuned_tile"]),
    "depthwise": (
        lambda weight, x: depthwise(x, weight),
        (KERNEL, X),
        ["conv_stencil"],
        ["conv_tiled_filter", "conv_tiled_correlation"],
    ),
    "active rows": (
        rows,
        (*operands((16,), 32, 24)[:3], mask_of(24, 9)),
        ["active_row_product"],
        ["active_row_tuned_product"],
    ),
}


def account_of(backend, function, first, *others):
    return halofuse.explain(
        function, backend.put(first).requires_grad_(), *map(backend.put, others)
    )


@pytest.mark.parametrize(("function", "tensors", "on_cpu", "on_cuda"), HOT.values(), ids=HOT)
def test_a_hot_case_gets_its_tuned_kernel(tuned, function, tensors, on_cpu, on_cuda):
    account = account_of(tuned, function, *tensors)
    if tuned.name == "cuda-general":
        assert not any(map(account.ran, on_cuda))
        assert "force the general kernels" in str(account)
    else:
        assert all(map(account.ran, on_cpu if tuned.name.startswith("cpu") else on_cuda)), account


def main_kernels(account):
    """Each one's name, and the words of its configuration."""
    choices = (c for c in account.choices if c.ran and c.kernel not in HELPERS)
    return [(choice.kernel, set(choice.configuration.split())) for choice in choices]


@pytest.mark.parametrize(
    ("options", "passes", "tuned_on_cuda"),
    [
        ({"reduction": "none"}, 2, True),
        ({"reduction": "none", "window": 3, "padding": "reflect"}, 2, True),
        ({"reduction": "none", "pixel_weight": Y[:, 0]}, 2, True),
        ({"window": 5}, 1, True),
        ({"window": 25}, 1, False),
        ({"padding": "replicate"}, 1, False),
        ({"pixel_weight": Y[:, 0], "window": 7}, 1, True),
        ({"adjusted": 0.9 * X, "window": 9}, 1, False),
        ({"return_map": True}, 1, False),
        ({"mask": Y[0, 0], "mask_mode": "multiply", "window": 5}, 1, True),
        ({"mask": Y[0, 0], "pixel_weight": Y}, 1, False),
        ({"adjusted": 0.9 * X, "adjust_luminance": True}, 1, False),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else str(value),
)
def test_no_common_option_falls_back_on_tiles(backend, options, passes, tuned_on_cuda):
    placed = {k: backend.put(v) if torch.is_tensor(v) else v for k, v in options.items()}
    kernels = main_kernels(account_of(backend, partial(loss, **placed), X, Y))
    if backend.name.startswith("cpu"):
        assert kernels == [("ssim_rows", set())] * passes
        return
    expected = ["ssim_stream"] * passes
    if tuned_on_cuda and backend.name in ("cuda-tuned", "cuda-emulated"):
        expected[-1] = "ssim_strip"
    assert [name for name, _ in kernels] == expected
    assert all(f"radius={options.get('window', 11) // 2}" in words for _, words in kernels)


def test_a_kernel_is_compiled_for_its_types_and_padding(backend):
    call = partial(loss, padding="reflect")
    account = account_of(backend, call, X.half(), as_dtype(Y, torch.uint8))
    [(_, words)] = main_kernels(account)
    known = {"radius=5", "x=float16", "y=uint8", "border=reflect"}
    assert (known <= words) != backend.name.startswith("cpu")
    assert all(word in str(account) for word in words)


@pytest.mark.parametrize("extra", [None, "pixel_weight", "mask"])
def test_masks_and_weights_keep_a_volume_on_its_schedule(backend, extra):
    x, y = pair((1, 1, 12, 13, 14))
    options = {extra: backend.put(y)} if extra else {}
    kernels = main_kernels(account_of(backend, partial(halofuse.lncc3d, **options), x, y))
    on_gpus = ["volume_windows", "volume_gradients"]
    assert [name for name, _ in kernels] == (
        ["lncc_slices"] if backend.name.startswith("cpu") else on_gpus
    )
    profile = "deep=searched" if extra == "mask" else "deep=box"
    assert all((profile in words) != backend.name.startswith("cpu") for _, words in kernels)


def test_a_gpu_writes_fused_ssim_s_partials_with_the_map(backend):
    kernels = main_kernels(account_of(backend, partial(fusedssim, 1e-4, 9e-4), X, Y))
    is_one_pass = len(kernels) == 1 and "output=derivatives" in kernels[0][1]
    assert is_one_pass != backend.name.startswith("cpu")


def test_the_cpu_names_its_instruction_set(hardware):
    place = {"cpu": hardware.name.removeprefix("cpu-"), "cuda": "CUDA", "mps": "Metal"}
    choices = account_of(hardware, halofuse.psnr, X, Y).choices
    assert {choice.detail.split(",")[0] for choice in choices} == {place[hardware.device]}


def test_the_backward_pass_is_listed_and_leaves_nothing(backend):
    x, y = backend.put(X).requires_grad_(), backend.put(Y)
    assert halofuse.explain(lambda x, y: 2 * loss(x, y), x, y=y).ran("rescale")
    assert not halofuse.explain(halofuse.l1_ssim_loss_and_grad, x, y, scale=2).ran("rescale")
    assert x.grad is None


def test_a_module_s_parameters_get_their_backward_pass():
    layer = halofuse.nn.Conv2d(3, 3, 7, groups=3)
    kernels = [choice.kernel for choice in halofuse.explain(layer, X).choices]
    assert kernels.count("conv_stencil") == 2
    assert layer.weight.grad is None


def test_a_kernel_that_stands_aside_says_what_it_needs(backend):
    strided = account_of(backend, partial(depthwise, stride=2), X, KERNEL)
    assert "stood aside  conv_stencil: needs one kernel" in str(strided)
    assert strided.ran("conv_channelwise_filter")
    assert not strided.ran("conv_stencil")
    if backend.name in ("cuda-tuned", "cuda-emulated"):
        wide = account_of(backend, partial(loss, window=33), X, Y)
        assert "stood aside  ssim_strip: needs " in str(wide)


def test_auto_says_why_it_chose_pytorch_every_time():
    small = partial(halofuse.conv2d, X, KERNEL[..., :2, :2], groups=3)
    for _ in range(2):
        assert str(halofuse.explain(small)).splitlines() == [
            "stood aside  conv2d: to beat PyTorch it needs at least 3 x 3 taps",
            "ran          torch.conv2d: PyTorch",
        ]


def test_arrays_and_calls_with_no_kernel():
    assert halofuse.explain(halofuse.ssim, X.numpy(), Y.numpy()).ran("ssim_rows")
    assert str(halofuse.explain(torch.add, X, Y)) == "no kernel of halofuse ran"


def test_recording_ends_with_the_call_even_if_that_fails():
    first = halofuse.explain(halofuse.psnr, X, Y)
    count = len(first.choices)
    with pytest.raises(ValueError, match="psnr: y must"):
        halofuse.explain(halofuse.psnr, X, Y[0])
    assert_close(halofuse.psnr(X, Y), halofuse.psnr(Y, X))
    assert len(first.choices) == count
    assert halofuse._core.host.explanation is None
