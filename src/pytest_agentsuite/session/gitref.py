"""``--baseline=git:REF``: a baseline made on the spot, of today's cases and REF's agent."""

import contextlib
import dataclasses
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_agentsuite.model.errors import SuiteError
from pytest_agentsuite.model.result import TESTS, Key
from pytest_agentsuite.model.run import Baseline, Run
from pytest_agentsuite.model.words import count, shorten, some
from pytest_agentsuite.reports.text import inert
from pytest_agentsuite.session import marked
from pytest_agentsuite.session.oldside import checkout, entries, overlay, sameness
from pytest_agentsuite.session.oldside.launch import PLUGIN, Launcher
from pytest_agentsuite.session.oldside.plugin import Listed, Request, Response, listed
from pytest_agentsuite.session.oldside.redirect import Trees, within
from pytest_agentsuite.session.options import Options
from pytest_agentsuite.store import files, runs
from pytest_agentsuite.suite.project import Project
from pytest_agentsuite.suite.repository import git

_FILTERS = ("keyword", "markexpr", "deselect", "lf")
_MOST_NOTES = 3


def baseline_at(
    name: str, config: pytest.Config, project: Project, options: Options, run: Run
) -> Baseline:
    if project.suite.problems:  # Before the old side is paid for.
        raise SuiteError(*map(project.redactor.text, project.suite.problems))
    try:
        top = checkout.top_of(project.root)
        commit = checkout.resolve(top, name.removeprefix("git:"))
        if any("popen" not in spec for spec in config.getoption("tx", None) or ()):
            raise SuiteError("remote workers cannot see its checkout; use -n, or a saved baseline")
        with _interruptible(), _scratch() as scratch:
            prefixes = [p for p in (sys.prefix, sys.base_prefix) if not within(str(top), [p])]
            # With the same name, as -k matches folders and agents may go by it.
            old = scratch / "checkout" / top.name
            trees = Trees(str(top), str(old), [PLUGIN, str(scratch), *prefixes])
            side = _OldSide(config, project, trees, scratch)
            side.say(f"running today's cases against {name} ({commit[:7]}) first")
            absent = checkout.check_out(trees, commit)
            baseline = side.measure(options, run, commit, absent)
    except SuiteError as error:
        problems = map(project.redactor.text, error.problems)
        raise SuiteError(*(f"--baseline={name}: {problem}" for problem in problems)) from None
    except OSError as error:
        raise SuiteError(f"--baseline={name}: cannot set up the old side: {error}") from None
    except KeyboardInterrupt:
        pytest.exit(f"interrupted while running {name}", pytest.ExitCode.INTERRUPTED)
    return dataclasses.replace(baseline, name=name, source=commit[:7])


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="agentsuite-git-", ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Have a cancelled job or a closed terminal clean up as Ctrl-C does."""
    main = threading.current_thread() is threading.main_thread()
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    unhandled = [n for n in endings if main and signal.getsignal(n) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


class _OldSide:
    def __init__(
        self, config: pytest.Config, project: Project, trees: Trees, scratch: Path
    ) -> None:
        self._config = config
        self._project = project
        self._trees = trees
        self._scratch = scratch

    def say(self, text: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(inert(f"agentsuite: {self._project.redactor.text(text)}"))
            reporter.flush()

    def measure(self, options: Options, run: Run, commit: str, absent: list[str]) -> Baseline:
        project, trees = self._project, self._trees
        launcher = Launcher(self._config, trees, self._scratch)
        former = launcher.list_suite()
        self._require_a_suite(former)
        today = self._todays_cases(launcher)
        editable, copies = sameness.installs(trees)
        launcher.watch([*copies, *overlay.lay_cases(project, trees, former["paths"])])
        overlay.lay_settings(project, trees, Path(former["root"], former["file"]))

        request = self._request(options, run, former["agents"])
        request["editable"] = editable
        response = launcher.ask(request)
        if response["refusals"]:
            raise SuiteError(*response["refusals"])
        tracked = set(git(Path(trees.new), "ls-files", "-z").split("\0"))
        sameness.refuse_strays(launcher.strays(), trees, copies, tracked)
        folder = Path(response["folder"])
        old = runs.read_run(folder)
        if not old.finished:
            raise launcher.failure("pytest did not finish at that commit")

        results = runs.read_results(folder)
        reading = entries.read(results, former["cases"], today, former["agents"], absent)
        self._report(old, reading, former["problems"])
        if run.policy.new_failures == "fail":
            had = {Key(case["case"], case["agent"]) for case in former["cases"]}
            for key in reading.entries.keys() - had:
                if reading.entries[key].outcome == "failed":
                    del reading.entries[key]
        old.versions.commit, old.versions.dirty = commit, False
        kept = self._keep(folder, old)
        self._require_a_pass(old, kept)
        return Baseline(reading.entries, old.versions, kept)

    def _require_a_pass(self, old: Run, kept: str) -> None:
        """A part of the suite may rightly have no pass. The verdict deals with that."""
        selection: Any = self._config.pluginmanager.get_plugin("agentsuite-selection")
        if not (selection.filters or any(score.outcome == "passed" for score in old.scores)):
            raise SuiteError(
                "no case passes at that commit, so the comparison could catch nothing; see "
                f"results/{kept} for the reasons. If the agent needs untracked files, give it "
                "their absolute path in a variable; else choose another commit, or a saved baseline"
            )

    def _require_a_suite(self, former: Response) -> None:
        root = self._project.root
        same_place = former["root"] == self._trees.moved(str(root))
        if not (same_place and (former["agents"] or former["cases"])):
            where = os.path.relpath(root / self._project.config.file, self._trees.new)
            raise SuiteError(
                f"that commit has no suite at {where}, and so no agent to compare with; "
                "choose a later one, or run without --baseline"
            )

    def _todays_cases(self, launcher: Launcher) -> list[Listed]:
        project = self._project
        # Only collecting tells a test's parameter sets, and this process has yet to collect.
        if any(any(marked.declared_ids(module)) for module in project.suite.modules):
            return launcher.list_suite(today=True)["cases"]
        return [
            listed(Key(case.id, agent.name), case.area, case.definition, case.markers)
            for _, case, agent in project.pairs()
        ]

    def _request(self, options: Options, run: Run, former_agents: list[str]) -> Request:
        project, config = self._project, self._config
        agents = [
            name for name, a in project.agents.items() if a.selected and name in former_agents
        ]
        same: dict[str, Any] = {name: config.getoption(name, None) for name in _FILTERS}
        same |= {
            "agentsuite_seed": run.seed,
            "agentsuite_trials": run.trials,
            "agentsuite_concurrency": options.concurrency,
            "agentsuite_shard": config.option.agentsuite_shard,
            "agentsuite_agent": [*agents, TESTS] if project.runs_tests or not agents else agents,
        }
        selection: Any = config.pluginmanager.get_plugin("agentsuite-selection")
        shares = selection.shares or {Key(c.id, a.name): 0 for _, c, a in project.pairs()}
        return Request(
            options=same,
            shares=[(key.case, key.agent, index) for key, index in shares.items()],
            markers=config.getini("markers"),
            running=sameness.running_services(project),
        )

    def _report(self, old: Run, reading: entries.Reading, problems: list[str]) -> None:
        ran = [score for score in old.scores if score.outcome != "skipped"]
        passed = sum(score.outcome == "passed" for score in ran)
        self.say(f"{passed}/{len(ran)} pass there")
        by_reason: dict[str, list[str]] = {}
        for key, reason in reading.doubts.items():
            by_reason.setdefault(reason, []).append(str(key))
        idle = {s.agent for s in ran} - {s.agent for s in ran if s.outcome == "passed"}
        if idle and passed:
            self.say(f"none passes there for {some(sorted(idle))}, so none can regress")
        notes = [f"no result there for {some(keys, 2)}: {why}" for why, keys in by_reason.items()]
        notes += [f"there, {fault}" for fault in old.coverage.faults]
        notes += [f"a case that is gone may go unnoticed, as there {p}" for p in problems[:1]]
        for note in notes[:_MOST_NOTES]:
            self.say(shorten(note.replace(self._trees.old + os.sep, ""), 300))
        if len(notes) > _MOST_NOTES:
            self.say(f"and {count(len(notes) - _MOST_NOTES, 'more such problem')}")

    def _keep(self, folder: Path, old: Run) -> str:
        """Store the run, under a name that is never taken for the latest."""
        old.shard = None  # Nor for one of the shards to merge.
        old.id = folder.name.replace("run-", "ref-", 1)
        kept, redactor = self._project.root / "results" / old.id, self._project.redactor
        kept.mkdir(parents=True)
        # Again, for the secrets that only today's configuration names.
        with (folder / runs.ROWS).open("rb") as rows:
            cleaned = (files.encode(redactor.data(json.loads(row))) for row in rows)
            files.replace(kept / runs.ROWS, (f"{row}\n".encode() for row in cleaned))
        for delta in old.changes:
            delta.reason = redactor.text(delta.reason)
        runs.write_run(kept, old)
        return old.id
