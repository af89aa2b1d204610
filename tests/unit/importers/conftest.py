import json
import textwrap

import pytest
from inprocess import Imported

from pytest_agentsuite.cli import importing, main
from pytest_agentsuite.suite.registry import Registry


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    """Loading a suite's own checks starts pytest, which the end-to-end tests do."""
    monkeypatch.setattr(importing, "_registry", Registry)


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Writes the files, and imports the first."""
    monkeypatch.chdir(tmp_path)

    def run(files, *options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            text = textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text(text)
        (tmp_path / "cases/t.yaml").unlink(missing_ok=True)
        status = main(["import", next(iter(files)), "--output", "cases/t.yaml", *options])
        out, err = capsys.readouterr()
        assert not err
        return Imported(tmp_path, status, out)

    return run
