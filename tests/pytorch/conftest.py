import pytest

from support.backends import BACKENDS

_DEVICES = sorted({backend.device for backend in BACKENDS if not backend.is_metal})


@pytest.fixture(params=_DEVICES)
def device(request):
    """PyTorch's machinery meets a device, not an instruction set or a choice of kernel."""
    return request.param
