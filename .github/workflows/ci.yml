name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.94 --component clippy,rustfmt && rustup default 1.94
      - run: .ci/run

  linux-wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: x86_64 }
          - { runner: ubuntu-24.04-arm, arch: aarch64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.12
      - run: ci/wheel ${{ matrix.arch }}
      - run: for python in python3.11 python3.12; do ci/test-wheel target/wheels/*.whl $python; done
      - run: ci/wheel sdist
        if: matrix.arch == 'x86_64'
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: target/wheels

  macos:
    runs-on: macos-15
    timeout-minutes: 90
    env:
      MACOSX_DEPLOYMENT_TARGET: "15.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.94 && rustup default 1.94
      - run: brew install llvm@22 zstd
      # Those tests need both MPICH and Open MPI, which Homebrew cannot link at once.
      - run: "cargo test --workspace --no-fail-fast -- --skip processes::"
      - run: pip install build delocate && python -m build --wheel --outdir target/built tools/jax
      - run: delocate-wheel --wheel-dir target/wheels target/built/*.whl
      - run: ci/test-wheel target/wheels/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/wheels
