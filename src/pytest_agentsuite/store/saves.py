"""Saving a run as a baseline."""

from pytest_agentsuite.gate.saving import Saved, updated
from pytest_agentsuite.model.errors import SuiteError
from pytest_agentsuite.model.run import Baseline, Run
from pytest_agentsuite.store.baselines import Shelf


class NoPass(SuiteError):
    """A red run rather than a wrong call."""


def save_run(
    shelf: Shelf, name: str, run: Run, gated: Baseline | None = None, *, late: bool = False
) -> tuple[Saved, list[str]]:
    """Fold a concluded run into the named baseline. Gives what that did, and where it went.

    A new baseline starts from the one that the run was ``gated`` against, so that a partial run
    loses none of its passes.
    """
    start = gated if gated and gated.against.is_stored else None
    outcome: list[Saved] = []

    def update(existing: Baseline | None) -> Baseline:
        outcome.append(updated(existing or start, run, late=late))
        if not outcome[0].passes:
            raise NoPass(
                "it would hold no pass, and so could never catch anything; "
                "mend the agent or its setup"
            )
        return outcome[0].baseline

    places = shelf.save(name, update, whole=not run.verdict.partial)
    return outcome[0], places
