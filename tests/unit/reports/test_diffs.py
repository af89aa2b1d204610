"""Diffs of texts: the changed words can always be found, however long the text."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentsuite.reports.diffs import compare, from_marked, pair, written

FILLER = " ".join(f"word{number}" for number in range(500))


def diff(before, now):
    return list(written(compare(before, now)))


def test_each_hunk_has_its_line_and_its_neighbours():
    old = "".join(f"rule {number}\n" for number in range(1, 21))
    new = old.replace("rule 3\n", "rule three\n") + "one more\n"
    assert diff(old, new) == [
        *("@@ line 3", "  rule 2", "- rule 3", "+ rule three", "  rule 4"),
        *("@@ line 21", "  rule 20", "+ one more"),
    ]


def test_the_changed_word_of_a_long_line_is_marked_and_kept():
    old, new = diff(f"{FILLER} never {FILLER}", f"{FILLER} always {FILLER}")
    assert "word499 [-never-] word0" in old
    assert "word499 {+always+} word0" in new
    assert len(new) < 160


@pytest.mark.parametrize(
    ("before", "now", "shown"),
    [
        ("a b", "a  b", "+ a{+  +}b"),
        ("a b", "a b ", "+ a b{+ +}"),
        ("a b", "a\xa0b", r"+ a{+\xa0+}b"),
        ("a b", "a b\u200b", r"+ a b{+\u200b+}"),
        ("a\nb", "a\r\nb", r"+ a{+\r+}"),
    ],
)
def test_a_change_that_cannot_be_seen_is_written_out(before, now, shown):
    assert shown in diff(before, now)


def test_a_long_word_is_cut_to_where_it_differs():
    old, new = diff("x" * 5000 + "1" + "y" * 5000, "x" * 5000 + "2" + "y" * 5000)
    assert ("x[-1y" in old, "x{+2y" in new) == (True, True)


def test_huge_texts_are_compared_quickly_and_only_in_part():
    old, new = ("\n".join(f"{n % step} a" for n in range(100_000)) for step in (7, 11))
    began = time.process_time()
    assert diff(old, new)[-1].startswith("@@ not compared after line")
    assert time.process_time() - began < 5


texts = st.lists(st.sampled_from(["a", "b", " ", "\n", "cd ", "."]), max_size=12).map("".join)


@settings(max_examples=150, deadline=None)
@given(texts, texts)
def test_texts_that_differ_have_a_diff_and_no_word_is_lost(before, now):
    assert bool({line.mark for line in compare(before, now)} & {"-", "+"}) == (before != now)
    old, new = pair(before, now)
    assert (old.text, new.text) == (before, now)
    assert old.parts[::2] == new.parts[::2]


def test_a_written_diff_gets_its_changed_words():
    lines = from_marked("- Be very brief.\n+ Be very kind.\n+ - a list item")
    assert [(line.mark, line.parts[1::2]) for line in lines] == [
        ("-", ("brief",)),
        ("+", ("kind",)),
        ("+", ()),
    ]
    assert lines[-1].text == "- a list item"
