"""The retrieval example, and the guide to scores."""

import re
import shutil
from pathlib import Path

import pytest
from inprocess import play

REPOSITORY = Path(__file__).parents[2]
GUIDE = (REPOSITORY / "docs/guide/scores.md").read_text()


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", GUIDE)


@pytest.fixture
def example(suite):
    left = shutil.ignore_patterns("results", "baselines", ".*", "__pycache__")
    shutil.copytree(REPOSITORY / "examples/retrieval", suite.root, ignore=left, dirs_exist_ok=True)
    return suite


def verdicts(ran):
    return {
        (row["case"], row["agent"]): (row["outcome"], check["score"])
        for row in ran.all_rows
        for check in row["checks"]
        if check["name"] == "judge"
    }


def edit(suite, name, old, new):
    suite.write(name, (suite.root / name).read_text().replace(old, new))


def test_only_the_answer_that_its_passages_do_not_support_fails(example):
    ran = example.run()
    assert verdicts(ran) == {
        ("return-window", "careful"): ("passed", 1),
        ("return-window", "eager"): ("passed", 1),
        ("shipping-cost", "careful"): ("passed", 1),
        ("shipping-cost", "eager"): ("failed", 0.5),
    }
    assert (ran.ret, blocks("text")[0].strip() in ran.text) == (1, True)
    assert blocks("yaml")[-1] in (example.root / "cases/handbook.yaml").read_text()


def test_the_same_answer_passes_once_a_retrieved_passage_supports_it(example):
    edit(example, "handbook.md", "Gift cards", "Shipping is free above 50 euros.\n\nGift cards")
    assert set(verdicts(example.run()).values()) == {("passed", 1)}


def test_without_sees_the_judge_has_no_passages_and_the_user_is_told(example):
    edit(example, "cases/handbook.yaml", "      sees: tool_calls\n", "")
    ran = example.run()
    assert set(verdicts(ran).values()) == {("failed", 0)}
    assert 'the rubric says "retrieved passages"' in ran.text


@pytest.mark.parametrize(
    ("answer", "outcome", "score"),
    [("Bring the Receipt and the box in 30 days.", "passed", 0.75), ("A box.", "failed", 0.25)],
)
def test_the_guides_own_score(root, answer, outcome, score):
    files = {"scoring.py": blocks("python")[0]}
    result = play(root, blocks("yaml")[0], lambda _: answer, files=files)
    assert (result.brief.outcome, result.shown.checks[0].score) == (outcome, score)
