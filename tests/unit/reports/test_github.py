"""The Markdown report, the job summary and the annotations."""

import shutil

import pytest
from report_support import Rendered, result, store

from pytest_agentsuite.records.run import Policy
from pytest_agentsuite.reports import markdown
from pytest_agentsuite.reports.github import publish


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    (tmp_path / "evals").mkdir()
    return tmp_path / "evals"


def regress(root, count, policy=None, **fields):
    ids = [f"case-{number}" for number in range(count)]
    before = store(root, [result(i) for i in ids])
    now = [result(i, "failed", **fields) for i in ids]
    return store(root, now, before, policy=policy or Policy())


def test_regressions_come_first_and_the_rest_is_folded(root):
    before = [result("broke"), result("mended", "failed"), result("known", "failed")]
    now = [result("broke", "failed", attempt={"output": "new"}), result("mended"), before[2]]
    page = Rendered(markdown.render(store(root, now, store(root, before))))
    assert page.rows[1] == ["broke", "all", "broke went wrong", "cases/all.yaml:3"]
    assert ["all", "1/3", "1/3", "1", "1"] in page.rows
    assert "broke went wrong" in page.unfolded
    for folded in ("mended", "known went wrong", "the answer to broke"):
        assert folded not in page.unfolded
        assert folded in "".join(page.code)


def test_a_new_failure_is_in_the_open_only_when_it_trips(root):
    before, now = store(root, [result("a")]), [result("a"), result("new", "failed")]
    for setting, trips in (("allow", False), ("fail", True)):
        stored = store(root, now, before, policy=Policy(new_failures=setting))
        assert ("new went wrong" in Rendered(markdown.render(stored)).unfolded) == trips
        assert len(publish(stored)) == trips


def test_a_large_run_fits_a_comment_and_counts_what_it_leaves_out(root):
    long = {"output": "é" * 1000 + "\n" * 100}
    text = markdown.render(regress(root, 1000, reason="𝄞" * 400, attempt=long))
    page = Rendered(text)
    listed = sum(row[0].startswith("case-") for row in page.rows)
    assert len(text.encode()) < 65_536
    assert listed >= 10
    assert f"And {1000 - listed} more" in page.prose
    assert page.open == []


@pytest.mark.parametrize(
    "word",
    [
        "@name",
        "a@b.c",
        "#1",
        "GH-1",
        "a/b#1",
        ":x:",
        "www.a.com",
        "(www.a.com)",
        "http://a.b",
        "*a*",
        "_a_",
        "~a~",
        "$a$",
        "<b>",
        "&lt;",
        "[a](b)",
        "`",
        "``a`",
        "\\",
    ],
)
def test_whatever_github_would_act_on_is_set_as_code(word):
    page = Rendered(f"- {markdown.prose(f'plain {word} words')}")
    assert (page.code, page.prose.split()) == ([word], ["plain", "words"])


def test_the_summary_is_appended_and_each_regression_annotated(root, tmp_path):
    (tmp_path / "summary.md").write_text("earlier text with no line end")
    stored = regress(root, 2, file="cases/a,b:c%.yaml", line=14, reason="100% wrong\nsecond")
    assert publish(stored) == [
        f"::error file=evals/cases/a%2Cb%3Ac%25.yaml,line=14,title=Regressed%3A case-{n}[bot]"
        f"::case-{n}[bot] regressed: 100%25 wrong%0Asecond"
        for n in range(2)
    ]
    written = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert written == "earlier text with no line end\n\n" + markdown.render(stored)


def test_past_ten_annotations_the_last_gives_the_number(root):
    assert all("file=" in line for line in publish(regress(root, 10)))
    *cases, last = publish(regress(root, 11))
    assert len(cases) == 9
    assert last.startswith("::error title=agentsuite::GATE FAILED: 11 previously passing cases")


def test_a_green_gate_has_no_error(root):
    assert publish(store(root, [result("a")])) == []
    assert publish(store(root, [result("a"), result("b", "failed")], save_as="main")) == []
    [tolerated] = publish(regress(root, 1, Policy(allowed_regressions=1)))
    assert tolerated.startswith("::warning file=evals/cases/all.yaml,line=3,")


def test_trips_without_a_line_are_annotated_too(root):
    before = store(root, [result("a"), result("gone")])
    assert publish(store(root, [result("a")], before)) == [
        "::error title=Missing%3A gone[bot]::gone[bot] missing: gone from the suite"
    ]
    assert publish(store(root, [])) == ["::error title=agentsuite::FAILED: no case ran."]
    assert publish(regress(root, 1, file="../../outside.yaml"))[0].startswith("::error title=")


@pytest.mark.parametrize("damage", ["absent", "corrupt"])
def test_a_run_whose_files_were_not_written_is_still_published(root, tmp_path, damage):
    stored = regress(root, 1)
    (stored.folder / "results.jsonl").write_text("{\n")
    if damage == "absent":
        shutil.rmtree(root / "results")
    assert len(publish(stored)) == 1
    assert "case-0 went wrong" in (tmp_path / "summary.md").read_text(encoding="utf-8")


def test_the_steps_summary_is_never_pushed_past_its_limit(root, tmp_path):
    path, stored = tmp_path / "summary.md", regress(root, 1)
    path.write_bytes(b"x" * (2**20 - 300))
    assert len(publish(stored)) == 1
    assert b"GATE FAILED" in path.read_bytes()
    path.write_bytes(b"x" * (2**20 - 30))
    assert "this step's summary is full" in publish(stored)[-1]
    assert path.stat().st_size <= 2**20


def test_a_summary_that_cannot_be_written_costs_no_annotation(root, tmp_path):
    (tmp_path / "summary.md").mkdir()
    annotation, warning = publish(regress(root, 1))
    assert annotation.startswith("::error file=")
    assert warning.startswith("::warning title=agentsuite::the job summary was not written")
