"""The SSIM operators' first schemas give what the public functions do."""

import torch
from torch.testing import assert_close

import halofuse
import halofuse.nn
from support.images import pair

OPS = torch.ops.halofuse
X, Y = pair((2, 3, 16, 17))
MASK, RANGE = Y > 0.2, torch.tensor(1.5)
# Zero padding, the default window, the mean, and a loss with its terms.
OPTIONS = None, 1, 11, [], 1.5, 0.01, 0.03, 0, False, 2, 0.3, None, False, True


def test_each_of_them():
    x, y = X.clone().requires_grad_(), Y.clone().requires_grad_()
    loss, *terms = halofuse.l1_ssim_loss(
        x, y, mask=MASK, data_range=RANGE, padding="zeros", ssim_weight=0.3, return_terms=True
    )
    grad_x, grad_y = torch.autograd.grad(loss, (x, y))

    outputs = OPS.ssim(x, y, MASK, RANGE, *OPTIONS)
    assert_close(outputs, (loss, *terms))
    assert_close(torch.autograd.grad(outputs[0], (x, y)), (grad_x, grad_y))
    tensors, two = (X, Y, MASK, RANGE), torch.tensor(2.0)
    assert_close(OPS.ssim_backward(two, *tensors, *OPTIONS, [1, 1]), (2 * grad_x, 2 * grad_y))
    assert_close(
        OPS.ssim_with_gradients(*tensors, *OPTIONS, [1, 1]), (loss, grad_x, grad_y, *terms)
    )
    assert_close(
        OPS.l1_ssim_loss_and_grad(*tensors, two, *OPTIONS, 1.0), (loss, 2 * grad_x, *terms)
    )
