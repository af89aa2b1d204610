"""The matcher agrees with a model that is written from the manual and shares no code with it.

The model is slow and plain: it tries every permutation, and counts with fractions.
"""

import itertools
import json
import re
from fractions import Fraction

from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from pytest_agentsuite.checks import calls
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.expected import Expected
from pytest_agentsuite.checks.matchers import covers
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.parsing.documents import parse_json
from pytest_agentsuite.records.matching import mismatch, written
from pytest_agentsuite.records.result import ToolCall

read = TypeAdapter(Expected).validate_python
read_calls = TypeAdapter(calls.CountedCalls).validate_python
often = settings(max_examples=150, deadline=None)


def keys_of(expected):
    return expected.get("$is") if isinstance(expected, dict) else None


def model(want, got, extra=True, literal=False):
    if not literal and (keys := keys_of(want)):
        return all(holds(key, keys, got, extra) for key in keys)
    if isinstance(want, dict):
        return (
            isinstance(got, dict)
            and (extra or set(got) <= set(want))
            and all(
                model(want[key], got[key], extra, literal)
                if key in got
                else not literal and (keys_of(want[key]) or {}).get("optional", False)
                for key in want
            )
        )
    if isinstance(want, list):
        return (
            isinstance(got, list)
            and len(got) == len(want)
            and all(model(w, g, extra, literal) for w, g in zip(want, got, strict=True))
        )
    return want == got and (type(want) is bool) == (type(got) is bool)


def number(value):
    try:
        return Fraction(str(value))
    except ValueError:
        return None


def holds(key, keys, got, extra):
    value, lower = keys[key], str.lower if keys.get("ignore_case") else str
    match key:
        case "one_of":
            return any(model(option, got, extra) for option in value)
        case "exactly":
            return model(value, got, extra=False)
        case "literal":
            return model(value, got, extra, literal=True)
        case "any_order":
            return any(model(list(order), got, extra) for order in itertools.permutations(value))
        case "contains":
            return isinstance(got, str) and lower(value) in lower(got)
        case "regex":
            return isinstance(got, str) and bool(re.search(lower(value), lower(got)))
        case "near" | "at_least" | "at_most" if number(got) is None:
            return False
        case "near":
            return abs(number(got) - number(value)) <= number(keys["within"])
        case "at_least":
            return number(got) >= number(value)
        case "at_most":
            return number(got) <= number(value)
    return True


def matcher(**keys):
    return st.fixed_dictionaries({"$is": st.fixed_dictionaries(keys)})


def optional(expected):
    return {"$is": {**(keys_of(expected) or {"one_of": [expected]}), "optional": True}}


def mappings(values, keys=("a", "b", "$ref")):
    return st.dictionaries(st.sampled_from(keys), values, max_size=3)


numbers = st.sampled_from([0, 1, 1.0, 2, 0.3, 0.4, 0.1 + 0.2, -1])
scalars = numbers | st.sampled_from([None, True, False, "", "a", "A", "ab", "Ba", "1", " 0.4"])
data = st.recursive(
    scalars, lambda x: st.lists(x, max_size=3) | mappings(x, ("a", "b", "$is")), max_leaves=5
)
simple = st.one_of(
    scalars,
    matcher(contains=st.sampled_from("aAb1"), ignore_case=st.booleans()),
    matcher(regex=st.sampled_from(["^a", "A$", "[ab]{2}"]), ignore_case=st.booleans()),
    matcher(near=numbers, within=st.sampled_from([0, 0.1, 1])),
    matcher(at_least=numbers),
    matcher(at_least=st.just(0), at_most=numbers.filter(lambda n: n >= 0)),
    matcher(literal=data),
)
expectations = st.recursive(
    simple,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        mappings(inner | inner.map(optional)),
        matcher(one_of=st.lists(inner, min_size=1, max_size=3)),
        matcher(any_order=st.lists(inner, max_size=4)),
        matcher(exactly=inner),
    ),
    max_leaves=8,
)


