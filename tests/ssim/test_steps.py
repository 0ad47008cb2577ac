"""From a renderer's output to the loss in one call, against the same steps composed in float64.

Each configuration costs an emulator a compile, so the wide sweeps are for real hardware.
"""

import math

import pytest
import torch
from torch.testing import assert_close

import halofuse
from support import reference
from support.compare import BEYOND_RANGE, assert_matches
from support.images import LAYOUTS, as_dtype, noise, pair
from support.scenes import patchwork
from support.spans import SOURCES, assert_span, clamped, every_step, mixing, opacity

SHAPE = (2, 3, 19, 23)
PLANE = (2, 1, 19, 23)
X, Y = pair(SHAPE)
OVERSHOOTING = 1.5 * X - 0.25
ALPHA, MASK = opacity(PLANE, 2), opacity(PLANE, 6)


def known_values():
    x, u = noise((1, 3, 32, 32), 0), noise((1, 3, 32, 32), 1)
    y, a, m = 0.8 * x + 0.2 * u, u[:, :1], (torch.arange(32) < 16).float().expand(32, 32)
    over = {"x": a * x, "alpha": a, "background": [0.2, 0.5, 0.9]}
    matrix = [[0.9, 0.1, 0], [0, 1, 0], [0.2, 0, 0.7]]
    cases = {
        0.1327135: {"x": 1.5 * x - 0.25, "clamp": True},
        0.1714169: over,
        0.0324669: over | {"target_alpha": a},
        0.0684396: {"color_matrix": matrix, "color_offset": [0, 0.05, 0]},
        0.3367200: {"mask": m, "mask_mode": "render"},
        0.0582523: {"mask": m, "mask_mode": "select"},
        0.0137673: {"pixel_loss": "l2"},
        0.0618939: {"pixel_loss": "charbonnier"},
    }
    return {value: {"x": x, "y": y, "padding": "zeros"} | given for value, given in cases.items()}


def placed(backend, given):
    return {k: backend.put(v) if torch.is_tensor(v) else v for k, v in given.items()}


@pytest.mark.parametrize("value", known_values())
def test_known_values(hardware, value):
    loss = halofuse.l1_ssim_loss(**placed(hardware, known_values()[value]))
    assert loss.item() == pytest.approx(value, abs=1e-6)


def over(alpha=ALPHA, background=0.7, name="alpha"):
    return {name: alpha, "background": background}


ALONE = {
    "clamp": {"x": OVERSHOOTING, "clamp": True},
    "clamp to a range": {"x": 255 * OVERSHOOTING, "y": 255 * Y, "data_range": 255, "clamp": True},
    "clamp to each range": {
        "x": OVERSHOOTING,
        "data_range": torch.tensor([0.75, 1]),
        "clamp": True,
    },
    "clamp to bounds": {"clamp": (0.25, 0.75)},
    "clamp from below": {"x": OVERSHOOTING, "clamp": (0, math.inf)},
    "clamp from above": {"x": OVERSHOOTING, "clamp": [-math.inf, 0.5]},
    "clamp bytes": {
        "x": as_dtype(X, torch.uint8),
        "y": as_dtype(Y, torch.uint8),
        "clamp": (30, 200),
    },
    **{
        f"{name} of {shape}": over(opacity(shape, 2), name=name)
        for name in ("alpha", "target_alpha")
        for shape in (PLANE, SHAPE, (19, 23), (2, 19, 23), (1, 3, 19, 23), (2, 1, 1, 23))
    },
    **{
        f"{name} in {dtype}": over(as_dtype(ALPHA, dtype), name=name)
        for name in ("alpha", "target_alpha")
        for dtype in (torch.uint8, torch.uint16, torch.float16, torch.bfloat16)
    },
    "alphas of bool": over(ALPHA > 0.3) | {"target_alpha": ALPHA > 0.5},
    "a listed background": over(background=[0.2, 0.5, 0.9]),
    **{
        f"a background of {shape} under {name}": over(
            background=noise((*shape, 1), 4)[..., 0], name=name
        )
        for name in ("alpha", "target_alpha")
        for shape in ((), (3,), (2, 3), (1, 3), SHAPE, SHAPE[1:], PLANE, (1, 3, 1, 23))
    },
    "a background in the range's units": over(background=200 * noise((3,), 4))
    | {"x": 255 * X, "y": as_dtype(Y, torch.uint8), "target_alpha": MASK, "data_range": 255},
    "a matrix": {"color_matrix": mixing(3, 3)},
    "a matrix for each image": {"color_matrix": mixing(2, 3, 3)},
    "a part of a matrix": {"color_matrix": mixing(4, 4)[:3, :3].T},
    "a half-precision matrix": {"color_matrix": mixing(3, 3).half()},
    "a listed matrix": {"color_matrix": mixing(3, 3).tolist()},
    "a matrix after an alpha for each channel": over(opacity(SHAPE, 2), noise((3,), 4))
    | {"color_matrix": mixing(3, 3)},
    "an offset": {"color_offset": 0.1 * noise((3,), 5)},
    "an offset for each image": {"color_offset": 0.1 * noise((2, 3), 5)},
    "a listed offset": {"color_offset": (0, 0.05, -0.1)},
    "an offset in the range's units": {
        **{"x": 255 * X, "y": 255 * Y, "data_range": 255},
        "color_offset": 20 * noise((3,), 5),
    },
    "render": {"mask": MASK, "mask_mode": "render"},
    "select": {"mask": MASK > 0.3, "mask_mode": "select"},
    "select by weights": {"mask": MASK, "mask_mode": "select"},
    "select in each channel": {"mask": opacity(SHAPE, 6), "mask_mode": "select"},
    "select from one image": {
        "mask": MASK * torch.eye(2)[0].view(2, 1, 1, 1),
        "mask_mode": "select",
    },
    "l2": {"pixel_loss": "l2"},
    "charbonnier": {"pixel_loss": "charbonnier"},
    "charbonnier of a range": {
        **{"x": 255 * X, "y": 255 * Y, "data_range": 255},
        **{"pixel_loss": "charbonnier", "pixel_eps": 0.05},
    },
    "multiscale": {"multiscale": (0.4, 0.6), "ssim_weight": 0.84},
}


