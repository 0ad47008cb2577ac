"""The life of the gradient that the forward pass stores."""

import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import halofuse
from support.images import noise, pair

X, Y = pair((2, 3, 20, 23))


@pytest.mark.parametrize("reduction", ["mean", "image", "channel", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_repeated_backward_passes(backend, dtype, reduction):
    x, y = (backend.put(image.to(dtype)).requires_grad_() for image in (X, Y))
    loss = halofuse.l1_ssim_loss(x, y, reduction=reduction, padding="zeros").sum()
    first = torch.autograd.grad(64 * loss, (x, y), retain_graph=True)
    kept = [gradient.clone() for gradient in first]
    second = torch.autograd.grad(-128 * loss, (x, y), retain_graph=True)
    third = torch.autograd.grad(64 * loss, (x, y))
    assert_close(first, kept, rtol=0, atol=0)
    assert_close([gradient / -2 for gradient in second], kept)
    assert_close(third, kept, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(loss, x)


def test_the_same_tensor_as_both_images(backend):
    x = backend.put(X).requires_grad_()
    halofuse.ssim(x, x).backward()
    assert not x.grad.any()


def test_an_image_changed_before_backward_is_an_error(backend):
    x = backend.put(X).requires_grad_() * 1
    loss = halofuse.ssim(x, backend.put(Y))
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
def test_gradcheck(hardware, padding):
    images = [hardware.put(image.double()).requires_grad_() for image in pair((1, 1, 6, 7))]
    options = {
        "padding": padding,
        "window": [1.0, 2.0, 4.0, 3.0, 1.0],
        "mask": hardware.put(noise((6, 7), 2)),
    }
    assert torch.autograd.gradcheck(lambda x, y: halofuse.l1_ssim_loss(x, y, **options), images)


@pytest.mark.parametrize(
    "options", [{}, {"window": 33}, {"mask": True}, {"reduction": "none"}], ids=str
)
def test_the_same_call_gives_the_same_bits(backend, options):
    shape = (1, 3, 50, 60) if backend.is_emulated else (2, 3, 300, 600)
    x, y = (backend.put(image).requires_grad_() for image in pair(shape))
    options = {**options, "mask": y.detach() if "mask" in options else None}
    threads = torch.get_num_threads()
    outcomes = []
    try:
        for count in (1, 3, 2):
            torch.set_num_threads(count)
            result = halofuse.l1_ssim_loss(x, y, padding="zeros", **options)
            outcomes.append((result, *torch.autograd.grad(result, (x, y), torch.ones_like(result))))
            assert_close(outcomes[-1], outcomes[0], rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("reduction", ["mean", "channel", "none"])
def test_no_pytorch_operator_does_any_of_the_work(backend, reduction):
    x, y = backend.put(X).requires_grad_(), backend.put(Y)
    options = {"mask": y > 0.2, "padding": "replicate", "window": 25, "reduction": reduction}
    upstream = torch.full_like(first := halofuse.l1_ssim_loss(x, y, **options), 0.3)
    torch.autograd.grad(first, x, upstream)
    with torch.autograd.profiler.profile() as profile:
        torch.autograd.grad(halofuse.l1_ssim_loss(x, y, **options), x, upstream)
    names = {event.name for event in profile.function_events}
    seen = {name.removeprefix("aten::") for name in names if name.startswith("aten::")}
    assert seen & {"empty", "empty_strided"}
    assert seen <= {"empty", "new_empty", "empty_strided", "detach"}


def test_a_gradient_that_was_handed_over_may_be_changed(backend):
    x = backend.put(X).requires_grad_()
    loss = 3 * halofuse.ssim(x, backend.put(Y))
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    kept = first.clone()
    first.zero_()
    assert_close(torch.autograd.grad(loss, x)[0], kept, rtol=0, atol=0)


def test_a_leaf_takes_the_stored_gradient_without_a_copy(hardware):
    x = hardware.put(X).requires_grad_()
    loss = halofuse.ssim(x, hardware.put(Y))
    *_, stored = (saved.data_ptr() for saved in loss.grad_fn.saved_tensors if saved is not None)
    loss.backward()
    assert x.grad.data_ptr() == stored


def test_the_stored_gradient_is_released_like_a_saved_tensor(backend):
    x, y, packed = backend.put(X).requires_grad_(), backend.put(Y), []
    expected = torch.autograd.grad(2 * halofuse.ssim(x, y), x)

    def offload(tensor):
        packed.append(weakref.ref(tensor))
        return tensor.detach().clone()

    with torch.autograd.graph.saved_tensors_hooks(offload, torch.clone):
        offloaded = halofuse.ssim(x, y)
    assert [reference() is None for reference in packed] == [False, False, True]
    for loss in (offloaded, checkpoint(halofuse.ssim, x, y, use_reentrant=False)):
        for _ in range(2):
            gradient = torch.autograd.grad(2 * loss, x, retain_graph=True)
            assert_close(gradient, expected, rtol=0, atol=0)


def test_the_node_has_the_operators_name():
    assert halofuse.ssim(X.clone().requires_grad_(), Y).grad_fn.name() == "SsimBackward"
