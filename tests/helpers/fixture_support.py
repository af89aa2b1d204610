"""A tiny fixture, and a way to run an agent on one in this process."""

import difflib
import subprocess

import yaml

from pytest_agentsuite import Registry, Reply
from pytest_agentsuite.cases.bug_fixture.manifest import load_fixture
from pytest_agentsuite.parsing import table
from pytest_agentsuite.runner.attempt import Attempts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.suite.config import Config, Settings
from pytest_agentsuite.suite.loading import Suite

CORRECT = "def add(a, b):\n    return a + b\n\n\ndef double(a):\n    return 2 * a\n\n"
BUGGY = CORRECT.replace("a + b", "a - b")
VISIBLE = "from calc import double\n\ndef test_double():\n    assert double(2) == 4\n"
HIDDEN = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
PYTEST = ["{python}", "-m", "pytest", "-q"]
# Costs a tenth of a run of pytest.
ASSERT = ["{python}", "-S", "-c", "import calc; assert calc.add(1, 2) == 3"]
# Every installed plugin would be loaded otherwise, at several times the cost.
LEAN = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def diff(old, new, name="calc.py"):
    lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*lines, f"a/{name}" if old else "/dev/null", f"b/{name}"))


def write(folder, files):
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_fixture(folder, files=(), **keys):
    """A file or key that is None is left out."""
    keys = {"input": "Sums are wrong.", "verify": PYTEST, "env": LEAN} | keys
    standard = {
        "fixture.yaml": yaml.safe_dump({k: v for k, v in keys.items() if v is not None}),
        "repo/calc.py": CORRECT,
        "repo/tests/test_calc.py": VISIBLE,
        "verify/tests/test_sum.py": HIDDEN,
        "bug.patch": diff(CORRECT, BUGGY),
        "fix.patch": diff(BUGGY, CORRECT),
    }
    write(folder, standard | dict(files))
    return folder


def load(folder):
    return load_fixture(folder / "fixture.yaml", f"{folder.name}/fixture.yaml", folder.parent)


def case_in(folder):
    loaded = load(folder)
    assert loaded.problems == []
    return loaded.cases[0]


def git(folder, *arguments):
    me = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *me, *arguments], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(folder, files, message="Change"):
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)
    return git(folder, "rev-parse", "HEAD")


def repair(workspace):
    (workspace / "calc.py").write_text(CORRECT)


def prove(case, root):
    return case.kind.validate(case, root, 60)


def play(case, agent, *, seed=1, timeout=60, mode="repair", **rule):
    """The graded attempt. The agent takes the workspace, and gives its findings."""
    registry, root = Registry(), case.kind.fixture.root
    settings = {"mode": mode, "retries": 0} | ({"findings": rule} if rule else {})
    registry.add_agent("bot", lambda task: Reply(findings=agent(task.workspace)), **settings)
    config = Config(root, "agentsuite.yaml", table(1), Settings(paths="nothing"))
    suite = Suite(config, registry)
    caller = Caller(suite.agents["bot"], config.settings)
    return Attempts(suite, case, caller, lambda: None, Ledger(None), timeout).make(1, seed)
