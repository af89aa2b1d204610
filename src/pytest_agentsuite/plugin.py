"""pytest's entry point. Every session loads it, so it imports the rest only when needed."""

import argparse
import contextlib
import gc
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_NEED_THE_SUITE = (
    *("baseline", "save_baseline", "agent", "shard", "resume"),
    *("replay", "blame", "keep_failed"),
)
_KEPT = "kept-by-agentsuite-"
"""As in `storage.kept`, which a plain session must not import."""
_BLAME_SIDE = "pytest_agentsuite.pytest_plugin.blame_side"
_MARKERS = (
    "agentsuite_case(id, area=None): make an ordinary test a case of the agentsuite gate",
    "agentsuite_flaky(attempts=3): the case passes if any of these attempts passes",
    "agentsuite_critical: one failed attempt fails the case, with no reruns",
    "agentsuite_quarantine(reason, until): the case runs, but is not gated until after that date",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_agentsuite import hookspecs

    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("agentsuite", "regression gate for AI agents").addoption
    add("--agentsuite", action="store_true", help="Collect the suite's cases and fixtures.")
    add(
        "--agentsuite-baseline",
        metavar="X",
        help="Fail if a case that passed in X does not pass now. X is a name, a .json path or "
        "git:REF. Short form: --baseline=X.",
    )
    add(
        "--agentsuite-save-baseline",
        metavar="X",
        help="Record this run as X, with its failures as known. Short form: --save-baseline=X.",
    )
    add(
        "--agentsuite-agent",
        metavar="NAME",
        action="append",
        help="Run only this agent. Repeatable. Default: all.",
    )
    add("--agentsuite-seed", metavar="N", type=int, help="Seed of the run. Default: random.")
    add(
        "--agentsuite-trials",
        metavar="N",
        type=_trials,
        help="Attempts per case, or auto for as many as it takes to learn its pass rate. "
        "Default: 1.",
    )
    add(
        "--agentsuite-confirm",
        action="store_true",
        help="Hold each case to its pass rate in the baseline, and rerun suspected regressions.",
    )
    add(
        "--agentsuite-replay",
        choices=("only", "auto"),
        help="Answer watched model calls from the baseline's transcripts. A request that differs "
        "makes its case unverified (only), or goes live (auto).",
    )
    add(
        "--agentsuite-blame",
        action="store_true",
        default=None,
        help="Rerun each regressed case with parts of the change undone, and name the cause.",
    )
    add(
        "--agentsuite-keep-failed",
        action="store_true",
        default=None,
        help="Keep the workspace of each attempt that does not pass, in the temporary folder.",
    )
    add(
        "--agentsuite-concurrency",
        metavar="N",
        type=int,
        default=1,
        help="Attempts in flight in each process. Default: 1.",
    )
    add("--agentsuite-shard", metavar="K/N", help="Run the Kth of N parts of the suite.")
    add(
        "--agentsuite-resume",
        metavar="RUN",
        nargs="?",
        const="",
        help="Finish an interrupted run. Default: the latest.",
    )


def _trials(text: str) -> int | str:
    try:
        return text if text == "auto" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f'is "{text}"; give a number, or auto') from None


class _Heap:
    """Keeps the garbage collector from walking the suite, which is large and never freed."""

    def __init__(self, config: pytest.Config) -> None:
        self._thresholds = gc.get_threshold()
        if self._thresholds[0]:
            gc.set_threshold(1_000_000)
        config.add_cleanup(lambda: gc.set_threshold(*self._thresholds))
        # If pytest is the whole program, collecting the suite at exit would only waste time.
        if list(config.invocation_params.args) != sys.argv[1:]:
            config.add_cleanup(gc.unfreeze)
        else:
            config.add_cleanup(lambda: self._drop_reports(config))

    def _drop_reports(self, config: pytest.Config) -> None:
        """Free them now. At exit the collector would walk them several times first."""
        if reporter := config.pluginmanager.get_plugin("terminalreporter"):
            reporter.stats.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        # At exit Python empties each module that is still alive, which closes its open files.
        self._modules = list(sys.modules.values())
        gc.freeze()
        # Python spaces its full collections by the heap's size, and no longer counts the suite.
        young, middle, old = self._thresholds
        gc.set_threshold(young, middle, old * 5)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser
) -> Generator[None, None, None]:
    if not early_config.known_args_namespace.agentsuite:
        return (yield)
    early_config.pluginmanager.register(_Heap(early_config))  # Before the imports, which fill it.
    from pytest_agentsuite.pytest_plugin import startup

    startup.find_suite(early_config)
    with startup.SessionGuard(early_config).watching_sys_exit():
        yield
    startup.add_aliases(early_config, parser)
    return None


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if config.option.agentsuite:
        from pytest_agentsuite.pytest_plugin import startup

        # The pytest that makes blame's attempts has no gate.
        (config.pluginmanager.get_plugin(_BLAME_SIDE) or startup).configure(config)
        return
    for name in _NEED_THE_SUITE:
        if config.getoption(f"agentsuite_{name}") is not None:
            option = f"--agentsuite-{name.replace('_', '-')}"
            raise pytest.UsageError(f"{option} does nothing without --agentsuite; add that")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if guard := config.pluginmanager.get_plugin("agentsuite-exit"):
        with guard.watching_sys_exit():
            status: int = yield
    else:
        status = yield
    if config.option.agentsuite and not status:
        from pytest_agentsuite.pytest_plugin import startup

        if startup.gate_status(config) != 0:
            print("agentsuite: pytest ended before the gate had passed", file=sys.stderr)
            return pytest.ExitCode.TESTS_FAILED
    return status


@pytest.fixture
def agentsuite(request: pytest.FixtureRequest) -> Any:
    """Run the suite's agents, in a test that is marked agentsuite_case."""
    with contextlib.suppress(pytest.FixtureLookupError):
        return request.getfixturevalue("agentsuite")  # Another plugin has had this name.
    if not request.config.option.agentsuite:
        pytest.skip("it runs an agent; add --agentsuite")
    from pytest_agentsuite.pytest_plugin.fixture import AgentSuite

    return AgentSuite(request)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Keep pytest out of fixture folders and kept workspaces, whose tests are meant to fail."""
    if collection_path.name.startswith(_KEPT):
        return True
    folder = os.fspath(collection_path)
    if config.option.agentsuite or not os.path.exists(os.path.join(folder, "fix.patch")):
        return None
    return (
        any(name.lower() in ("fixture.yaml", "fixture.yml") for name in os.listdir(folder)) or None
    )
