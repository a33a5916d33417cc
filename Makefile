# CMake does the building; this file remembers the commands. ARGS goes to a target's last one.
BUILD ?= build
CMAKE_FLAGS ?=
PYTHON := .venv/bin/python

MEDIA_PACKAGES := libturbojpeg0-dev libpng-dev libsndfile1-dev libsoxr-dev
BUILD_PACKAGES := gcc libc6-dev cmake ninja-build pkg-config \
	libjansson-dev libminizip-dev zlib1g-dev libxxhash-dev libpcre2-dev libutf8proc-dev $(MEDIA_PACKAGES)
QNN_PACKAGES := libonnx-dev libprotobuf-c-dev protobuf-c-compiler
TEST_PACKAGES := $(QNN_PACKAGES) gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm \
	libcmocka-dev python3-dev python3-venv chromium chromium-driver clang g++ iproute2 \
	default-jdk-headless espeak-ng sox
ARM_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
EMULATION_PACKAGES := $(ARM_PACKAGES) libsimde-dev qemu-user
LINT_PACKAGES := clang-format clang-tidy

export PYTHONPATH := $(abspath $(BUILD))/python
export RUSHLIGHT_BUILD := $(abspath $(BUILD))
ON_X86 := $(filter x86_64,$(shell uname -m))
ARM := $(abspath $(BUILD))/aarch64
ARM_FLAGS := -G Ninja --toolchain $(CURDIR)/cmake/aarch64.cmake -DRUSH_CUDA=OFF \
	$(filter -DRUSH_WERROR=%,$(CMAKE_FLAGS))
COVERED := $(abspath $(BUILD))-coverage
TASK_PACKAGES := $(abspath $(BUILD))/tasks/packages
FUZZED := $(abspath $(BUILD))-fuzz
WIDE_PACKAGES ?= $(abspath $(BUILD))/wide-packages
FUZZ_TARGETS ?= npy pt2 rush tokenizer
FUZZ_SECONDS ?= 1800
SANITIZED := $(abspath $(BUILD))-sanitize
SANITIZED_TESTS := tests/models/test_random_graphs.py tests/python/test_python.py \
	tests/runtime/test_custom_ops.py
# Without its bytecode, torch takes three times as long to import in every test process.
unexport PYTHONDONTWRITEBYTECODE
C_FILES = $(shell git ls-files '*.c' '*.h' 'src/*.cuh' '*.java')

.PHONY: all dev venv install dist check-packages demo arm emulators test test-isas random-graphs \
	sanitize fuzz races coverage lint format conformance sweep sweep-generating snapshot scale bench bench-ops bench-tasks \
	bench-wide bench-generation zoo nvrtc gpu-kit gpu-check clean

all:
	@scripts/install-packages $(BUILD_PACKAGES)
	cmake -B $(BUILD) -G Ninja $(CMAKE_FLAGS)
	cmake --build $(BUILD)

include systems.mk

# Adds the C tests, the Java binding, and the Python package in $(BUILD)/python.
dev: venv
	$(MAKE) all CMAKE_FLAGS="-DRUSH_TESTS=ON -DRUSH_PYTHON=ON -DRUSH_JAVA=ON \
		-DPython_EXECUTABLE=$(CURDIR)/$(PYTHON) $(CMAKE_FLAGS)"

# The pins also override those of tosa-tools, which would hold NumPy back.
venv:
	@scripts/install-packages $(TEST_PACKAGES)
	@cmp -s requirements-dev.txt .venv/requirements-dev.txt || { set -ex; \
		test -x $(PYTHON) || python3 -m venv .venv; \
		$(PYTHON) -m pip install --quiet uv; \
		$(PYTHON) -m uv pip install --requirement requirements-dev.txt \
			--overrides requirements-dev.txt; \
		cp requirements-dev.txt .venv/; }

install: all
	cmake --install $(BUILD) $(ARGS)

