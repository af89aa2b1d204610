"""``--baseline=git:REF``: making a baseline by running today's cases with REF's agent."""

import dataclasses
import filecmp
import importlib.metadata
import json
import os
import re
import sys
import tempfile
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from pytest_agentsuite import storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.pytest_plugin import marked_tests
from pytest_agentsuite.pytest_plugin.git_baseline import checkout, old_side
from pytest_agentsuite.pytest_plugin.git_baseline.launcher import PLUGIN, Launcher
from pytest_agentsuite.pytest_plugin.git_baseline.old_side import Listed, Request, Response
from pytest_agentsuite.pytest_plugin.git_baseline.redirect import Trees, within
from pytest_agentsuite.pytest_plugin.options import Options
from pytest_agentsuite.records.result import TESTS, Key, Outcome, Result
from pytest_agentsuite.records.run import Baseline, Entry, Run
from pytest_agentsuite.runner.finalize import finalize
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.git import git
from pytest_agentsuite.wording import count, inert, shorten, some

# A fresh checkout lacks build products, untracked data and packages that were since removed.
_LACKING = re.compile(
    r"ModuleNotFoundError|ImportError|No module named|FileNotFoundError"
    r"|[Nn]o such file or directory|Cannot find (module|package)|command not found"
    r"|unable to open database file|CannotOverwriteExistingCassette"
)


@dataclass
class Reading:
    entries: dict[Key, Entry] = field(default_factory=dict)
    doubts: dict[Key, str] = field(default_factory=dict)
    """Why a case's result on the old side cannot be used."""


def read(
    results: Iterable[Result],
    former: Sequence[Listed],
    today: Sequence[Listed],
    agents: Sequence[str],
    absent: Sequence[str] = (),
) -> Reading:
    """Turn the old side's results into entries. The outcome "error" stands for no result.

    ``former`` and ``agents`` are REF's. ``absent`` are its submodules that this clone lacks.
    """
    reading, was, now = Reading(), _by_key(former), _by_key(today)
    entries, crashed, answered = reading.entries, dict[Key, str](), {TESTS}
    for result in results:
        brief, last = result.brief, result.shown
        key = brief.key
        entries[key] = entry_of(brief)
        if any(attempt.graded for attempt in result.attempts):
            answered.add(key.agent)
        if brief.outcome == "error":
            reading.doubts[key] = brief.reason
        elif brief.outcome == "failed" and absent:
            reading.doubts[key] = f"it failed, and this clone lacks the submodule {some(absent)}"
        elif brief.outcome == "failed" and (key.agent == TESTS or not (last and last.graded)):
            crashed[key] = brief.reason
            if _LACKING.search(f"{brief.reason}\n{last.detail if last else ''}"):
                reading.doubts[key] = brief.reason
    # An agent that never once answered did not run properly, whatever it says.
    reading.doubts |= {key: why for key, why in crashed.items() if key.agent not in answered}

    for key, case in now.items():
        entry = entries.get(key)
        if key.agent not in (*agents, TESTS):
            continue
        if case["skipped"] and key in was and not was[key]["skipped"]:
            # Today's mark skips it on both sides, which must not be a way to silence it.
            if not entry or entry.outcome == "skipped":
                entries[key] = _presumed(case, "passed")
        elif not entry:
            entries[key] = _presumed(case, "error")
    for key, entry in entries.items():
        if key in reading.doubts or entry.outcome == "skipped":
            entry.outcome, entry.passes, entry.attempts = "error", 0, 0
    for key, case in was.items():
        if key in now:
            if key in entries:
                entries[key].definition = case["definition"]  # So that edits are listed.
        else:
            entries[key] = _presumed(case, "passed")
    return reading


def _by_key(cases: Iterable[Listed]) -> dict[Key, Listed]:
    return {Key(case["case"], case["agent"]): case for case in cases}


def _presumed(case: Listed, outcome: Outcome) -> Entry:
    return Entry(case["case"], case["agent"], case["area"], outcome, 0, 0, case["definition"])


_FILTERS = ("keyword", "markexpr", "deselect", "lf")
_MOST_NOTES = 3


