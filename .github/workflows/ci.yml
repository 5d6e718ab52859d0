name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # New advisories concern code that has not changed.
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The `rust-version` of Cargo.toml.
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  quick:
    name: Suites that need no root
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt
      - run: cargo xtask test fmt python dependencies workflow node-setup image-gen
      - name: Check for advisories
        # The suite `dependencies` has installed it.
        run: target/lint-tools/bin/cargo-deny --locked check advisories

  full:
    name: All suites
    needs: quick
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The suites install Debian's packages, and make namespaces, chroots and containers.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The packages take their date from git, and the checkout belongs to another user.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
