import os
import sys

import pytest

NVCC = """
case $1 in
--version) echo 'Cuda compilation tools, release {release}, V{release}.0' ;;
--list-gpu-code) printf 'sm_%s\\n' {known} ;;
*) exit 1 ;;
esac
"""
KNOWN = {
    "11.7": "35 50 61 70 75 80 86",
    "12.4": "50 61 70 75 80 86 89 90",
    "12.9": "50 61 70 75 80 86 89 90 100 120",
    "13.0": "75 80 86 89 90 100 120 110",
}
SMI = """
for capability in {gpus}; do
  case $1 in
  *=compute_cap) echo $capability ;;
  *=driver_version) echo {driver}.65.06 ;;
  *=compute_cap,driver_version) echo $capability, {driver}.65.06 ;;
  esac
done
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Puts an nvcc and an nvidia-smi first on PATH. They answer questions, and compile nothing."""
    if sys.platform == "win32":
        pytest.skip("the stand-ins are shell scripts")
    for name in ("HALOFUSE_CUDA", "CUDAARCHS", "TORCH_CUDA_ARCH_LIST", "CUDACXX", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    folder = tmp_path / "toolkit" / "bin"
    folder.mkdir(parents=True)
    monkeypatch.setenv("CUDA_HOME", str(folder.parent))
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def set_up(nvcc, gpus="", driver=580):
        programs = {
            "nvcc": NVCC.format(release=nvcc, known=KNOWN[nvcc]) if nvcc else "exit 127",
            "nvidia-smi": SMI.format(gpus=gpus, driver=driver) if gpus else "exit 9",
        }
        for name, text in programs.items():
            (folder / name).write_text(f"#!/bin/sh\n{text}", "utf-8")
            (folder / name).chmod(0o755)

    return set_up
