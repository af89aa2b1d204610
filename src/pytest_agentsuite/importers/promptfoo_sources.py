"""Where promptfoo's values come from: other files, references and templates. No code is run."""

import base64
import contextlib
import glob
import json
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import NotConverted
from pytest_agentsuite.parsing.documents import parse_json, read_documents
from pytest_agentsuite.parsing.text import read_bytes, read_text
from pytest_agentsuite.records.values import parsed

FILE = "file://"
DATA = (".yaml", ".yml", ".json", ".jsonl")

_CODE = re.compile(r"\.([cm]?[jt]s|py|rb|sh)(:[\w.]+)?$|^(package|exec):")
_MEDIA = re.compile(r"(?i)\.(pdf|png|jpe?g|gif|webp|bmp|svg|mp[34]|wav|ogg|webm|xlsx?)(#.*)?$")
_IMAGE = re.compile(r"(?i)\.(png|jpe?g|gif|webp)$")
_IMAGE_STARTS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_EXPRESSION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FILTERS: dict[str, Callable[[Any], Any]] = {
    "dump": lambda value: as_json(value),
    "safe": lambda value: value,
    "trim": lambda value: as_javascript_text(value).strip(),
    "lower": lambda value: as_javascript_text(value).lower(),
    "upper": lambda value: as_javascript_text(value).upper(),
}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith((FILE, "package:"))


def files(reference: str, folder: Path) -> list[Path]:
    """What a path or a glob names. Raises `NotConverted` unless those are files of text."""
    name = reference.removeprefix(FILE)
    if _CODE.search(name):
        raise NotConverted(f"{name} is code")
    if "://" in name or _MEDIA.search(name):
        raise NotConverted(f"{name} is not a local file of text")
    found = sorted(folder / match for match in glob.glob(name, root_dir=folder, recursive=True))
    if not (found := [path for path in found or [folder / name] if path.is_file()]):
        raise NotConverted(f"there is no file {name}")
    if other := next((p for p in found if _CODE.search(p.name) or _MEDIA.search(p.name)), None):
        raise NotConverted(f"{other.name} is not plain text")
    return found


def load(path: Path) -> Any:
    """A file's data, with its ``$ref`` followed, or else its text."""
    if path.suffix.lower() not in DATA:
        return read_text(path, str(path)).strip()
    data = _data(path)
    return _References().follow(data, path, data, 0)


def load_var(reference: str, folder: Path) -> str:
    """A var's file as text: YAML becomes JSON, and an image a data URL."""
    name = reference.removeprefix(FILE)
    if _IMAGE.search(name) and (folder / name).is_file():
        data = read_bytes(folder / name, name)
        for start, kind in _IMAGE_STARTS.items():
            if data.startswith(start):
                return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    path = files(reference, folder)[0]
    if path.suffix in (".yaml", ".yml"):
        return as_json(load(path))
    return read_text(path, str(path)).strip()


def load_prompts(path: Path, folder: Path) -> list[str]:
    """The templates in a file of prompts."""
    suffix = path.suffix.lower()
    if suffix == ".csv":
        raise NotConverted(f"{path.name} is a table of prompts")
    try:
        text = read_text(path, str(path))
    except SuiteError as error:
        raise NotConverted(error) from None
    if suffix in (".txt", ".jsonl"):
        parts = re.split(r"(?m)^\s*---\s*$" if suffix == ".txt" else "\n", text)
        return [part.strip() for part in parts if part.strip()]
    if suffix in DATA:
        with contextlib.suppress(SuiteError):  # It may be data only once its vars are filled in.
            text = as_json(with_files(load(path), folder))
        if unread := re.search(r'"file://([^"]*)', text):
            raise NotConverted(f"{unread[1]} in {path.name} is not one file of text")
    return [text]


def with_files(node: Any, folder: Path) -> Any:
    """Data with each ``file://`` outside ``vars`` replaced by all that the file holds."""
    if isinstance(node, list):
        return [with_files(item, folder) for item in node]
    if isinstance(node, dict):
        return {k: v if k == "vars" else with_files(v, folder) for k, v in node.items()}
    if is_reference(node) and "*" not in node:
        with contextlib.suppress(NotConverted):  # It is reported where it is used.
            path = files(node, folder)[0]
            return load(path) if path.suffix.lower() in DATA else read_text(path, str(path))
    return node


