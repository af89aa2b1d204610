"""What to do next after a run, with the commands to type."""

import json
import shlex
from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

from pytest_agentsuite.gate.sampling import LONG_TALLY
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.run import Delta, Run
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage.layout import began
from pytest_agentsuite.wording import count


class Step(NamedTuple):
    words: str
    typed: str = ""
    """A command, or the text to put into a file."""

    def __str__(self) -> str:
        return f"{self.words}:  {self.typed}" if self.typed else self.words


def next_steps(view: View, *, has_cache: bool = True) -> Iterator[Step]:
    """The commands repeat the run's paths. Without pytest's cache there is no --lf."""
    run, against, paths = view.run, view.run.baseline, view.run.paths
    prefix = "--agentsuite-" if run.long_options else "--"
    gate = ["pytest", "--agentsuite", *([f"{prefix}baseline={against.name}"] if against else [])]
    gate += [f"--agentsuite-trials={run.trials}"] if run.trials != 1 else []
    gate += ["--agentsuite-confirm"] if run.confirm else []
    live = [*gate]
    gate += [f"--agentsuite-replay={run.replay}"] if run.replay else []
    saving = [f"{prefix}save-baseline={run.save_as}"] if run.save_as else []
    if not run.finished:
        gate += ["--agentsuite-shard={}/{}".format(*run.shard)] if run.shard else []
        yield Step("finish it", shlex.join([*gate, *saving, f"--agentsuite-resume={run.id}"]))
        return
    # --lf knows only what failed in this checkout, so it cannot repeat a merge or a regrade.
    can_rerun = has_cache and not run.remarks
    if "regressed" in view.tripped and not run.policy.allowed_regressions and can_rerun:
        seed = [f"--agentsuite-seed={run.seed}"] if run.trials != 1 or run.confirm else []
        yield Step("rerun them", shlex.join([*gate, *seed, "--lf"]))
    yield from _for_random_agents(view, prefix)
    yield from _for_spending(view)
    agents = [text for text in run.coverage.filters if text.startswith("--agentsuite-agent=")]
    if not run.blame and against and against.name != against.run and _can_be_blamed(view):
        which = ["--lf"] if can_rerun and not run.policy.allowed_regressions else [*agents, *paths]
        yield Step(
            "find which change broke them", shlex.join([*live, "--agentsuite-blame", *which])
        )
    missed = sum(bool(brief.miss) for brief in run.briefs)
    can_save = against and against.is_stored and not run.save_as
    if missed and against and can_save and "regressed" not in view.tripped:
        again = ["--agentsuite-replay=auto", f"{prefix}save-baseline={against.name}"]
        words = f"to record {count(missed, 'transcript')} again, with a key"
        yield Step(words, shlex.join([*live, *again, *agents, *paths]))
    absent = {
        s.agent: s.absent_env for s in run.briefs if s.absent_env and s.change == "unverified"
    }
    if absent:
        agents = [f"--agentsuite-agent={agent}" for agent in view.agents if agent not in absent]
        words = f"set {', '.join(sorted(set(absent.values())))}"
        without = shlex.join([*gate, *agents, *saving, *paths])
        yield Step(f"{words}, or leave {', '.join(absent)} out", without) if agents else Step(words)
    if (missing := view.by_kind.get("missing")) and "fault" not in view.tripped:
        entries = json.dumps([str(delta.key) for delta in missing[:3]], ensure_ascii=False)
        yield Step("removed on purpose? Add to agentsuite.yaml", f"retired: {entries}")
    # Confirmation bears with an unstable case, and still catches its total failure.
    is_plain = not run.confirm and run.trials != "auto"
    unstable = {delta.agent for delta in view.by_kind.get("unstable", ()) if is_plain}
    until = date.today() + timedelta(days=14)
    if unstable - {TESTS}:
        mark = f"marks: [{{quarantine: {{reason: unstable, until: {until}}}}}]"
        yield Step("to quarantine an unstable case, add to it", mark)
    if TESTS in unstable:
        mark = f'@pytest.mark.agentsuite_quarantine(reason="unstable", until="{until}")'
        yield Step("to quarantine an unstable test", mark)
    unsaved = sum(delta.change in ("fixed", "new-passing") for delta in run.changes)
    if unsaved and against and can_save and not (run.confirm and view.tripped - {"unsaved-passes"}):
        save = shlex.join([*gate, f"{prefix}save-baseline={against.name}", *agents, *paths])
        passes = count(unsaved, "new pass is", "new passes are")
        luck = ", which also tests them for luck" if run.confirm else ""
        yield Step(f"{passes} unprotected until saved{luck}", save)


def _for_random_agents(view: View, prefix: str) -> Iterator[Step]:
    run, against = view.run, view.run.baseline
    if not against or against.name == against.run:
        return
    auto = "--agentsuite-trials=auto"
    if "decline" in view.tripped and against.is_stored:
        record = ["pytest", "--agentsuite", f"{prefix}save-baseline={against.name}", auto]
        yield Step("if you accept the decline, record the new pass rates", shlex.join(record))
    is_plain_red = "regressed" in view.tripped and not run.confirm
    # Chance does not fail nearly all of many cases at once.
    is_plain_red &= view.totals.regressed <= max(5, 0.75 * view.totals.passed_before)
    doubtful = [d for d in view.by_kind.get("regressed", ()) if _may_be_chance(run, d)]
    if is_plain_red and doubtful:
        if not against.is_stored:
            remedy = f"gate with {auto} and --agentsuite-confirm"
        elif all(delta.before and delta.before.attempts >= LONG_TALLY for delta in doubtful):
            remedy = "gate with --agentsuite-confirm"
        else:
            remedy = f"save a good commit with {auto}, and then gate with --agentsuite-confirm"
        yield Step(f"no version has changed, so if the answers vary this may be chance: {remedy}")


def _for_spending(view: View) -> Iterator[Step]:
    run, against = view.run, view.run.baseline
    risen = [figure for figure in ("cost", "tokens") if figure in view.tripped]
    if not (risen and against and began(run.id)):  # Else two baselines were compared.
        return
    if not against.is_stored:
        keys = " and ".join(f"max_{figure}_increase" for figure in risen)
        yield Step(f"if the rise is intended, raise {keys} for this change")
    elif run.shard:
        yield Step('only "agentsuite merge" shows the rise over all shards; accept its run')
    elif view.tripped.issubset(risen) and not view.totals.regressed:  # It would accept those too.
        accept = ["agentsuite", "accept", f"--run={run.id}", f"--baseline={against.name}"]
        yield Step("if the rise is intended, accept it", shlex.join(accept))


def _may_be_chance(run: Run, delta: Delta) -> bool:
    now = delta.now
    is_certain = not now or now.replayed or now.mark or delta.edited
    return not is_certain and run.has_same_versions(delta.agent)


def _can_be_blamed(view: View) -> bool:
    """Whether a watched agent has regressed, and its transcripts show an edit to undo."""
    watched = view.run.versions.watched
    if not watched or "regressed" not in view.by_kind:
        return False
    seen = (edit for edit in view.edits if edit.agent in watched)
    return any(e.name == "prompt" or e not in view.declared(e.agent) for e in seen)