def baseline_at(
    name: str, config: pytest.Config, suite: Suite, options: Options, run: Run
) -> Baseline:
    if suite.problems:  # Before the old side is paid for.
        raise SuiteError(*map(suite.redactor.text, suite.problems))
    try:
        if options.replay == "only":
            raise SuiteError(
                "that commit is run live, which --agentsuite-replay=only forbids; "
                "use a saved baseline, or --agentsuite-replay=auto"
            )
        top = checkout.top_of(suite.root)
        commit = checkout.resolve(top, name.removeprefix("git:"))
        if any("popen" not in spec for spec in config.getoption("tx", None) or ()):
            raise SuiteError("remote workers cannot see its checkout; use -n, or a saved baseline")
        with (
            deadline.interrupted_by("SIGHUP"),  # A closed terminal does not reach the old side.
            tempfile.TemporaryDirectory(
                prefix="agentsuite-git-", ignore_cleanup_errors=True
            ) as made,
        ):
            scratch = Path(made).resolve()
            prefixes = [p for p in (sys.prefix, sys.base_prefix) if not within(str(top), [p])]
            # With the same name, as -k matches folders and agents may use the name.
            old = scratch / "checkout" / top.name
            trees = Trees(str(top), str(old), [PLUGIN, str(scratch), *prefixes])
            side = _OldSide(config, suite, trees, scratch)
            side.say(f"running today's cases against {name} ({commit[:7]}) first")
            absent = checkout.check_out(trees, commit)
            baseline = side.measure(options, run, commit, absent)
    except SuiteError as error:
        problems = map(suite.redactor.text, error.problems)
        raise SuiteError(*(f"--baseline={name}: {problem}" for problem in problems)) from None
    except OSError as error:
        raise SuiteError(f"--baseline={name}: cannot set up the old side: {error}") from None
    except KeyboardInterrupt:
        pytest.exit(f"interrupted while running {name}", pytest.ExitCode.INTERRUPTED)
    return dataclasses.replace(baseline, name=name, source=commit[:7])


