name: CI

on:
  push:
    branches: [main]
  pull_request:
  # An advisory can appear while nothing changes here.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      # The lab makes namespaces and mounts, and its daemons need a first process that reaps them.
      options: --privileged --init
    steps:
      - name: Install what the checkout needs
        run: |
          apt-get update -q
          apt-get install -qy --no-install-recommends ca-certificates git
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
      - name: Keep the labs' logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: /tmp/vpn-lab*/log
          if-no-files-found: ignore

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: debian:12
    steps:
      - name: Install what the checkout and make need
        run: |
          apt-get update -q
          apt-get install -qy --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make advisories
