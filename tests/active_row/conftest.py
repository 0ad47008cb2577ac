import pytest
import torch

from halofuse._torch import private
from support.active_row import ROUTES


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


@pytest.fixture(autouse=True)
def _poisoned_outputs(monkeypatch):
    """Fresh memory is often zero, which would hide an inactive row that was never written."""

    def poisoning(make):
        def poisoned(*arguments, **options):
            tensor = make(*arguments, **options)
            if tensor.is_floating_point() or tensor.dtype is torch.uint8:
                tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 255)
            return tensor

        return poisoned

    for owner, name in ((torch, "empty"), (torch, "empty_strided"), (torch.Tensor, "new_empty")):
        monkeypatch.setattr(owner, name, poisoning(getattr(owner, name)))
    monkeypatch.setattr(private, "empty_on_cuda", None)


@pytest.fixture(autouse=True)
def _cublas_sums_in_float32():
    flags = torch.backends.cuda.matmul
    names = [f"allow_{dtype}_reduced_precision_reduction" for dtype in ("fp16", "bf16")]
    before = {name: getattr(flags, name) for name in names}
    for name in names:
        setattr(flags, name, False)
    yield
    for name, value in before.items():
        setattr(flags, name, value)
