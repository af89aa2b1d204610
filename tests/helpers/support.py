"""A builder of example projects, and a reader of what a run of one leaves."""

import json
import os
import sys
import tempfile
import textwrap
import time
from functools import cached_property
from xml.etree import ElementTree

import psutil
import pytest
import warm
import yaml

# Loading every installed plugin would triple the time of each run.
PLUGINS = ["agentsuite", "xdist", "timeout"]

SCRIPTED_AGENT = """
import json, pathlib

def run(task):
    step = json.loads(pathlib.Path(__file__).with_name("script.json").read_text()).get(task.input)
    if step is None:
        return "right"
    scope = {"task": task}
    exec("def step():\\n" + "".join(f"    {line}\\n" for line in step.splitlines()), scope)
    return scope["step"]()
"""
WRONG = "return 'wrong'"


class Suite:
    def __init__(self, pytester, monkeypatch):
        self.pytester = pytester
        self.root = pytester.path
        self.mode = []
        """Arguments for every run."""
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p {name}" for name in PLUGINS))
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        monkeypatch.setenv("COLUMNS", "120")
        for name in ("CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "PYTEST_TIMEOUT"):
            monkeypatch.delenv(name, raising=False)
        self.write("pytest.ini", "[pytest]")

    def write(self, name, content):
        """Text is dedented, bytes are written as they are, and data becomes YAML."""
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content, sort_keys=False)
        if isinstance(content, str):
            content = (textwrap.dedent(content).strip("\n") + "\n").encode()
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def configure(self, **settings):
        """Write agentsuite.yaml. Unless given, the one agent is "bot", which `script` steers."""
        self.write("agent.py", SCRIPTED_AGENT)
        if not (self.root / "script.json").exists():
            self.script()
        self.write("agentsuite.yaml", {"agents": {"bot": {"python": "agent:run"}}} | settings)

    def cases(self, *ids, file="cases/all.yaml", **extra):
        """Cases whose input is their id, and that expect "right". ``extra`` adds keys by id."""
        expect = {"equals": "right"}
        self.write(
            file, [{"id": i, "input": i, "expect": {**expect}} | extra.get(i, {}) for i in ids]
        )

    def script(self, **steps):
        """What "bot" does on an input, as the body of a function. On others it answers "right"."""
        self.write("script.json", json.dumps({k: textwrap.dedent(v) for k, v in steps.items()}))

    def run(self, *args):
        """``pytest --agentsuite`` in a process of its own."""
        before = set(self.root.glob("results/run-*"))
        junit = self.root / "junit.xml"
        junit.unlink(missing_ok=True)
        basetemp = tempfile.mkdtemp(prefix="runpytest-", dir=self.root)
        given = [f"--basetemp={basetemp}", "--agentsuite", f"--junitxml={junit}", *self.mode]
        result = self._python("pytest", *given, *args)
        stored = sorted(self.root.glob("results/run-*"))
        resumed = any(str(arg).startswith("--agentsuite-resume") for arg in args)
        made = [folder for folder in stored if resumed or folder not in before]
        return Ran(result, made[-1] if made else None, junit.read_text() if junit.exists() else "")

    def save(self, *args):
        """Record the baseline "main", as the file baselines/main.json. Always serial, for speed."""
        mode, self.mode = self.mode, []
        ran = self.run("--save-baseline=baselines/main.json", *args)
        self.mode = mode
        assert ran.ret == 0, ran.text
        return ran

    def gate(self, *args):
        return self.run("--baseline=main", *args)

    def command(self, *args):
        """The ``agentsuite`` command."""
        return Ran(self._python("pytest_agentsuite", *args), None, "")

    def _python(self, module, *args):
        """``python -m module``, as pytester would run it."""
        if not warm.can_run():
            return self.pytester.run(sys.executable, "-m", module, *args, timeout=180)
        search = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))
        files = self.root / "stdout", self.root / "stderr"
        status = warm.run(module, args, os.environ | {"PYTHONPATH": search}, *files, timeout=180)
        out, err = (file.read_text(encoding="utf-8").splitlines() for file in files)
        print(*out, *err, sep="\n")
        return pytest.RunResult(status, out, err, 0)

    def baseline(self, name="baselines/main.json"):
        """``id[agent]`` → outcome."""
        lines = json.loads((self.root / name).read_text())["cases"]
        return {f"{line['case']}[{line['agent']}]": line["outcome"] for line in lines}


class Ran:
    def __init__(self, result, folder, junit):
        self.result = result
        self.ret = int(result.ret)
        self.text = "\n".join(result.outlines + result.errlines)
        self.folder = folder
        self.junit = junit

    @cached_property
    def all_rows(self):
        return [json.loads(row) for row in (self.folder / "results.jsonl").read_text().splitlines()]

    @property
    def rows(self):
        """By case id, for a suite with one agent."""
        return {row["case"]: row for row in self.all_rows}

    @cached_property
    def run(self):
        return json.loads((self.folder / "run.json").read_text())

    @property
    def changes(self):
        return {change["case"]: change["change"] for change in self.run["changes"]}

    @property
    def trips(self):
        return [trip["kind"] for trip in self.run["verdict"]["trips"]]

    @property
    def shown(self):
        """Test name → passed, failed, error, xfailed or skipped, as JUnit has it."""
        shown = {}
        for case in ElementTree.fromstring(self.junit).iter("testcase"):
            tags = {child.tag: child.get("type") for child in case}
            kind = next((tag for tag in ("failure", "error", "skipped") if tag in tags), "passed")
            xfailed = tags.get("skipped") == "pytest.xfail"
            shown[case.get("name")] = "xfailed" if xfailed else kind.replace("failure", "failed")
        return shown

    def failure(self, name):
        """What pytest prints for a test that did not pass, after the line that says where it is."""
        lines = self.result.outlines
        start = next(at for at, line in enumerate(lines) if line[:1] == "_" and f" {name} " in line)
        ends = (line.startswith(("__", "==")) or "generated xml" in line for line in lines)
        end = next(at for at, is_end in enumerate(ends) if is_end and at > start)
        return lines[start + 2 : end]


def timeless(value):
    """A row without what differs between any two cases, or any two runs."""
    if isinstance(value, dict):
        apart = ("case", "agent", "file", "line", "definition", "seed", "duration", "start")
        return {key: timeless(item) for key, item in value.items() if key not in apart}
    return [timeless(item) for item in value] if isinstance(value, list) else value


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"it did not happen in {seconds} s"
        time.sleep(0.02)


def alive(pid):
    for _ in range(50):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            return False
        time.sleep(0.02)
    return True
