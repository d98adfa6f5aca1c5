# make          build $(BUILD)/sluice
# make run      build, then ask the bundled model a question
# make install  into $(PREFIX); `make deb` and `make wheel` write packages into $(BUILD)
# make dist     the release's archive and wheel, in build-dist; DIST_ARCH=aarch64 writes the archive for ARM64
# make test     unit tests and black-box tests
# make test-install  the library, the packages, the manuals and nginx
# make test-dist  the release, in a bare Debian 13; it needs root
# make test-emulated  the CUDA back end, on an emulated GPU
# make test-vulkan  the Vulkan back end, on a driver for the CPU; VULKAN_TESTS=all runs every test of a device
# make fuzz     each parser under libFuzzer
# make soak     16 unruly clients for 20 minutes
# make witness  regenerate the fixtures, and run the tests that need PyTorch or a real model
# make lint     formatters and linters; `make format` applies the formatters
# Each target installs what it lacks. docs/testing.md lists the variables.

BUILD ?= build
SANITIZE ?=
SETUP ?= 1
VENV ?= .venv
WITNESS_VENV ?= .venv-witness
PYTEST_FLAGS ?= -n auto
PREFIX ?= /usr/local
DIST_ARCH ?= x86_64
DIST_CUDA_ARCHITECTURES ?=
DIST_TESTS ?=
VULKAN_TESTS ?=
SOAK_SECONDS ?= 1200
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $$(ls build-fuzz/corpus)

NVCC ?= $(shell command -v nvcc || ls /usr/local/cuda/bin/nvcc 2>/dev/null)
# Asked once, and only by a target that builds.
CARDS = $(eval CARDS := $$(shell tools/cuda_architectures.sh '$$(NVCC)'))$(CARDS)
CUDA ?= $(if $(CARDS),1,0)
CUDA_ARCHITECTURES ?= $(or $(CARDS),75;80;89;90)

# Homebrew keeps its libedit out of the way of the system's.
ifeq ($(shell uname),Darwin)
export PKG_CONFIG_PATH := $(PKG_CONFIG_PATH):$(shell brew --prefix libedit)/lib/pkgconfig
endif

WITH_NVCC = -DSLUICE_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES='$(CUDA_ARCHITECTURES)' \
	-DCMAKE_CUDA_COMPILER='$(or $(NVCC),$(error CUDA=1 needs nvcc: put it on PATH, or set NVCC))'
EMULATOR = $(if $(filter emulated,$(CUDA)),gpu-emulator)
CUDA_OPTIONS = $(if $(filter 1,$(CUDA)),$(WITH_NVCC),-DSLUICE_CUDA=OFF) -DSLUICE_GPU_EMULATOR=$(if $(EMULATOR),ON,OFF)

CONFIGURE = cmake -S . -B '$(BUILD)' -G Ninja --log-level=WARNING -DSLUICE_SANITIZE='$(SANITIZE)' $(CUDA_OPTIONS)
INSTALL = $(if $(filter 1,$(SETUP)),tools/setup_packages.sh,@:)
BINARY = $(abspath $(BUILD))/sluice
CXX_FILES = $(shell find $(wildcard src include examples tests bench tools) -type f -regex '.*\.\(c\|cpp\|h\|inl\|cu\|cuh\)')
SYSTEM_HEADER = include <(sys/|linux/|netinet/|arpa/|(unistd|fcntl|poll|dlfcn|spawn|sched|termios|netdb|liburing)\.h|csignal)
EMULATED_TESTS = $(patsubst %,tests/e2e/test_%.py,cpu_experts gpu_set_up images logits qwen4_files)
TYPED_PYTHON = $(shell find .ci bench packaging python tools -name '*.py')

.PHONY: all run install deb wheel dist test test-install test-dist test-emulated test-vulkan fuzz soak witness lint format clean venv
.NOTPARALLEL:

all:
	$(INSTALL) build $(EMULATOR)
	$(CONFIGURE) -DSLUICE_TESTS=OFF
	cmake --build '$(BUILD)'

run: all
	'$(BINARY)' generate demo --chat --prompt "Hello! Who are you?" --expert-cache 1M

install: all
	cmake --install '$(BUILD)' --prefix '$(PREFIX)'
	@[ "$$(id -u)" != 0 ] || [ -n '$(DESTDIR)' ] || ! command -v ldconfig >/dev/null || ldconfig

deb: all
	$(INSTALL) deb
	cpack --config '$(BUILD)/CPackConfig.cmake'

wheel: venv
	$(INSTALL) build
	$(VENV)/bin/python -m pip wheel --wheel-dir '$(BUILD)' $(CUDA_OPTIONS:-D%=--config-settings=cmake.define.%) .

