"""Which of a watched agent's versions count as changed, and what a save keeps of them."""

import pytest

from pytest_agentsuite.gate.saving import updated
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Brief, Key
from pytest_agentsuite.records.run import Coverage, Policy, Run, Versions
from pytest_agentsuite.records.setup import setups_of
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage.baseline_file import decode_baseline, encode_baseline

ALL = ["prompt", "model", "tools"]


def ran(cases, against=None, names=ALL, **declared):
    """Each case is "prompt/model/tools ...". A * after its id edits it, and a ! fails it."""
    briefs = []
    for name, used in cases.items():
        setups = [dict(zip(ALL, [*u.split("/"), "m", "t"], strict=False)) for u in used.split()]
        setups = [s | {"tools": "t"} if s["tools"] == "m" else s for s in setups]
        outcome = "failed" if "!" in name else "passed"
        brief = Brief(name.strip("*!"), "bot", "all", outcome, definition=name.strip("!"))
        brief.setups = setups_of([setups])
        briefs.append(brief)
    watched = {"bot": list(names)} if names else {}
    versions = Versions(agents={"bot": {"permissions": "none"} | declared}, watched=watched)
    left_out = [Key(case, "bot") for case in "abcd" if case not in {b.case for b in briefs}]
    run = Run("run", 0, versions, Policy(), True, coverage=Coverage(left_out))
    conclude(run, briefs, against)
    return run


def text_of(baseline):
    return b"".join(encode_baseline(baseline)).decode()


def saved(cases, existing=None, **more):
    return decode_baseline(text_of(updated(existing, ran(cases, **more)).baseline), "main")


def states(run):
    """Name → whether it changed, for those that could be compared."""
    found = View(run).versions_of("bot")
    return {v.name: v.changed for v in found if v.before is not None and v.name != "permissions"}


def changed(run):
    return " ".join(name for name, differs in states(run).items() if differs)


TEAM = {"a": "main billing/m/pay", "b": "main refunds/m/refund", "c": "main"}
OWN = {"a": "about-a", "b": "about-b"}


@pytest.mark.parametrize(
    ("before", "now"),
    [
        pytest.param(TEAM, TEAM, id="the same"),
        pytest.param(TEAM, {"c": "main"}, id="filtered"),
        pytest.param(TEAM, TEAM | {"a": "main"}, id="a sub-agent is not reached"),
        pytest.param(TEAM, TEAM | {"c": "main legal/big/law"}, id="one is reached at last"),
        pytest.param(TEAM, {"a": TEAM["b"]}, id="another known one is chosen"),
        pytest.param(TEAM, TEAM | {"a": "main legal", "c": TEAM["a"]}, id="it is still in use"),
        pytest.param(TEAM, TEAM | {"c": "main main/fallback"}, id="a fallback model"),
        pytest.param(TEAM, TEAM | {"a": ""}, id="no call is seen"),
        pytest.param(OWN, {"b": "about-b"}, id="the input is in the prompt"),
        pytest.param(OWN, OWN | {"c": "about-c"}, id="and a case is added"),
        pytest.param(OWN, {"a*": "about-z", "b": "about-b"}, id="and a case is edited"),
        pytest.param({"a": "x", "b": "x", "c": "y"}, {"a*": "y"}, id="edited, it goes elsewhere"),
    ],
)
def test_nothing_was_edited(before, now):
    assert states(ran(now, saved(before))) == dict.fromkeys(ALL, False)


