"""The Metal launcher, and proof that the executor catches what it is there to catch."""

import re
from unittest import mock

import pytest
import torch

import halofuse
from support import covering, metal_compiler, metal_executor, reference
from support.backends import BACKENDS
from support.compare import assert_matches
from support.images import pair

EXECUTOR = next((backend for backend in BACKENDS if backend.name == "metal-executor"), None)
pytestmark = pytest.mark.skipif(EXECUTOR is None, reason="the Metal executor is not selected")


def in_file(path, old, new):
    """An edit of the first `old` in the part of a shader that came from `path`, if it has one."""

    def edit(source):
        if f'#line 1 "{path}"' not in source:
            return source
        start = source.index(old, source.index(f'#line 1 "{path}"'))
        assert re.findall(r'#line \d+ "(.*)"', source[:start])[-1] == path
        return source[:start] + new + source[start + len(old) :]

    return edit


def installed_with(edit):
    return metal_executor.installed(lambda source: metal_executor.Library(edit(source)))


def shader_of(call, kernel):
    shaders = metal_executor.shaders_of(lambda: covering.launch(call, has_float64=False))
    return next(source for source, name in shaders.items() if name == kernel)


def check_ssim():
    assert_matches(EXECUTOR, halofuse.ssim, reference.ssim, *pair((1, 2, 40, 40)))


@pytest.fixture(scope="module")
def checked():
    return set()


@pytest.mark.parametrize("call", covering.CALLS)
def test_the_shaders_keep_to_metal(call, checked):
    shaders = metal_executor.shaders_of(lambda: covering.launch(call, has_float64=False))
    assert shaders
    for source in shaders.keys() - checked:
        checked.add(source)
        assert '#include "' not in source
        metal_compiler.check_subset(source)
        spaces = metal_executor.address_spaces(source)
        buffers = [(space, f"buffer({index})") for index, space in enumerate(spaces)]
        signature = [*buffers, ("uint2", "thread_position_in_grid")]
        assert metal_compiler.signatures(source) == {shaders[source]: signature}


def test_a_missing_barrier_gives_a_wrong_answer():
    edit = in_file("ops/similarity/gpu/stream_filters.h", "  group_barrier();", "")
    with installed_with(edit), pytest.raises(AssertionError):
        check_ssim()


def test_a_barrier_that_only_some_threads_reach_is_an_error():
    def edit(source):
        return source.replace(
            "    Kernel::run(", "    if (position.x < 16) halofuse::group_barrier(); Kernel::run("
        )

    with installed_with(edit), pytest.raises(RuntimeError, match="reached a barrier"):
        halofuse.psnr(*pair((20, 20)), data_range=1)


@pytest.mark.parametrize(
    ("path", "old", "new", "complaint"),
    [
        ("portable/sums.h", "sum_sixteen(HF_SHARED", "sum_sixteen(", "address space"),
        ("portable/sums.h", "sum_sixteen(HF_SHARED", "sum_sixteen(HF_DEVICE", "no matching"),
        ("portable/scalar.h", "accumulate(HF_THREAD", "accumulate(", "no address space"),
        (
            "ops/similarity/gpu/tile_filter.h",
            "cells->field[f]",
            "Cell<Real, Fields>(*cells).field[f]",
            "struct copied",
        ),
        ("portable/scalar.h", "const Real kept", "Real fragment, kept", "poisoned"),
        ("portable/scalar.h", "const Real kept", "const double kept", "double"),
        (
            "portable/scalar.h",
            "  total = plus(total, term);",
            "  [&] { total = plus(total, term); }();",
            "lambda",
        ),
    ],
)
def test_what_metal_would_not_compile(path, old, new, complaint):
    is_of_tiles = "tile" in path
    source = (
        shader_of("wide window", "ssim_tile") if is_of_tiles else shader_of("loss", "ssim_finish")
    )
    with pytest.raises(metal_compiler.ShaderError, match=complaint):
        metal_compiler.check_subset(in_file(path, old, new)(source))


def test_fast_math_is_turned_off_where_metal_can_and_refused_elsewhere():
    source = shader_of("loss", "rescale")
    recent = ("-U__METAL_VERSION__", "-D__METAL_VERSION__=320")
    text = metal_compiler.preprocessed(source, "-ffast-math", *recent)
    assert text.lstrip().startswith("#pragma METAL fp math_mode(safe)")
    with pytest.raises(metal_compiler.ShaderError, match="unset PYTORCH_MPS_FAST_MATH"):
        metal_compiler.preprocessed(source, "-ffast-math")


def test_a_shader_is_compiled_once_for_images_of_any_size():
    compile_shader = mock.Mock(side_effect=metal_executor.Library)
    with metal_executor.installed(compile_shader):
        halofuse.ssim(*pair((1, 1, 40, 40)), data_range=1)
        compile_shader.assert_called()
        compile_shader.reset_mock()
        for shape in ((1, 1, 40, 40), (1, 1, 41, 57), (2, 1, 70, 43)):
            halofuse.ssim(*pair(shape), data_range=1)
    compile_shader.assert_not_called()


@pytest.mark.parametrize("argument", [None, b"bytes", [], [0] * 1025, torch.zeros(0)], ids=type)
def test_the_stand_in_refuses_what_torch_does(argument):
    kernel = metal_executor.Library(shader_of("loss", "rescale")).rescale
    buffers = [torch.zeros(4)] * (len(kernel.buffers) - 1)
    with pytest.raises(RuntimeError):
        kernel(argument, *buffers, threads=(256, 1), group_size=(256, 1), arg_casts="int32")


def test_float64_is_refused():
    image = torch.zeros(12, 12, dtype=torch.float64)
    with (
        metal_executor.installed(),
        pytest.raises(TypeError, match="x must not be float64 on Metal"),
    ):
        halofuse.ssim(image, image)


def test_an_old_torch_is_told_to_upgrade(monkeypatch):
    image = torch.zeros(12, 19)[:, :13]  # A layout that has not been planned before.
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with metal_executor.installed(checks_first_use=True), monkeypatch.context() as patch:
        patch.delattr(torch.mps, "compile_shader")
        with pytest.raises(RuntimeError, match=r"ssim: Metal needs torch 2\.7 or later"):
            halofuse.ssim(image, image)
