"""An agent's text stays text: in a real run's terminal, JUnit and job summary, and every report."""

import json
import re
from xml.etree import ElementTree

from report_support import (
    HOSTILE,
    SHOWN,
    assert_inert,
    assert_plain_markdown,
    report,
    result,
    store,
)

from pytest_agentsuite.reports import BUILT_IN


def test_in_a_real_run(any_suite, monkeypatch, capsys):
    suite, text = any_suite, ascii(HOSTILE)
    steps = {
        "answer": f"return {text}",
        "data": f"return {{{text}: [{text}]}}",
        "raised": f"raise ValueError({text})",
        "tool": f"task.call({text}, **{{{text}: {text}}})",
        "reported": f"import pytest_agentsuite as p; return p.Reply('', [{{'tool': {text}}}])",
        "down": f"import pytest_agentsuite as p; raise p.InfrastructureError({text})",
        "printed": "import logging, os, sys, warnings\n"
        f"text = {text}.replace('\\ud800', '')\n"
        "print(text); print(text, file=sys.stderr); os.write(1, text.encode())\n"
        "logging.error(text); warnings.warn(text); return 'wrong'",
    }
    suite.configure(retries=0)
    suite.cases(*steps, "fine", "gone")
    store(suite.root, [result(name) for name in (*steps, "fine", "gone")])
    assert suite.command("accept", "--baseline=baselines/main.json").ret == 0
    suite.cases(*steps, "fine", "known")
    suite.script(**steps, known=steps["raised"])
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(suite.root))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(suite.root / "summary.md"))

    ran = suite.gate("-rA", "-o", "junit_logging=all")

    ours = r"(?m)^::error (file=cases/all\.yaml,line=\d+,)?title=\w+%3A \w+\[bot\]::"
    terminal, annotations = re.subn(ours, "", ran.text)
    assert annotations == len(steps) + 1
    assert_inert(terminal)
    assert [piece for piece in SHOWN if piece not in terminal] == []
    assert_plain_markdown((suite.root / "summary.md").read_text(encoding="utf-8"))
    for name in BUILT_IN:
        assert_inert(report(capsys, "--format", name))
    data = json.loads(report(capsys, "--format=json"))
    assert data["changes"][0]["result"]["output"] == HOSTILE
    assert_junit(ran.junit)


def assert_junit(text):
    """CI servers group by class name, show the message, and trust the suite's counts."""
    suite = ElementTree.fromstring(text).find("testsuite")
    tests = {case.get("name"): case for case in suite.iter("testcase")}
    counts = {name: int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")}
    assert counts == {"tests": 10, "failures": 7, "errors": 1, "skipped": 1}
    assert [len(suite.findall(f"*/{tag}")) for tag in ("failure", "error", "skipped")] == [7, 1, 1]
    assert len(tests) == 10
    assert all(case.get("classname") and float(case.get("time")) >= 0 for case in tests.values())
    assert "gone from the suite" in tests.pop("gate").find("failure").get("message")
    properties = {
        name: [(p.get("name"), p.get("value")) for p in case.iter("property")]
        for name, case in tests.items()
    }
    changes = {"fine[bot]": "passing", "known[bot]": "new-failing", "down[bot]": "unverified"}
    assert properties == {
        name: [("agent", "bot"), ("area", "default"), ("change", changes.get(name, "regressed"))]
        for name in tests
    }
    failure = tests["answer[bot]"].find("failure")
    assert failure.get("message").startswith("equals: ")
    assert [piece for piece in SHOWN if piece not in failure.text] == []
    assert_inert("\n".join(suite.itertext()))
