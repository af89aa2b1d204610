"""Starting the pytest that runs in REF's checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pytest_agentsuite
from pytest_agentsuite import compat
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin import ENVIRONMENT, SUITE
from pytest_agentsuite.pytest_plugin.git_baseline import old_side, redirect
from pytest_agentsuite.pytest_plugin.git_baseline.old_side import (
    REQUEST,
    SIDE_OPTIONS,
    Request,
    Response,
)
from pytest_agentsuite.pytest_plugin.git_baseline.redirect import Trees
from pytest_agentsuite.system import process
from pytest_agentsuite.system.git import REPOSITORY_VARIABLES

PLUGIN = os.path.dirname(os.path.realpath(pytest_agentsuite.__file__))
_SECONDS_TO_TEAR_DOWN = 10
_LINES_SHOWN = 15


class Launcher:
    """Starts pytest as the user did, but in the checkout."""

    def __init__(self, config: pytest.Config, trees: Trees, scratch: Path) -> None:
        self._config = config
        self._trees = trees
        self._scratch = scratch
        self._site = scratch / "site"
        self._site.mkdir()
        shutil.copy(redirect.__file__, self._site / "sitecustomize.py")
        self.watch([])

    def watch(self, foreign: list[str]) -> None:
        """Treat these files as today's code, like those of the working tree."""
        settings = {"trees": vars(self._trees), "plugin": PLUGIN, "foreign": foreign}
        (self._site / redirect.SETTINGS).write_text(json.dumps(settings), encoding="ascii")

    def strays(self) -> list[list[str]]:
        file = self._site / redirect.STRAYS
        return list(map(json.loads, file.read_bytes().splitlines())) if file.exists() else []

    def list_suite(self, *, today: bool = False) -> Response:
        options = {"collectonly": True, "agentsuite_agent": ["pytest"], "lf": False}
        return self.ask(Request(options=options), today=today)

    def ask(self, request: Request, *, today: bool = False) -> Response:
        file, log = self._scratch / "request.json", self._scratch / "log"
        answer = file.with_suffix(".response")
        answer.unlink(missing_ok=True)
        file.write_text(json.dumps({**request, "options": SIDE_OPTIONS | request["options"]}))
        # As it was before today's conftest.py and plugins could put today's settings in it.
        env = self._config.stash[ENVIRONMENT] | {"GITHUB_STEP_SUMMARY": os.devnull}
        cwd, args = str(self._config.invocation_params.dir), self._config.invocation_params.args
        rootdir = str(self._config.rootpath)
        if not today:
            env, args = self._moved_environment(env), tuple(map(self._moved_argument, args))
            env["PWD"] = cwd = self._trees.moved(cwd)
            rootdir = self._trees.moved(rootdir)
            os.makedirs(cwd, exist_ok=True)
        ours = ["--agentsuite", "-p", old_side.__name__, f"--rootdir={rootdir}", "--color=no"]
        end = args.index("--") if "--" in args else len(args)
        argv = [sys.executable, "-m", "pytest", *args[:end], *ours, *self._cache(), *args[end:]]
        tree = process.Tree()
        with log.open("wb") as output:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env | tree.variable | {REQUEST: str(file)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                # So it gets one Ctrl-C, from us. A second one would cut its teardown short.
                start_new_session=True,
            )
        try:
            child.wait()
        except BaseException:
            tree.kill(child, _SECONDS_TO_TEAR_DOWN)
            raise
        if not answer.exists():
            raise self.failure("pytest did not start" + ("" if today else " at that commit"))
        response: Response = json.loads(answer.read_bytes())
        return response

    def failure(self, what: str) -> SuiteError:
        """An error that quotes the end of what the last pytest printed."""
        redactor = self._config.stash[SUITE].redactor
        printed = redactor.text((self._scratch / "log").read_text("utf-8", "replace"))
        lines = printed.replace(self._trees.old + os.sep, "").strip().splitlines()[-_LINES_SHOWN:]
        said = "".join(f"\n    {line}" for line in lines)
        return SuiteError(f"{what}; choose another, or use a saved baseline. It said:{said}")

    def _cache(self) -> list[str]:
        """Arguments for a separate cache, which knows what ``--lf`` must rerun."""
        cache = getattr(self._config, "cache", None)
        if cache is None:
            return []
        file = self._scratch / "cache/v" / compat.LAST_FAILED
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(cache.get(compat.LAST_FAILED, {})))
        return ["-o", f"cache_dir={self._scratch / 'cache'}"]

    def _moved_argument(self, argument: str) -> str:
        option, equals, value = argument.rpartition("=") if argument[:1] == "-" else ("", "", "")
        path, colons, name = (value or argument).partition("::")
        return option + equals + self._trees.moved(path) + colons + name if path else argument

    def _moved_environment(self, env: dict[str, str]) -> dict[str, str]:
        moved = {
            name: os.pathsep.join(map(self._trees.moved_if_there, value.split(os.pathsep)))
            for name, value in env.items()
            if name not in REPOSITORY_VARIABLES
        }
        search = filter(None, [str(self._site), moved.get("PYTHONPATH")])
        return moved | {"PYTHONPATH": os.pathsep.join(search)}
