"""Our command-line options, validated."""

import re
from dataclasses import dataclass

import pytest

from pytest_agentsuite.model.errors import SuiteError


@dataclass(frozen=True)
class Options:
    baseline: str | None
    save_as: str | None
    agents: list[str]
    seed: int | None
    trials: int | None
    confirm: bool
    concurrency: int
    shard: tuple[int, int] | None
    resume: str | None
    """Empty for the latest run."""
    paths: list[str]
    """The path arguments, as typed."""


def read_options(config: pytest.Config) -> Options:
    given = config.option
    options = Options(
        baseline=given.agentsuite_baseline,
        save_as=given.agentsuite_save_baseline,
        agents=given.agentsuite_agent or [],
        seed=given.agentsuite_seed,
        trials=given.agentsuite_trials,
        confirm=given.agentsuite_confirm,
        concurrency=given.agentsuite_concurrency,
        shard=_shard(given.agentsuite_shard),
        resume=given.agentsuite_resume,
        paths=list(config.args) if config.args_source == config.ArgsSource.ARGS else [],
    )
    for name, value in (("baseline", options.baseline), ("save-baseline", options.save_as)):
        if value == "":
            raise SuiteError(f"--{name} is empty; give a name, like --{name}=main")
    if options.save_as and options.save_as.startswith("git:"):
        raise SuiteError("--save-baseline cannot write to git:REF; give a name or a .json path")
    for name, number in (("trials", options.trials), ("concurrency", options.concurrency)):
        if number is not None and number < 1:
            raise SuiteError(f"--agentsuite-{name} is {number}; give 1 or more")
    if options.confirm and not options.baseline:
        raise SuiteError("--agentsuite-confirm reruns regressions, and so needs --baseline; add it")
    if options.concurrency > 1 and config.getoption("dist", "no") == "each" and given.tx:
        raise SuiteError(
            "--dist=each runs every case on every worker, but --agentsuite-concurrency runs each "
            "case once; remove one of them"
        )
    return options


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SuiteError(f'--agentsuite-shard is "{text}"; give K/N with K from 1 to N, like 2/3')
    return int(match[1]), int(match[2])
