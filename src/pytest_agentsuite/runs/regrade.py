"""Applying today's checks to stored answers, with no call of the agent."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections import Counter
from pathlib import Path

from pytest_agentsuite.cases import Case, DependsOn, FixtureMode, Marks, read_marks
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.records.result import TESTS, Attempt, Brief, Decision, Key, Result, Tally
from pytest_agentsuite.records.run import Baseline, Entry, Run, Transcripts
from pytest_agentsuite.records.tape import JUDGE
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.runner import Runner, blank_result
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.runner.finalize import sample
from pytest_agentsuite.runner.regrading import GIVEN_CHANGED, Staleness, StoredAsker, refused
from pytest_agentsuite.runs import baseline_behind
from pytest_agentsuite.runs.before import Copies, keep_before, keep_blame
from pytest_agentsuite.runs.sources import Changes, Reach, changed_since
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.versions import aide_identity, rejudged, suite_fingerprint
from pytest_agentsuite.wording import count, some


def own_baseline(run: Run, folder: Path, shelf: Shelf) -> Baseline | None:
    """The baseline that a run was gated against, with what is left of its transcripts."""
    if (baseline := baseline_behind(run)) is None:
        return None

    @functools.cache
    def rest() -> Transcripts | None:
        """A case that passed in the run may regress now, and the run kept nothing of it."""
        with contextlib.suppress(SuiteError):
            if not baseline.against.is_stored:
                return runs.Answers(folder.parent / os.path.basename(baseline.run or ""))
            is_file = layout.is_baseline_path(baseline.name)
            stored = shelf.read(str(shelf.root / baseline.source) if is_file else baseline.name)
            return stored.transcripts if stored.run == baseline.run else None
        return None

    baseline.transcripts = Copies([folder], rest)
    return baseline


def regraded(suite: Suite, old: Run, source: Path, baseline: Baseline | None) -> tuple[Run, Path]:
    """Grade the run in ``source`` by today's checks. Gives the new run and its folder."""
    runner = Runner(
        suite,
        Ledger(None),
        seed=old.seed,
        trials=old.trials,
        confirm=old.confirm,
        baseline=baseline,
        saving=True,
    )
    regrader = Regrader(suite, runner, old, source)
    cases = {Key(case.id, agent.name): case for _, case, agent in suite.pairs()}
    texts = runs.read_texts(source)
    versions = rejudged(suite, old.versions, texts)
    target = layout.new_folder(suite.root)
    briefs, flipped = [], []
    with contextlib.closing(runs.RowWriter(target)) as rows:
        for result in runs.read_results(source):
            key, was = result.brief.key, result.brief.outcome
            if key not in cases and key.agent != TESTS:
                continue
            result = regrader.regrade(result, cases.get(key))
            brief = result.brief
            rows.append(key, encode_row(result))
            briefs.append(brief)
            flipped += [f"{key} ({was} → {brief.outcome})"] if brief.outcome != was else []

    remarks = [f"regraded from {old.id}: {count(len(flipped), 'outcome')} changed"]
    remarks[0] += f": {some(flipped)}" if flipped else ""
    if regrader.kept:
        kept = ", ".join(f"{name} ({times})" for name, times in sorted(regrader.kept.items()))
        remarks.append(f"kept as stored, as the record is not enough to grade them: {kept}")
    if changed := regrader.changed and regrader.changed.names:
        remarks.append(f"the answers are from before a change to {some(changed, 3)}")
    # A case that was added since has no answer to grade.
    added = cases.keys() - {delta.key for delta in old.changes} - set(old.coverage.left_out)
    coverage = dataclasses.replace(
        old.coverage,
        left_out=sorted({*old.coverage.left_out, *added}),
        filters=old.coverage.filters + ["having no stored answer"] * bool(added),
    )
    new = dataclasses.replace(
        old,
        id=target.name,
        policy=suite.config.settings.policy,
        suite=suite_fingerprint(suite),
        coverage=coverage,
        remarks=remarks,
        save_as=None,
        versions=versions,
        transcripts=suite.config.settings.transcripts,
    )
    conclude(new, briefs, baseline)
    if baseline and old.baseline and baseline.versions is old.baseline.versions:
        new.baseline = old.baseline  # Compared with all of its entries, of which a run keeps some.
    if sources := runs.read_sources(source):
        runs.write_sources(target, sources)
    keep_blame(new, old.baseline)
    keep_before(new, baseline, target, texts, suite)
    runs.write_run(target, new)
    return new, target


