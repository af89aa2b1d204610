"""The context figures, each held to its definition."""

import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentsuite.gate.statistics import paired_p, pass_power, wilson


@given(st.integers(0, 5000), st.integers(0, 5000))
def test_wilson_ends_lie_196_standard_errors_from_the_rate(passes, failures):
    total = passes + failures
    low, high = wilson(passes, total)
    assert 0 <= low < high <= 1
    assert (low == 0, high == 1) == (passes == 0, failures == 0)
    for end, z in ((low, 1.959964), (high, -1.959964)):
        if 0 < end < 1:
            assert (passes / total - end) / math.sqrt(end * (1 - end) / total) == pytest.approx(z)


@pytest.mark.parametrize(
    ("tallies", "k", "expected"),
    [
        ([(3, 4), (1, 4)], 1, 0.5),
        ([(3, 4)], 2, 0.5),
        ([(3, 3), (2, 3)], 3, 0.5),
        ([(3, 3), (0, 1)], 3, 1.0),
        ([(4999, 5000)], 2500, 0.5),
        ([(1, 1)], 2, None),
        ([], 1, None),
    ],
)
def test_pass_power(tallies, k, expected):
    assert pass_power(iter(tallies), k) == expected


@pytest.mark.parametrize("k", [1, 3, 8])
def test_pass_power_is_unbiased(k):
    mean = sum(
        math.comb(8, passes) * 0.7**passes * 0.3 ** (8 - passes) * pass_power([(passes, 8)], k)
        for passes in range(9)
    )
    assert mean == pytest.approx(0.7**k)


@pytest.mark.parametrize(
    ("regressed", "fixed", "expected"),
    [(2, 5, 0.453125), (0, 0, 1), (0, 1, 1), (4, 4, 1), (6, 0, 0.03125), (0, 100_000, 0)],
)
def test_paired_p(regressed, fixed, expected):
    assert paired_p(regressed, fixed) == pytest.approx(expected)


@given(st.integers(0, 300), st.integers(0, 300))
def test_paired_p_agrees_with_whole_number_arithmetic(regressed, fixed):
    changed = regressed + fixed
    tail = sum(math.comb(changed, count) for count in range(min(regressed, fixed) + 1))
    exact = min(1, Fraction(2 * tail, 2**changed))
    assert paired_p(regressed, fixed) == pytest.approx(float(exact), rel=1e-9, abs=0)


def test_paired_p_nears_the_normal_curve_for_large_counts():
    z = (800 - 1) / math.sqrt(199_200)
    assert paired_p(99_200, 100_000) == pytest.approx(math.erfc(z / math.sqrt(2)), rel=1e-4)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (wilson, (3, 2), "between 0 and 2, not 3"),
        (wilson, (-1, 2), "between 0 and 2, not -1"),
        (pass_power, ([(3, 2)], 1), "between 0 and 2, not 3"),
        (pass_power, ([], 0), "k must be at least 1"),
        (paired_p, (-1, 2), "cannot be negative"),
    ],
)
def test_impossible_counts_are_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
