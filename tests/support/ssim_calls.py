"""Calls of the SSIM family, for Hypothesis to draw."""

import torch
from hypothesis import strategies as st

from support import reference
from support.compare import FLOAT64, IN_RANGE
from support.images import LAYOUTS, as_dtype, noise, pair

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.uint16]
odd_sizes = st.integers(1, 31).map(lambda radius: 2 * radius + 1)
windows = st.one_of(
    st.sampled_from([{}, {"window": 7}, {"window": 9, "sigma": 1.0}]),
    st.fixed_dictionaries({"window": odd_sizes, "sigma": st.none() | st.floats(0.8, 12)}),
    st.sampled_from([3, 5, 11, 19])
    .flatmap(lambda size: st.lists(st.floats(0.1, 2), min_size=size, max_size=size))
    .map(lambda taps: {"window": taps}),
)
small_windows = st.sampled_from(
    [{}, {"window": 3}, {"window": 7, "sigma": None}, {"window": [1.0, 4.0, 2.0]}]
)


@st.composite
def masks(draw, shape):
    spatial = draw(st.booleans())
    shape = shape[2:] if spatial else [draw(st.sampled_from([size, 1])) for size in shape]
    visible = noise(shape, 11) > draw(st.sampled_from([0.1, 0.5]))
    dtype = draw(st.sampled_from([torch.bool, torch.float32, torch.float16]))
    return (
        visible if dtype is torch.bool else (visible * (0.05 + 0.95 * noise(shape, 12))).to(dtype)
    )


@st.composite
def calls(draw, dtypes, windows=windows, spatial_rank=2, scales=1, most_extra=45):
    options = dict(draw(windows))
    size = len(reference.taps_of(**options))
    options["padding"] = draw(st.sampled_from(["valid", "zeros", "reflect", "replicate"]))
    options["reduction"] = draw(st.sampled_from(["mean", "image", "channel", "none"]))
    least = {"valid": size, "reflect": size // 2 + 1}.get(options["padding"], 1)
    least = (least - 1) * 2 ** (scales - 1) + 1
    sides = [least + draw(st.integers(0, most_extra)) for _ in range(spatial_rank)]
    most_channels = 5 if sides[-1] > 4 else 4  # or the shape would look channels-last
    shape = (draw(st.integers(1, 2)), draw(st.integers(1, most_channels)), *sides)
    if draw(st.booleans()):
        options["mask"] = draw(masks(shape))
    if draw(st.booleans()):
        options.update(k1=draw(st.floats(0.01, 0.1)), k2=draw(st.floats(0.03, 0.2)))

    images = [as_dtype(image, draw(st.sampled_from(dtypes))) for image in pair(shape)]
    if images[0].is_floating_point() or images[0].dtype != images[1].dtype:
        whites = {torch.iinfo(t.dtype).max for t in images if not t.is_floating_point()}
        ranges = [1.0, 2.0, 255.0]
        if whites:
            overflows = 65535 in whites and any(t.dtype is torch.float16 for t in images)
            ranges = [1.0] if overflows or len(whites) > 1 else [1.0, *map(float, whites)]
        scale = options["data_range"] = draw(st.sampled_from(ranges))
        images = [image * scale if image.is_floating_point() else image for image in images]
    x, y = (LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](image) for image in images)
    tolerance = FLOAT64 if torch.float64 in (x.dtype, y.dtype) else IN_RANGE
    return (
        x,
        y,
        {"wrt": draw(st.sampled_from(["x", "xy", "y", ""])), "tolerance": tolerance, **options},
    )


def dtypes_of(backend):
    return [torch.float32, *DTYPES] + ([] if backend.is_metal else [torch.float64])
