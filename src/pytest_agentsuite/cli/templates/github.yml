name: agentsuite

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      # A pull request from a fork gets no variables: to gate those, write the URL here instead.
      AGENTSUITE_SOURCE: ${{ vars.AGENTSUITE_SOURCE }}
      # Nor does it get secrets, and neither does one from Dependabot.
      NO_KEY: ${{ github.event_name == 'pull_request' && (github.event.pull_request.head.repo.full_name != github.repository || github.actor == 'dependabot[bot]') }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install # add what your agent needs
        run: pip install "${AGENTSUITE_SOURCE:?set it to the git+ URL or path of pytest-agentsuite}"
      # Replay answers the model calls of a watched agent from baselines/main.transcripts/.
      # An agent that is not watched runs as usual in all three steps.
      - name: Gate with no key
        if: env.NO_KEY == 'true'
        run: pytest --agentsuite --baseline=main --agentsuite-replay=only
      - name: Gate, and call the model only where a request has changed
        if: env.NO_KEY != 'true' && github.event_name != 'schedule'
        run: pytest --agentsuite --baseline=main --agentsuite-replay=auto
        # env: {OPENAI_API_KEY: "${{ secrets.OPENAI_API_KEY }}"}
      - name: Gate live, as replay cannot see a change in the provider's model
        if: github.event_name == 'schedule'
        run: pytest --agentsuite --baseline=main
        # env: {OPENAI_API_KEY: "${{ secrets.OPENAI_API_KEY }}"}
      - name: Report
        if: ${{ !cancelled() }}
        run: agentsuite report --format html --output results/report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: agentsuite
          path: results/
