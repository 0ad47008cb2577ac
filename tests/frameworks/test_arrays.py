"""The arrays of NumPy and CuPy, and of any library with DLPack, get what tensors do."""

import subprocess
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse import _arrays
from halofuse.compat import skimage
from support.backends import Backend
from support.frameworks import BAD_CALLS, IMAGE_CASES, message_for_tensors
from support.images import LAYOUTS, pair
from support.operators import WRAPPERS, each

CASES = IMAGE_CASES | {"l1_ssim_loss_and_grad": WRAPPERS["l1_ssim_loss_and_grad"]}
X, Y = pair((2, 3, 20, 21))


@pytest.fixture
def cupy():
    if not torch.cuda.is_available():
        pytest.skip("CuPy needs a GPU")
    return pytest.importorskip("cupy")


@pytest.fixture(params=["numpy", "cupy"])
def library(request):
    """Its module, and torch's name for its device."""
    return (np, "cpu") if request.param == "numpy" else (request.getfixturevalue("cupy"), "cuda")


def borrowed(library, *tensors):
    module, device = library
    return [module.from_dlpack(tensor.detach().to(device)) for tensor in tensors]


def as_tensor(array):
    return torch.tensor(array) if isinstance(array, np.generic) else torch.from_dlpack(array)


@each(CASES)
def test_the_bits_and_layouts_of_tensors(library, case):
    tensors = [tensor.detach().to(library[1]) for tensor in case.tensors()]
    expected = case(*tensors)
    for _ in range(2):  # The second call runs the first one's plan.
        outputs = case(*borrowed(library, *tensors))
        assert all(isinstance(output, (library[0].ndarray, np.generic)) for output in outputs)
        assert_close([*map(as_tensor, outputs)], [*expected], rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gradient_has_its_images_layout(library, layout):
    x, y = map(Backend("any", library[1]).put, (LAYOUTS[layout](X), Y))
    gradient = halofuse.l1_ssim_loss_and_grad(*borrowed(library, x, y))[1]
    expected = halofuse.l1_ssim_loss_and_grad(x, y)[1]
    assert_close(as_tensor(gradient), expected, rtol=0, atol=0, check_stride=True)


def test_reversed_arrays(library):
    x, y = (array[..., ::-1] for array in borrowed(library, X, Y))
    assert float(halofuse.ssim(x, y)) == pytest.approx(halofuse.ssim(X, Y).item(), abs=1e-6)


def test_a_plan_is_reused_and_keeps_no_array(library):
    arrays = [array.copy() for array in borrowed(library, X, Y)]
    first = halofuse.ssim(*arrays, k1=0.0123)
    with mock.patch.object(_arrays, "Plan") as planned:
        assert halofuse.ssim(*(array.copy() for array in arrays), k1=0.0123) == first
    assert not planned.called
    alive = weakref.ref(arrays[0])
    del arrays
    assert alive() is None


def test_a_plan_is_not_for_arrays_that_need_a_copy():
    x, y = X.numpy(), Y.numpy()
    unaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    expected = halofuse.ssim(x, y)
    assert halofuse.ssim(unaligned, y) == halofuse.ssim(x.astype(">f4"), y) == expected


def test_taps_and_ranges_that_change_in_place(library):
    x, y, taps, span = borrowed(library, X, Y, torch.ones(3), torch.tensor(1.0))
    for value in (1.0, 2.0):
        taps[0] = span[...] = value
        listed = halofuse.separable_filter(x, [value, 1, 1], [1])
        assert (halofuse.separable_filter(x, taps, [1]) == listed).all()
        ratios = [float(halofuse.psnr(x, y, data_range=given)) for given in (span, value)]
        assert ratios[0] == pytest.approx(ratios[1])


@pytest.mark.parametrize("call", BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_input_gets_the_error_of_tensors(library, call):
    assert message_for_tensors(call, *borrowed(library, X, Y)) == message_for_tensors(call, X, Y)


class Foreign:
    """Of a library that halofuse has never heard of."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Foreign)


def test_any_array_with_dlpack(library):
    x, y = borrowed(library, X, Y)
    outputs = halofuse.l1_ssim_loss_and_grad(Foreign(x), Foreign(y), mask=Foreign(y))
    assert [type(output) for output in outputs] == [Foreign, Foreign]
    for output, expected in zip(outputs, halofuse.l1_ssim_loss_and_grad(x, y, mask=y), strict=True):
        assert (output.array == expected).all()
    with pytest.raises(TypeError, match=r"^ssim: y must be a Foreign, .*; got \w+\.ndarray"):
        halofuse.ssim(Foreign(x), y)


def test_cupy_beside_numpy_names_both(cupy):
    with pytest.raises(TypeError, match=r"^ssim: y must be a CuPy array, .*; got numpy\.ndarray"):
        halofuse.ssim(cupy.asarray(X.numpy()), Y.numpy())
    with pytest.raises(TypeError, match=r"^ssim: y must be a NumPy array, .*; got cupy\.ndarray"):
        halofuse.ssim(X.numpy(), cupy.asarray(Y.numpy()))


def test_kernels_go_on_cupys_current_stream(cupy):
    x, y, late = (cupy.asarray(image.numpy()) for image in (X, Y, 0 * X))
    expected = float(halofuse.ssim(x, y))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(100_000_000)
        late[...] = x
        assert float(halofuse.ssim(late, y)) == expected


@pytest.mark.parametrize(
    "options", [{}, {"gaussian_weights": True, "full": True, "gradient": True}]
)
def test_the_skimage_drop_ins_keep_cupys_arrays_on_the_gpu(cupy, options):
    def scores(x, y):
        ssim = skimage.structural_similarity(x, y, data_range=1, channel_axis=0, **options)
        return *(ssim if options else [ssim]), skimage.peak_signal_noise_ratio(x, y)

    arrays = X[0].numpy(), Y[0].numpy()
    for ours, theirs in zip(scores(*map(cupy.asarray, arrays)), scores(*arrays), strict=True):
        assert isinstance(ours, cupy.ndarray)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours.get(), theirs, rtol=0, atol=4e-4 * np.abs(theirs).max())


def test_importing_halofuse_imports_no_framework():
    program = "import sys, halofuse; assert not {'torch', 'jax', 'cupy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