class Regrader:
    def __init__(self, suite: Suite, runner: Runner, run: Run, folder: Path) -> None:
        self.kept: Counter[str] = Counter()
        """By name, the checks that kept their stored results."""
        self._suite = suite
        self._runner = runner
        if any(case.checks_on("judge") for case in suite.cases):
            suite.aide(JUDGE)
        self._judge = None
        if (judge := suite.aides.get(JUDGE)) and judge.adapter:
            self._judge = Caller(judge, suite.config.settings, aide_identity(suite, judge))
        self._rules = run.rules
        self._may_go_live = run.replay != "only"
        self._held_to = {delta.key: delta.before for delta in run.changes}
        self._same_settings = run.policy.confirm == suite.config.settings.policy.confirm
        self._ledger = Ledger(suite.config.settings.budget)
        self.changed = changed_since(suite, run, folder)
        """The files and settings that have changed since the run. None if that is unknown."""
        files = self.changed and self.changed.files
        self._changed_for = functools.cache(Reach(suite, files).changed_for) if files else None

    def regrade(self, stored: Result, case: Case | None) -> Result:
        """The result by today's checks, finalized. ``case`` is None for a marked test."""
        if case is None:
            result = self._keep(
                stored, "marked tests", self._stale(f"conftest {stored.brief.file}")
            )
            return self._runner.finalize(result, None, self._suite.redactor)
        redactor = self._suite.redactor_of(case)
        if not stored.attempts:
            return self._runner.finalize(stored, None, redactor)
        marks = read_marks(case.markers, Place(case.file, case.line))
        if depends := case.kind.depends_on:
            stale = self._stale_result(stored.brief, case, depends)
            result = self._keep(stored, f"{case.kind.noun}s", stale)
        else:
            result = self._grade_again(stored, case, marks, redactor)
        return self._runner.finalize(result, marks, redactor)

    def _grade_again(self, stored: Result, case: Case, marks: Marks, redactor: Redactor) -> Result:
        unedited = stored.brief.definition == case.definition
        if unedited and redactor.data(case.input) != stored.input and MASK in as_text(stored.input):
            # The run knew a secret that we do not, such as one that the agent loads.
            case = dataclasses.replace(case, input=stored.input)
        result = blank_result(case, stored.brief.agent)
        result.brief.xfail = stored.brief.xfail

        def attempt(number: int) -> Attempt:
            if redactor.data(case.input) != stored.input or case.given != stored.given:
                return refused(number, GIVEN_CHANGED)
            if number > len(stored.attempts):
                return refused(number, "it now needs more attempts")
            return self._attempt(stored.attempts[number - 1], stored.brief, case)

        plan = self._runner.plan(result.brief, marks)
        # The stored attempts are all that its rate can be learned from.
        live = sum(not one.replayed for one in stored.attempts)
        plan = dataclasses.replace(plan, learns_until=min(plan.learns_until, live))
        plan = dataclasses.replace(plan, settled=self._settled(stored.brief, plan.before))
        sample(result, plan, attempt, live=self._may_go_live)
        return result

    def _settled(self, was: Brief, before: Entry | None) -> tuple[Tally, Decision] | None:
        """The run's own verdict, if it held the case to the same entry.

        Another release, or a shard's part of a git:REF, may have needed fewer attempts for it.
        """
        if was.mark or was.quarantine or before != self._held_to.get(was.key):
            return None
        if was.change == "regressed":
            return was.tally, "failed"
        return (was.tally, "passed") if was.change == "passing" and self._same_settings else None

    def _keep(self, stored: Result, kind: str, stale: str | None) -> Result:
        brief = stored.brief
        if not stale or brief.outcome in ("skipped", "error"):
            self.kept[kind] += 1
            return stored
        brief.outcome, brief.reason, brief.passes = "error", f"{stale}; run it again", 0
        brief.tries = 0
        return dataclasses.replace(stored, attempts=[])

    def _stale(self, uses: str) -> str | None:
        """Say why a result is stale, if the code that ``uses`` names has changed."""
        if self.changed is None:
            return "the run has no record of the code behind this result"
        changed = self._changed_for(uses) if self._changed_for else []
        return f"{some(changed, 2)} changed since the run" if changed else None

    def _stale_setting(self, *prefixes: str) -> str | None:
        keys = self.changed.settings if self.changed else []
        changed = Changes([], [key for key in keys if key.startswith(prefixes)]).names
        return f"{some(changed, 2)} changed since the run" if changed else None

    def _stale_price(self, agent: str) -> str | None:
        unknown = self.changed is None or self._suite.config.file in self.changed.files
        if unknown and self._suite.agents[agent].settings.price:
            return "the run has no record of the agent's price"
        return self._stale_setting(f"agents.{agent}.price")

    def _stale_result(self, was: Brief, case: Case, depends: DependsOn) -> str | None:
        if was.definition != case.definition:
            return f"the {case.kind.noun} has changed"
        stale = self._stale(depends.code) if depends.code else None
        stale = stale or self._stale_setting(*(f"agents.{was.agent}.{k}" for k in depends.settings))
        return stale or self._stale_rule(was.agent)

    def _stale_rule(self, agent: str) -> str | None:
        """The same settings may have meant another rule to the release that made the run."""
        if FixtureMode.is_outdated(then := self._rules.get(agent, "")):
            return f'it was scored on "{then}", a rule that has changed since'
        return None

    def _stale_check(self, check: Check) -> str | None:
        if check.inner:
            return next(filter(None, map(self._stale_check, check.inner)), None)
        value, reads = repr(check.value), check.traits.reads
        if "judge" in reads:
            return self._stale_setting("judge.")
        if not check.trusted:
            module = inspect.getmodule(getattr(check.function, "func", check.function))
            return self._stale(f"conftest {module.__name__ if module else ''} {value}")
        runs_ours = "command" in reads and ("{rootdir}" in value or self._changed_for)
        return self._stale(value) if runs_ours or "code" in reads else None

    def _attempt(self, old: Attempt, was: Brief, case: Case) -> Attempt:
        if not old.graded:
            return old
        stale = Staleness(self._stale_check, self._stale_price(was.agent))
        asker = StoredAsker(old, case, self._suite, self._judge, self._ledger, stale)
        attempt = asker.run(edited=was.definition != case.definition)
        self.kept += asker.kept
        return attempt
