agents:
  triage:
    python: examples.chip.agent:run
    paths: [cases]
    options: {playbook: "examples/chip/playbooks/${TRIAGE_PLAYBOOK:-v1}.md"}
    versions:
      prompt: {file: "examples/chip/playbooks/${TRIAGE_PLAYBOOK:-v1}.md"}
      model: rules-1

  verifier:
    command: ["{python}", "{rootdir}/examples/verifier/verify.py"]
    format: reply
    mode: detect
    paths: [fixtures]
    sandbox: ${VERIFIER_SANDBOX:-false}
    versions:
      code: {file: examples/verifier}

  bugbot:
    command: [cursor-bugbot, scan, --json]
    format: json
    # Assumed, not checked against the real command: see docs/examples/BENCHMARK_RUNBOOK.md.
    fields:
      findings: bugs
      file: file
      line: line
      message: description
      confidence: confidence
      errors: error
    mode: detect
    paths: [fixtures]
    requires_env: [CURSOR_BUGBOT_TOKEN]

  tests-only:
    command: ["{python}", -m, pytest, -qq, --tb=no]  # -qq prints no duration.
    env: {PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"}
    format: exit-code
    finding_text: "FAILED "
    mode: detect
    paths: [fixtures]

  vanilla:
    builtin: noop
    mode: detect
    paths: [fixtures]

tools:
  list_logs: examples.chip.tools:list_logs
  read_log: examples.chip.tools:read_log
  rerun: examples.chip.tools:rerun
  lint: examples.chip.tools:lint
  read_source: examples.chip.tools:read_source
  edit_source: examples.chip.tools:edit_source
  escalate: examples.chip.tools:escalate

acceptance:
  verifier: {min_detected: 0.8, min_located: 0.3, max_false_positives: 0.1, max_p95_seconds: 120}

purity:
  paths: [fixtures, examples/verifier]
  forbid: openai|anthropic
