"""Blaming one regressed case: what may have broken it, the attempts that tell, and the words."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_agentsuite.gate.blame.parts import Change, Part, change_between
from pytest_agentsuite.gate.blame.search import Finding, Parts, Stop, search
from pytest_agentsuite.gate.heads import without_heads
from pytest_agentsuite.gate.misses import describe
from pytest_agentsuite.gate.requests import first_change
from pytest_agentsuite.records.result import TESTS, Attempt, Key, Result, Tally
from pytest_agentsuite.records.run import Blame, Delta
from pytest_agentsuite.records.tape import AGENT, Tape
from pytest_agentsuite.runner import Runner, blank_result
from pytest_agentsuite.runner.attempt import Attempts
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.traffic.undoing import Undoing
from pytest_agentsuite.wording import count, shorten, some

_MOST_HINTS = 3


@dataclass
class Suspect:
    """A regressed case, with all that its search needs."""

    key: Key
    before: Tally
    tape: Tape
    """The baseline's."""
    change: Change
    refused: bool
    """The regressed attempt ended with a request that the provider refused."""
    notes: list[str]
    """What else has changed."""


def suspect(suite: Suite, delta: Delta, old: Result | None, new: Result | None) -> Suspect | Blame:
    """Gives the `Blame` at once if no attempt could tell more."""

    def none(*why: str) -> Blame:
        return Blame(delta.case, delta.agent, None, "", "; ".join(why))

    if delta.agent == TESTS:
        return none("blame cannot run a test in Python again; write the case in a file to use it")
    agent = suite.agents.get(delta.agent)
    if not (agent and (watch := agent.settings.watch)):
        remedy = "; give it watch: true, and save the baseline" if agent else ""
        return none(f"the agent is not watched, so its requests cannot be changed{remedy}")
    if not (delta.before and old and old.shown and (tape := old.shown.tape(AGENT))):
        return none("the baseline has no model calls of this case; save it again when it passes")
    if not (new and new.shown and (now := new.shown.tape(AGENT)) and now.calls):
        return none("it failed before the model had replied, so there is no request to compare")
    change = change_between(tape, now, watch.scrub)
    notes = ["the case itself was edited"] if delta.edited else []
    notes += [f"blame cannot undo that {some(change.fixed, 3)}"] if change.fixed else []
    if change.places:
        before = delta.before.tally
        return Suspect(delta.key, before, tape, change, _was_refused(new.shown), notes)
    same = "the prompt, the tools, the model and the parameters are as before"
    return none("there is nothing to undo" if change.fixed else same, *_elsewhere(notes, tape, now))


@dataclass
class Blamer:
    """Takes one case after another, and tries the causes that it has found on the next."""

    runner: Runner
    may_go_on: Callable[[], None]
    """Called before each attempt. It may raise `Stop`."""
    _causes: list[set[Part]] = field(default_factory=list)

    def blame(self, suspect: Suspect, attempts: Attempts) -> Blame:
        """The result is not redacted yet."""
        trials, watch = _Trials(self, suspect, attempts), attempts.caller.agent.settings.watch
        most = attempts.suite.config.settings.policy.confirm.max_attempts
        while True:
            parts = list(suspect.change.places)
            known = [cause for cause in self._causes if cause <= set(parts)]
            finding = search(
                len(parts),
                trials.make,
                suspect.before,
                most=most - trials.made,
                hints=[Parts(map(parts.index, cause)) for cause in known[:_MOST_HINTS]],
                safe=Parts(at for at, p in enumerate(parts) if p.kind in ("prompt", "description")),
            )
            if not (finding.kind == "elsewhere" and trials.tape and watch):
                break
            if not suspect.change.take_in(change_between(suspect.tape, trials.tape, watch.scrub)):
                break
        found = [{parts[at] for at in cause} for cause in finding.causes]
        self._causes = found + [cause for cause in self._causes if cause not in found]
        if not finding.causes:
            return Blame(*suspect.key, None, "", _why_none(finding, suspect, trials))
        named = [parts[at] for at in sorted(Parts().union(*finding.causes))]
        cause = "\n".join(part.lines for part in named)
        return Blame(
            *suspect.key, cause, _places(suspect, finding.causes), _shown(finding, suspect)
        )


