"""The table: what each case's outcome means, given what the baseline holds."""

from collections.abc import Callable, Iterable, Sequence

from pytest_agentsuite.records.result import TESTS, Brief, Change, Key, Outcome
from pytest_agentsuite.records.run import Baseline, Coverage, Delta, Entry

UNLOADED = "may be in a file that did not load"
_ANSWERED: dict[tuple[Outcome | None, Outcome], Change] = {
    ("passed", "passed"): "passing",
    ("passed", "failed"): "regressed",
    ("failed", "passed"): "fixed",
    ("failed", "failed"): "failing",
    (None, "passed"): "new-passing",
    (None, "failed"): "new-failing",
    # Only the old side of a git baseline leaves a case with no result.
    ("error", "passed"): "new-passing",
    ("error", "failed"): "unverified",
}


def is_quarantined(now: Brief) -> bool:
    return now.quarantine is not None and now.outcome in ("failed", "error")


def change_of(before: Entry | None, now: Brief) -> Change:
    was = before.outcome if before and before.outcome != "skipped" else None
    if is_quarantined(now):
        return "quarantined"
    if now.outcome == "error":
        return "unverified"
    if now.outcome == "skipped":
        return "unverified" if was == "passed" else "skipped"
    return _ANSWERED[was, now.outcome]


def compare(
    baseline: Baseline | None, briefs: Iterable[Brief], coverage: Coverage, retired: Sequence[str]
) -> list[Delta]:
    """A delta for each result, and for each case that should have had one. Sorted."""
    entries = baseline.entries if baseline else {}
    deltas: dict[Key, Delta] = {}
    for now in briefs:
        key = now.key
        before = entries.get(key)
        change = change_of(before, now) if baseline else None
        reason = now.reason
        if change == "unverified" and now.outcome == "failed":
            reason = f"it fails now, and gave no result in the baseline's run; {reason}"
        deltas[key] = Delta(now.case, now.agent, now.area, change, before, now, reason)
    for unrun in coverage.unrun:
        key = Key(unrun.case, unrun.agent)
        delta = Delta(*key, unrun.area, "unverified", entries.get(key), None, unrun.reason)
        deltas.setdefault(key, delta)
    is_left_out, is_retired = leaving_out(coverage), retirement(retired)
    absence = UNLOADED if coverage.unloaded else "gone from the suite"
    for key, entry in entries.items():
        if entry.outcome == "passed" and not (key in deltas or is_left_out(key) or is_retired(key)):
            deltas[key] = Delta(*key, entry.area, "missing", entry, None, absence)
    return sorted(deltas.values(), key=lambda delta: (delta.agent, delta.case))


def leaving_out(coverage: Coverage) -> Callable[[Key], bool]:
    """Whether a key was left out on purpose.

    The tests of a module that was left out are known only by their markers: ``id[*]`` stands for
    the id with any parameters, and ``*[*]`` for ids that the module computes.
    """
    keys = set(coverage.left_out)

    def is_left_out(key: Key) -> bool:
        if key in keys:
            return True
        families = (Key(f"{key.case.partition('[')[0]}[*]", TESTS), Key("*[*]", TESTS))
        return key.agent == TESTS and not keys.isdisjoint(families)

    return is_left_out


def retirement(retired: Sequence[str]) -> Callable[[Key], bool]:
    """Whether a key is named by ``id``, ``id[agent]`` or ``*[agent]``."""
    names = set(retired)

    def is_retired(key: Key) -> bool:
        spellings = [key.case, str(key), f"*[{key.agent}]"]
        if key.agent == TESTS:
            spellings.append(key.case.partition("[")[0])  # All of a test's parameter sets.
        return not names.isdisjoint(spellings)

    return is_retired