@pytest.mark.parametrize("name", ALONE)
def test_a_step_alone(hardware, name):
    given = {"x": X, "y": Y, "padding": "zeros"} | ALONE[name]
    assert_span(hardware, given)
    assert_span(hardware, given | {"reduction": "image"}, wrt=SOURCES, channels_last=True)


def test_the_default_scales(hardware):
    x, y = pair((1, 1, 161, 170))
    assert_span(hardware, {"x": x, "y": y, "multiscale": True})


def rgba_span(shape):
    """As splatfacto has it: each image's channels lie together, and the target is bytes."""
    given = every_step(shape)
    rgba = as_dtype(torch.cat([given["y"], given["target_alpha"]], 1), torch.uint8)
    rgba, x = LAYOUTS["interleaved"](rgba), LAYOUTS["interleaved"](given["x"])
    layers = {name: given[name] for name in ("alpha", "background", "clamp")}
    return layers | {"x": x, "y": rgba[:, :3], "target_alpha": rgba[:, 3:]}


def spans(shape):
    """Those that trainers write. Wider than one strip, they take a GPU's usual kernels."""
    (x, y), given = pair(shape), every_step(shape)
    mask = opacity((shape[0], 1, *shape[2:]), 6)
    masked = {"x": 1.5 * x - 0.25, "y": y, "clamp": True, "mask": mask, "mask_mode": "render"}
    colours = {name: given[name] for name in ("color_matrix", "color_offset")}
    bytes_ = LAYOUTS["interleaved"](as_dtype(y, torch.uint8))
    return {
        "exposure": masked | colours | {"padding": "zeros"},
        "rgba": rgba_span(shape),
        "select": {
            **{"x": LAYOUTS["interleaved"](x), "y": bytes_, "pixel_loss": "charbonnier"},
            **{"mask": mask > 0.3, "mask_mode": "select"},
        },
    }


@pytest.mark.parametrize("name", spans(SHAPE))
def test_the_spans_of_trainers(backend, name):
    assert_span(backend, spans((1, 3, 30, 270) if backend.is_emulated else (2, 3, 150, 530))[name])


def test_an_exposure_in_the_exact_routine(backend):
    """The configuration of the exposure span, on a light that its guard doubts."""
    given = spans((1, 3, 30, 270))["exposure"] | {"clamp": (-5000, 5000), "data_range": 1}
    given["x"][..., 8:20, 100:140] *= 9000
    given["y"][..., 8:20, 100:140] *= 4000
    assert_span(backend, given, tolerance=BEYOND_RANGE)


