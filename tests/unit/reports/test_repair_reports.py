"""A repair's diff and log: what is stored, what each format shows, and the predictions."""

import json
from importlib import import_module

import pytest
from report_support import result, store

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Attempt, CheckResult
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.reports import BUILT_IN, markdown
from pytest_agentsuite.reports.failure import explain
from pytest_agentsuite.reports.predictions import export
from pytest_agentsuite.runner.finalize import finalize
from pytest_agentsuite.storage import patches

SECRET = "hunter2-correct-horse"


def patch(line):
    return f"diff --git a/c.py b/c.py\n--- a/c.py\n+++ b/c.py\n@@ -7 +7 @@\n-old\n+{line}\n"


def repair(case, diff, outcome="failed", log="1 went red\n", **brief):
    checks = [CheckResult("verify", outcome, "a test failed", detail=f"put back: t.py\n{log}")]
    attempt = {"output": None, "diff": diff, "verify_log": log, "checks": checks}
    return result(case, outcome, attempt=attempt, file=f"fixtures/{case}/fixture.yaml", **brief)


def sealed(one):
    return finalize(one, None, Redactor([SECRET]), None)


def test_a_failure_shows_the_change_and_the_log_once():
    assert explain(repair("a", patch("new"))).split("\n")[2:] == [
        "failed      verify: a test failed",
        "            put back: t.py",
        "changed     c.py (+1 -1)",
        "            @@ c.py:7",
        "            - old",
        "            + new",
        "verify log  1 went red",
    ]
    assert "changed     nothing\n" in explain(repair("a", ""))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_format_shows_a_failed_repair_and_a_failed_build(tmp_path, name):
    unbuilt = {"output": None, "graded": False, "detail": "no wheel fits"}
    error = result("b", "error", attempt=unbuilt, file="fixtures/b/fixture.yaml")
    text = import_module(BUILT_IN[name].module).render(
        store(tmp_path, [repair("a", patch("mended")), error])
    )
    assert [word for word in ("mended", "1 went red", "no wheel fits") if word not in text] == []


def test_long_repairs_fit_a_comment_and_keep_the_end_of_the_log(tmp_path):
    long, log = patch("x" * 300 + "\n+y" * 300), "noise\n" * 3000 + "the sum\n"
    text = markdown.render(store(tmp_path, [repair(f"c{n}", long, log=log) for n in range(12)]))
    assert len(text.encode()) <= markdown.COMMENT_BYTES
    assert "the sum" in text
    assert "more lines; results.jsonl has the whole" in text


def test_a_log_is_redacted_before_it_is_cut_and_is_cut_once():
    one = sealed(repair("a", "", log=f"{SECRET} " * 20_000 + "the end\n"))
    log = one.shown.verify_log
    assert len(log) < 65_000
    assert "characters left out" in log
    assert ("hun" in log, "rse" in log) == (False, False)
    assert one.shown.checks[0].detail == f"put back: t.py\n{log}"
    assert sealed(one).shown.verify_log == log


def exported(view, agent=None, number=None):
    text, _, gaps = export(view, agent, number)
    lines = [json.loads(line) for line in text.splitlines()]
    return {line["instance_id"]: line["model_patch"] for line in lines}, gaps


def test_predictions_take_the_first_attempt_and_not_the_best(tmp_path):
    flaky = repair("a", patch("first"))
    flaky.attempts.append(Attempt(2, 8, diff=patch("second"), graded=True))
    flaky.brief.outcome = "passed"
    view = store(tmp_path, [flaky, repair("b", ""), result("no-fixture")])
    assert exported(view) == ({"a": patch("first"), "b": ""}, [])
    assert exported(view, number=2) == (
        {"a": patch("second"), "b": ""},
        ["b: the patch is empty: it had no attempt 2"],
    )
    with pytest.raises(SuiteError, match="no fixture had more than 2"):
        exported(view, number=3)


def test_predictions_name_each_patch_that_is_not_all_of_the_work(tmp_path):
    rows = [
        sealed(repair("secret", patch(SECRET))),
        sealed(repair("word", patch("[redacted]"))),
        repair("cut", patches.noted(patch("x"), ["left out, as it is large: big"])),
        repair("litter", patches.noted(patch("x"), [f"{patches.IGNORED}: .coverage"])),
        repair("unbuilt", None, "error"),
        result("later", "skipped", file="fixtures/later/fixture.yaml"),
    ]
    found, gaps = exported(store(tmp_path, rows))
    assert [gap.partition(":")[0] for gap in gaps] == ["cut", "later", "secret", "unbuilt"]
    assert (len(found), found["cut"], found["litter"]) == (6, patch("x"), patch("x"))
    assert exported(store(tmp_path, rows[1:2], finished=False))[1] == [
        "the run did not finish all of its cases, and those have no line"
    ]


def test_predictions_are_of_one_agent_that_repairs(tmp_path):
    rows = [repair("a", patch(name), agent=name) for name in ("one", "two")]
    view = store(tmp_path, [*rows, repair("a", None, agent="scan")], rules={"scan": "any finding"})
    assert exported(view, "two") == ({"a": patch("two")}, [])
    for agent, said in [(None, "one, two, and .* --agent"), ("scan", 'no repair by "scan"')]:
        with pytest.raises(SuiteError, match=said):
            exported(view, agent)
    with pytest.raises(SuiteError, match="no agent repaired"):
        exported(store(tmp_path, [result("a")]))
