"""Cutting a prompt's change into hunks, and undoing them."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentsuite.gate.blame.hunks import Diff


def shown(old, new):
    diff = Diff([old], [new])
    return [(diff.line(hunk), diff.shown(hunk)) for hunk in diff.hunks]


def test_lines_in_a_row_are_hunks_of_their_own():
    old = "Hello.\nReturns take 30 days.\nNever swear.\nBye."
    new = "Hello.\n\nBe brief. Be kind.\nReturns take 14 days.\nSign it.\nUse a list.\nBye."
    assert shown(old, new) == [
        (3, "+ Be brief. Be kind."),
        (4, "- Returns take 30 days.\n+ Returns take 14 days."),
        (5, "- Never swear."),
        (5, "+ Sign it."),
        (6, "+ Use a list."),
    ]


def test_repeated_lines_do_not_make_a_hunk_of_an_unchanged_one():
    old, new = "A\n```\n\n---\nKeep this.\nZ", "B\nKeep this.\n```\n\n---\nZ"
    around = "\n```\n\n---\nEnd"
    assert not any("Keep" in lines for _, lines in shown(old + around, new + around))


@pytest.mark.parametrize(
    ("number", "undone"),
    [
        (0, "You help. Refund at once, e.g. today. Say sorry. Bye."),
        (1, "Refund if lost, e.g. today. Say sorry. Bye."),
        (2, "Refund at once, e.g. today. Bye."),
    ],
)
def test_a_paragraph_is_cut_into_sentences(number, undone):
    new = ["Refund at once, e.g. today. Say sorry. Bye."]
    diff = Diff(["You help. Refund if lost, e.g. today. Bye."], new)
    assert diff.undo(new, [diff.hunks[number]], {})[0] == [undone]


def test_holes_keep_their_live_values():
    old = "Date: ⟨today⟩, id ⟨scrubbed⟩. Be kind.\nKey [redacted]\n⟨scrubbed⟩\nDue ⟨today⟩.\nBye"
    new = "Date: ⟨today⟩, id ⟨scrubbed⟩. Be rude.\nKey [redacted]\n⟨scrubbed⟩\nBye"
    live = "Date: May 4, 2031, id 7f3. Be rude.\nKey sk-1\nnews\nof two lines\nBye"
    diff = Diff([old], [new])
    assert diff.undo([live], diff.hunks, {"⟨today⟩": "2031-05-04"}) == (
        [live.replace("rude", "kind").replace("Bye", "Due May 4, 2031.\nBye")],
        diff.hunks,
    )


def test_another_text_is_left_alone():
    diff, other = Diff(["a\nBe kind."], ["a\nBe rude."]), ["a\nBook a seat."]
    assert diff.undo(other, diff.hunks, {}) == (other, [])


_LINES = st.lists(st.sampled_from(["", "a b", "a c", "b c d", " e", "f"]), min_size=2, max_size=5)
_PROMPTS = st.lists(_LINES.map("\n".join), max_size=2)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(_PROMPTS, _PROMPTS)
def test_undoing_all_gives_the_old_prompt_and_none_the_new(old, new):
    diff = Diff(old, new)
    assert diff.undo(new, diff.hunks, {}) == (old, diff.hunks)
    assert diff.undo(new, [], {}) == (new, [])
    for two in itertools.combinations(diff.hunks, 2):
        assert diff.undo(new, two, {})[1] == list(two)
