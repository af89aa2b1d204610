"""What the long reports say, before it is put into any format."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pytest_agentsuite.gate.verdict import shown_as
from pytest_agentsuite.records.run import Delta, Run
from pytest_agentsuite.reports import view
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.reports.summary import Tone
from pytest_agentsuite.reports.view import advice_for, commit_of, is_unstable, kind_of
from pytest_agentsuite.wording import count


class Kind(NamedTuple):
    label: str
    tone: Tone


KINDS = {
    "regressed": Kind("Regressed", "bad"),
    "failed": Kind("Failed", "bad"),
    "unverified": Kind("Unverified", "bad"),
    "missing": Kind("Missing", "bad"),
    "new-failing": Kind("New, failing", "warn"),
    "quarantined": Kind("Quarantined", "warn"),
    "unstable": Kind("Unstable", "warn"),
    "fixed": Kind("Fixed", "good"),
    "new-passing": Kind("New, passing", "good"),
    "edited": Kind("Edited", "plain"),
    "failing": Kind("Known failure", "plain"),
    "passing": Kind("Passing", "plain"),
    "passed": Kind("Passed", "plain"),
    "skipped": Kind("Skipped", "plain"),
}
"""The worst news first. A case is of one kind, and may be unstable or edited besides."""


def kinds_of(delta: Delta, run: Run) -> list[str]:
    """The case's own kind, then those that it is besides."""
    kind = kind_of(delta)
    saving = run.save_as is not None
    if kind == "failed" and delta.now and shown_as(delta.now, run.policy, saving=saving) != kind:
        kind = "failing"
    besides = {"unstable": is_unstable(delta), "edited": delta.edited}
    return [kind, *(name for name, applies in besides.items() if applies)]


def lists(stored: Stored) -> dict[str, list[Delta]]:
    """Every case under each of its kinds, but for those that simply pass."""
    found = defaultdict(list)
    for delta in stored.deltas:
        for kind in kinds_of(delta, stored.run):
            found[kind].append(delta)
    return {k: found[k] for k in KINDS if k in found and k not in ("passing", "passed")}


def areas(run: Run) -> list[tuple[tuple[str, str], view.Totals]]:
    """Each agent and area that has a case on either side, with its totals."""
    groups = ((key, view.totals(deltas)) for key, deltas in view.by_area(run).items())
    return [(key, row) for key, row in groups if row.cases or row.cases_before]


def reason(delta: Delta) -> str:
    if delta.now and delta.now.quarantine and delta.now.outcome in ("failed", "error"):
        return f"{delta.now.quarantine}: {delta.reason}"
    return delta.reason


def place(delta: Delta) -> str:
    now = delta.now
    return "" if now is None else f"{now.file}:{now.line}" if now.line else now.file


def notes(stored: Stored) -> list[str]:
    """What qualifies the verdict."""
    run = stored.run
    found = [*run.verdict.notes, *view.warnings(run), view.left_out(run), view.context(run)]
    if not run.finished:
        found.append(f"the figures cover only the {count(len(stored.deltas), 'result')} so far")
    return [note for note in found if note]


def advice(run: Run) -> list[str]:
    """What to do next: each is a few words, two spaces, and what to type."""
    if run.finished:
        return list(advice_for(run, ()))
    options = [f"--baseline={run.baseline.name}"] if run.baseline else []
    options += ["--agentsuite-shard={}/{}".format(*run.shard)] if run.shard else []
    options += ["--agentsuite-confirm"] if run.confirm else []
    options += [f"--save-baseline={run.save_as}"] if run.save_as else []
    resume = ["pytest", "--agentsuite", *options, f"--agentsuite-resume={run.id}"]
    return [f"finish it:  {shlex.join(resume)}"]


class Version(NamedTuple):
    agent: str
    """Empty for what all agents share."""
    name: str
    before: str | None
    """None where the baseline has nothing to compare with."""
    now: str

    @property
    def changed(self) -> bool:
        return self.before not in (None, self.now)


def versions(stored: Stored) -> Iterator[Version]:
    run = stored.run
    compared = {change.agent: change for change in view.version_changes(run)}
    for agent in stored.agents:
        now = run.versions.agents.get(agent, {})
        if change := compared.get(agent):
            for name, (old, new) in change.changed.items():
                yield Version(agent, name, old or "none", new or "none")
            yield from (Version(agent, name, now[name], now[name]) for name in change.unchanged)
        else:
            yield from (Version(agent, name, None, value) for name, value in now.items())
    before = run.baseline.versions if run.baseline else None
    if run.versions.commit:
        commit, earlier = commit_of(run.versions), commit_of(before) if before else None
        # Two trees with uncommitted changes are not known to be the same.
        unknown = run.versions.dirty and earlier == commit
        yield Version("", "commit", None if unknown else earlier, commit)
    yield Version("", "plugin", before.plugin if before else None, run.versions.plugin)
