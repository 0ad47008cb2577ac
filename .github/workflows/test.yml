name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # Debian 12 has the clang-format and clang-tidy that the project uses.
  linux:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: HALOFUSE_CUDA=OFF bash .ci/run

  # There is no toolkit here, so pip brings nvcc.
  cuda:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: HALOFUSE_CUDA=ON CUDAARCHS=75 python -m pip install --verbose .
      - run: halofuse doctor

  # These are the commands that docs/building.md gives for Windows.
  windows:
    runs-on: windows-latest
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: ilammy/msvc-dev-cmd@v1 # torch.compile needs cl on PATH.
      - run: python -m pip install --upgrade pip
      - run: python -m pip install . --group build --group test
      - run: python examples/recover_photograph.py
      - run: python -m pytest -q -n auto
      - run: cmake -S . -B build/tests -DHALOFUSE_TESTS=ON -DHALOFUSE_CUDA=OFF
      - run: cmake --build build/tests --config Release --parallel
      - run: ctest --test-dir build/tests -C Release --output-on-failure --no-tests=error

  macos:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make demo
      - name: Compile the shaders with Apple's compiler
        run: |
          .venv/bin/python -c 'import halofuse; print(halofuse._core.metal_source())' >build/kernels.metal
          xcrun metal -fno-fast-math -c build/kernels.metal -o build/kernels.air
          xcrun metallib build/kernels.air -o build/kernels.metallib
      - run: make test # The suite takes in mps if torch finds it.
