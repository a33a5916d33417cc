# Runs on real machines what .ci/run only emulates or builds.
name: Systems
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  cross-build:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git make python3
      - uses: actions/checkout@v4
      - run: make wheels windows-arm wasm CMAKE_FLAGS=-DRUSH_WERROR=ON
      # An artifact loses its files' modes.
      - run: >
          tar --create --file built.tar --exclude CMakeFiles --exclude '*.a' --directory build
          windows windows-arm macos manylinux-x86_64 manylinux-aarch64 wasm wheels
      - uses: actions/upload-artifact@v4
        with: {name: built, path: built.tar}

  run:
    needs: cross-build
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: windows-2025, build: windows, wheel: true}
          - {runner: windows-11-arm, build: windows-arm, wheel: false}
          - {runner: macos-15, build: macos, wheel: true}
          - {runner: ubuntu-24.04, build: manylinux-x86_64, wheel: true}
          - {runner: ubuntu-24.04-arm, build: manylinux-aarch64, wheel: true}
    runs-on: ${{ matrix.runner }}
    env:
      RUSHLIGHT_BUILD: ${{ matrix.build }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: built}
      - run: tar --extract --file built.tar
      - name: C tests
        run: |
          for name in api format ops planner pool system threads; do
            "$PWD/$RUSHLIGHT_BUILD/tests/test_$name"
          done
      - name: Demo
        run: sh examples/digits/demo.sh
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - name: Golden files
        run: |
          python -m pip install numpy
          python tests/systems/golden_by_command.py "$RUSHLIGHT_BUILD/rushlight"
      - name: Wheel
        if: matrix.wheel
        run: |
          python -m pip install --no-index --find-links wheels rushlight
          python tests/systems/demo_by_wheel.py examples/digits
          rushlight run digits.rush examples/digits/digits.npy

  macos-from-source:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: brew install ninja pkgconf jansson minizip xxhash cmocka
      - run: cmake -B build -G Ninja -DRUSH_TESTS=ON && cmake --build build
      - run: ctest --test-dir build --output-on-failure

  android:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        abi: [arm64-v8a, x86_64]
    steps:
      - uses: actions/checkout@v4
      - run: make android ANDROID_NDK="$ANDROID_NDK_LATEST_HOME" ANDROID_ABI=${{ matrix.abi }}
      - name: Pages of 16 KB
        run: |
          readelf --wide --segments build/android/${{ matrix.abi }}/librushlight-jni.so |
            awk '$1 == "LOAD" && $NF != "0x4000" { exit 1 }'
