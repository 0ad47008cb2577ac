"""A seeded sweep of the schedule that takes volumes, windows by axis and local correlation."""

import math
import random
from dataclasses import dataclass
from functools import partial

import pytest
import torch

import halofuse
from support import reference
from support.compare import BEYOND_RANGE, FLOAT64, IN_RANGE, assert_gradient, assert_matches
from support.images import LAYOUTS, fortran, noise, pair

CPU_CASES, GPU_CASES, EMULATED_CASES = 160, 40, 3


def bell(size, sigma):
    return reference.taps_of(size, sigma).tolist()


# Between them, every form that an axis can take.
WINDOWS = {
    "one tap": [1.0],
    "box of 3": [1.0] * 3,
    "box of 5": [1.0] * 5,
    "box of 9": [1.0] * 9,
    "Gaussian": bell(11, 1.5),
    "steep": bell(15, 0.8),
    "spiky": [1e-4, 1.0, 1e-6, 0.3, 0.0, 2.0, 1e-3],
    "zero centre": [1.0, 2.0, 0.0, 2.0, 1.0],
    "asymmetric": [0.5, 1.0, 3.0, 4.0, 2.0, 2.0, 1.5],
    "wide box": [1.0] * 21,
    "widest": bell(63, 9.0),
}
WINDOW_ODDS = [3, 2, 3, 5, 4, 1, 1, 0.5, 2, 1, 0.3]
LONG_SIDES = [37, 57, 70, 130, 221, 263]  # each a little more than some piece
ORDERS = [torch.Tensor.contiguous, torch.Tensor.contiguous, fortran, *LAYOUTS.values()]


def bright(x, y):
    return 9000 + x, 9000 + y


def air_and_tissue(x, y):
    """CT values: exactly flat beside a step of a thousand."""
    is_air = torch.arange(x.shape[-1]) + torch.arange(x.shape[-2])[:, None] < sum(x.shape[-2:]) // 3
    return (torch.where(is_air, -1000, 80 * image) for image in (x, y))


def hot_voxels(x, y):
    is_hot = noise(x.shape, 5) > 0.995
    return x + 9000 * is_hot, y + 7000 * is_hot


def either_sign(x, y):
    return 18000 * (x - 0.5), 18000 * (y - 0.5)


SCENES = [None, None, None, bright, air_and_tissue, hot_voxels, either_sign]
MASKS = {
    "random": lambda values: values > 0.3,
    "sparse": lambda values: values > 0.9,
    "soft": lambda values: (2 * values - 0.5).clamp(0, 1),
    "tiny": lambda values: torch.where(values > 0.2, 1e-12 ** values.flip(-1), 0),
}


@dataclass
class Case:
    formula: str
    x: torch.Tensor
    y: torch.Tensor
    wrt: str
    options: dict
    is_in_range: bool


