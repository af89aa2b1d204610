"""Joining the baselines of two branches."""

import itertools

import pytest

from pytest_agentsuite.gate.conflicts import joined
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Baseline, Entry, Versions

KEY = Key("a", "bot")
STATES = [None, "passed 1", "passed 2", "failed 1", "failed 2", "skipped 1"]


def side(state, run="run-1", transcript="t", **versions):
    """The state is the case's outcome and its definition."""
    entries = {}
    if state:
        outcome, definition = state.split()
        entries[KEY] = Entry(*KEY, "", outcome, 0, 1, definition)
    found = Baseline(entries, Versions(agents={"bot": versions}), run)
    found.fingerprints = dict.fromkeys(entries, transcript)
    return found


def state_of(result):
    entry = result.baseline.entries.get(KEY)
    return entry and f"{entry.outcome} {entry.definition}"


def test_no_pass_of_either_side_is_ever_dropped():
    for base, ours, theirs in itertools.product(STATES, repeat=3):
        result = joined(side(base), side(ours), side(theirs))
        assert state_of(result) == (theirs if KEY in result.theirs else ours) or not theirs
        assert ("passed" in str(state_of(result))) == ("passed" in f"{ours}{theirs}")


@pytest.mark.parametrize(
    ("base", "one", "other", "after", "is_kept"),
    [
        (None, None, "passed 1", "passed 1", False),
        (None, None, "failed 1", "failed 1", False),
        ("failed 1", "failed 1", "passed 1", "passed 1", False),
        ("passed 1", "passed 1", "passed 2", "passed 2", False),
        ("failed 1", "failed 1", None, None, False),
        ("failed 1", "failed 2", None, "failed 2", False),
        ("passed 1", "failed 1", None, "failed 1", False),
        ("passed 1", "passed 1", "failed 1", "passed 1", True),
        ("passed 1", "passed 1", None, "passed 1", True),
        (None, "passed 1", "failed 1", "passed 1", True),
    ],
)
def test_it_does_not_matter_which_side_is_ours(base, one, other, after, is_kept):
    for ours, theirs in ((one, other), (other, one)):
        result = joined(side(base), side(ours), side(theirs))
        assert (state_of(result), result.kept) == (after, [KEY] * is_kept)


def test_a_transcript_that_only_one_side_rewrote_is_taken():
    same, rewritten = side("passed 1"), side("passed 1", transcript="u")
    assert joined(same, same, rewritten).theirs == {KEY}
    assert joined(same, rewritten, same).theirs == set()


@pytest.mark.parametrize("edited", [side("passed 1", transcript="u"), side("passed 2")])
def test_an_edit_outweighs_the_spend_of_a_live_save(edited):
    base, saved = side("passed 1"), side("passed 1")
    saved.entries[KEY].tokens = 7
    assert joined(base, saved, edited).theirs == {KEY}
    assert joined(base, edited, saved).theirs == set()
    assert joined(base, base, saved).theirs == {KEY}


def test_each_version_comes_from_the_side_that_changed_it():
    base = side("passed 1", prompt="a", model="m", old="x")
    ours = side("passed 1", "run-3", prompt="b", model="m", old="x")
    theirs = side("passed 1", "run-2", prompt="a", model="n")
    found = joined(base, ours, theirs).baseline
    assert (found.run, found.versions.agents) == ("run-3", {"bot": {"prompt": "b", "model": "n"}})
