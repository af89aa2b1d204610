"""Loading and running cases without pytest, for tests that need many of them."""

import re
import textwrap

import yaml

from pytest_agentsuite.cases import Marks
from pytest_agentsuite.parsing.documents import read_documents
from pytest_agentsuite.records.run import Baseline, Entry, Versions
from pytest_agentsuite.records.values import parsed
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import Registry


def load(root, files, agent=lambda task: "", register=lambda registry: None):
    """The project of these files, each text or bytes, whose agent is the function."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        data = (
            textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else content
        )
        (root / name).write_bytes(data)
    registry = Registry()
    if agent:
        registry.add_agent("bot", agent, retries=0)
    register(registry)
    return Suite(find_config(root, root), registry)


def play(root, case, agent, timeout=20, files=None, **options):
    """The redacted result of one case, given as the YAML of all but its id and input."""
    text = textwrap.dedent(case) if isinstance(case, str) else yaml.safe_dump(case)
    text += "\nid: one" + ("" if re.search("turns:|input:|user:", text) else "\ninput: question")
    project = load(root, {"cases/one.yaml": text, **(files or {})}, agent, **options)
    assert project.problems == []
    [loaded] = project.cases
    runner = Runner(project, Ledger(None), seed=0, trials=1, confirm=False, baseline=None)
    result = runner.run(loaded, "bot", Marks(), timeout)
    return runner.finalize(result, Marks(), project.redactor)


class Imported:
    def __init__(self, folder, status, said):
        self.status, self.said = status, said
        path = folder / "cases/t.yaml"
        self.text = path.read_text()
        documents = read_documents(path, "t.yaml")
        loaded = CaseFile(path, "t.yaml", folder, Registry()).load(documents)
        assert loaded.problems == []
        self.cases = {case.id: case for case in loaded.cases}
        self.expect = {case["id"]: case["expect"] for case in parsed(documents[0]["cases"])}


def filled(tag, size=300):
    entries = [Entry(f"case-{n}", "bot", tag, "passed", 1, 1, "d") for n in range(size)]
    return Baseline({entry.key: entry for entry in entries}, Versions())
