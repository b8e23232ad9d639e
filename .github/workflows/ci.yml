name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # Debian, since the script takes Chromium, Redis and promtool from its packages.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # .ci/released needs the release's commit.
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          apt-get update && apt-get install -y --no-install-recommends python3-venv
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run
      - run: target/tools/bin/cargo-deny check advisories