def test_every_step_with_a_wide_window_and_a_hiding_mask(backend):
    options = {"window": 27, "sigma": 4.0, "padding": "replicate", "mask": MASK}
    assert_span(backend, every_step() | options | {"pixel_loss": "l2"}, wrt=SOURCES)


def test_every_step_at_several_scales(backend):
    options = {"multiscale": (0.4, 0.6), "window": 7, "mask": MASK, "mask_mode": "select"}
    assert_span(backend, every_step() | options)


def test_every_step_on_small_planes(hardware):
    given = every_step((40 if hardware.device == "cpu" else 500, 3, 12, 13))
    assert_span(hardware, given | {"padding": "zeros"})
    assert_span(
        hardware, given | {"color_matrix": mixing(len(given["x"]), 3, 3), "reduction": "image"}
    )


@pytest.mark.parametrize("axes", [3, 2])
def test_images_with_fewer_axes(hardware, axes):
    """Beside one plane, a background of two axes is an image."""
    given = every_step((1, 3 if axes == 3 else 1, 19, 23))
    given["background"] = noise(given["x"].shape, 4)
    fewer = {k: v[(0,) * (4 - axes)] if getattr(v, "ndim", 0) == 4 else v for k, v in given.items()}
    wrt = ("x", "alpha", "background", "color_matrix", "color_offset")
    results = [
        halofuse.l1_ssim_loss_and_grad(**placed(hardware, g), wrt=wrt) for g in (fewer, given)
    ]
    assert [gradient.shape for gradient in results[0][1:]] == [fewer[name].shape for name in wrt]
    assert_close(*([output.flatten() for output in outputs] for outputs in results))
    assert_span(hardware, given)


@pytest.mark.parametrize("mode", ["hide", "multiply", "render", "select"])
@pytest.mark.parametrize("name", ["ssim", "ssim3d", "ms_ssim"])
def test_the_metrics_take_a_clamp_and_every_mask(hardware, name, mode):
    x, y = pair((2, 2, 9, 15, 16) if name == "ssim3d" else SHAPE)
    scales = {"weights": (0.4, 0.6)} if name == "ms_ssim" else {}

    def composed(x, y, *, mask, mask_mode, clamp, **options):
        x = clamped(x, *clamp)
        if mask_mode != "hide":
            x, y, mask = mask * x, y if mask_mode == "render" else mask * y, None
        return getattr(reference, name.removesuffix("3d"))(x, y, mask=mask, **options)

    options = {
        "mask": opacity(x.shape[2:], 6),
        "mask_mode": mode,
        "clamp": (0.125, 0.75),
        "window": 7,
    }
    assert_matches(hardware, getattr(halofuse, name), composed, x, y, **options, **scales)


def test_a_clamp_passes_the_gradient_at_its_bounds_and_no_further(backend):
    given = spans((1, 3, 30, 270))["exposure"]
    given |= {
        "color_matrix": torch.eye(3),
        "color_offset": torch.zeros(3),
        "mask": 0.5 + 0 * given["mask"],
    }
    edges = torch.tensor([0.0, -0.0, 1.0])
    beyond = torch.cat([torch.nextafter(edges[2:], torch.tensor(2.0)), torch.tensor([-1e-30])])
    given["x"][0, 1, 10, 20:25] = torch.cat([edges, beyond])
    wrt = ("x", "color_matrix", "color_offset")
    gradient = halofuse.l1_ssim_loss_and_grad(**placed(backend, given), wrt=wrt)[1]
    assert (gradient[0, 1, 10, 20:25] != 0).tolist() == [True, True, True, False, False]
    assert_span(backend, given)


def test_a_clamp_keeps_a_nan_and_bounds_an_infinity(hardware):
    x = X.clone()
    x[0, 0, 5, 5], x[1, 0, 5, 5], x[1, 1, 9, 9] = math.nan, math.inf, -math.inf
    losses = halofuse.l1_ssim_loss(
        hardware.put(x), hardware.put(Y), clamp=True, reduction="channel"
    )
    assert losses.isnan().flatten().tolist() == [True] + [False] * 5
    assert_span(hardware, {"x": x[1:], "y": Y[1:], "clamp": True})


