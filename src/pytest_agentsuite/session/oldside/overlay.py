"""Laying today's cases over REF's checkout. All that makes up the agent stays REF's."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from pytest_agentsuite.documents.text import read_text
from pytest_agentsuite.runtime.workspace import LITTER
from pytest_agentsuite.session import marked
from pytest_agentsuite.session.oldside.redirect import Trees
from pytest_agentsuite.suite.project import Project
from pytest_agentsuite.suite.scan import MANIFESTS

# What is asked, how it is graded and what it may cost are the same on both sides.
_TODAYS = ("judge", "budget")
# The old side is only measured, never judged.
_DROPPED = ("retired", "gate", "confirm", "acceptance", "purity")
_TAG = "tag:yaml.org,2002:"


def case_paths(project: Project) -> list[Path]:
    """The case files, fixture folders and modules of marked tests."""
    files = [p.parent if p.name.lower() in MANIFESTS else p for p in project.suite.files]
    # A conftest.py may hand out the marker, and is still part of the agent.
    modules = [module for module in project.suite.modules if module.name != "conftest.py"]
    return [*files, *(module for module in modules if any(marked.declared_ids(module)))]


def lay_cases(project: Project, trees: Trees, former: Iterable[str]) -> list[str]:
    """Replace the ``former`` cases. Gives the Python files that changed by being a case's data."""
    old = Path(trees.old)
    for name in former:
        _remove(Path(name), old)
    for top in project.config.paths:
        if top.is_dir() and _is_inside(target := Path(trees.moved(str(top))), old):
            _make_folder(target)
    cases = case_paths(project)
    given = {*project.suite.data, *(path for case in cases for path in _expected_values(case))}
    laid = [data for data in given if _is_inside(Path(trees.moved(str(data))), old)]
    changed = [file for data in laid for file in _changed_code(data, trees)]
    for source in dict.fromkeys([*sorted(laid), *cases]):
        target = Path(trees.moved(str(source)))
        if not source.exists() or not _is_inside(target, old):
            continue  # Both sides read it where it is.
        _remove(target, old)
        _make_folder(target.parent)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True, ignore=lambda *_: LITTER - {".git"})
        else:
            shutil.copy(source, target)
    return changed


def _expected_values(module: Path) -> list[Path]:
    """Where snapshot plugins keep what a module's tests expect."""
    stem = module.stem
    names = (stem, f"snapshots/{stem}", f"__snapshots__/{stem}", f"__snapshots__/{stem}.ambr")
    return [module.parent / name for name in names] if module.suffix == ".py" else []


def _changed_code(data: Path, trees: Trees) -> Iterator[str]:
    for file in data.rglob("*.py"):
        former = Path(trees.moved(str(file)))
        if file.is_file() and not (former.is_file() and former.read_bytes() == file.read_bytes()):
            yield str(former)


def _is_inside(path: Path, old: Path) -> bool:
    """By the real path, so that nothing is ever written or removed through a link."""
    return path.parent.resolve().is_relative_to(old)


def _remove(path: Path, old: Path) -> None:
    if not _is_inside(path, old):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _make_folder(path: Path) -> None:
    for step in (*reversed(path.parents), path):
        if not step.is_dir():
            step.unlink(missing_ok=True)
            step.mkdir()


def lay_settings(project: Project, trees: Trees, file: Path) -> None:
    """Point REF's agents at today's cases. On YAML's nodes, so that each value stays as typed."""
    settings, today = _read(file), _read(project.root / project.config.file)
    _move_paths(_mapping(settings), trees, set())

    def paths(places: Iterable[Path]) -> yaml.Node:
        names = [yaml.ScalarNode(f"{_TAG}str", trees.moved(str(p)), style='"') for p in places]
        return yaml.SequenceNode(f"{_TAG}seq", names)

    for key in (*_TODAYS, *_DROPPED):
        settings.pop(key, None)
    settings |= {key: today[key] for key in _TODAYS if key in today}
    settings["paths"] = paths(project.config.paths)
    agents = _items(settings.get("agents"))
    for name, node in agents.items():
        agent = project.agents.get(name)
        covered = agent.paths if agent and agent.paths else project.config.paths
        agents[name] = _mapping(_items(node) | {"paths": paths(covered)})
    settings["agents"] = _mapping(agents)
    file.unlink(missing_ok=True)
    file.write_text(yaml.serialize(_mapping(settings), allow_unicode=True), encoding="utf-8")


def _read(file: Path) -> dict[str, yaml.Node]:
    text = read_text(file, file.name) if file.exists() else ""
    # The loader's own parser: PyYAML's slower one refuses some files that it takes.
    documents = yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {key: value for document in documents for key, value in _items(document).items()}


def _items(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    yaml.SafeLoader("").flatten_mapping(node)
    return {key.value: value for key, value in node.value}


def _mapping(items: dict[str, yaml.Node]) -> yaml.Node:
    pairs = [(yaml.ScalarNode(f"{_TAG}str", key), value) for key, value in items.items()]
    return yaml.MappingNode(f"{_TAG}map", pairs)


def _move_paths(node: yaml.Node, trees: Trees, seen: set[int]) -> None:
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        node.value = trees.moved_if_there(node.value)
    else:
        for child in node.value:
            _move_paths(child[1] if isinstance(child, tuple) else child, trees, seen)
