"""Scores before and after, in whole runs and in every report."""

import json

import browsing
import pytest
from browsing import overflows, texts
from git_support import commit
from report_support import Rendered

browser, visit = browsing.browser, browsing.visit

BASELINE = "baselines/main.json"
SCORED = {"expect": {"python": {"call": "grading:score", "min_score": 0.3}}}


def answer(suite, **scores):
    suite.script(**{case: f"return {score}" for case, score in scores.items()})


@pytest.fixture
def scored(suite):
    """Cases whose answer is their score, beside one that has none."""
    suite.configure()
    suite.write("grading.py", "def score(seen): return float(seen.text)")
    areas = {"a": "tone", "b": "tone", "c": "facts"}
    suite.cases(*areas, "plain", **{case: SCORED | {"area": a} for case, a in areas.items()})
    answer(suite, a=0.9, b=0.7, c=0.5)
    suite.save()
    return suite


def test_a_fall_is_shown_in_every_format_and_fails_nothing(scored):
    answer(scored, a=0.4, b=0.7, c=0.75)
    ran = scored.gate("-n2")

    assert ran.ret == 0
    ran.result.stdout.fnmatch_lines(
        [
            "area * fixed * score",
            "tone * 0.80 → 0.55",
            "facts * 0.50 → 0.75",
            "total * 0.70 → 0.62",
            "score fell   a   0.90 → 0.40",
            "score rose   c   0.50 → 0.75",
        ]
    )
    text = scored.command("report").result.stdout
    text.fnmatch_lines(["Scores (3)", "tone * a * 0.90 * 0.40 * -0.50", "tone * b * 0.70 * 0.70"])
    page = Rendered(scored.command("report", "--format=markdown").text)
    assert ["tone", "a", "0.90", "0.40", "-0.50"] in page.rows
    data = json.loads(scored.command("report", "--format=json").text)
    assert data["scores"] == {"bot": {"before": 0.7, "now": 0.6167, "cases": 3}}
    assert data["areas"][0]["scores"] == {"before": 0.8, "now": 0.55, "cases": 2}
    assert data["changes"][0]["scores"] == {"before": 0.9, "now": 0.4, "cases": 1}
    assert "scores" not in data["changes"][-1]


def test_the_page_shows_the_score_of_a_case_and_of_its_check(scored, visit):
    answer(scored, a=0.4, b=0.7, c=0.1)
    scored.gate()
    text = scored.command("report", "--format=html").text
    page = visit(text, "#case=a&agent=bot", **browsing.PHONE)
    assert "score 0.90 → 0.40" in texts(page, "#detail .about span")
    assert "python (score 0.40)" in texts(page, "#detail .checks")[0]
    assert texts(page, "[aria-label='Changed scores'] tbody th") == ["a", "c"]
    assert not overflows(page)


def test_a_save_keeps_scores_apart_and_changes_nothing_without_need(scored):
    before = (scored.root / BASELINE).read_text()
    scored.gate("--save-baseline=main")
    assert (scored.root / BASELINE).read_text() == before
    answer(scored, a=0.4, b=0.7, c=0.5)
    scored.gate()
    scored.command("accept")
    old, new = json.loads(before), json.loads((scored.root / BASELINE).read_text())
    assert new["cases"] == old["cases"]
    assert [line["score"] for line in new["scores"]] == [0.4, 0.7, 0.5]


def test_scores_come_through_a_merge_a_comparison_a_regrade_and_git(scored):
    commit(scored.root)
    answer(scored, a=0.4, b=0.7, c=0.5)
    fell = "score fell   a   0.90 → 0.40"
    assert fell in scored.run("--baseline=git:HEAD").text
    shards = [scored.gate(f"--agentsuite-shard={n}/2").folder for n in (1, 2)]
    assert fell in scored.command("merge", *shards, "--save-baseline=baselines/new.json").text
    assert fell in scored.command("compare", "main", "new").text
    scored.write("grading.py", "def score(seen): return float(seen.text) + 0.2")
    assert "score fell   a   0.90 → 0.60" in scored.command("regrade").text


def test_a_crash_counts_as_zero_and_a_new_case_moves_no_mean(scored):
    scored.cases("new", file="cases/new.yaml", new=SCORED | {"area": "tone"})
    answer(scored, a="0.9 if task.attempt < 3 else 1 / 0", b="1 / 0", c=0.5, new=1)
    ran = scored.gate("--agentsuite-trials=3")
    ran.result.stdout.fnmatch_lines(
        ["tone * 0.80 → 0.30", "score fell   b   0.70 → 0.00", "score fell   a   0.90 → 0.60"]
    )


def test_with_no_scores_no_report_speaks_of_them(suite):
    suite.configure()
    suite.cases("a")
    suite.save()
    ran = suite.gate()
    shown = [ran.text.partition("agentsuite: bot")[2], (suite.root / BASELINE).read_text()]
    shown += [suite.command("report", f"--format={form}").text for form in ("text", "markdown")]
    assert [text for text in shown if "score" in text.lower()] == []
