"""A likely mistake gets one warning, which names the remedy; the call itself still works."""

import re
import warnings
from functools import partial

import pytest
import torch

import halofuse
from halofuse.compat import fused_ssim, gaussian_splatting
from support.images import noise, pair

# Shapes that no other test uses, since only the call that makes a plan warns.
LAST, PLANAR, VOLUMES = pair((1, 13, 17, 3)), pair((1, 3, 13, 37)), pair((1, 5, 7, 37))
LEARNED = noise((13, 37), 2).requires_grad_()
zeros = {"padding": "zeros"}

MISTAKES = {
    "channels last": (partial(halofuse.ssim, *LAST, **zeros), "ssim: .* channel_axis=-1"),
    "unbatched arrays": (
        partial(halofuse.l1_ssim_loss, *(image[0].numpy() for image in LAST), **zeros),
        "l1_ssim_loss: .* channel_axis=-1",
    ),
    "blur": (partial(halofuse.gaussian_blur, LAST[0], **zeros), "gaussian_blur: .*channel_axis=-1"),
    "psnr": (partial(halofuse.psnr, *LAST, reduction="channel"), "psnr: .*channel_axis=-1"),
    "drop-in": (partial(fused_ssim.fused_ssim, *LAST), "fused_ssim: .* permute it"),
    "sizes": (partial(halofuse.ssim3d, *VOLUMES, window=(11, 11, 11)), "three taps.* window=11;"),
    "mask": (partial(halofuse.ssim, *PLANAR, mask=LEARNED), "gets none.*pixel_weight"),
    "psnr's mask": (partial(halofuse.psnr, *PLANAR, mask=LEARNED), "psnr: mask requires"),
    "range": (
        partial(halofuse.ssim, *PLANAR, data_range=torch.ones((), requires_grad=True)),
        "data_range requires a gradient",
    ),
    "size_average": (
        partial(gaussian_splatting.ssim, PLANAR[0][0], PLANAR[1][0], size_average=False),
        'reduction="none"',
    ),
}


@pytest.mark.parametrize(("call", "remedy"), MISTAKES.values(), ids=MISTAKES)
def test_one_warning_at_the_callers_line(call, remedy):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        results = [call() for _ in range(3)]
    assert [warning.filename for warning in caught] == [__file__]
    assert re.search(remedy, str(caught[0].message))
    assert torch.as_tensor(results[0]).isfinite().all()


@pytest.mark.filterwarnings("error")
def test_what_is_meant_gets_no_warning():
    x, y = pair((1, 13, 19, 3))
    as_planes = halofuse.ssim(x, y, channel_axis=1, **zeros)
    assert as_planes != halofuse.ssim(x, y, channel_axis=-1, **zeros)
    assert halofuse.psnr(x, y) == pytest.approx(halofuse.psnr(x, y, channel_axis=-1))
    assert halofuse.ssim(*PLANAR, window=(3.0, 3.0, 3.0)) == halofuse.ssim(
        *PLANAR, window=(1, 1, 1)
    )
    with torch.no_grad():
        assert halofuse.ssim(*PLANAR, mask=LEARNED) == halofuse.ssim(*PLANAR, mask=LEARNED.detach())
    assert gaussian_splatting.ssim(*PLANAR, size_average=False).shape == (1,)


@pytest.mark.filterwarnings("ignore:ssim")
def test_a_mistake_still_compiles_whole():
    def mistaken(x, y, mask):
        return halofuse.ssim(x, y, mask=mask, window=(3, 3, 3), **zeros)

    tensors = (*pair((1, 9, 8, 3)), noise((8, 3), 2).requires_grad_())
    compiled = torch.compile(mistaken, backend="aot_eager", fullgraph=True)
    assert compiled(*tensors) == mistaken(*tensors)
