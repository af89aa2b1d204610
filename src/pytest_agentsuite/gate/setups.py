"""A watched agent's versions: telling an edit from a run that merely went another way.

Two runs of one agent need not send the same prompts. Other cases may run, a sub-agent may not be
reached, and a prompt may hold the case's input. So each case is compared with its own entry, and
an edit is a setup that took the place of another.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Baseline, Entry, Run, Versions
from pytest_agentsuite.records.setup import Setup, setups_from
from pytest_agentsuite.records.values import digest


def note_versions(run: Run, baseline: Baseline | None) -> None:
    """Give a compared run the versions that it saw, and its baseline those to show beside them."""
    run.versions = now = run.versions.declared
    before = baseline.versions.declared if baseline else Versions()
    for agent, names in now.watched.items():
        briefs = [brief for brief in run.briefs if brief.agent == agent]
        used = _only(names, *(brief.setups for brief in briefs))
        now.agents[agent] |= _versions(names, used)
        if baseline and (shared := [n for n in names if n in before.watched.get(agent, ())]):
            entries = [entry for entry in baseline.entries.values() if entry.agent == agent]
            before.agents[agent] |= _earlier(shared, entries, briefs)
    if run.baseline:
        run.baseline.versions = before


def _earlier(names: list[str], entries: list[Entry], briefs: list[Brief]) -> dict[str, str]:
    """The run's versions with the edits undone. One that cannot be compared is left out."""
    used = _only(names, *(brief.setups for brief in briefs))
    known = _only(names, *(entry.setups for entry in entries))
    edits = set(_edits(names, entries, briefs))
    recorded = {(entry.case, entry.definition) for entry in entries if entry.setups}
    comparable = any((b.case, b.definition) in recorded for b in briefs if b.setups)
    found = {}
    for name in names:
        values = _values(name, used)
        pairs = {(getattr(old, name), getattr(new, name)) for old, new in edits}
        if changed := {(old, new) for old, new in pairs if old != new}:
            olds, news = map(set, zip(*changed, strict=True))
            undone = values - news | olds
            # Two sub-agents may have traded their models, which leaves the same ones in use.
            found[name] = _summary(name, undone) + (", used otherwise" if undone == values else "")
        elif values and (comparable or values <= _values(name, known)):
            found[name] = _summary(name, values)
    return found


def _edits(
    names: list[str], entries: list[Entry], briefs: list[Brief]
) -> Iterator[tuple[Setup, Setup]]:
    """Each setup of the baseline that another has taken the place of, with that other."""
    held = {entry.case: (entry.definition, _only(names, entry.setups)) for entry in entries}
    holders = Counter(setup for _, setups in held.values() for setup in setups)
    used = _only(names, *(brief.setups for brief in briefs))
    for brief in briefs:
        definition, old = held.get(brief.case, ("", set()))
        new = _only(names, brief.setups)
        lost, gained = old - new, new - old
        if edited := definition != brief.definition:
            # What only this case sent may have held its input, and so changed along with it.
            lost = {setup for setup in lost if holders[setup] > 1}
        if edited or old & new:
            # It may have been sent to another sub-agent. Then neither is gone, nor new.
            lost -= used
            if not any(setup.replaced for setup in lost):
                gained = {setup for setup in gained if setup not in holders}
        for before, now in sorted(itertools.product(lost, gained), key=_most_alike):
            if before in lost and now in gained:
                lost.remove(before)
                gained.remove(now)
                yield before, now


def _most_alike(pair: tuple[Setup, Setup]) -> tuple[int, tuple[Setup, Setup]]:
    return sum(one != other for one, other in zip(pair[0][:3], pair[1][:3], strict=True)), pair


def save_setups(saved: Baseline, existing: Baseline | None, run: Run) -> None:
    """Settle the setups and versions of a baseline that the run has just been folded into.

    A case keeps the setups that it did not reach this time, unless an edit has replaced them.
    """
    versions, was = saved.versions, existing.versions.watched if existing else {}
    watched = {agent: names for agent, names in was.items() if agent not in run.versions.agents}
    watched |= run.versions.watched
    versions.watched = {agent: watched[agent] for agent in versions.agents if agent in watched}
    for agent, names in run.versions.watched.items():
        same = existing and was.get(agent) == names
        old = (
            [e for e in existing.entries.values() if e.agent == agent] if existing and same else []
        )
        briefs = [brief for brief in run.briefs if brief.agent == agent]
        used = _only(names, *(brief.setups for brief in briefs))
        edits = {before for before, _ in _edits(names, old, briefs)}
        held = {entry.case: entry for entry in old}
        ran = {brief.case: brief for brief in briefs if brief.setups}
        current: set[Setup] = set()
        for key, entry in saved.entries.items():
            if entry.agent != agent:
                continue
            earlier, brief = held.get(entry.case), ran.get(entry.case)
            kept = set(earlier.setups if earlier and earlier.definition == entry.definition else ())
            # An entry that the save left as it was still stands for the agent that earned it.
            if brief and (brief.outcome, brief.definition) == (entry.outcome, entry.definition):
                kept = {setup for setup in kept - edits if not setup.replaced}
                kept |= _only(names, brief.setups)
            else:
                kept = {
                    s._replace(replaced=True) if s in edits and s not in used else s for s in kept
                }
            saved.entries[key] = dataclasses.replace(entry, setups=setups_from(kept))
            current |= {setup for setup in kept if not setup.replaced}
        if agent in versions.agents:
            declared = {n: v for n, v in versions.agents[agent].items() if n not in names}
            versions.agents[agent] = declared | _versions(names, current)


def _only(names: Sequence[str], *groups: Iterable[Setup]) -> set[Setup]:
    """The setups without the parts that the user declares, which are then no business of ours."""
    blank = {name: "" for name in Setup._fields[:3] if name not in names}
    found = set(itertools.chain(*groups))
    return {setup._replace(**blank) for setup in found} if blank else found  # type: ignore[arg-type]


def _values(name: str, setups: set[Setup]) -> set[str]:
    return {getattr(setup, name) for setup in setups}


def _versions(names: Sequence[str], setups: set[Setup]) -> dict[str, str]:
    return {name: _summary(name, _values(name, setups)) for name in names if setups}


def _summary(name: str, values: set[str]) -> str:
    ordered = sorted(values)
    return ", ".join(ordered) if name == "model" or len(ordered) == 1 else digest(ordered)
