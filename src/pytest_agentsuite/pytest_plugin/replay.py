"""What a session with ``--agentsuite-replay`` refuses, and warns of, before any case runs."""

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin.options import Options
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.versions import aide_identity
from pytest_agentsuite.wording import some

_NEVER_LIVE = ("builtin", "chat")
"""A chat agent that is not watched is not run: each of its cases says so."""


def require_transcripts(suite: Suite, options: Options, shelf: Shelf) -> None:
    if not suite.config.settings.transcripts:
        raise SuiteError(
            f"{suite.config.place('transcripts')}: --agentsuite-replay needs transcripts, which "
            "are turned off here; remove this line and save the baseline, or run without replay"
        )
    name = options.baseline or ""
    if options.replay == "only" and not name.startswith("git:"):
        baseline = shelf.read(name)
        if not baseline.transcripts:
            raise SuiteError(
                f'the baseline "{name}" ({baseline.source}) has no transcripts to replay; '
                f"run with a key and --save-baseline={name}, without --agentsuite-replay=only"
            )


def warnings(suite: Suite) -> list[str]:
    """Under ``only``, which agents run although we cannot answer their model calls."""
    declared = suite.config.settings.agents
    names = [
        name
        for name, agent in suite.agents.items()
        if agent.adapter and not agent.settings.watch
        if declared.get(name, {}).keys().isdisjoint(_NEVER_LIVE)
    ]
    names += [
        f"the {AIDES[name]}"
        for name, aide in suite.aides.items()
        if aide.adapter and not (aide.settings.watch or aide_identity(suite, aide))
    ]
    ran = f"{some(names)} really ran, and may have called a model"
    return [f"not watched, and so not replayed: {ran}"] if names else []
