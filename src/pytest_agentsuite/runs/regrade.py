"""Applying today's checks to stored answers, with no call of the agent."""

import dataclasses
import functools
import inspect
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_agentsuite.agents.reply import Meter
from pytest_agentsuite.cases import Case, read_marks
from pytest_agentsuite.cases.bug_fixture.kind import FixtureScript
from pytest_agentsuite.cases.conversation import Conversation
from pytest_agentsuite.checks.bounds import leak
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Grading, NotStored, Observation, known_calls
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Exchange, Result
from pytest_agentsuite.records.run import Run
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.runner import Runner, blank_result
from pytest_agentsuite.runner.attempt import ask_judge, charge_for, check_permit, grade
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.runner.finalize import apply_quarantine, redact, sample
from pytest_agentsuite.runs.sources import SETTING, Reach, changed_since
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import some


class Regrader:
    def __init__(self, suite: Suite, runner: Runner, run: Run, folder: Path) -> None:
        self.kept: Counter[str] = Counter()
        """By name, the checks that kept their stored results."""
        self._suite = suite
        self._runner = runner
        if any(map(suite.rubrics, suite.cases)):
            suite.judge = suite.load_judge()
        judge = suite.judge
        self._judge = Caller(judge, suite.config.settings) if judge and judge.adapter else None
        self._ledger = Ledger(suite.config.settings.budget)
        self.changed = changed_since(suite, run, folder)
        """The files and settings that have changed since the run. None if that is unknown."""
        self._changed_for = (
            functools.cache(Reach(suite, self.changed).changed_for) if self.changed else None
        )

    def regrade_test(self, stored: Result) -> Result:
        """A marked test has no answer to grade. Its result stands while its code does."""
        return self._keep(stored, "marked tests", self._stale(f"conftest {stored.brief.file}"))

    def regrade(self, stored: Result, case: Case) -> Result:
        """A result with no answer to grade stays as it is."""
        script = case.script
        if not stored.attempts:
            return stored
        marks = read_marks(case.markers, Place(case.file, case.line))
        if not isinstance(script, Conversation):
            result = self._keep(stored, "fixtures", self._stale_fixture(stored, case))
            result.brief.quarantine = None
            apply_quarantine(result, marks)
            return result
        redactor = self._suite.redactor.plus(case.secrets)
        unedited = stored.brief.definition == case.definition
        if unedited and redactor.data(case.input) != stored.input and MASK in as_text(stored.input):
            # The run knew a secret that we do not, such as one that the agent loads.
            case = dataclasses.replace(case, input=stored.input)
        result = blank_result(case, stored.brief.agent)
        plan = self._runner.plan(result.brief.key, marks)

        def attempt(number: int) -> Attempt:
            if redactor.data(case.input) != stored.input or case.given != stored.given:
                return Attempt(
                    number, 0, "error", "what the agent is given has changed; run it again"
                )
            if number > len(stored.attempts):
                return Attempt(number, 0, "error", "it now needs more attempts; run it again")
            return self._attempt(stored.attempts[number - 1], stored.brief, case, script)

        sample(result, plan, attempt)
        result.brief.xfail = stored.brief.xfail
        apply_quarantine(result, marks)
        redact(result, redactor)
        return result

    def _keep(self, stored: Result, kind: str, stale: str | None) -> Result:
        brief = stored.brief
        if not stale or brief.outcome in ("skipped", "error"):
            self.kept[kind] += 1
            return stored
        brief.outcome, brief.reason, brief.passes = "error", f"{stale}; run it again", 0
        brief.tries = 0
        return dataclasses.replace(stored, attempts=[])

    def _stale(self, uses: str) -> str | None:
        """Why the result of code that starts from these names cannot be kept, if it cannot."""
        if self.changed is None:
            return "the run has no record of the code behind this result"
        changed = self._changed_for(uses) if self._changed_for else []
        return f"{some(changed, 2)} changed since the run" if changed else None

    def _stale_setting(self, *prefixes: str) -> str | None:
        starts = tuple(SETTING + prefix for prefix in prefixes)
        changed = [name for name in self.changed or () if name.startswith(starts)]
        return f"{some(changed, 2)} changed since the run" if changed else None

    def _stale_price(self, agent: str) -> str | None:
        unknown = self.changed is None or self._suite.config.file in self.changed
        if unknown and self._suite.agents[agent].settings.price:
            return "the run has no record of the agent's price"
        return self._stale_setting(f"agents.{agent}.price")

    def _stale_fixture(self, stored: Result, case: Case) -> str | None:
        if stored.brief.definition != case.definition:
            return "the fixture has changed"
        agent = f"agents.{stored.brief.agent}"
        assert isinstance(case.script, FixtureScript)
        fixture = case.script.fixture
        outside = " ".join(a for a in (*fixture.verify, *fixture.env.values()) if "{rootdir}" in a)
        stale = self._stale(outside) if outside else None
        return stale or self._stale_setting(f"{agent}.mode", f"{agent}.findings")

    def _stale_check(self, check: Check) -> str | None:
        value, reads = repr(check.value), check.traits.reads
        if "judge" in reads:
            return self._stale_setting("judge.")
        if not check.trusted:
            module = inspect.getmodule(getattr(check.function, "func", check.function))
            return self._stale(f"conftest {module.__name__ if module else ''} {value}")
        runs_ours = "command" in reads and ("{rootdir}" in value or self.changed)
        return self._stale(value) if runs_ours or "code" in reads else None

    def _ask_judge(self, meter: Meter, seed: int, question: str) -> Any:
        if refusal := self._ledger.refusal():
            raise Unverifiable(f"the judge was not asked: {refusal}")
        return ask_judge(
            self._judge, question, seed, functools.partial(charge_for, meter, self._ledger)
        )

    def _attempt(self, old: Attempt, was: Brief, case: Case, script: Conversation) -> Attempt:
        if not old.graded:
            return old
        calls = old.tool_calls and [
            dataclasses.replace(call, denied=call.denied or not case.permit.allows(call.tool))
            for call in old.tool_calls
        ]
        attempt = dataclasses.replace(old, tool_calls=calls, checks=[])
        meter = Meter()
        meter.add(old.usage, old.cost)
        grading = Grading(
            self._suite.root,
            case.timeout or self._suite.config.settings.timeout,
            self._suite.credentials.plus(case.secrets),
            bool(case.permit.allowed),
            functools.partial(self._ask_judge, meter, old.seed),
            is_stored=True,
        )
        turns = old.turns or [Exchange(case.input, old.output, len(calls or ()))]
        whole = Observation(
            turns[-1].input,
            old.output,
            old.findings,
            old.confidence,
            old.usage,
            old.answer_cost,
            old.duration,
            old.seed,
            calls,
            None,
            grading,
        )
        start = 0
        for number, (turn, exchange) in enumerate(zip(script.turns, turns, strict=False), 1):
            own = None if calls is None else calls[start : start + exchange.calls]
            start += exchange.calls
            seen = dataclasses.replace(
                whole,
                input=exchange.input,
                output=exchange.output,
                duration=exchange.duration if old.turns else old.duration,
                cost=exchange.cost if old.turns else old.answer_cost,
                _calls=own,
            )
            attempt.checks += self._evaluate(turn.checks, seen, number, old, was.agent)
        attempt.checks += self._evaluate(script.checks, whole, None, old, was.agent)
        if case.guards_secrets and not any(check.unforgivable for check in attempt.checks):
            more = _leaks(old, grading.secrets, edited=was.definition != case.definition)
            attempt.checks += [check for check in more if check not in attempt.checks]
        check_permit(attempt, case.permit)
        grade(attempt)
        attempt.usage, attempt.cost = meter.usage or None, meter.cost
        return attempt

    def _evaluate(
        self, checks: Sequence[Check], seen: Observation, turn: int | None, old: Attempt, agent: str
    ) -> list[CheckResult]:
        results = []
        for check in checks:
            if "cost" in check.traits.reads and (stale := self._stale_price(agent)):
                problem = f"{stale}; run the case again"
                results.append(CheckResult(check.name, "error", problem, turn=turn))
                continue
            try:
                _refuse_redacted(check, seen)
                results.append(check.evaluate(seen, turn))
            except NotStored as lack:
                same = (check.name, turn, check.definition)
                kept = [c for c in old.checks if (c.name, c.turn, c.definition) == same]
                stale = self._stale_check(check) if kept else "is new or edited"
                if not stale:
                    self.kept[check.name] += 1
                    results.append(kept[0])
                else:
                    problem = f"{stale}, and {'it ' * bool(kept)}{lack}; run the case again"
                    results.append(CheckResult(check.name, "error", problem, turn=turn))
        return results


def _leaks(old: Attempt, secrets: Redactor, *, edited: bool) -> list[CheckResult]:
    """What today's secrets show in any turn, or else what the run found before it redacted."""
    answers = [old.output, old.findings, *(turn.output for turn in old.turns)]
    calls = old.tool_calls or ()
    if found := leak(secrets, answers, calls):
        return [CheckResult("no_secrets", "failed", found, unforgivable=True)]
    kept = [c for c in old.checks if c.name == "no_secrets" and c.outcome != "passed"]
    if not kept and edited and MASK in as_text([answers, [call.args for call in calls]]):
        problem = "the case is edited, and a new secret may be in what was redacted; run it again"
        return [CheckResult("no_secrets", "error", problem)]
    return kept


def _refuse_redacted(check: Check, seen: Observation) -> None:
    evidence = [seen.output] if "answer" in check.traits.reads else []
    if "calls" in check.traits.reads:
        evidence += map(vars, known_calls(seen))
    if MASK in as_text(evidence):
        raise NotStored("needs the unredacted answer")