def shape_for(draw, windows, padding, most_voxels):
    """One side is long, where that fits, and the others are little more than they must be."""
    least = [{"valid": len(w), "reflect": len(w) // 2 + 1}.get(padding, 1) for w in windows]
    sides = [side + draw.choice([0, 1, 2, 5, 11, 14]) for side in least]
    for axis in draw.sample(range(len(sides)), 2):
        longer = [*sides[:axis], max(sides[axis], draw.choice(LONG_SIDES)), *sides[axis + 1 :]]
        sides = longer if math.prod(longer) <= most_voxels else sides
    planes = draw.choice([(1, 1), (1, 3), (2, 2)]) if 4 * math.prod(sides) < most_voxels else (1, 1)
    return *planes, *sides


def case_of(seed, most_voxels, has_float64):
    draw = random.Random(seed)
    formula = ["lncc", "ssim"][seed % 2]
    padding = ["zeros", "reflect", "valid", "replicate"][seed // 2 % 4]
    windows = draw.choices(list(WINDOWS.values()), WINDOW_ODDS, k=draw.choice([2, 3, 3]))
    if all(len(taps) == 1 for taps in windows):
        windows[0] = WINDOWS["box of 9"]
    shape = shape_for(draw, windows, padding, most_voxels)
    x, y = pair(shape, seed)
    if scene := draw.choice(SCENES):
        x, y = scene(x, y)
    elif draw.random() < 0.3 and has_float64:
        x, y = x.double(), y.double()

    options = {"window": windows, "padding": padding}
    options["reduction"] = draw.choice(["mean", "channel", "none", "none"])
    options |= {"data_range": 1} if formula == "ssim" else {"squared": draw.random() < 0.6}
    if draw.random() < 0.4:
        mask = draw.choice(list(MASKS.values()))(noise((shape[0], 1, *shape[2:]), seed + 2))
        options["mask"] = draw.choice(ORDERS)(mask)
        # Beside zeros, bright images match more nearly than float32's gradient can tell.
        if formula == "lncc" and draw.random() < 0.25 and scene is not bright:
            options["mask_mode"] = "multiply"
        else:
            x, y = (torch.where(mask > 0, image, math.nan) for image in (x, y))
    if formula == "lncc" and draw.random() < 0.3:
        options["pixel_weight"] = (2 * noise((shape[0], 1, *shape[2:]), seed + 3) - 0.5).to(x.dtype)
    order = draw.choice(ORDERS)
    x, y = order(x), draw.choice([order, order, fortran])(y)
    return Case(formula, x, y, draw.choice(["x", "x", "y", "xy", "xy", ""]), options, not scene)


def result_and_gradients(function, case, put):
    """`put` gives a tensor its place and type."""
    inputs = {"x": case.x, "y": case.y} | case.options
    inputs = {name: put(v) if torch.is_tensor(v) else v for name, v in inputs.items()}
    names = [name for name in (*case.wrt, "pixel_weight") if case.wrt and name in inputs]
    leaves = [inputs[name].requires_grad_() for name in names]
    result = function(inputs.pop("x"), inputs.pop("y"), **inputs)
    upstream = 0.5 + noise((result.numel(),), 7).view(result.shape)
    return result.detach(), torch.autograd.grad(
        result, leaves, upstream.to(result)
    ) if names else ()


def ours(case, backend):
    name = case.formula + ("3d" if case.x.ndim == 5 else "")
    return result_and_gradients(getattr(halofuse, name), case, backend.put)


@pytest.mark.parametrize("seed", range(CPU_CASES))
def test_the_sweep(backend, seed):
    count = EMULATED_CASES if backend.is_emulated else GPU_CASES
    if seed >= count and not backend.name.startswith("cpu-"):
        pytest.skip("each case compiles kernels of its own")
    case = case_of(seed, 4000 if backend.is_emulated else 60000, not backend.is_metal)
    actual, gradients = ours(case, backend)
    expected, exact_gradients = result_and_gradients(
        getattr(reference, case.formula), case, lambda t: t.to(torch.float64, copy=True)
    )

    tolerance = IN_RANGE if case.is_in_range else BEYOND_RANGE
    tolerance = FLOAT64 if case.x.dtype is torch.float64 else tolerance
    limit = tolerance.map if case.options["reduction"] == "none" else tolerance.mean
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=limit)
    for gradient, exact in zip(gradients, exact_gradients, strict=True):
        assert_gradient(gradient, exact, tolerance)


@pytest.mark.parametrize("name", ["ssim3d", "lncc3d"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_no_bit_depends_on_the_threads_or_on_another_plane(name, is_masked):
    x, y = pair((2, 1, 99, 51, 18))
    x[0] = math.nan  # which a thread's next piece finds in its rings
    options = {"padding": "valid", "reduction": "image", "mask": y[1:] > 0.3 if is_masked else None}

    def last_of(images, threads):
        torch.set_num_threads(threads)
        leaf = x[-images:].requires_grad_()
        value = getattr(halofuse, name)(leaf, y[-images:], **options)[-1]
        return value, torch.autograd.grad(value, leaf)[0][-1]

    usual = torch.get_num_threads()
    try:
        alone, *others = last_of(1, 1), last_of(2, 1), last_of(2, 3)
    finally:
        torch.set_num_threads(usual)
    torch.testing.assert_close(others, [alone, alone], rtol=0, atol=0)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_scale_whose_mean_is_near_zero(backend, is_masked):
    """A volume that is nearly black has a mean near 0, which MS-SSIM sums again."""
    x, y = pair((1, 2, 12, 14, 16) if backend.is_emulated else (1, 2, 14, 104, 16))
    x[:, 0] *= 1e-5
    options = {"weights": (0.5, 0.5), "window": (3, 5, 5), "mask": y > 0.2 if is_masked else None}
    ms_ssim = partial(halofuse.ms_ssim, spatial_dims=3)
    assert_matches(backend, ms_ssim, reference.ms_ssim, x, y, reduction="channel", **options)


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "window"),
    [((1, 1, 160, 192, 224), 9), ((2, 7, 128, 128, 128), 7), ((1, 3, 1080, 1920), 9)],
    ids=str,
)
def test_every_way_to_share_out_a_gpu(cuda, shape, window):
    """Shares that end within tiles, rows of tiles, and planes that take turns in the workspace. The
    CPU, which the sweep holds to the reference, has none of those."""
    x, y = air_and_tissue(*pair(shape))
    options = {"window": window, "reduction": "channel"}
    case = Case("lncc", x, y, "x", options, False)
    actual, (gradient,) = ours(case, cuda)
    lncc = partial(halofuse.lncc, spatial_dims=x.ndim - 2)
    expected, (exact,) = result_and_gradients(lncc, case, torch.Tensor.double)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=IN_RANGE.mean)
    assert_gradient(gradient, exact)
