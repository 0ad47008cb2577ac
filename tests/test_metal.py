"""The Metal launcher, and proof that the executor catches what it is there to catch."""

import re
from unittest import mock

import pytest
import torch

import halofuse
from halofuse import _core
from support import metal_compiler, metal_executor, reference
from support.backends import BACKENDS
from support.compare import assert_matches
from support.images import pair

EXECUTOR = next((backend for backend in BACKENDS if backend.name == "metal-executor"), None)
pytestmark = pytest.mark.skipif(EXECUTOR is None, reason="the Metal executor is not selected")


def in_file(path, old, new):
    """An edit of the first `old` in the part of the joined text that came from `path`.

    It also drops the streaming kernels that `check_ssim` does not run, which are slow to compile.
    """

    def edit(source):
        source = re.sub(r"HF_KERNEL\(ssim_stream_(?!gradient_11).*", "", source)
        start = source.index(old, source.index(f'#line 1 "{path}"'))
        assert re.findall(r'#line \d+ "(.*)"', source[:start])[-1] == path
        return source[:start] + new + source[start + len(old) :]

    return edit


def check_ssim():
    assert_matches(EXECUTOR, halofuse.ssim, reference.ssim, *pair((1, 2, 40, 40)))


def test_a_missing_barrier_gives_a_wrong_answer():
    edit = in_file("ops/ssim/gpu/stream_filters.h", "  group_barrier();", "")
    with metal_executor.installed(edit), pytest.raises(AssertionError):
        check_ssim()


def test_a_barrier_that_only_some_threads_reach_is_an_error():
    edit = in_file(
        "portable/sums.h", "  group_barrier();", "  if (thread_id < 16) group_barrier();"
    )
    with metal_executor.installed(edit), pytest.raises(RuntimeError, match="reached a barrier"):
        check_ssim()


@pytest.mark.parametrize(
    ("path", "old", "new", "complaint"),
    [
        ("portable/sums.h", "sum_sixteen(HF_SHARED", "sum_sixteen(", "address space"),
        ("portable/sums.h", "sum_sixteen(HF_SHARED", "sum_sixteen(HF_DEVICE", "no matching"),
        ("portable/scalar.h", "accumulate(HF_THREAD", "accumulate(", "no address space"),
        (
            "portable/tile_filter.h",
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
    with pytest.raises(metal_compiler.ShaderError, match=complaint):
        metal_executor.Library(in_file(path, old, new)(_core.metal_source()))


def test_fast_math_is_turned_off_where_metal_can_and_refused_elsewhere():
    source = _core.metal_source()
    recent = ("-U__METAL_VERSION__", "-D__METAL_VERSION__=320")
    text = metal_compiler.preprocessed(source, "-ffast-math", *recent)
    assert text.lstrip().startswith("#pragma METAL fp math_mode(safe)")
    with pytest.raises(metal_compiler.ShaderError, match="unset PYTORCH_MPS_FAST_MATH"):
        metal_compiler.preprocessed(source, "-ffast-math")


def test_the_text_needs_no_file_of_ours():
    assert not re.search(r'#include "', _core.metal_source())


def test_the_library_is_compiled_once_and_each_pipeline_built_once():
    x, y = pair((1, 1, 12, 12))
    with (
        metal_executor.installed(edit := mock.Mock(side_effect=lambda source: source)),
        mock.patch.object(metal_executor, "Kernel", wraps=metal_executor.Kernel) as pipelines,
    ):
        for _ in range(3):
            halofuse.ssim(x, y, data_range=1)
    assert edit.call_count == 1
    assert [call.args[1] for call in pipelines.call_args_list] == [
        "ssim_stream_value_11",
        "ssim_exact_general",
        "ssim_finish",
    ]


@pytest.mark.parametrize("argument", [None, b"bytes", [], [0] * 1025, torch.zeros(0)], ids=type)
def test_the_stand_in_refuses_what_torch_does(argument):
    kernel = metal_executor.compile_shader(_core.metal_source()).rescale
    buffers = [torch.zeros(4)] * 20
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
    with metal_executor.installed(), monkeypatch.context() as patch:
        patch.delattr(torch.mps, "compile_shader")
        with pytest.raises(RuntimeError, match=r"ssim: Metal needs torch 2\.7 or later"):
            halofuse.ssim(image, image)
