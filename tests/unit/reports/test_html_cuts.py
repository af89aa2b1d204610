"""What the HTML report cuts from a long text never hides how it differs from another."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentsuite.reports.html.cuts import apart, clip

pieces = st.lists(st.sampled_from(["x" * 300, "x" * 7, "a", "b"]), max_size=8).map("".join)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(pieces, max_size=6, unique=True), st.sampled_from([40, 120, 600]))
def test_texts_that_differ_stay_different(texts, most):
    assert len(set(apart(texts, most))) == len(texts)


def test_each_difference_is_shown_and_not_only_counted():
    texts = [("x" * 900).join(["", a, b, ""]) for a in ("up", "down") for b in ("in", "out")]
    shown = [text.replace("x", "").replace(" … ", "") for text in apart(texts, 120, " … ")]
    assert shown == ["upin", "upout", "downin", "downout"]


def test_a_cut_says_how_much_is_left_out():
    assert clip("a" * 75 + "b" * 2000 + "c" * 25, 100) == (
        "a" * 75 + "\n… 2,000 characters left out …\n" + "c" * 25
    )
