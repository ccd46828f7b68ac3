name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # A change gets the smoke profile; the night, and a run started by hand, get every place.
  PROFILE: ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && 'ci' || 'smoke' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
        with:
          tools: all
      - run: make lint docs
      - run: .venv/bin/autoscan setup arm.ort
      - run: make test

  versions:
    name: ${{ matrix.versions }} versions on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { versions: oldest, os: ubuntu-24.04, python: "3.11" }
          - { versions: newest, os: ubuntu-24.04, python: "3.13" }
          - { versions: newest, os: macos-15, python: "3.13" }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make ci-versions VERSIONS=${{ matrix.versions }}

  aarch64:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
        with:
          tools: arm
      - run: make quick
      - run: make ci-scan TARGET=arm PROFILE=smoke

  operators:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
        with:
          tools: all
      - run: make setup
      - run: .venv/bin/pytest op_tests/ -q

  scan:
    name: scan ${{ matrix.target }} ${{ matrix.shard }}/2
    runs-on: ubuntu-24.04
    timeout-minutes: 340
    strategy:
      fail-fast: false
      matrix:
        target: [host, x86, arm, arm.ort, opencl]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
        with:
          tools: ${{ matrix.target }}
      - run: make ci-scan TARGET=${{ matrix.target }} SHARD=${{ matrix.shard }}/2
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: scan-${{ matrix.target }}-${{ matrix.shard }}
          path: autoscan-ci/
          overwrite: true

  report:
    needs: scan
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
      - uses: actions/download-artifact@v7
        with:
          pattern: scan-*
          merge-multiple: true
          path: autoscan-ci
      - run: make ci-report
      - if: ${{ !cancelled() }}
        run: cat autoscan-report/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: autoscan-report
          path: autoscan-report/
          overwrite: true
      # A target whose every shard died leaves nothing for the report to miss.
      - if: needs.scan.result != 'success'
        run: echo "A scan job failed." && exit 1

  fuzz:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
        with:
          tools: all
      - run: make ci-fuzz FUZZ_SECONDS=3600 SEED=${{ github.run_number }}
      - if: ${{ !cancelled() }}
        run: |
          .venv/bin/autoscan report autoscan-out --out autoscan-fuzz || test $? -eq 1
          cat autoscan-fuzz/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: autoscan-fuzz
          path: autoscan-fuzz/
          overwrite: true