class _OldSide:
    def __init__(self, config: pytest.Config, suite: Suite, trees: Trees, scratch: Path) -> None:
        self._config = config
        self._suite = suite
        self._trees = trees
        self._scratch = scratch

    def say(self, text: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(inert(f"agentsuite: {self._suite.redactor.text(text)}"))
            reporter.flush()

    def measure(self, options: Options, run: Run, commit: str, absent: list[str]) -> Baseline:
        suite, trees = self._suite, self._trees
        launcher = Launcher(self._config, trees, self._scratch)
        former = launcher.list_suite()
        self._require_a_suite(former)
        today = self._todays_cases(launcher)
        editable, copies = installs(trees)
        launcher.watch([*copies, *checkout.lay_cases(suite, trees, former["paths"])])
        checkout.lay_settings(suite, trees, Path(former["root"], former["file"]))

        request = self._request(options, run, former["agents"])
        request["editable"] = editable
        response = launcher.ask(request)
        if response["refusals"]:
            raise SuiteError(*response["refusals"])
        tracked = set(git(Path(trees.new), "ls-files", "-z").split("\0"))
        refuse_strays(launcher.strays(), trees, copies, tracked)
        folder = Path(response["folder"])
        old = runs.read_run(folder)
        if not old.finished:
            raise launcher.failure("pytest did not finish at that commit")

        results = runs.read_results(folder)
        reading = read(results, former["cases"], today, former["agents"], absent)
        self._report(old, reading, former["problems"])
        if run.policy.new_failures == "fail":
            had = {Key(case["case"], case["agent"]) for case in former["cases"]}
            for key in reading.entries.keys() - had:
                if reading.entries[key].outcome == "failed":
                    del reading.entries[key]
        old.versions.commit, old.versions.dirty = commit, False
        kept = self._keep(folder, old)
        self._require_a_pass(old, kept)
        answers = runs.Answers(suite.root / layout.RESULTS / kept)
        return Baseline(reading.entries, old.versions, kept, transcripts=answers)

    def _require_a_pass(self, old: Run, kept: str) -> None:
        """Refuse a baseline with no pass, unless only a part of the suite is selected."""
        selection: Any = self._config.pluginmanager.get_plugin("agentsuite-selection")
        if not (selection.filters or any(brief.outcome == "passed" for brief in old.briefs)):
            raise SuiteError(
                "no case passes at that commit, so the comparison could catch nothing; see "
                f"results/{kept} for the reasons. If the agent needs untracked files, give it "
                "their absolute path in a variable; else choose another commit, or a saved baseline"
            )

    def _require_a_suite(self, former: Response) -> None:
        root = self._suite.root
        same_place = former["root"] == self._trees.moved(str(root))
        if not (same_place and (former["agents"] or former["cases"])):
            where = os.path.relpath(root / self._suite.config.file, self._trees.new)
            raise SuiteError(
                f"that commit has no suite at {where}, and so no agent to compare with; "
                "choose a later one, or run without --baseline"
            )

    def _todays_cases(self, launcher: Launcher) -> list[Listed]:
        suite = self._suite
        # Only collecting tells a test's parameter sets, and this process has not collected.
        if any(any(marked_tests.declared_ids(module)) for module in suite.modules):
            return launcher.list_suite(today=True)["cases"]
        return old_side.listed_cases(suite)

    def _request(self, options: Options, run: Run, former_agents: list[str]) -> Request:
        suite, config = self._suite, self._config
        agents = [name for name, a in suite.agents.items() if a.selected and name in former_agents]
        same: dict[str, Any] = {name: config.getoption(name, None) for name in _FILTERS}
        same |= {
            "agentsuite_seed": run.seed,
            "agentsuite_trials": run.trials,
            "agentsuite_concurrency": options.concurrency,
            "agentsuite_shard": config.option.agentsuite_shard,
            "agentsuite_agent": [*agents, TESTS] if suite.runs_tests or not agents else agents,
        }
        selection: Any = config.pluginmanager.get_plugin("agentsuite-selection")
        shares = selection.shares or {Key(c.id, a.name): 0 for _, c, a in suite.pairs()}
        return Request(
            options=same,
            shares=[(key.case, key.agent, index) for key, index in shares.items()],
            markers=config.getini("markers"),
            running=old_side.running_services(suite),
        )

    def _report(self, old: Run, reading: Reading, problems: list[str]) -> None:
        ran = [brief for brief in old.briefs if brief.outcome != "skipped"]
        passed = sum(brief.outcome == "passed" for brief in ran)
        self.say(f"{passed}/{len(ran)} pass there")
        by_reason: dict[str, list[str]] = {}
        for key, reason in reading.doubts.items():
            by_reason.setdefault(reason, []).append(str(key))
        idle = {s.agent for s in ran} - {s.agent for s in ran if s.outcome == "passed"}
        if idle and passed:
            self.say(f"none passes there for {some(sorted(idle))}, so none can regress")
        notes = [f"no result there for {some(keys, 2)}: {why}" for why, keys in by_reason.items()]
        notes += [f"there, {fault}" for fault in old.coverage.faults]
        notes += [
            f"a case that is gone may go unnoticed, because at that commit {p}"
            for p in problems[:1]
        ]
        for note in notes[:_MOST_NOTES]:
            self.say(shorten(note.replace(self._trees.old + os.sep, ""), 300))
        if len(notes) > _MOST_NOTES:
            self.say(f"and {count(len(notes) - _MOST_NOTES, 'more such problem')}")

    def _keep(self, folder: Path, old: Run) -> str:
        """Store the run, under a name that the search for the latest run ignores."""
        old.shard = None  # So that a merge ignores it too.
        old.id = folder.name.replace("run-", "ref-", 1)
        kept, redactor = self._suite.root / layout.RESULTS / old.id, self._suite.redactor
        kept.mkdir(parents=True)
        # Redacted again, for the secrets that only today's configuration names.
        results = (finalize(result, None, redactor, None) for result in runs.read_results(folder))
        storage.replace(kept / layout.ROWS, (f"{encode_row(r)}\n".encode() for r in results))
        runs.write_texts(kept, {v: redactor.text(t) for v, t in runs.read_texts(folder).items()})
        for delta in old.changes:
            delta.reason = redactor.text(delta.reason)
        runs.write_run(kept, old)
        return old.id


def installs(trees: Trees) -> tuple[bool, list[str]]:
    """Whether the working tree is installed as editable, and the files of installed copies."""
    editable, copies = False, list[str]()
    for installed in importlib.metadata.distributions():
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url = urlsplit(origin.get("url", ""))
        if url.scheme != "file" or not trees.is_todays(os.path.realpath(url2pathname(url.path))):
            continue
        if origin.get("dir_info", {}).get("editable"):
            editable = True
            continue
        code = [file for file in installed.files or () if file.suffix == ".py"]
        # A wheel that the repository merely carries is a dependency like any other.
        ours = "dir_info" in origin or any(any(Path(trees.old).rglob(str(f))) for f in code[:3])
        if ours and installed.name != "pytest-agentsuite":
            copies += [os.path.normpath(str(installed.locate_file(file))) for file in code]
    return editable, copies


def refuse_strays(
    strays: list[list[str]], trees: Trees, copies: list[str], tracked: Container[str] = ()
) -> None:
    """Refuse an old side that used today's files. ``strays`` are what `redirect.Watch` noted.

    A file that is the same at REF is harmless. So is data that is not ``tracked`` today.
    """
    for verb, path in strays:
        former = trees.moved(path)
        if path in copies:
            raise SuiteError(
                f"the old side ran {path}, an installed copy of today's code; "
                'install the project as editable, with "pip install -e"'
            )
        if former == path:
            raise SuiteError(
                f"the old side ran today's {os.path.relpath(path, trees.old)}, as it is also a "
                "case's data; keep the agent out of workspaces and fixture repos"
            )
        if os.path.isfile(former) and os.path.isfile(path):
            changed = not filecmp.cmp(former, path, shallow=False)
        else:
            changed = verb == "ran" or os.path.relpath(path, trees.new) in tracked
        if changed:
            raise SuiteError(
                f"the old side {verb} today's {path}; reach that file by a path from __file__ "
                "or {rootdir}, not by a fixed one"
            )
