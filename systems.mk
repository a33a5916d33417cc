# The targets for other systems, which Makefile includes. All are cross-built with Zig.
CROSS := $(abspath $(BUILD))/cross
CROSS_PYTHON := $(CROSS)/venv/bin/python
CROSS_PACKAGES := cmake ninja-build libxxhash-dev python3-venv dpkg-dev debian-archive-keyring \
	xz-utils bzip2 $(MEDIA_PACKAGES)
SYSTEM_TEST_PACKAGES := wine wine64 $(if $(shell command -v npm),,npm) llvm-19 $(ARM_PACKAGES) qemu-user \
	libstdc++6-arm64-cross
WHEELS := $(abspath $(BUILD))/wheels
# CI builds as `Quick` what it does not time or run at length.
PORTABLE_TYPE ?= Release
export WINEPREFIX := $(CROSS)/wine
export WINEDEBUG := -all
WITH_WINE = $(CROSS_PYTHON) scripts/fetch-conda --alone $(CROSS)/ucrt win-64 'ucrt >=10.0.22621' && \
	scripts/with-wine $(CROSS)/ucrt/ucrtbase.dll

.PHONY: cross-tools windows windows-arm macos manylinux-x86_64 manylinux-aarch64 wheels wasm web \
	qnn-kit android test-systems lint-systems lint-firmware bench-systems arm-loops

cross-tools:
	@scripts/install-packages $(CROSS_PACKAGES)
	@cmp -s requirements-cross.txt $(CROSS)/venv/requirements-cross.txt || { set -ex; \
		python3 -m venv $(CROSS)/venv; \
		$(CROSS_PYTHON) -m pip install --quiet --requirement requirements-cross.txt; \
		cp requirements-cross.txt $(CROSS)/venv/; }
	@scripts/fetch-sources $(CROSS)/sources

# Builds for a target of Zig's, with some options, in the folder of the make target's name.
define cross_build
	cmake -B $(BUILD)/$@ -G Ninja --toolchain $(CURDIR)/cmake/zig.cmake -DRUSH_TARGET=$(1) \
		-DRUSH_ZIG=$$(echo $(CROSS)/venv/lib/*/site-packages/ziglang/zig) \
		-DRUSH_DEPENDENCY_SOURCES=$(CROSS)/sources -DRUSH_CUDA=OFF -URUSH_ISAS $(2) \
		$(filter -DRUSH_WERROR=%,$(CMAKE_FLAGS))
	cmake --build $(BUILD)/$@
endef

# The same with the C tests and a wheel: also takes conda's name for the platform, and the wheel's.
define cross_wheel
	$(CROSS_PYTHON) scripts/fetch-conda --alone $(CROSS)/headers-$(2) $(2) 'python >=3.11'
	$(call cross_build,$(1),-DRUSH_TESTS=ON -DRUSH_PYTHON=ON -DPython_EXECUTABLE=$(CROSS_PYTHON) \
		-DRUSH_TARGET_PYTHON=$(CROSS)/headers-$(2) $(4))
	$(CROSS_PYTHON) scripts/pack-wheel $(BUILD)/$@ $(3) $(WHEELS)
endef
PORTABLE = -DCMAKE_BUILD_TYPE=$(PORTABLE_TYPE)

windows: cross-tools
	$(call cross_wheel,x86_64-windows-gnu,win-64,win_amd64,$(WINDOWS_FLAGS))

windows-arm: cross-tools
	@scripts/install-packages $(QNN_PACKAGES)
	$(call cross_build,aarch64-windows-gnu,-DRUSH_TESTS=ON -DPython_EXECUTABLE=$(CROSS_PYTHON) $(PORTABLE))

macos: cross-tools
	$(call cross_wheel,aarch64-macos.12.0,osx-arm64,macosx_12_0_arm64,$(PORTABLE))

# The cuda backend is linked against the libraries that PyTorch brings to .venv.
manylinux-x86_64: cross-tools $(if $(ON_X86),venv)
	@scripts/install-packages $(QNN_PACKAGES)
	$(call cross_wheel,x86_64-linux-gnu.2.28,linux-64,manylinux_2_28_x86_64,$(PORTABLE) $(if $(ON_X86), \
		-DRUSH_CUDA=ON -DRUSH_NVIDIA_PACKAGES=$$(echo $(CURDIR)/.venv/lib/*/site-packages/nvidia)))

manylinux-aarch64: cross-tools
	@scripts/install-packages $(QNN_PACKAGES)
	$(call cross_wheel,aarch64-linux-gnu.2.28,linux-aarch64,manylinux_2_28_aarch64,$(PORTABLE))

wheels: windows macos manylinux-x86_64 manylinux-aarch64

QNN_MACHINE ?= aarch64
qnn-kit: $(if $(filter windows-arm,$(QNN_MACHINE)),,manylinux-)$(QNN_MACHINE)
	rm -rf $(BUILD)/$@
	$(CROSS_PYTHON) scripts/qnn-kit $(BUILD)/$< $(QNN_MACHINE) $(BUILD)/$@

