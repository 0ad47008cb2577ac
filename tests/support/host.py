"""Changes to what the binding knows of its process."""

import contextlib

import halofuse._torch.tensors  # noqa: F401 - it sets the host up, which must come first
from halofuse._base import core


@contextlib.contextmanager
def host_with(**values):
    before = {name: getattr(core.host, name) for name in values}
    try:
        for name, value in values.items():
            setattr(core.host, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(core.host, name, value)


def cpu_tensors_on_cuda():
    return host_with(cpu_tensors_on=core.Device.cuda, current_stream=lambda ordinal: 0)
