# Audits the example operator through this repository's action. actionlint reads action.yml only because of this workflow.
name: Audit

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  example:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./
        with:
          directory: examples
          flags: --max-trials 20
