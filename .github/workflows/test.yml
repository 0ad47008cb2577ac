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
      - run: bash .ci/run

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
      - run: cmake -S . -B build/tests -DHALOFUSE_TESTS=ON
      - run: cmake --build build/tests --config Release --parallel
      - run: ctest --test-dir build/tests -C Release --output-on-failure --no-tests=error

  # Each Xcode knows later versions of Metal's language, and the tests skip those that it does not.
  macos:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-26]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      HALOFUSE_TEST_BACKENDS: cpu,metal # So that a runner without mps fails, and does not skip.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make .venv/has-test build/installed
      - name: Compile the shaders with Apple's compiler, and make their pipelines
        run: .venv/bin/python -m pytest -q -rs tests/compiling/test_compilers.py -k metal
      - run: make demo
      - run: make test
