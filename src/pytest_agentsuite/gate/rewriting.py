"""When a save replaces a transcript whose case and outcome are as they were.

It does so if the agent sends something else, and never because a random model chose other words or
calls. Otherwise every save would bury the real changes in a pull request.
"""

import itertools
import math
import re
from typing import Any

from pytest_agentsuite.gate.requests import Comparer, fingerprint, first_change
from pytest_agentsuite.gate.scrubs import patterns
from pytest_agentsuite.records.result import Attempt, Result, ToolCall
from pytest_agentsuite.records.run import SERVED_TOOLS, Entry, Versions
from pytest_agentsuite.records.setup import Setup, setups_of
from pytest_agentsuite.records.tape import AGENT, AIDES, SCRUBBED, Asked, Tape, changed
from pytest_agentsuite.records.values import as_text, leaves
from pytest_agentsuite.redact import MASK

_OF_THE_SUITE = ("permissions", "rubrics", "tools", SERVED_TOOLS, *AIDES.values())
"""Versions that a new case can change."""
_OF_AN_AIDE = tuple(f"{name} " for name in AIDES.values())
_WORKSPACE = re.compile(r"agentsuite-\w{8}")


def own_versions(versions: Versions, agent: str) -> dict[str, str]:
    """The versions that stand for what an agent sends. A watched one's tapes show that."""
    if agent in versions.watched:
        return {}
    return {
        name: value
        for name, value in versions.agents.get(agent, {}).items()
        if name not in _OF_THE_SUITE and not name.startswith(_OF_AN_AIDE)
    }


def is_worth_keeping(result: Result) -> bool:
    """A skipped case has nothing to show, nor has a marked test that only passed."""
    if (attempt := result.shown) is None or result.brief.outcome == "skipped":
        return False
    said = result.input is not None or attempt.output is not None
    return said or any((attempt.reason, attempt.tool_calls, attempt.tapes, attempt.findings))


def is_outdated(
    old: Result, new: Result, entry: Entry, was: dict[str, str], versions: dict[str, str]
) -> bool:
    """``entry`` is the case's after the save. The last two are the `own_versions` of each side."""
    before, now = old.shown, new.shown
    if before is None or now is None or old.given != new.given:
        return True
    if any(a.miss or (a.replayed and a.outcome != new.brief.outcome) for a in new.attempts):
        return True  # The old one would not replay to this outcome.
    if _masks(new) > _masks(old):
        return True  # The old one may hold a secret that was not known then.
    if now.replayed:
        # It may have been replayed from another baseline, or regraded by another judge.
        return _agent_changed(before, now, entry) or _an_aide_changed(before, now)
    if (before.model_calls is None) != (now.model_calls is None) or was != versions:
        return True
    return (
        _agent_changed(before, now, entry)
        or _an_aide_changed(before, now)
        or _a_result_changed(before, now)
    )


def _masks(result: Result) -> int:
    """How many secrets were redacted in it."""
    attempt = result.shown
    told = attempt and (attempt.reason, attempt.state_changes, attempt.last_words)
    return str([result.input, attempt and _evidence(attempt), told]).count(MASK)


def _agent_changed(before: Attempt, now: Attempt, entry: Entry) -> bool:
    # A run of an earlier release has no tapes, and must not erase any.
    pairs, alike = now.beside(before, AGENT), _calls_before_the_user_differs(before, now)
    return any(not old or _sends_otherwise(old, new, before, entry, alike) for old, new in pairs)


def _calls_before_the_user_differs(before: Attempt, now: Attempt) -> float:
    """A simulated user finds other words each time, and that is no change of the agent."""
    turns = enumerate(zip(before.turns, now.turns if now.ended_by else (), strict=False), 1)
    parted = next((number for number, (old, new) in turns if old.input != new.input), None)
    return sum(call.turn < parted for call in now.model_calls or ()) if parted else math.inf


