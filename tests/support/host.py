"""Changes to what the binding knows of its process."""

import contextlib
from unittest import mock

import halofuse._torch.tensors  # It sets the host up, which must come first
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


def cpu_tensors_on(device):
    return host_with(cpu_tensors_on=core.Device[device], current_stream=lambda ordinal: 0)


def cpu_tensors_on_cuda():
    return cpu_tensors_on("cuda")


@contextlib.contextmanager
def cuda_tensors_on_hip():
    """As under PyTorch for ROCm, whose tensors DLPack does not describe as CUDA's."""
    devices = halofuse._torch.tensors._DEVICES
    with (
        mock.patch.dict(devices, cuda=core.Device.hip),
        host_with(device_of=lambda device: devices.get(device.type), exchange_api=None),
    ):
        yield
