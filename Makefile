# Each target does its own set-up, in .venv and build/.
PYTHON ?= python3
# From 22 on it skips system headers, which earlier releases spend most of their time in.
CLANG_TIDY ?= clang-tidy-22
VENV := .venv
# Tools are named in full, because Apple's make 3.81 looks for a command on the PATH it started with.
BIN := $(VENV)/bin
PY := $(BIN)/python

export PATH := $(abspath $(BIN)):$(PATH)

SOURCES := $(shell find include src bindings cmake python tests/cpp -type f -not -name '*.py[ci]') \
           CMakeLists.txt pyproject.toml
NATIVE := $(shell find include src bindings tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cuh')
NINJA := $(abspath $(BIN))/ninja
CORES := $(shell getconf _NPROCESSORS_ONLN)
CTEST := $(BIN)/ctest --output-on-failure --no-tests=error --parallel $(CORES) --test-dir
# It reads only the precompiled headers of its own release.
TIDY_CXX ?= $(subst clang-tidy,clang++,$(CLANG_TIDY))
# Kernels are headers, which the build never compiles. An entry point is a macro of each back end's.
tuned_HEADERS := $(filter-out %entry.cuh,$(filter %.cuh,$(NATIVE)))
portable_HEADERS := $(shell grep -rl --include='*.h' --exclude-dir=cpu --exclude-dir=cuda HF_FUNCTION src)
# Python's tests and C++'s compile the same kernels for the CPU.
TEST_OPTIONS := -DHALOFUSE_TESTS=ON -DHALOFUSE_EMULATION_CACHE=$(abspath build/emulation/programs)
# Every core is busy, so an idle thread of OpenMP's must not spin.
PYTEST := OMP_WAIT_POLICY=passive $(PY) -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-gpu test-sanitized test-package bench wheel lint tidy format clean ci-packages

demo: $(VENV)/has-demo build/installed
	$(PY) examples/recover_photograph.py

test: $(VENV)/has-test build/installed
	$(BIN)/cmake -S . -B build/package $(TEST_OPTIONS) $(CMAKE_ARGS)
	$(BIN)/cmake --build build/package --parallel --target halofuse_tests
	$(CTEST) build/package
	$(PYTEST)

test-gpu: $(VENV)/has-test build/installed
	PYTHON=$(PY) scripts/test-gpu.sh

test-sanitized: $(VENV)/has-build
	$(BIN)/cmake -S . -B build/sanitized -G Ninja $(TEST_OPTIONS) -DHALOFUSE_SANITIZE=ON $(CMAKE_ARGS)
	$(BIN)/cmake --build build/sanitized --target halofuse_tests
	$(CTEST) build/sanitized

# The C++ package by itself, and then as the Python package holds it.
test-package: build/installed
	scripts/test-package.sh build/package
	$(BIN)/cmake -S examples/cpp -B build/example \
	  -DCMAKE_PREFIX_PATH="$$($(PY) -c 'import halofuse; print(halofuse.cmake_prefix_path)')"
	$(BIN)/cmake --build build/example --target loss_on_cpu
	build/example/loss_on_cpu

bench: $(VENV)/has-bench build/installed
	$(PY) -m bench

wheel:
	scripts/build-wheel.sh

lint: $(VENV)/has-lint $(VENV)/has-test build/installed tidy
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	PYTHONPATH=python $(BIN)/lint-imports --no-cache
	cp build/package/bindings/_core.pyi python/halofuse/
	$(BIN)/mypy
	$(PY) scripts/check_includes.py
	clang-format --dry-run --Werror $(NATIVE)

# build/lint has one instruction set, so that clang-tidy reads each file once, and builds only
# headers. The example for CUDA needs the real runtime, and the programs for LibTorch its headers.
tidy: $(VENV)/has-build $(VENV)/has-test lint-tuned-kernels lint-portable-kernels
	$(BIN)/cmake -S . -B build/lint -G Ninja -DHALOFUSE_PYTHON=ON -DHALOFUSE_TESTS=ON \
	  -DHALOFUSE_WITH_AVX=OFF -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DCMAKE_CXX_COMPILER=$(TIDY_CXX) -DCMAKE_CXX_FLAGS=-Wno-deprecated-declarations \
	  -DPython_EXECUTABLE=$(abspath $(PY)) $(CMAKE_ARGS)
	$(BIN)/cmake --build build/lint --target halofuse_kernel_sources
	cd build/lint && $(NINJA) -t commands -s $$($(NINJA) -t targets all | grep -o '^[^:]*\.pch') | sh -e
	printf '%s\n' $(filter-out %_on_cuda.cpp examples/libtorch/% tests/frameworks/%,$(filter %.cpp,$(NATIVE))) \
	  | xargs -n 1 -P $(CORES) $(CLANG_TIDY) --quiet -p build/lint

# As the emulator reads them.
lint-%-kernels:
	mkdir -p build
	printf '#include "%s"\n' $(abspath tests/emulation/cuda/device.h $($*_HEADERS)) > build/$@.cpp
	$(CLANG_TIDY) --quiet build/$@.cpp -- -std=c++20 -I$(abspath src) -I$(abspath include)

format: $(VENV)/has-lint
	$(BIN)/ruff format
	clang-format -i $(NATIVE)

clean:
	rm -rf build dist $(VENV) demo.png

$(PY):
	$(PYTHON) scripts/make_venv.py $(VENV)

# The tests bring jaxlib, which a build must see in order to serve JAX.
$(VENV)/has-%: pyproject.toml | $(PY)
	$(PY) -m pip install --quiet --group $*
	$(if $(filter test,$*),rm -f build/installed)
	touch $@

ci-packages: $(VENV)/has-test $(VENV)/has-compilers $(VENV)/has-lint build/peers

# For HALOFUSE_TEST_PEERS. BasicSR's build needs torch.
build/peers: $(VENV)/has-test
	rm -rf $@
	$(PY) -m pip install --quiet --no-deps --no-build-isolation --target $@ --group peers

# The build folder is kept, so that a change recompiles only what it touches.
build/installed: $(SOURCES) $(VENV)/has-build
	$(PY) -m pip install --verbose --no-build-isolation \
	  -Cbuild-dir=build/package -Cbuild.targets=_core_types -Ccmake.define.HALOFUSE_TESTS=OFF .
	touch $@
