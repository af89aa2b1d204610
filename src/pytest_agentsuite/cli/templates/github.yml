name: agentsuite

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install # add what your agent needs
        env:
          AGENTSUITE_SOURCE: ${{ vars.AGENTSUITE_SOURCE }}
        run: pip install "${AGENTSUITE_SOURCE:?set it to the git+ URL or path of pytest-agentsuite}"
      - name: Gate
        run: pytest --agentsuite --baseline=main
      - name: Report
        if: ${{ !cancelled() }}
        run: agentsuite report --format html --output results/report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: agentsuite
          path: results/
