name: Benchmark

on:
  schedule:
    - cron: "0 6 * * 0" # Sundays at 06:00 UTC
  workflow_dispatch:
    inputs:
      tool:
        description: The tool to run
        type: choice
        options: [all, verifier, bugbot, tests-only, vanilla]
        default: all
      run_anyway:
        description: Run although BENCHMARK_ENABLED is not true
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  benchmark:
    if: vars.BENCHMARK_ENABLED == 'true' || github.event.inputs.run_anyway == 'true'
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Run the benchmark
        run: make bench TOOL="$TOOL"
        env:
          TOOL: ${{ inputs.tool || 'all' }}
          CURSOR_BUGBOT_TOKEN: ${{ secrets.CURSOR_BUGBOT_TOKEN }}
      - name: Upload the results
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: buggy-commits-50-results-${{ github.run_id }}
          path: results/
          retention-days: 30
