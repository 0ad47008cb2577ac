"""Changes to what the binding knows of its process."""

import contextlib
from unittest import mock

from halofuse._base import core
from halofuse._torch import first_use  # It sets the host up, which must come first.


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


def cpu_tensors_on(device):
    return host_with(cpu_tensors_on=core.Device[device], current_stream=lambda ordinal: 0)


def cpu_tensors_on_cuda():
    return cpu_tensors_on("cuda")


def first_uses_unchecked():
    """The check's reference would go to the emulator too. test_first_use.py gets around that."""
    return mock.patch.object(first_use, "_UNTRIED", {})
