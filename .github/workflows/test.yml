name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      # PostgreSQL and code-server come from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      # With a display, the extension-host suite runs in desktop VS Code, and fails if that cannot be had.
      - run: xvfb-run -a npm test
        env:
          REPLICA_LENS_DESKTOP: required
          REPLICA_LENS_EXHAUSTIVE: '1'
      - run: npm run test:package
