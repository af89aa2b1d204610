"""What a run keeps of its baseline's transcripts."""

import dataclasses

import pytest
from report_support import result, store

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Blame, Versions
from pytest_agentsuite.runs import as_baseline, before
from pytest_agentsuite.runs.merge import joined
from pytest_agentsuite.storage import layout, runs

A, B, C = (Key(case, "bot") for case in "abc")


def versions(prompt):
    return Versions("0.1.0", agents={"bot": {"prompt": prompt, "book": "same"}})


def gated(root, **attempt):
    """A run in which a still fails, b passes and c regresses, and its baseline."""
    results = [result("a", "failed"), result("b"), result("c", attempt=attempt)]
    old = store(root, results, versions=versions("old"))
    runs.write_texts(old.folder, {"old": "Be kind.", "same": "The book."})
    results[2] = result("c", "failed")
    baseline = dataclasses.replace(as_baseline(old.run), transcripts=runs.Answers(old.folder))
    return store(root, results, old, versions=versions("new")), baseline


def test_changed_cases_and_texts_are_copied_and_redacted_again(tmp_path, monkeypatch):
    new, baseline = gated(tmp_path, output="it is hunter2-hunter2")
    monkeypatch.setenv("SHOP_API_KEY", "hunter2-hunter2")
    before.keep_before(new.run, baseline, new.folder, {"new": "Be rude."})
    earlier = runs.Earlier(new.folder)
    assert earlier.get(C).shown.output == "it is [redacted]"
    assert earlier.get(A).brief.outcome == "failed"
    assert (earlier.get(B), earlier.problem(B), earlier.problem(C)) == (None, None, None)
    assert runs.read_texts(new.folder) == {"old": "Be kind.", "new": "Be rude."}
    assert all(layout.is_run_file(path.name) for path in new.folder.iterdir())


def test_regressions_come_first_and_one_that_does_not_fit_says_so(tmp_path, monkeypatch):
    new, baseline = gated(tmp_path)
    monkeypatch.setattr(before, "_MOST_BYTES", 1)
    before.keep_before(new.run, baseline, new.folder, {})
    assert [bool(runs.Earlier(new.folder).get(key)) for key in (A, C)] == [False, True]
    monkeypatch.setattr(before, "_MOST_ROWS", 0)
    before.keep_before(new.run, baseline, new.folder, {})
    assert "run this case alone" in runs.Earlier(new.folder).problem(C)


def test_damage_is_one_warning_that_lasts_as_long_as_the_damage(tmp_path):
    class Lost:
        def get(self, _):
            raise SuiteError("x.json: is missing; restore it")

        text = get

    new, baseline = gated(tmp_path)
    run, lost = new.run, dataclasses.replace(baseline, transcripts=Lost())
    run.warnings = ["the suite's"]
    before.keep_before(run, lost, new.folder, {})
    said = "cannot use the saved transcript of c[bot], nor 2 others: x.json: is missing; restore it"
    assert run.warnings == [said, "the suite's"]
    assert runs.Earlier(new.folder).problem(A) == "x.json: is missing; restore it"
    with pytest.raises(SuiteError, match="is missing"):
        before.Copies([new.folder]).get(C)

    before.keep_before(run, baseline, new.folder, {})
    assert run.warnings == ["the suite's"]

    lost.transcripts.get = baseline.transcripts.get
    before.keep_before(run, lost, new.folder, {})
    copied = dataclasses.replace(baseline, transcripts=before.Copies([new.folder]))
    before.keep_before(run, copied, layout.new_folder(tmp_path), {})
    assert run.warnings[0].startswith("cannot use the saved prompt of bot: x.json")


@pytest.mark.parametrize("line", ["nonsense", '{"case": "c", "agent": "bot"}', "[]"])
def test_a_damaged_copy_is_a_problem_and_no_crash(tmp_path, line):
    (tmp_path / layout.BEFORE).write_text(f"{line}\n")
    earlier = runs.Earlier(tmp_path)
    assert earlier.get(C) is None
    assert "before.jsonl" in earlier.problem(C)


def test_blame_holds_only_for_a_regression_against_the_same_baseline(tmp_path):
    run = gated(tmp_path)[0].run
    run.blame = [Blame(*B, "one"), Blame(*C, "two")]
    before.keep_blame(run, run.baseline)
    assert run.blame == [Blame(*C, "two")]
    before.keep_blame(run, dataclasses.replace(run.baseline, run="another"))
    assert run.blame == []


def test_shards_join_their_blame_and_paths_and_must_replay_alike(tmp_path):
    one, two = (
        store(
            tmp_path, [result(case)], shard=(k, 2), paths=paths, blame=[Blame(case, "bot", "x")]
        ).run
        for k, case, paths in ((1, "b", ["x"]), (2, "a", ["x", "y"]))
    )
    merged = joined({"one": one, "two": two})
    assert ([blame.case for blame in merged.blame], merged.paths) == (["a", "b"], ["x", "y"])
    two.paths = []
    assert joined({"one": one, "two": two}).paths == []
    two.replay = "auto"
    with pytest.raises(SuiteError, match="two: differs from one in its --agentsuite-replay"):
        joined({"one": one, "two": two})