class _Trials:
    def __init__(self, blamer: Blamer, suspect: Suspect, attempts: Attempts) -> None:
        self._blamer, self._suspect, self._attempts = blamer, suspect, attempts
        self.made = self._most_undone = 0
        self.error = ""
        """Why the last attempt that was no evidence was none."""
        self.tape: Tape | None = None
        """Of a failed attempt with the most parts undone."""

    def make(self, undone: Parts) -> bool | None:
        runner, attempts, suspect = self._blamer.runner, self._attempts, self._suspect
        self._blamer.may_go_on()
        if refusal := attempts.ledger.refusal():
            raise Stop(refusal)
        self.made += 1
        seed = runner.seed(f"{attempts.case.id}\0blame", self.made)
        parts = {part for at, part in enumerate(suspect.change.places) if at in undone}
        attempts.edit = edit = Undoing(suspect.change, parts, seed)
        result = blank_result(attempts.case, suspect.key.agent)
        result.attempts.append(attempt := attempts.make(self.made, seed))
        if attempt.outcome == "passed":
            return True
        runner.finalize(result, None, attempts.suite.redactor_of(attempts.case))
        # As for a model that is retired by now. It says nothing of the regression.
        if attempt.outcome == "error" or (undone and _was_refused(attempt) and not suspect.refused):
            self.error = attempt.reason
            return None
        if edit.missed:
            self.error = "the prompt differs too much between attempts; add a scrub pattern"
            return None
        if len(undone) >= self._most_undone:
            self.tape, self._most_undone = attempt.tape(AGENT), len(undone)
        return False


def _was_refused(attempt: Attempt) -> bool:
    return bool(attempt.model_calls and attempt.model_calls[-1].error)


def _elsewhere(notes: list[str], old: Tape, new: Tape | None) -> list[str]:
    """Where the cause is left to be, with the first message or tool result that differs."""
    said = [*notes, f"the cause is then {'that, ' * bool(notes)}code, a tool or the provider"]
    if new and (found := first_change(without_heads(old), without_heads(new))):
        said.append(f"model call {found.call + 1} differs: {describe(found.before, found.now)}")
    return said


def _tally(tally: Tally) -> str:
    return f"{tally.passes}/{tally.attempts}"


def _places(suspect: Suspect, causes: list[Parts]) -> str:
    places = list(suspect.change.places.values())
    named = list(dict.fromkeys(places[at] for at in sorted(Parts().union(*causes))))
    # "the prompt, line 2 and line 7"
    for at in range(len(named) - 1, 0, -1):
        prompt, comma, line = named[at].rpartition(", ")
        if comma and named[at - 1].startswith(f"{prompt}, line "):
            named[at] = line
    return " and ".join(named) if len(named) < 5 else some(named, 4)


def _shown(finding: Finding, suspect: Suspect) -> str:
    causes, unchanged = sorted(finding.causes, key=min), _tally(finding.tally())
    if len(causes) > 1:
        each = ", ".join(
            f"{_tally(finding.tally(cause))} without {_short(suspect, cause)}" for cause in causes
        )
        every = "both" if len(causes) == 2 else "all"
        return f"they break it only together: passes {each}, {unchanged} with {every}"
    (cause,) = causes
    undone = _tally(finding.tally(cause))
    if len(cause) == 1:
        return f"passes {undone} without it, {unchanged} with it"
    every = "both" if len(cause) == 2 else f"all {len(cause)}"
    return f"{every} must be undone: passes {undone} without them, {unchanged} with them"


def _short(suspect: Suspect, cause: Parts) -> str:
    return _places(suspect, [cause]).replace("the prompt, line", "line")


def _why_none(finding: Finding, suspect: Suspect, trials: _Trials) -> str:
    everything, unchanged = Parts(range(len(suspect.change.places))), _tally(finding.tally())
    if finding.kind == "chance":
        return (
            f"it passes {unchanged} with nothing undone, so it failed by chance, or because of "
            "another case; --agentsuite-confirm reruns such cases"
        )
    if finding.kind == "errors":
        return f"its attempts ended in errors, which are no evidence: {shorten(trials.error, 200)}"
    if finding.kind in ("elsewhere", "unclear"):
        undone = f"passes {_tally(finding.tally(everything))} undone, {unchanged} as it is"
        if finding.kind == "unclear":
            return f"no part makes a clear difference, as the case is too random: {undone}"
        useless = f"undoing the whole change does not help ({undone})"
        return "; ".join([useless, *_elsewhere(suspect.notes, suspect.tape, trials.tape)])
    said = f"stopped after {count(trials.made, 'attempt')}: {finding.stopped}"
    if finding.suspects and finding.suspects != everything:
        said += f"; the cause may be in {_places(suspect, [finding.suspects])}"
    return said