# The .deb, the sdist, and a wheel for each system.
dist: dev wheels
	@scripts/install-packages file dpkg-dev
	rm -rf dist && cpack --config $(BUILD)/CPackConfig.cmake -B dist && rm -r dist/_CPack_Packages
	$(PYTHON) -m build --sdist --outdir dist
	cp $(WHEELS)/*.whl dist

check-packages: dist
	scripts/check-package $(ARGS)

demo: all
	sh examples/digits/demo.sh

# The command and the runtime for 64-bit Arm. -U forgets the host's libraries, which `emulators`
# finds if it configures this folder first.
arm:
	@scripts/install-packages $(BUILD_PACKAGES) $(ARM_PACKAGES)
	test -d $(ARM)/libraries/usr || scripts/fetch-arm-libraries $(ARM)/libraries
	PKG_CONFIG_SYSROOT_DIR=$(ARM)/libraries \
	PKG_CONFIG_LIBDIR=$(ARM)/libraries/usr/lib/aarch64-linux-gnu/pkgconfig \
	cmake -B $(ARM) $(ARM_FLAGS) -U '*ARCHIVES*' -U '*rush_unicode*'
	cmake --build $(ARM) --target rush_cli librushlight.so

# Runners for the instruction sets that this machine may lack.
emulators: dev
	@scripts/install-packages $(EMULATION_PACKAGES)
	cmake --build $(BUILD) --target isa_runner
	cmake -B $(ARM) $(ARM_FLAGS) -DRUSH_TESTS=ON
	cmake --build $(ARM) --target isa_runner

test: $(if $(ON_X86),emulators,dev)
	ctest --test-dir $(BUILD) --output-on-failure --parallel 4
	$(PYTHON) -m pytest --numprocesses auto $(if $(ON_X86),--emulate share) $(ARGS)

test-isas: emulators
	$(PYTHON) -m pytest --numprocesses auto --emulate all -m kernels $(ARGS)
	$(PYTHON) tests/harness/conformance.py --emulate all $(CONFORMANCE_ARGS)

random-graphs: dev
	$(PYTHON) -m pytest --numprocesses auto --dist load --quiet tests/models/test_random_graphs.py \
		--graphs 5000 $(ARGS)

# Python itself leaks, and is not built with the sanitizers, so their runtime is loaded before it.
sanitize:
	$(MAKE) dev BUILD=$(SANITIZED) CMAKE_FLAGS="-DRUSH_SANITIZE=ON -DRUSH_CUDA=OFF \
		$(if $(ON_X86),-DRUSH_ISAS=avx2) $(CMAKE_FLAGS)"
	ctest --test-dir $(SANITIZED) --output-on-failure --parallel 4
	RUSHLIGHT_BUILD=$(SANITIZED) PYTHONPATH=$(SANITIZED)/python \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=exitcode=99 \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	$(PYTHON) -m pytest --numprocesses auto --capture sys --graphs 80 $(SANITIZED_TESTS) $(ARGS)

# Each target in turn, until a finding or for FUZZ_SECONDS. The corpus is kept for the next time.
fuzz: dev
	@scripts/install-packages libclang-rt-dev llvm
	cmake -B $(FUZZED) -G Ninja -DCMAKE_C_COMPILER=clang -DRUSH_FUZZ=ON -DRUSH_SANITIZE=ON \
		-DRUSH_TESTS=ON -DRUSH_CUDA=OFF $(if $(ON_X86),-DRUSH_ISAS=avx2)
	cmake --build $(FUZZED) --target $(addprefix fuzz_,$(FUZZ_TARGETS))
	PYTHONPATH=$(PYTHONPATH):tests:tests/harness $(PYTHON) tests/fuzz/seeds.py $(FUZZED)/corpus
	set -e; for target in $(FUZZ_TARGETS); do \
		mkdir -p tests/fuzz/findings/$$target; \
		$(FUZZED)/fuzz_$$target -max_total_time=$(FUZZ_SECONDS) -max_len=40000 -timeout=25 -entropic=0 \
			-artifact_prefix=tests/fuzz/findings/$$target/ $(ARGS) $(FUZZED)/corpus/$$target; \
	done

# The tests that share things among threads, under ThreadSanitizer.
races:
	@scripts/install-packages $(BUILD_PACKAGES) libcmocka-dev
	cmake -B $(BUILD)-races -G Ninja -DRUSH_TESTS=ON -DRUSH_CUDA=OFF -DRUSH_ISAS= \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="-Og -g1 -fsanitize=thread"
	cmake --build $(BUILD)-races --target test_pool test_threads
	ctest --test-dir $(BUILD)-races --output-on-failure --tests-regex 'test_(pool|threads)'

# Leaves out the C that needs a GPU, or an instruction set above AVX2. With ivopts, GCC 12 may end a
# loop by one of the counters, which the threads race on.
coverage:
	$(MAKE) dev BUILD=$(COVERED) CMAKE_FLAGS="-DCMAKE_C_FLAGS='--coverage -fno-ivopts' \
		$(if $(ON_X86),-DRUSH_ISAS=avx2) $(CMAKE_FLAGS)"
	find $(COVERED) -name '*.gcda' -delete
	ctest --test-dir $(COVERED) --output-on-failure --parallel 4
	RUSHLIGHT_BUILD=$(COVERED) PYTHONPATH=$(COVERED)/python LDFLAGS=-lgcov \
	$(PYTHON) -m pytest --numprocesses auto -k 'not kernels_of_every_set' $(ARGS)
	$(PYTHON) -m gcovr $(COVERED)

lint: dev
	@scripts/install-packages $(LINT_PACKAGES)
	scripts/check-layout
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	run-clang-tidy -quiet -p $(BUILD)

format: venv
	clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format

conformance: dev
	$(PYTHON) tests/harness/conformance.py $(ARGS)

sweep: dev
	PYTHONPATH=$(PYTHONPATH):tests:tests/harness $(PYTHON) -m sweep $(ARGS)

sweep-generating: dev
	PYTHONPATH=$(PYTHONPATH):tests:tests/harness $(PYTHON) -m sweep.generating $(ARGS)

snapshot: dev
	PYTHONPATH=$(PYTHONPATH):tests:tests/harness $(PYTHON) -m compat.record

scale: dev
	@scripts/install-packages time
	$(PYTHON) tests/harness/scale.py $(ARGS)

bench: dev
	$(PYTHON) -m bench.peers $(ARGS)

bench-ops: dev
	TORCH_CPP_LOG_LEVEL=ERROR $(PYTHON) -m bench.ops $(ARGS)

bench-wide: dev
	$(PYTHON) -m uv pip install --quiet --no-deps --compile-bytecode --target $(WIDE_PACKAGES) \
		--requirement bench/wide/requirements.txt
	PYTHONPATH=$(PYTHONPATH):$(WIDE_PACKAGES) $(PYTHON) -m bench.wide $(ARGS)

bench-tasks: dev
	@scripts/install-packages fortunes-min
	$(PYTHON) -m uv pip install --quiet --no-deps --target $(TASK_PACKAGES) \
		--requirement bench/tasks/requirements.txt
	PYTHONPATH=$(PYTHONPATH):$(TASK_PACKAGES) $(PYTHON) -m bench.tasks $(ARGS)

bench-generation: dev
	@scripts/install-packages fortunes-min
	$(PYTHON) -m bench.generation $(ARGS)

zoo: dev
	$(PYTHON) -m bench.zoo $(ARGS)

nvrtc: dev
	$(PYTHON) tests/harness/nvrtc.py $(ARGS)

# What a GPU host needs if it cannot build: the binaries, and the libraries that it may lack.
gpu-kit: dev
	rm -rf build-gpu && mkdir -p build-gpu/lib
	cp -RL $(BUILD)/rushlight $(BUILD)/librushlight-cuda.so $(BUILD)/python build-gpu
	cp $$(ldd $(BUILD)/rushlight | awk '/jansson|minizip/ { print $$3 }') build-gpu/lib
	cp -R .venv/lib/*/site-packages/expecttest build-gpu/python

gpu-check:
	test -d build-gpu/python || $(MAKE) gpu-kit
	scripts/gpu-check build-gpu

clean:
	rm -rf $(BUILD)