def like(want, rng):
    """Data of much the same shape, as data that is drawn by itself would hardly ever match."""
    keys = keys_of(want) or {}
    if "one_of" in keys or "exactly" in keys:
        return like(rng.choice(keys.get("one_of") or [keys["exactly"]]), rng)
    if "any_order" in keys:
        return [like(item, rng) for item in rng.sample(keys["any_order"], len(keys["any_order"]))]
    if "literal" in keys:
        return keys["literal"]
    pool = [None, True, 0, 1, 2, 0.3, 0.4, 0.5, -1, "a", "Ba", "ab", "A", "1", " 0.4", [], {}]
    if keys or rng.random() < 0.05:
        fitting = [value for value in pool if model(want, value)]
        return rng.choice(fitting if fitting and rng.random() < 0.8 else pool)
    if isinstance(want, dict):
        kept = {key: like(item, rng) for key, item in want.items() if rng.random() < 0.85}
        return kept | ({"z": 1} if rng.random() < 0.2 else {})
    return [like(item, rng) for item in want] if isinstance(want, list) else want


@often
@given(expectations, data, st.randoms(use_true_random=True), st.booleans())
def test_the_matcher_agrees_with_the_model(want, other, rng, subset):
    from_python, from_file = read(want), read(*parse_json(json.dumps(want), "a.json"))
    assert json.loads(json.dumps(written(from_file))) == written(from_python) == want
    for got in (other, *(like(want, rng) for _ in range(10))):
        for expected in (from_python, from_file):
            problem = mismatch(expected, got, subset=subset)
            assert (problem is None) == model(want, got, subset), (got, problem)


@often
@given(data, data, st.booleans())
def test_data_that_was_not_read_as_an_expectation_is_never_a_matcher(one, other, subset):
    for got in (one, other):
        assert (mismatch(one, got, subset=subset) is None) == model(one, got, subset, literal=True)


@often
@given(expectations, expectations, st.randoms(use_true_random=True))
def test_what_covers_another_matches_all_that_the_other_does(one, narrow, rng):
    for wide in (one, narrow, {"$is": {"one_of": [one, narrow]}}):
        if covers(read(wide), read(narrow)):
            assert all(model(wide, x) for _ in range(10) if model(narrow, x := like(narrow, rng)))


sets = st.lists(st.integers(0, 3), min_size=1, max_size=3, unique=True)


@often
@given(st.lists(st.tuples(sets, st.integers(0, 3)), min_size=1, max_size=5))
@example([([0, 1], 0), ([0], 1)])  # The first entry must give up the first item.
@example([([0, 1], 0), ([0], 1), ([0], 1)])  # Each entry has an item, and each item an entry.
def test_items_and_calls_are_matched_one_to_one(pairs):
    wanted, got = [{"$is": {"one_of": options}} for options, _ in pairs], [n for _, n in pairs]
    possible = model(any_order := {"$is": {"any_order": wanted}}, got)
    assert (mismatch(read(any_order), got, subset=True) is None) == possible

    entries = read_calls([{"tool": "t", "args": {"n": want}} for want in wanted])
    seen = Observation(*[None] * 8, [ToolCall("t", {"n": n}) for n in got], None, None)
    outcome = Check("called", calls.called, entries, trusted=True).evaluate(seen).outcome
    assert outcome == ("passed" if possible else "failed")


@often
@given(mappings(expectations | expectations.map(optional)), st.randoms(use_true_random=True))
def test_the_index_of_calls_loses_none(args, rng):
    for want in (args, {"$is": {"exactly": args}}):
        made = [sent for _ in range(8) if isinstance(sent := like(want, rng), dict)]
        [entry] = read_calls({"tool": "t", "args": want})
        found = calls.Index([ToolCall("t", sent) for sent in made]).matches(entry).sure
        assert found == [at for at, sent in enumerate(made) if model(want, sent)]
