"""``agentsuite report``: finding the run, and the text, JSON and added formats."""

import json
import re
import shutil

import pytest
from report_support import report, result, store

from pytest_agentsuite.cli import main
from pytest_agentsuite.reports import BUILT_IN
from pytest_agentsuite.wording import percent


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "suite"
    root.mkdir()
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def red(root):
    before = store(
        root, [result("a"), result("b", "failed"), result("c", "failed"), result("gone")]
    )
    return store(root, [result("a", "failed"), result("b"), result("c")], before)


def refusal(capsys, *args):
    assert main(["report", *map(str, args)]) == 4
    printed = capsys.readouterr()
    assert printed.out == ""
    [line] = printed.err.splitlines()
    return line


def cells(text):
    return [re.split(r"\s{2,}", line) for line in text.splitlines()]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_format_gives_the_gates_own_words(red, capsys, name):
    assert red.headline.why in report(capsys, "--format", name)


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_unfinished_run_is_never_green(root, capsys, name):
    stored = store(root, [result("a"), result("b")], finished=False)
    text = report(capsys, "--format", name)
    assert "he run never finished." in text
    assert "PASSED" not in text
    if name == "json":
        data = json.loads(text)
        assert (data["finished"], data["verdict"]["passed"], data["totals"]) == (False, False, None)
        assert [change["case"] for change in data["changes"]] == ["a", "b"]
    else:
        assert f"--agentsuite-resume={stored.run.id}" in text
        assert "only the 2 results so far" in text


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_run_with_no_case_is_reported(root, capsys, name):
    store(root, [])
    assert "o case ran." in report(capsys, "--format", name)


def test_the_latest_run_is_found_from_a_folder_below(red, root, capsys, monkeypatch):
    (root / "deep" / "results").mkdir(parents=True)
    monkeypatch.chdir(root / "deep")
    assert red.run.id in report(capsys)
    assert "FAILED: 2 cases failed." in report(capsys, "--run", red.run.baseline.run)


def test_an_inner_suite_does_not_report_the_outer_ones_run(red, root, capsys, monkeypatch):
    (root / "inner").mkdir()
    (root / "inner" / "agentsuite.yaml").touch()
    monkeypatch.chdir(root / "inner")
    assert refusal(capsys).endswith("inner/results; run pytest --agentsuite first")


def test_a_downloaded_run_needs_no_suite(red, root, tmp_path, capsys, monkeypatch):
    shutil.copytree(red.folder, tmp_path / "alone" / "artifact")
    shutil.copytree(root / "results", tmp_path / "all")
    earlier = "in the baseline's run:"
    assert earlier in report(capsys, "--format=markdown", "--run", tmp_path / "alone/artifact")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(root)
    alone = report(capsys, "--format=markdown", "--run=alone/artifact")
    assert "GATE FAILED" in alone
    assert earlier not in alone
    assert earlier in report(capsys, "--format=markdown", "--run=all")
    monkeypatch.chdir(tmp_path / "alone" / "artifact")
    assert report(capsys, "--format=markdown") == alone


def test_an_earlier_answer_that_the_baseline_does_not_hold_is_not_shown(root):
    before = store(root, [result("a"), result("b")])
    before.run.briefs[1].definition = "kept from a still earlier save"
    now = store(root, [result("a", "failed"), result("b", "failed")], before)
    assert [bool(now.earlier(delta)) for delta in now.deltas] == [True, False]


def test_the_outputs_suffix_chooses_the_format(red, root, capsys):
    for name, start in {"r.html": "<!doctype", "new/r.md": "## ", "r.log": "agentsuite:"}.items():
        assert report(capsys, "--output", name) == ""
        assert (root / name).read_text(encoding="utf-8").startswith(start)
    report(capsys, "--output=r.html", "--format=json")
    assert json.loads((root / "r.html").read_text())["id"] == red.run.id


def test_wrong_calls_get_one_line(red, root, capsys):
    assert "nowhere: is not a run" in refusal(capsys, "--run=nowhere")
    assert "Is a directory" in refusal(capsys, "--output=results")
    assert "is part of a stored run" in refusal(capsys, "--output", red.folder / "run.json")
    (red.folder / "results.jsonl").write_text("")
    assert "has lost some of its rows" in refusal(capsys)


def test_text_lists_all_that_the_summary_cuts_short(root, capsys):
    ids = [f"case-{number:02}" for number in range(30)]
    before = store(root, [result(i) for i in ids])
    store(root, [result(i, "failed") for i in ids], before)
    text = report(capsys)
    listed = text.partition("Regressed (30)\n")[2].partition("\n\n")[0]
    assert cells(listed) == [["", i, "cases/all.yaml:3", f"{i} went wrong"] for i in ids]
    assert "see agentsuite report" not in text


def test_agents_side_by_side(root, capsys):
    def scanner(case, area, found, **more):
        outcome = "passed" if found else "failed"
        return result(case, outcome, agent="scanner", area=area, detected=found, **more)

    rule = "findings that the fixed state lacks"
    results = [
        scanner("a", "logic", True, located=True, confidence=0.9, duration=1),
        scanner("b", "logic", False, located=False, duration=2),
        scanner("c", "ui", True, located=False, confidence=0.6, duration=30),
        result("a", "skipped", agent="paid", area="logic", reason="skipped: TOKEN is not set"),
        result("a", agent="coder", area="logic", tokens=1200, cost=0.5),
    ]
    store(root, results, rules={"scanner": rule, "paid": "all findings"})
    text = report(capsys)
    table = [" | ".join(row) for row in cells(text)]
    start = next(n for n, row in enumerate(table) if row.startswith("agent | passed | pass rate"))
    assert table[start : start + 5] == [
        "agent | passed | pass rate | detected | located | false pos. | false neg. | confidence "
        "| p50 | p95 | tokens | cost",
        "coder | 1/1 | 100% | n/a | n/a | n/a | n/a | unknown | 250 ms | 250 ms | 1,200 | $0.5000",
        "paid | skipped: TOKEN is not set",
        "scanner | 2/3 | 67% | 67% | 33% | unknown | 1 | 0.75 | 2.0 s | 30.0 s | unknown | unknown",
        f"scanner: scored on {rule}",
    ]
    logic = "logic | scanner | 1/2 | 50% | 50% | 50% | unknown | 1 | 0.90 | 1.0 s | 2.0 s"
    assert f"{logic} | unknown | unknown" in table


@pytest.mark.parametrize(
    ("rate", "shown"),
    [(1, "100%"), (0.9999, ">99%"), (0.0001, "<1%"), (0, "0%"), (None, "unknown")],
)
def test_a_rate_is_never_rounded_to_all_or_none(rate, shown):
    assert percent(rate) == shown


def test_json_is_run_json_with_totals_and_rows(red, capsys):
    data = json.loads(report(capsys, "--format=json"))
    stored = json.loads((red.folder / "run.json").read_text())
    rows = [json.loads(row) for row in (red.folder / "results.jsonl").read_text().splitlines()]
    assert [change.pop("result") for change in data["changes"]] == [*rows, None]
    assert {key: data[key] for key in stored} == stored
    totals = {"passed_before": 2, "cases_before": 4, "passed": 2, "cases": 3, "regressed": 1}
    assert data["totals"].items() >= totals.items()
    area = {"agent": "bot", "area": "all", "totals": data["totals"]}
    assert data["areas"] == [area | {"metrics": stored["metrics"]["bot"]}]
