# Builds the files of a release. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # cibuildwheel's Linux images have no CUDA, so this one wheel has a recipe of its own.
  linux-cuda:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: for version in 3.10 3.11 3.12; do WHEEL_PYTHON=$version make wheel; done
      - uses: actions/upload-artifact@v4
        with:
          name: linux-cuda
          path: dist/*

  others:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-2022, windows-11-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - if: matrix.os == 'windows-2022'
        uses: Jimver/cuda-toolkit@v0.2.26
        with:
          cuda: "12.9.1"
          method: network
          sub-packages: '["nvcc", "cudart"]'
      - uses: pypa/cibuildwheel@v3.2.1
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: wheelhouse/*.whl
