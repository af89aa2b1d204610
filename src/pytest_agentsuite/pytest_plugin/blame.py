"""``--agentsuite-blame``: finding, after the verdict, which part of a change broke each case.

The attempts are made by a second pytest, once the verdict is stored. So nothing that they do or
spend can reach a case, not even a crash. A process of its own also sets up pytest fixtures for
agents that have not read their settings yet, which this one could not do a second time.
"""

import contextlib
import dataclasses
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType
from typing import IO, TYPE_CHECKING

import pytest

from pytest_agentsuite.errors import describe
from pytest_agentsuite.pytest_plugin import ENVIRONMENT, terminal
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Blame, Delta
from pytest_agentsuite.records.spend import spend
from pytest_agentsuite.storage import runs
from pytest_agentsuite.system import deadline, process
from pytest_agentsuite.wording import count, inert, money, number, shorten

if TYPE_CHECKING:
    from pytest_agentsuite.pytest_plugin.controller import Controller
    from pytest_agentsuite.runner.blaming import Suspect

_SECONDS_TO_TEAR_DOWN = 10
_POLL_SECONDS = 0.05
_SETTING_UP = ("pytest_agentsuite_register", "pytest_runtest_setup")
_INTERRUPTED = "blame was interrupted"


def register_blame(config: pytest.Config, controller: "Controller") -> None:
    config.pluginmanager.register(_Blaming(config, controller), "agentsuite-blame")


def _module(plugin: object) -> str | None:
    """The name by which another process can import this plugin."""
    name = plugin.__name__ if isinstance(plugin, ModuleType) else plugin
    return name if isinstance(name, str) and name != "__main__" else None


def _is_needed_object(plugin: object) -> bool:
    """Whether the attempts depend on a plugin that only this process has."""
    holder = plugin if isinstance(plugin, ModuleType | type) else type(plugin)
    return not _module(plugin) and any(
        # A fixture is a wrapped function.
        name in _SETTING_UP or (name[0] != "_" and hasattr(getattr(holder, name), "__wrapped__"))
        for name in dir(holder)
    )


