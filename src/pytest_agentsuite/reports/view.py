"""What every report shows of a run, as data: the verdict, cases by kind, versions and notes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from pytest_agentsuite.gate.compare import is_quarantined
from pytest_agentsuite.gate.statistics import in_words
from pytest_agentsuite.gate.verdict import shown_as
from pytest_agentsuite.records.result import Result
from pytest_agentsuite.records.run import SERVED_TOOLS, Delta, Run, Versions
from pytest_agentsuite.records.spend import spend
from pytest_agentsuite.storage import runs
from pytest_agentsuite.wording import count, inert, some

if TYPE_CHECKING:
    from pytest_agentsuite.reports.contrast import Contrast
    from pytest_agentsuite.reports.edits import Edit
    from pytest_agentsuite.reports.stored import Stored

Tone = Literal["plain", "bad", "warn", "good"]

_FIRST_VERSIONS = ("prompt", "model", "tools", "permissions")
_MOST_WARNINGS = 5


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"


KINDS = {
    "regressed": Line("Regressed", "bad"),
    "failed": Line("Failed", "bad"),
    "unverified": Line("Unverified", "bad"),
    "missing": Line("Missing", "bad"),
    "new-failing": Line("New, failing", "warn"),
    "quarantined": Line("Quarantined", "warn"),
    "unstable": Line("Unstable", "warn"),
    "fixed": Line("Fixed", "good"),
    "new-passing": Line("New, passing", "good"),
    "edited": Line("Edited"),
    "failing": Line("Known failure"),
    "passing": Line("Passing"),
    "passed": Line("Passed"),
    "skipped": Line("Skipped"),
}
"""The label of each kind, worst first. A case has one kind, and may also be unstable or edited."""


class Totals(NamedTuple):
    """Counts the cases of this run and the missing ones, but no skipped case."""

    passed_before: int
    cases_before: int
    passed: int
    cases: int
    regressed: int
    fixed: int
    tokens_before: int | None
    cost_before: float | None
    tokens: int | None
    cost: float | None
    replayed: int


def totals(deltas: Sequence[Delta]) -> Totals:
    before = [d.before for d in deltas if d.before and d.before.outcome in ("passed", "failed")]
    now = [d.now for d in deltas if d.now and d.now.outcome != "skipped"]
    return Totals(
        sum(entry.outcome == "passed" for entry in before),
        len(before),
        sum(brief.outcome == "passed" for brief in now),
        len(now),
        sum(delta.change == "regressed" for delta in deltas),
        sum(delta.change == "fixed" for delta in deltas),
        *spend(before),
        *spend(now),
        sum(brief.replayed for brief in now),
    )


class Headline(NamedTuple):
    """The verdict: ``GATE PASSED``, and a sentence or two that say why."""

    word: str
    why: str

    def __str__(self) -> str:
        return f"{self.word}: {self.why}"


class Version(NamedTuple):
    agent: str
    """Empty for what all agents share."""
    name: str
    before: str | None
    """None if the baseline has nothing to compare with."""
    now: str

    @property
    def changed(self) -> bool:
        return self.before not in (None, self.now)


@dataclass
class View:
    """A run as the reports see it. Its files are read on first use."""

    run: Run
    folder: Path = Path()
    root: Path = Path()
    """The suite's root. If the folder is a copy, the baseline's run may still be there."""

    @cached_property
    def deltas(self) -> list[Delta]:
        """The run's changes. An unfinished run has none, so they are made from its rows."""
        if self.run.finished:
            return self.run.changes
        briefs = sorted(runs.read_briefs(self.folder).values(), key=lambda s: (s.agent, s.case))
        return [Delta(s.case, s.agent, s.area, s.change, None, s, s.reason) for s in briefs]

    @cached_property
    def agents(self) -> list[str]:
        return sorted({delta.agent for delta in self.deltas})

    @cached_property
    def totals(self) -> Totals:
        return totals(self.run.changes)

    @cached_property
    def by_agent(self) -> dict[str, Totals]:
        """The agents that have a case which counts. Their passes are never added together."""
        found = {a: totals([d for d in self.run.changes if d.agent == a]) for a in self.agents}
        return {agent: own for agent, own in found.items() if own.cases or own.cases_before}

    @cached_property
    def by_area(self) -> dict[tuple[str, str], list[Delta]]:
        """By (agent, area): the agents by name, and the largest area of each first."""
        groups = defaultdict(list)
        for delta in self.run.changes:
            groups[delta.agent, delta.area].append(delta)
        return {k: groups[k] for k in sorted(groups, key=lambda k: (k[0], -len(groups[k]), k[1]))}

    @cached_property
    def by_kind(self) -> dict[str, list[Delta]]:
        """Every case under each of its kinds, worst first. Cases that simply pass are left out."""
        found = defaultdict(list)
        for delta in self.deltas:
            for kind in self.kinds(delta):
                found[kind].append(delta)
        return {k: found[k] for k in KINDS if k in found and k not in ("passing", "passed")}

    @cached_property
    def tripped(self) -> set[str]:
        return {trip.kind for trip in self.run.verdict.trips}

    def kinds(self, delta: Delta) -> list[str]:
        """The case's change (or its outcome, with no baseline), then "unstable" and "edited"."""
        run, now, kind = self.run, delta.now, str(delta.change)
        if now and not delta.change:
            shown = shown_as(now, run.policy, saving=run.save_as is not None)
            kind = {"error": "unverified", "xfailed": "failing"}.get(shown, shown)
            kind = "quarantined" if is_quarantined(now) else kind
        unstable = now and now.outcome == "passed" and now.passes < now.tries and not now.quarantine
        return [kind] + ["unstable"] * bool(unstable) + ["edited"] * delta.edited

    def name(self, delta: Delta) -> str:
        return str(delta.key) if len(self.agents) > 1 else delta.case

    def miss(self, delta: Delta) -> str | None:
        """Why a case that may not go live has no result. Its stored reason may be cut short."""
        now = delta.now
        if self.run.replay == "only" and now and now.miss and now.outcome == "error":
            return f"cannot be replayed: {now.miss}"
        return None

    @property
    def title(self) -> str:
        title = f"agentsuite: {some(self.agents, 4) or 'no cases'}"
        if against := self.run.baseline:
            source = "" if against.source in ("", against.name) else f" ({against.source})"
            title += f" against {against.name}{source}"
        return inert(title)

    @property
    def headline(self) -> Headline:
        word, why = self._verdict()
        if self.is_replay and self.run.finished:
            from pytest_agentsuite.reports.replay import sentence

            why += f" {sentence(self.run)}"
        return Headline(word, why)

    @cached_property
    def is_replay(self) -> bool:
        return bool(self.run.replay or self.totals.replayed)

    def _verdict(self) -> Headline:
        run, verdict, whole = self.run, self.run.verdict, self.totals
        word = ("GATE " if run.baseline else "") + ("PASSED" if verdict.passed else "FAILED")
        word += " (partial)" if verdict.partial else ""
        if not run.finished and not verdict.trips:
            return Headline(word, "the run never finished.")
        if verdict.passed:
            counts = [f"{agent} {own.passed}/{own.cases}" for agent, own in self.by_agent.items()]
            why = f"{some(counts)} pass" if counts[1:] else f"{whole.passed}/{whole.cases} pass"
            if whole.regressed:
                allowed = run.policy.allowed_regressions
                why += f", with {count(whole.regressed, 'regression')} ({allowed} allowed)"
            elif run.baseline and "quarantined" not in self.by_kind:
                why += ", and nothing regressed"
            return Headline(word, f"{why}.")
        why = f"{'; '.join(trip.message for trip in verdict.trips)}."
        # One agent's gain does not hide the regressions of another.
        gains = [own.passed - own.passed_before for own in self.by_agent.values() if own.regressed]
        gain = gains[0] if len(gains) == 1 else 0
        # Among random cases, most such gains are luck.
        if gain > 0 and verdict.trips[0].kind == "regressed" and not run.confirm:
            why += f" The net gain of +{gain} hides {'it' if whole.regressed == 1 else 'them'}."
        return Headline(word, why)

    def notes(self, rules: Sequence[str] = (), *, misses: bool = True) -> Iterator[Line]:
        """What a reader should know beside the verdict. ``misses`` say which cases went live."""
        run = self.run
        yield from map(Line, run.verdict.notes)
        yield from (Line(f"warning: {text}", "warn") for text in run.warnings[:_MOST_WARNINGS])
        if (more := len(run.warnings) - _MOST_WARNINGS) > 0:
            rest = count(more, "more warning")
            yield Line(f'and {rest}; "agentsuite validate" lists them all', "warn")
        yield from map(Line, rules)
        if self.is_replay:
            from pytest_agentsuite.reports.replay import notes, went_live

            for names, why in went_live(run, self.name) if misses else ():
                yield Line(f"went live: {names}: {why}")
            yield from map(Line, notes(run))
        if any(delta.now and delta.now.at_max_turns for delta in self.deltas):
            from pytest_agentsuite.reports.conversation import at_max_turns

            yield Line(at_max_turns((self.name(d), d.now) for d in self.deltas if d.now), "warn")
        if run.verdict.partial:
            cases = count(len(run.coverage.left_out), "case")
            filters = some(run.coverage.filters) or "a filter"
            yield Line(f"partial: {cases} did not run because of {filters}", "warn")
        for agent in self.by_agent:
            if figures := "; ".join(in_words(run, agent)):
                yield Line(f"{agent}: {figures}" if len(self.agents) > 1 else figures)
        if run.finished and (run.confirm or run.trials != 1):
            from pytest_agentsuite.reports import protection

            for agent, text in protection.notes(run):
                yield Line(f"{agent}: {text}" if len(self.agents) > 1 else text)
        if not run.finished:
            yield Line(f"the figures cover only the {count(len(self.deltas), 'result')} so far")

    def rules(self, agents: Collection[str]) -> list[str]:
        """Which findings counted, for those of these agents that look for bugs."""
        users = defaultdict(list)
        for agent, rule in self.run.rules.items():
            if agent in agents:
                users[rule].append(agent)
        return [f"{some(names)}: scored on {rule}" for rule, names in users.items()]

    def versions_of(self, agent: str) -> list[Version]:
        """The agent's versions, with those that changed first."""
        run, now = self.run, self.run.versions.agents.get(agent)
        against = run.baseline.versions if run.baseline else Versions()
        before = against.agents.get(agent)
        if before is None or now is None:
            return [Version(agent, name, None, value) for name, value in (now or {}).items()]
        both = now | before
        names = dict.fromkeys([*(name for name in _FIRST_VERSIONS if name in both), *both])
        watched, was = (set(v.watched.get(agent, ())) for v in (run.versions, against))
        # What only one side has seen in model calls cannot be compared.
        unlike = watched ^ was | (watched - (now.keys() & before.keys()))
        unlike |= {SERVED_TOOLS} if "tools" in watched ^ was else set()
        found = [
            Version(
                agent, n, None if n in unlike else before.get(n) or "none", now.get(n) or "none"
            )
            for n in names
            if n in now or n not in unlike
        ]
        return sorted(found, key=lambda version: not version.changed)

    def versions(self) -> Iterator[Version]:
        """Those of each agent, then the commit and the plugin."""
        for agent in self.agents:
            yield from self.versions_of(agent)
        now, before = self.run.versions, self.run.baseline.versions if self.run.baseline else None
        if now.commit:
            commit, earlier = commit_of(now), commit_of(before) if before else None
            # Two trees with uncommitted changes are not known to be the same.
            yield Version(
                "", "commit", None if now.dirty and earlier == commit else earlier, commit
            )
        yield Version("", "plugin", before.plugin if before else None, now.plugin)

    @cached_property
    def stored(self) -> "Stored":
        from pytest_agentsuite.reports.stored import Stored

        return Stored(self.run, self.folder, self.root, self._changed)

    def _changed(self, agent: str) -> list[tuple[str, str, str]]:
        return [(v.name, v.before or "", v.now) for v in self.versions_of(agent) if v.changed]

    def result(self, delta: Delta) -> Result | None:
        return self.stored.result(delta)

    def earlier(self, delta: Delta) -> Result | None:
        return self.stored.earlier(delta)

    def contrast(self, delta: Delta) -> "Contrast | None":
        return self.stored.contrast(delta)

    @property
    def edits(self) -> "dict[Edit, list[Delta]]":
        return self.stored.edits

    def declared(self, agent: str) -> "list[Edit]":
        return self.stored.declared(agent)

    @property
    def transcripts(self) -> runs.Earlier:
        return self.stored.transcripts


def commit_of(versions: Versions) -> str:
    return (versions.commit or "none")[:7] + (" with changes" if versions.dirty else "")


def reason(delta: Delta) -> str:
    if delta.now and delta.now.quarantine and delta.now.outcome in ("failed", "error"):
        return f"{delta.now.quarantine}: {delta.reason}"
    return delta.reason


def place(delta: Delta) -> str:
    now = delta.now
    return "" if now is None else f"{now.file}:{now.line}" if now.line else now.file