def _data(path: Path) -> Any:
    if path.suffix.lower() == ".jsonl":
        lines = enumerate(read_text(path, str(path)).split("\n"), 1)
        return [parsed(item) for n, line in lines for item in parse_json(line, str(path), n)]
    documents = parsed(read_documents(path, str(path)))
    return documents[0] if len(documents) == 1 else documents


class _References:
    def __init__(self) -> None:
        self._values_left = limits.DOCUMENT_VALUES

    def follow(self, node: Any, path: Path, root: Any, depth: int) -> Any:
        self._values_left -= 1
        if depth > limits.NESTING or self._values_left < 0:
            raise NotConverted(
                f"the $ref keys of {path.name} go round in a circle, or expand too far"
            )
        if isinstance(node, list):
            return [self.follow(item, path, root, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            name, _, pointer = reference.removeprefix(FILE).partition("#")
            file = path.parent / name if name else path
            target = top = (_data(file) if file.is_file() else None) if name else root
            for step in filter(None, pointer.split("/")):
                target = _child(target, step.replace("~1", "/").replace("~0", "~"))
            # One that leads nowhere is kept, as it may be a JSON Schema's own.
            if target is not None and not re.match(r"/(\$defs|definitions)/", pointer):
                target = self.follow(target, file, top, depth + 1)
                if not isinstance(target, dict):
                    return target
                rest = {key: value for key, value in node.items() if key != "$ref"}
                return target | self.follow(rest, path, root, depth + 1)
        return {key: self.follow(value, path, root, depth + 1) for key, value in node.items()}


def _child(node: Any, step: str) -> Any:
    if isinstance(node, list):
        return node[int(step)] if step.isdecimal() and int(step) < len(node) else None
    return node.get(step) if isinstance(node, dict) else None


def as_json(value: Any) -> str:
    # JavaScript has one kind of number, and writes 1.0 as 1.
    value = json.loads(json.dumps(value), parse_float=lambda x: _whole_if_it_is(float(x)))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _whole_if_it_is(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


def as_javascript_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(as_javascript_text, value))
    if isinstance(value, float) and 0 < abs(value) < 1e-4:
        return format(Decimal(repr(value)), "f" if abs(value) >= 1e-6 else "e")
    return "" if value is None else value if isinstance(value, str) else as_json(value)


def fill(template: Any, variables: dict[str, Any]) -> Any:
    """Fill in ``{{name}}`` throughout. Other template syntax raises `NotConverted`."""
    if isinstance(template, list):
        return [fill(item, variables) for item in template]
    if isinstance(template, dict):
        return {key: fill(item, variables) for key, item in template.items()}
    if not isinstance(template, str):
        return template
    if re.search(r"(?s)\{%.*%\}|\{#.*#\}", template):
        raise NotConverted("its template has logic")

    def value(match: re.Match[str]) -> str:
        name, *filters = (part.strip() for part in match[1].split("|"))
        first, *steps = name.split(".")
        if not re.fullmatch(r"[\w.]+", name) or not _FILTERS.keys() >= set(filters):
            raise NotConverted(f"{match[0]} is more than a variable")
        if first not in variables:
            raise NotConverted(f"{match[0]} is not among the test's vars")
        found = variables[first]
        for step in steps:
            if (found := _child(found, step)) is None:
                raise NotConverted(f"{match[0]} is not among the test's vars")
        for step in filters:
            found = _FILTERS[step](found)
        if any(isinstance(x, dict) for x in (found if isinstance(found, list) else [found])):
            raise NotConverted(f'promptfoo writes {match[0]} as "[object Object]"; add "| dump"')
        return as_javascript_text(found)

    return _EXPRESSION.sub(value, template)


def resolve(variables: dict[str, Any]) -> None:
    """Put vars into other vars as promptfoo does: the first ``{{name}}`` of each, five times."""
    for _ in range(5):
        for name, value in variables.items():
            match = isinstance(value, str) and re.search(r"\{\{\s*(\w+)\s*\}\}", value)
            if match and match[1] in variables:
                text = as_javascript_text(variables[match[1]])
                if len(value) + len(text) > limits.DOCUMENT_TEXT:
                    raise NotConverted(f"the var {name} expands too far")
                variables[name] = value.replace(match[0], text, 1)


def fill_var(value: Any, variables: dict[str, Any]) -> Any:
    """Fill in a var as a template, unless it names a var that does not exist."""
    if not isinstance(value, str):
        return value
    names = set(re.findall(r"\{\{\s*([A-Za-z_]\w*)", value))
    return fill(value, variables) if names <= {*variables, "env"} else value