def _sends_otherwise(old: Tape, new: Tape, before: Attempt, entry: Entry, alike: float) -> bool:
    if (found := first_change(old, new)) and found.call < alike:
        return True
    # The model may have gone another way before the edit was reached.
    lost, gained = _unshared_heads(old, new)
    if any(_texts(one) == _texts(other) for one, other in itertools.product(lost, gained)):
        return True
    # Or it went to another sub-agent. The baseline's setups tell that from an edit.
    kept = [setup for setup in entry.setups if not setup.replaced]
    gone = [s for s in setups_of([before.versions]) if not any(_fits(s, k) for k in kept)]
    return bool(lost and gained and gone)


def _fits(setup: Setup, kept: Setup) -> bool:
    """A baseline leaves the parts blank that the user declares."""
    return all(part in ("", mine) for mine, part in zip(setup[:3], kept[:3], strict=True))


def _unshared_heads(old: Tape, new: Tape) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    comparer = Comparer(old, new)
    was, now = (
        {fingerprint(p): p for p in (comparer.own(Asked(head, [])) for head in t.heads)}
        for t in (old, new)
    )
    return [was[k] for k in was.keys() - now.keys()], [now[k] for k in now.keys() - was.keys()]


def _texts(head: dict[str, Any]) -> tuple[Any, Any]:
    return head["prompt"], head["tools"]


def _an_aide_changed(before: Attempt, now: Attempt) -> bool:
    same = _evidence(before) == _evidence(now)
    pairs = (pair for aide in AIDES for pair in now.beside(before, aide))
    return any(not old or _asks_otherwise(old, new, same) for old, new in pairs)


def _asks_otherwise(old: Tape, new: Tape, same_evidence: bool) -> bool:
    if same_evidence:
        return first_change(old, new) is not None
    # Its questions hold the agent's words, and its prompt may too.
    lost, gained = _unshared_heads(old, new)
    settings = [[(h["API"], h["model"], h["parameters"]) for h in side] for side in (lost, gained)]
    return bool(lost) and any(one not in settings[0] for one in settings[1])


def _evidence(attempt: Attempt) -> list[Any]:
    calls = [(call.tool, call.args, call.result) for call in attempt.tool_calls or ()]
    turns = [(turn.input, turn.output) for turn in attempt.turns]
    return [attempt.output, turns, calls]


def _a_result_changed(before: Attempt, now: Attempt) -> bool:
    """Only while both made the same calls, as another call may have changed the tools' state."""
    for old, new in zip(before.tool_calls or (), now.tool_calls or (), strict=False):
        if (old.tool, old.args) != (new.tool, new.args):
            break
        if _outcome(old) == _outcome(new) or "result" in (*old.unknown, *new.unknown):
            continue
        if (recorded := before.tape(AGENT)) and (tape := now.tape(AGENT)):
            plain = Comparer(recorded, tape).text
            differs = changed(_outcome(old), plain) != changed(_outcome(new), plain)
            if differs and not _was_scrubbed(new, tape):
                return True
        elif not _differ_by_chance(as_text(_outcome(old)), as_text(_outcome(new))):
            return True
    return False


def _differ_by_chance(old: str, new: str) -> bool:
    """Only in clocks, ids and the workspace's path. An agent with no watch has no ``scrub``."""
    old, new = (_WORKSPACE.sub("", text) for text in (old, new))
    return old == new or bool(patterns(old, new))


def _outcome(call: ToolCall) -> list[Any]:
    return [call.result, call.error]


def _was_scrubbed(call: ToolCall, tape: Tape) -> bool:
    """Whether ``scrub`` seems to have matched in the result, which the tape then lacks."""
    sent = [
        as_text(value) for c in tape.calls for _, value in leaves(c.messages) if _is_leaf(value)
    ]
    if not any(SCRUBBED in text for text in sent):
        return False
    values = (as_text(value) for _, value in leaves(_outcome(call)) if _is_leaf(value))
    return not all(any(value in text for text in sent) for value in values)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, str | int | float)
