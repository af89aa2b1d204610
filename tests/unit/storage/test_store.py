"""Stored files: they round-trip, old ones open, and no fault leaves half of one."""

import errno
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from inprocess import filled

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Key, Result, ToolCall
from pytest_agentsuite.records.run import Baseline, Entry, Policy, Run, Versions
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.baseline_file import decode_baseline, encode_baseline
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.storage.formats import encode_row

SAMPLES = Path(__file__).parents[2] / "samples"
QUICK = settings(
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
NAME = st.text(max_size=6)
ANY_TEXT = st.text(max_size=6) | st.just("lone \ud800 surrogate")
DATA = st.recursive(
    st.none() | st.integers() | ANY_TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT, inner),
    max_leaves=4,
)
ENTRIES = st.builds(
    Entry,
    NAME,
    NAME,
    NAME,
    st.sampled_from(["passed", "failed", "skipped"]),
    st.integers(0, 3),
    st.just(3),
    NAME,
    st.none() | st.integers(0, 99),
    st.none() | st.floats(0.001, 9),
)
OUTCOME = st.sampled_from(["passed", "failed", "error"])
ATTEMPTS = st.builds(
    Attempt,
    st.integers(1, 9),
    st.integers(0, 9),
    OUTCOME,
    output=DATA,
    tool_calls=st.none() | st.lists(st.builds(ToolCall, NAME, result=DATA), max_size=2),
    checks=st.lists(st.builds(CheckResult, NAME, OUTCOME, actual=DATA), max_size=2),
)


@QUICK
@given(
    st.lists(ENTRIES, max_size=4),
    st.dictionaries(NAME, st.dictionaries(NAME, NAME, max_size=2), max_size=2),
)
def test_a_baseline_round_trips_with_one_case_a_line(entries, agents):
    baseline = Baseline(
        {entry.key: entry for entry in entries}, Versions("1", "abc", False, agents), "run-1"
    )
    text = b"".join(encode_baseline(baseline)).decode()
    assert decode_baseline(text, "f") == baseline
    assert sum('"outcome"' in line for line in text.split("\n")) == len(baseline.entries)


@QUICK
@given(
    st.dictionaries(
        NAME, st.tuples(OUTCOME, ANY_TEXT, DATA, st.lists(ATTEMPTS, max_size=3)), max_size=3
    )
)
def test_a_run_round_trips(tmp_path, cases):
    results = [
        Result(Brief(name, "bot", "area", outcome, reason=reason), given, attempts)
        for name, (outcome, reason, given, attempts) in cases.items()
    ]
    for result in results:
        for attempt in result.attempts:
            result.brief.add_try(passed=attempt.outcome == "passed")
    folder = layout.new_folder(tmp_path)
    run = Run(folder.name, 7, Versions("1"), Policy(), finished=True, shard=(1, 2))
    gone = Entry("gone for good", "bot", "area", "passed", 1, 1, "d")
    conclude(run, [result.brief for result in results], Baseline({gone.key: gone}, Versions()))
    rows = runs.RowWriter(folder)
    for result in results:
        rows.append(result.brief.key, encode_row(result))
    rows.close()
    runs.write_run(folder, run)
    assert runs.read_run(folder) == run
    assert list(runs.read_results(folder)) == sorted(results, key=lambda result: result.brief.case)


def test_the_baseline_of_format_1_opens_whole():
    text = (SAMPLES / "format-1/baseline.json").read_text()
    baseline = decode_baseline(text, "sample")
    assert baseline.entries[Key("paid", "bot")].cost == 0.5
    assert b"".join(encode_baseline(baseline)).decode() == text


def without_later_keys(written, stored):
    """A later release may add keys, but must keep all that was stored."""
    if isinstance(stored, dict):
        return {key: without_later_keys(written[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [without_later_keys(*pair) for pair in zip(written, stored, strict=True)]
    return written


def test_the_run_of_format_1_opens_whole(tmp_path):
    folder = SAMPLES / "format-1/run"
    run = runs.read_finished_run(folder)
    assert {delta.case: delta.change for delta in run.changes} == {
        "gone": "missing",
        "paid": "passing",
        "talk": "regressed",
    }
    runs.write_run(tmp_path, run)
    stored = json.loads((folder / "run.json").read_text())
    assert without_later_keys(json.loads((tmp_path / "run.json").read_text()), stored) == stored
    rows = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    again = [json.loads(encode_row(result)) for result in runs.read_results(folder)]
    assert without_later_keys(again, rows) == rows


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda text: text[:-20], "it is not JSON"),
        (
            lambda text: text.replace('  "cases"', '<<<<<<< HEAD\n  "cases"'),
            "it holds a merge conflict",
        ),
        (lambda text: text.replace('"passed"', '"pased"'), "has the outcome 'pased'"),
        (lambda text: text.replace('"talk"', '"paid"'), "paid[bot] is in it twice"),
        (lambda text: text.replace('"cases"', '"case"'), "'cases' is missing"),
        (lambda text: text.replace('"passed"', '"error"'), "has the outcome 'error'"),
        (lambda text: text.replace('"area"', '"are"'), "'area' is missing from cases.0"),
        (lambda text: text.replace('"cost": 0.5', '"cost": []'), "spend.0 has the cost []"),
        (lambda text: "[]", "it has no format number"),
    ],
)
def test_a_damaged_baseline_is_never_read_as_a_smaller_one(damage, problem):
    with pytest.raises(SuiteError, match="the baseline is corrupt") as raised:
        decode_baseline(damage((SAMPLES / "format-1/baseline.json").read_text()), "f")
    assert problem in str(raised.value)


def test_a_finished_run_that_lost_its_last_row_is_refused(tmp_path):
    for name in ("run.json", "results.jsonl"):
        content = (SAMPLES / "format-1/run" / name).read_bytes()
        (tmp_path / name).write_bytes(content[:-9] if name.endswith("l") else content)
    with pytest.raises(SuiteError, match="has lost some of its rows"):
        runs.read_run(tmp_path)


def test_a_failed_write_leaves_the_old_baseline_and_no_litter(tmp_path, monkeypatch):
    shelf = Shelf(tmp_path, tmp_path, None)
    shelf.save("a.json", lambda _: filled("old"), whole=True)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SuiteError, match=r"cannot write a\.json: No space left on device"):
        shelf.save("a.json", lambda _: filled("new"), whole=True)
    assert (shelf.read("a.json").entries, os.listdir(tmp_path)) == (
        filled("old").entries,
        ["a.json"],
    )


def test_the_transcripts_of_format_1_open_whole():
    folder = SAMPLES / "format-1"
    baseline = Shelf(folder, folder, None).read("kept.json")
    rows = [json.loads(line) for line in (folder / "kept.jsonl").read_text().splitlines()]
    again = [json.loads(encode_row(baseline.transcripts.get(key))) for key in baseline.entries]
    assert without_later_keys(again, rows) == rows