@pytest.mark.parametrize(
    ("before", "now", "names"),
    [
        (TEAM, {"c": "MAIN"}, "prompt"),
        (TEAM, TEAM | {"a": "main BILLING/m/pay"}, "prompt"),
        (TEAM, {"a": "main billing/big/pay"}, "model"),
        (TEAM, {"a": "main billing/m/PAY"}, "tools"),
        (TEAM, {"a": "MAIN/big"}, "prompt model"),
        (TEAM, {"c": "MAIN legal/big/law"}, "prompt"),
        (TEAM, {"c*": "MAIN"}, "prompt"),
        (OWN, {"a": "ABOUT-a"}, "prompt"),
        ({"a": "x", "b": "x"}, {"a": "x", "b": "x+more"}, "prompt"),
        ({"a": "x/big y/big z/m"}, {"a": "x/big y/m z/m"}, "model"),
        ({"a": "x/big y/m"}, {"a": "x/m y/big"}, "model"),
    ],
)
def test_an_edit_shows_and_nothing_else_does(before, now, names):
    assert changed(ran(now, saved(before))) == names


def test_models_are_shown_by_name():
    run = ran({"a": "x/big y/new"}, saved({"a": "x/big y/old", "b": "z/other"}))
    assert View(run).versions_of("bot")[0][1:] == ("model", "big, old", "big, new")


def test_what_cannot_be_compared_is_not_called_unchanged():
    assert states(ran({"a*": "new"}, saved({"a": "old"}))) == {"model": False, "tools": False}
    assert states(ran({"a": ""}, saved({"a": "old"}))) == {}


def test_turning_watch_on_or_off_is_no_edit():
    unwatched = {"names": (), "tools": "abc"}
    assert states(ran(TEAM, saved(TEAM, **unwatched), **{"served tools": "abc"})) == {}
    assert states(ran(TEAM, saved(TEAM), **unwatched)) == {}
    assert text_of(saved(TEAM, saved(TEAM), **unwatched)) == text_of(saved(TEAM, **unwatched))
    assert "watched" not in text_of(saved(TEAM, **unwatched))


def test_a_declared_version_wins_and_what_it_stands_for_is_not_stored():
    declared = {"names": ["model", "tools"], "prompt": "v1"}
    baseline = saved({"a": "at-noon"}, **declared)
    assert states(ran({"a": "at-night"}, baseline, **declared)) == dict.fromkeys(ALL, False)
    assert changed(ran({"a": "at-noon"}, baseline, **declared | {"prompt": "v2"})) == "prompt"
    assert text_of(saved({"a": "at-night"}, baseline, **declared)) == text_of(baseline)


@pytest.mark.parametrize("now", [TEAM, {"c": "main"}, TEAM | {"a": "main"}, TEAM | {"b": ""}])
def test_a_save_with_no_edit_changes_no_byte(now):
    assert text_of(saved(now, saved(TEAM))) == text_of(saved(TEAM))


def test_a_save_forgets_what_an_edit_replaced():
    edited = {case: used.replace("main", "MAIN") for case, used in TEAM.items()}
    assert text_of(saved(edited | {"a": "MAIN"}, saved(TEAM))) == text_of(saved(edited))


def test_after_a_partial_save_each_case_is_compared_with_what_it_ran_on():
    old, new = ({"a": f"main {sub}", "b": f"main {sub}"} for sub in ("sub", "SUB"))
    baseline = saved({"a": new["a"]}, saved(old))
    assert baseline.versions.agents == saved(new).versions.agents
    assert changed(ran({"a": new["a"]}, baseline)) == changed(ran({"b": old["b"]}, baseline)) == ""
    assert changed(ran(new, baseline)) == changed(ran(old, baseline)) == "prompt"
    assert text_of(saved(new, baseline)) == text_of(saved(new))
    assert text_of(saved(old, baseline)) == text_of(saved(old))


def test_a_pass_that_is_kept_keeps_the_prompt_that_earned_it():
    baseline = saved({"a": "old", "b": "old"})
    baseline = saved({"a!": "new", "b": "new"}, baseline, against=baseline)
    assert changed(ran({"a!": "new"}, baseline)) == "prompt"


def test_cases_share_their_setups_and_keep_only_so_many():
    one, other = ran({"a": "x y", "b": "y x"}).briefs
    assert one.setups is other.setups
    assert len(ran({"a": " ".join(map(str, range(500)))}).briefs[0].setups) == 32
