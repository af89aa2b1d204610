"""Reading a YAML or JSON file."""

from pathlib import Path
from typing import Any

from pytest_agentsuite.documents.json_file import parse_json
from pytest_agentsuite.documents.text import read_text
from pytest_agentsuite.documents.tree import Table, table
from pytest_agentsuite.documents.yaml_file import parse_yaml
from pytest_agentsuite.model.errors import SuiteError


def read_documents(path: Path, name: str, warnings: list[str] | None = None) -> list[Any]:
    """The documents in a file. ``name`` is how errors refer to it."""
    text = read_text(path, name)
    if path.suffix.lower() == ".json":
        return parse_json(text, name)
    return parse_yaml(text, name, warnings)


def read_mapping(path: Path, name: str) -> Table:
    """A file of settings. Several documents count as one, so long as no key is in two."""
    merged = table(1)
    for document in read_documents(path, name):
        if not isinstance(document, Table):
            line = getattr(document, "line", 1)
            raise SuiteError(f'{name}:{line}: is not a mapping; write lines of "key: value"')
        for key, value in document.items():
            if key in merged:
                raise SuiteError(
                    f'{name}:{document.lines[key]}: key "{key}" is repeated from line '
                    f"{merged.lines[key]}; keep one of them"
                )
            merged[key], merged.lines[key] = value, document.lines[key]
    return merged