wasm: cross-tools
	$(call cross_build,wasm32-wasi)

# The page of examples/web, in a folder that any server can serve.
web: all wasm
	mkdir -p $(BUILD)/web/rushlight
	cp examples/web/* $(BUILD)/web
	cp $(BUILD)/wasm/*.mjs $(BUILD)/wasm/*.wasm $(BUILD)/web/rushlight
	$(BUILD)/rushlight compile examples/digits/digits.pt2 -o $(BUILD)/web/digits.rush --target x86-64

ANDROID_ABI ?= arm64-v8a
android: cross-tools
	@test -d "$(ANDROID_NDK)" || { echo "Set ANDROID_NDK to the NDK's folder" >&2; exit 1; }
	@scripts/install-packages $(QNN_PACKAGES)
	cmake -B $(BUILD)/android/$(ANDROID_ABI) -G Ninja -DANDROID_ABI=$(ANDROID_ABI) \
		--toolchain $(ANDROID_NDK)/build/cmake/android.toolchain.cmake -DANDROID_PLATFORM=28 \
		-DRUSH_DEPENDENCY_SOURCES=$(CROSS)/sources -DPython_EXECUTABLE=$(CROSS_PYTHON) $(CMAKE_FLAGS)
	cmake --build $(BUILD)/android/$(ANDROID_ABI)

test-systems: dev wheels wasm
	@scripts/install-packages $(SYSTEM_TEST_PACKAGES)
	$(MAKE) --old-file all --old-file wasm web
	cmake --build $(BUILD)/windows --target isa_runner
	$(WITH_WINE) $(PYTHON) -m pytest --numprocesses auto --systems tests/systems $(ARGS)

# Takes a target of clang's, the folders of Zig's headers for it, and some files.
tidy_for = headers=$$(echo $(CROSS)/venv/lib/*/site-packages/ziglang/lib/libc/include); \
	clang-tidy --quiet $(3) -- --target=$(1) -std=c11 -DKERNELS=scalar -Iinclude -Isrc -nostdlibinc \
		$(addprefix -idirafter $$headers/,$(2))

CORTEX_M55 := --target=arm-none-eabi -mcpu=cortex-m55 -mfloat-abi=hard -isystem /usr/include/newlib
FIRMWARE := $(abspath $(BUILD))/firmware
KERNEL_TEXTS := types rounding sorting layers products convolution

# The board project around the demo's model, and the kernels that firmware is given.
lint-firmware: dev
	@scripts/install-packages $(LINT_PACKAGES)
	$(BUILD)/rushlight compile examples/digits/digits.pt2 --shape pixels=1x8x8 --target cortex-m55 \
		--emit-c $(FIRMWARE)
	cmake -S examples/board -B $(FIRMWARE)/board -DMODEL=$(FIRMWARE) --log-level ERROR
	clang-tidy --quiet examples/board/*.c tests/compiler/driver/*.c -- $(CORTEX_M55) \
		-Itests/compiler/driver -I$(FIRMWARE) -I$(FIRMWARE)/board
	clang-tidy --quiet --header-filter=kernels/ src/compiler/firmware/kernels/depthwise.h -- -xc \
		$(CORTEX_M55) -include stdint.h -include string.h \
		$(KERNEL_TEXTS:%=-include src/compiler/firmware/kernels/%.h)

# What `make lint` does not see, since this machine's build leaves it out.
lint-systems: cross-tools lint-firmware
	@scripts/install-packages checkstyle $(LINT_PACKAGES)
	$(call tidy_for,x86_64-windows-gnu,any-windows-any,src/base/os/windows/*.c src/base/os/unchanging.c)
	$(call tidy_for,aarch64-apple-macos12-gnu,any-darwin-any,src/base/os/macos/*.c)
	$(call tidy_for,wasm32-wasi,wasm-wasi-musl generic-musl,src/base/os/web/*.c bindings/js/*.c \
		src/backends/cpu/kernels/web/*.c) -msimd128 -matomics
	$(CROSS_PYTHON) scripts/fetch-conda $(CROSS)/linters linux-64 'biome 2.4.*' 'typescript 5.9.*' \
		actionlint
	export CONDA_PREFIX=$(CROSS)/linters PATH=$(CROSS)/linters/bin:$$PATH; set -e; \
		biome ci --error-on-warnings; tsc --project bindings/js; actionlint
	checkstyle -c bindings/java/checkstyle.xml $$(git ls-files '*.java')

bench-systems: dev windows wasm manylinux-x86_64
	@scripts/install-packages $(SYSTEM_TEST_PACKAGES)
	$(WITH_WINE) $(PYTHON) -m bench.systems $(ARGS)

arm-loops: venv cross-tools
	@scripts/install-packages $(SYSTEM_TEST_PACKAGES)
	$(PYTHON) -m bench.arm_loops $(ARGS)
