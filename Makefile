# Each target does its own set-up, in .venv and build/.
PYTHON ?= python3
# From 22 on it skips system headers, which earlier releases spend most of their time in.
CLANG_TIDY ?= clang-tidy-22
VENV := .venv
# Tools are named in full, because Apple's make 3.81 looks for a command on the PATH it started with.
BIN := $(VENV)/bin
PY := $(BIN)/python

# Without a GPU there is nothing to run the CUDA kernels on, so they are left out unless asked for.
export HALOFUSE_CUDA ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),AUTO,OFF)
export PATH := $(abspath $(BIN)):$(PATH)

SOURCES := $(shell find include src bindings cmake python tests/cpp -type f -not -name '*.py[ci]') \
           CMakeLists.txt pyproject.toml
NATIVE := $(shell find include src bindings tests examples -name '*.h' -o -name '*.cpp' \
            -o -name '*.cu' -o -name '*.cuh')
CORES := $(shell getconf _NPROCESSORS_ONLN)
CTEST := $(BIN)/ctest --output-on-failure --no-tests=error --parallel $(CORES) --test-dir
# Clang reads GCC's flags and its library. The emulated build has no command for absent.cpp.
TIDY_FLAGS := -Wno-unknown-warning-option -Wno-deprecated-declarations -DHALOFUSE_CUDA_OBSTACLE=
PYTEST := $(PY) -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-gpu test-emulated test-sanitized test-package bench wheel lint format clean

demo: $(VENV)/has-demo build/installed
	$(PY) examples/recover_photograph.py

test: $(VENV)/has-test build/installed
	$(BIN)/cmake -S . -B build/package -DHALOFUSE_TESTS=ON $(CMAKE_ARGS)
	$(BIN)/cmake --build build/package --parallel --target halofuse_tests
	$(CTEST) build/package
	$(PYTEST)

test-gpu: $(VENV)/has-test build/installed
	PYTHON=$(PY) scripts/test-gpu.sh

# The tuned CUDA kernels, compiled as C++ and run on the CPU.
test-emulated: $(VENV)/has-test build/emulated/build.ninja
	$(BIN)/cmake --build build/emulated --target _core_types
	rm -rf build/emulated/site && cp -R python build/emulated/site
	$(BIN)/cmake --install build/emulated --prefix build/emulated/site --component python
	PYTHONPATH=$(abspath build/emulated/site) HALOFUSE_TEST_BACKENDS=cuda $(PYTEST) -k cuda-emulated

test-sanitized: $(VENV)/has-build
	$(BIN)/cmake -S . -B build/sanitized -G Ninja -DHALOFUSE_CUDA=OFF -DHALOFUSE_TESTS=ON \
	  -DHALOFUSE_SANITIZE=ON $(CMAKE_ARGS)
	$(BIN)/cmake --build build/sanitized --target halofuse_tests
	$(CTEST) build/sanitized

# The wheel's build folder holds the C++ library too, but the wheel must not.
test-package: build/installed
	scripts/test-package.sh build/package
	$(PY) -m pip show --files halofuse > build/wheel-files
	! grep -E '\.(a|h|cmake)$$' build/wheel-files

bench: $(VENV)/has-bench build/installed
	$(PY) -m bench

wheel:
	scripts/build-wheel.sh

# clang-tidy reads the CUDA sources through the emulated build, which also compiles each file once,
# and writes the binding's types for mypy.
# The example for CUDA needs the real runtime.
lint: $(VENV)/has-lint $(VENV)/has-test build/emulated/build.ninja
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	PYTHONPATH=python $(BIN)/lint-imports --no-cache
	$(BIN)/cmake --build build/emulated --target _core_types
	cp build/emulated/bindings/_core.pyi python/halofuse/
	$(BIN)/mypy
	$(PY) scripts/check_includes.py
	clang-format --dry-run --Werror $(NATIVE)
	printf '%s\n' $(filter-out %_on_cuda.cpp,$(filter %.cpp %.cu,$(NATIVE))) | xargs -n 1 -P $(CORES) \
	  $(CLANG_TIDY) --quiet -p build/emulated $(TIDY_FLAGS:%=--extra-arg=%)

format: $(VENV)/has-lint
	$(BIN)/ruff format
	clang-format -i $(NATIVE)

clean:
	rm -rf build dist $(VENV) demo.png

$(PY):
	$(PYTHON) scripts/make_venv.py $(VENV)

$(VENV)/has-%: pyproject.toml | $(PY)
	$(PY) -m pip install --quiet --group $*
	touch $@

# The build folder is kept, so that a change recompiles only what it touches. build/nvcc gets a CUDA
# compiler if the machine has a GPU and no toolkit.
build/installed: $(SOURCES) $(VENV)/has-build
	test -d build/nvcc || $(PY) scripts/build_backend.py build/nvcc
	PYTHONPATH=$(abspath build/nvcc) $(PY) -m pip install --verbose --no-build-isolation \
	  -Cbuild-dir=build/package -Cbuild.targets=_core_types -Ccmake.define.HALOFUSE_TESTS=OFF .
	touch $@

build/emulated/build.ninja: $(VENV)/has-build
	$(BIN)/cmake -S . -B build/emulated -G Ninja -DHALOFUSE_EMULATE_CUDA=ON -DHALOFUSE_PYTHON=ON \
	  -DHALOFUSE_TESTS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DPython_EXECUTABLE=$(abspath $(PY)) \
	  $(CMAKE_ARGS)
