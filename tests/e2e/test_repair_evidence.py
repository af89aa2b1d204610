"""A repair's diff through whole sessions: transcripts, regressions and predictions."""

import json

from fixture_support import ASSERT, write_fixture

EDIT = "p = task.workspace / 'calc.py'\np.write_text(p.read_text().replace('a - b', {!r}))"


def writes(suite, code):
    suite.script(sums=EDIT.format(code))


def prepare(suite, code):
    suite.configure()
    write_fixture(suite.root / "fixtures/sums", input="sums", verify=ASSERT)
    writes(suite, code)


def saved(suite):
    return {path: path.read_bytes() for path in (suite.root / "baselines").rglob("*.json")}


def test_another_fix_rewrites_nothing_and_a_regression_shows_both_diffs(suite):
    prepare(suite, "a + b")
    suite.save()
    first = saved(suite)
    writes(suite, "print('another log') or b + a")
    suite.save()
    assert saved(suite) == first
    writes(suite, "a * b")
    now, _, before = suite.gate().text.partition("in the baseline's run")
    assert "+     return a * b" in now
    assert "+     return a + b" in before
    assert "the same as before" not in before


def test_a_secret_that_is_known_later_leaves_the_transcript(suite, monkeypatch):
    prepare(suite, "a + b  # hunter2-correct-horse")
    suite.save()
    assert b"hunter2" in b"".join(saved(suite).values())
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-correct-horse")
    suite.save()
    assert b"hunter2" not in b"".join(saved(suite).values())
    ran = suite.command("report", "--format=predictions")
    assert ran.ret == 1
    assert "incomplete: sums: a secret was redacted" in ran.text


def test_predictions_are_written_unless_the_user_has_a_format_of_that_name(suite):
    prepare(suite, "a * b")
    (row,) = suite.run().all_rows
    assert suite.command("report", "--output=predictions.jsonl").ret == 0
    assert json.loads((suite.root / "predictions.jsonl").read_text()) == {
        "instance_id": "sums",
        "model_name_or_path": "bot",
        "model_patch": row["diff"],
    }
    assert suite.command("report", "--agent=bot").ret == 4
    hook = "def pytest_agentsuite_register(registry):\n"
    suite.write("conftest.py", f"{hook}    registry.add_report('predictions', lambda _: 'mine')")
    assert suite.command("report", "--format=predictions").text == "mine"