dist:
	$(INSTALL) dist python $(if $(filter aarch64,$(DIST_ARCH)),qemu)
	packaging/dist/build.sh '$(DIST_ARCH)' '$(DIST_CUDA_ARCHITECTURES)'

test: venv
	$(INSTALL) build test browser $(EMULATOR)
	$(CONFIGURE) -DSLUICE_TESTS=ON
	cmake --build '$(BUILD)'
	ctest --test-dir '$(BUILD)' --output-on-failure --no-tests=error --parallel $$(getconf _NPROCESSORS_ONLN)
	SLUICE_BINARY='$(BINARY)' $(VENV)/bin/python -m pytest tests/e2e $(PYTEST_FLAGS)

test-install: all venv
	$(INSTALL) deb install-test
	SLUICE_BINARY='$(BINARY)' $(VENV)/bin/python -m pytest tests/install

test-dist: dist venv
	$(INSTALL) dist-test
	$(VENV)/bin/python -m pytest tests/dist/test_$(DIST_ARCH).py -k '$(DIST_TESTS)'

test-emulated: override CUDA = emulated
test-emulated: venv
	$(INSTALL) build test gpu-emulator
	$(CONFIGURE) -DSLUICE_TESTS=ON
	cmake --build '$(BUILD)'
	'$(BUILD)/tests/backend/backend_tests' --gtest_brief=1 --gtest_filter='*cuda*'
	'$(BUILD)/tests/experts/experts_tests' --gtest_brief=1 --gtest_filter='*cuda*'
	'$(BUILD)/tests/engine/engine_tests' --gtest_brief=1 --gtest_filter='FetchingSteps.*'
	SLUICE_BINARY='$(BINARY)' $(VENV)/bin/python -m pytest $(EMULATED_TESTS) $(PYTEST_FLAGS) \
		-k 'cuda and (cpu_experts or gpu_set_up or embeddings_agree or gives_way or reads_ahead or prompt-then-decode and (odd or mixed))'

test-vulkan: venv
	$(INSTALL) build test
	$(CONFIGURE) -DSLUICE_TESTS=ON
	cmake --build '$(BUILD)' --target all fake_gpu
	BUILD='$(BUILD)' VENV='$(VENV)' .ci/vulkan.sh $(VULKAN_TESTS)

fuzz: venv
	$(INSTALL) build test fuzz
	cmake -S . -B build-fuzz -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-22 \
		-DSLUICE_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build build-fuzz --target fuzzer
	$(VENV)/bin/python -m tests.fuzz.seeds build-fuzz/corpus
	for target in $(FUZZ_TARGETS); do FUZZ_TARGET=$$target build-fuzz/tests/fuzz/fuzzer build-fuzz/corpus/$$target \
		-dict=tests/fuzz/edges.dict -max_total_time=$(FUZZ_SECONDS) -timeout=60 -artifact_prefix=build-fuzz/$$target- || exit; done

soak: all venv
	SLUICE_BINARY='$(BINARY)' SLUICE_SOAK_SECONDS=$(SOAK_SECONDS) $(VENV)/bin/python -m pytest tests/e2e/test_soak.py -s

witness: all
	$(INSTALL) python
	tools/setup_venv.sh $(WITNESS_VENV) requirements-witness.txt
	for writer in tests/witness/*_fixtures.py; do PYTHONPATH=. $(WITNESS_VENV)/bin/python $$writer || exit; done
	SLUICE_BINARY='$(BINARY)' $(WITNESS_VENV)/bin/python -m pytest tests/witness

lint: venv
	$(INSTALL) build test lint gpu-emulator
	@echo clang-format; clang-format-14 --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy $(TYPED_PYTHON)
	@echo "system headers outside src/base"; ! grep -rnE '$(SYSTEM_HEADER)' src --exclude-dir=base
	tsc --project src/server/web
	$(CONFIGURE) -B '$(BUILD)/lint' -DSLUICE_TESTS=ON -DSLUICE_UNITY=OFF
	$(VENV)/bin/python .ci/tidy.py '$(BUILD)/lint'

format: venv
	$(INSTALL) lint
	@echo clang-format; clang-format-14 -i $(CXX_FILES)
	$(VENV)/bin/ruff check --select I --fix .
	$(VENV)/bin/ruff format .

clean:
	[ ! -f '$(BUILD)/CMakeCache.txt' ] || rm -r '$(BUILD)'

venv:
	$(INSTALL) python
	tools/setup_venv.sh $(VENV) requirements-test.txt