@pytest.mark.parametrize(
    "options", [{}, {"multiscale": (0.4, 0.6), "window": 7}, {"window": 27}], ids=str
)
@pytest.mark.parametrize("picture", [False, True])
def test_hidden_nans_reach_no_gradient(hardware, options, picture):
    sound = every_step() | {"mask": MASK, "padding": "zeros", "pixel_loss": "charbonnier"} | options
    if picture:
        sound["background"] = noise(SHAPE, 4)
    names = ("x", "y", "alpha", "target_alpha", *["background"] * picture)
    spoiled = {name: torch.where(MASK > 0, sound[name], math.nan) for name in names}
    assert_span(hardware, sound | spoiled, wrt=SOURCES, truth=sound)


def test_an_empty_selection(hardware):
    given = {"x": X, "y": Y, "mask": torch.zeros(19, 23), "mask_mode": "select"}
    loss, gradient, l1, ssim = halofuse.l1_ssim_loss_and_grad(
        **placed(hardware, given), return_terms=True
    )
    assert (loss.item(), l1.item(), ssim.item()) == (0, 0, 1)
    assert not gradient.any()


@pytest.mark.parametrize("pixel_loss", ["l1", "l2", "charbonnier"])
def test_empty_space_in_both_images_has_no_gradient(hardware, pixel_loss):
    """Both are then the background exactly, so not even L1 has a slope."""
    nothing, background = torch.zeros(PLANE), noise((3,), 4)
    given = {
        "x": 0 * X,
        "y": Y,
        "alpha": nothing,
        "target_alpha": nothing,
        "background": background,
    }
    loss, *gradients = halofuse.l1_ssim_loss_and_grad(
        **placed(hardware, given), pixel_loss=pixel_loss, wrt=("x", "alpha", "background")
    )
    assert loss.item() == pytest.approx(0.8e-3 * (pixel_loss == "charbonnier"), abs=1e-9)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("step", ["clamp", "alphas", "colours", "render", "select"])
@pytest.mark.parametrize("brightest", [100, 10_000])
def test_bright_values(hardware, step, brightest):
    shape, plane = (1, 3, 30, 45), (1, 1, 30, 45)
    for seed in range(4):
        x, y = patchwork(shape, seed, brightest)
        alpha = opacity(plane, seed)
        given = {
            "clamp": {"clamp": (-brightest / 4, brightest / 2), "pixel_loss": "charbonnier"},
            "alphas": over(alpha, noise((3,), 4)) | {"x": alpha * x, "target_alpha": alpha},
            "colours": {"color_matrix": mixing(3, 3), "color_offset": noise((3,), 5)},
            "render": {"mask": alpha, "mask_mode": "render"},
            "select": {"mask": alpha, "mask_mode": "select"},
        }[step]
        if step == "alphas":  # Equal regions then differ by a rounding, which has no one sign.
            given["pixel_loss"] = "charbonnier"
        given = {"x": x, "y": y, "data_range": 1, "padding": "reflect"} | given
        assert_span(hardware, given, tolerance=BEYOND_RANGE)


def test_bits_repeat_on_any_number_of_threads(hardware):
    given, threads = placed(hardware, every_step((2, 3, 300, 530))), torch.get_num_threads()
    wrt = ("x", "alpha", "background", "color_matrix", "color_offset")
    results = []
    try:
        for count in (1, 1, 3):
            torch.set_num_threads(count)
            results.append(halofuse.l1_ssim_loss_and_grad(**given, wrt=wrt))
    finally:
        torch.set_num_threads(threads)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("name", spans(SHAPE))
def test_peak_memory_is_the_gradients(cuda, name):
    given = placed(cuda, spans((1, 3, 1080, 1920))[name])
    names = ("x", "alpha", "color_matrix", "color_offset")
    sources = [given[name].requires_grad_() for name in names if name in given]

    def peak_of(work):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before

    gradients = peak_of(lambda: [torch.empty_like(source) for source in sources])
    assert peak_of(lambda: halofuse.l1_ssim_loss(**given).backward()) <= gradients + 2**20


@pytest.mark.parametrize("name", spans(SHAPE))
def test_no_image_is_allocated_but_the_gradients(name):
    given = spans((1, 3, 200, 300))[name]
    wrt = [name for name in ("x", "alpha", "color_matrix", "color_offset") if name in given]
    halofuse.l1_ssim_loss_and_grad(**given, wrt=wrt)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        outputs = halofuse.l1_ssim_loss_and_grad(**given, wrt=wrt)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert 0 <= allocated - sum(output.nbytes for output in outputs) < 1024