class _Blaming:
    def __init__(self, config: pytest.Config, controller: "Controller") -> None:
        self._config, self._controller, self._suite = config, controller, controller.suite
        self._found: dict[Key, Blame] = {}
        self._suspects: dict[Key, Suspect] = {}
        self._interrupted = False
        self._current: Key | None = None
        self._attempts, self._said_at = 0, 0.0

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # xdist stops for -x with a subclass.
        self._interrupted = excinfo.type in (KeyboardInterrupt, pytest.exit.Exception)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """The controller has stored the verdict by now, and prints the summary afterwards."""
        run, recorder = self._controller.run, self._controller.recorder
        regressed = [delta for delta in run.changes if delta.change == "regressed"]
        if not regressed:
            return
        # The journal lacks what remote workers have spent.
        recorder.ledger.add(spend(run.briefs).beyond(recorder.ledger.spent()))
        why, before = _INTERRUPTED, recorder.ledger.spent()
        try:
            with deadline.interrupted_by("SIGHUP"):
                self._sort_out(regressed)
                if self._suspects and not self._interrupted:
                    why = self._search()
        except KeyboardInterrupt:
            pass
        except Exception as error:  # Whatever it is, the verdict is still to be shown.
            why = f"blame could not go on: {describe(error)}"
        clean = self._suite.redactor.text
        for key in sorted(delta.key for delta in regressed):
            blame = self._found.get(key) or Blame(*key, None, "", why)
            cause = blame.cause and clean(blame.cause)
            run.blame.append(Blame(*key, cause, clean(blame.part), clean(blame.evidence)))
        run.other_tokens, run.other_cost = recorder.ledger.spent().beyond(spend(run.briefs))
        recorder.write_run()
        tokens, cost = recorder.ledger.spent().beyond(before)
        if tokens or cost:
            self._say(f"spent {number(tokens)} tokens, cost {money(cost)}")

    def _sort_out(self, regressed: list[Delta]) -> None:
        """Tell the cases that need a search from those that it could not help."""
        from pytest_agentsuite.runner.blaming import suspect

        folder = self._controller.recorder.folder
        earlier, now = runs.Earlier(folder), runs.Answers(folder)
        for delta in regressed:
            key = delta.key
            found = suspect(self._suite, delta, earlier.get(key), now.get(key))
            if isinstance(found, Blame):
                found.evidence = earlier.problem(key) or found.evidence
                self._found[key] = found
            else:
                self._suspects[key] = found

    def _search(self) -> str:
        """Gives why the cases that are left have no result."""
        from pytest_agentsuite.runner.budget import Ledger

        ledger = Ledger(self._suite.config.settings.budget, self._controller.orders.ledger)
        if refusal := ledger.refusal():
            return f"not run again: {refusal}"
        if any(map(_is_needed_object, self._config.invocation_params.plugins or ())):
            return (
                "not run again: a second pytest would lack the agents or fixtures of an object "
                "that was passed to pytest.main; move them to conftest.py"
            )
        cases = count(len(self._suspects), "regressed case")
        self._say(f"running {cases} again with parts of the change undone; Ctrl-C skips this")
        while True:
            left = {key: one for key, one in self._suspects.items() if key not in self._found}
            if not left:
                return ""
            self._current = None
            ending, said = self._run_side(left)
            if self._current is None:
                return f"the pytest that was to run it again {ending}{said}"
            # One case's crash is no reason to give up the others.
            crash = Blame(*self._current, None, "", f"the pytest that ran it again {ending}")
            self._found.setdefault(self._current, crash)

    def _run_side(self, suspects: "dict[Key, Suspect]") -> tuple[str, str]:
        """Gives how that pytest ended, and the last error that it printed."""
        from pytest_agentsuite.pytest_plugin import blame_side

        config, orders = self._config, self._controller.orders
        with tempfile.TemporaryDirectory(prefix="agentsuite-blame-") as made:
            events, file, log = (Path(made, name) for name in ("events", "request", "log"))
            agents = sorted({key.agent for key in suspects})
            orders = dataclasses.replace(orders, baseline=None, done={})
            modules = list(filter(None, map(_module, config.invocation_params.plugins or ())))
            request = blame_side.Request(
                suspects, agents, orders, events, os.getpid(), sys.path, modules
            )
            file.write_bytes(pickle.dumps(request))
            events.touch()
            tree = process.Tree()
            # As it was before conftest.py and plugins could change it.
            env = config.stash[ENVIRONMENT] | tree.variable | {blame_side.REQUEST: str(file)}
            with log.open("wb") as output, events.open("rb") as told:
                child = subprocess.Popen(
                    self._command(blame_side.__name__, made),
                    cwd=config.invocation_params.dir,
                    env=env | {"GITHUB_STEP_SUMMARY": os.devnull},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # So it gets one Ctrl-C, from us.
                )
                try:
                    while child.poll() is None:
                        self._listen(told)
                        time.sleep(_POLL_SECONDS)
                finally:
                    tree.kill(child, _SECONDS_TO_TEAR_DOWN)
                    self._listen(told)
            printed = self._suite.redactor.text(log.read_text("utf-8", "replace")).splitlines()
        errors = [line for line in printed if "Error" in line or line.startswith("ERROR")]
        said = f": {shorten(errors[-1], 200)}" if errors else ""
        return process.Completed(child.returncode, "", "").ending, said

    def _command(self, plugin: str, scratch: str) -> list[str]:
        """pytest, as the user started it."""
        config = self._config
        args = list(map(str, config.invocation_params.args))
        ours = ["--agentsuite", "-p", plugin, f"--rootdir={config.rootpath}", "--color=no"]
        ours += ["-o", f"cache_dir={scratch}/cache"] if hasattr(config, "cache") else []
        ours += ["--no-cov"] if hasattr(config.option, "no_cov") else []
        end = args.index("--") if "--" in args else len(args)
        return [sys.executable, "-m", "pytest", *args[:end], *ours, *args[end:]]

    def _listen(self, told: IO[bytes]) -> None:
        while (line := told.readline()).endswith(b"\n"):
            event = json.loads(line)
            self._attempts += "attempt" in event
            if "started" in event:
                self._current, self._attempts = Key(*event["started"]), 0
                self._said_at = time.monotonic()
            elif "blame" in event:
                blame = Blame(**event["blame"])
                self._found[key := Key(blame.case, blame.agent)] = blame
                found = blame.part or "no cause found"
                self._say(f"{key}: {found}, after {count(self._attempts, 'attempt')}")
                self._attempts = 0
        told.seek(-len(line), os.SEEK_CUR)
        every = terminal.SECONDS_ON_A_TERMINAL if os.isatty(1) else terminal.SECONDS_IN_A_LOG
        if self._current and self._attempts and time.monotonic() - self._said_at > every:
            done = sum(key in self._found for key in self._suspects)
            at = f"case {done + 1} of {len(self._suspects)}"
            self._say(f"{self._current}: attempt {self._attempts}, {at}")

    def _say(self, text: str) -> None:
        self._said_at = time.monotonic()
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            with contextlib.suppress(OSError):
                if self._config.get_terminal_writer().width_of_current_line:
                    reporter.write_line("")
                reporter.write_line(inert(f"agentsuite: blame: {self._suite.redactor.text(text)}"))
                reporter.flush()
