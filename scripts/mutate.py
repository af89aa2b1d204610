"""Mutation testing of the gate, with mutmut, on a temporary copy of the source.

Exits 1 if a mutant survives the tests and is not excused in survivors.yaml, or if an excuse there
is no longer needed. Arguments narrow the run to some modules: ``mutate.py saving verdict``.
"""

import argparse
import ast
import difflib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).resolve().parents[1]
EXCUSES = Path(__file__).with_name("survivors.yaml")
KINDS = ("equivalent", "wording")
GATE = Path("src/pytest_agentsuite/gate")
MODULES = ("compare", "cost", "sampling", "saving", "tallies", "verdict")
TESTS = [
    "tests/unit/gate/test_gate.py",
    "tests/unit/gate/test_cost.py",
    "tests/unit/gate/test_replayed.py",
    "tests/unit/gate/test_setups.py",
    "tests/unit/gate/test_sampling.py",
    "tests/unit/gate/test_tallies.py",
    "tests/unit/gate/test_decline.py",
]
# Only examples and tables may kill a mutant: they are quick, and do not depend on a lucky draw.
PYTEST = ["-p", "_hypothesis_pytestplugin", "-m", "not hypothesis", "-p", "no:cacheprovider"]
# pytest's status for failed tests, and mutmut's for a mutant that never ends.
KILLED = (1, 36, -24)


class Mutant(NamedTuple):
    """Known by its function and its text, so that it outlives edits around it."""

    function: str
    line: str
    becomes: str


def run_mutmut(copy: Path, modules: list[str]) -> None:
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "tests/unit/gate").mkdir(parents=True)
    for file in {test.partition("::")[0] for test in TESTS}:
        shutil.copy(ROOT / file, copy / file)
    shutil.copy(ROOT / "tests/helpers/gating.py", copy / "tests/unit/gate")
    settings = {
        "source_paths": ["src"],
        "only_mutate": [f"{GATE.as_posix()}/{module}.py" for module in modules],
        "pytest_add_cli_args": PYTEST,
        "pytest_add_cli_args_test_selection": TESTS,
    }
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
    (copy / "pyproject.toml").write_text("[tool.mutmut]\n" + "".join(lines))
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "mutmut", "run", "--max-children=1"]
    done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout[-5000:]}{done.stderr[-5000:]}\nmutmut did not finish")


def read_results(copy: Path, module: str) -> tuple[int, list[Mutant]]:
    """The number of a module's mutants, and those that were not killed."""
    file = copy / "mutants" / GATE / f"{module}.py"
    statuses = json.loads(file.with_suffix(".py.meta").read_text())["exit_code_by_key"]
    if not statuses:
        sys.exit(f"mutmut made no mutant of {module}.py")
    # mutmut writes each function once as it was, and once for each of its mutants.
    bodies = {
        node.name: [line.strip() for line in ast.unparse(node.body).splitlines()]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef)
    }
    survivors = []
    for key, status in statuses.items():
        if status not in KILLED:
            name = key.rpartition(".")[2]
            stem = name.partition("__mutmut_")[0]
            diff = list(difflib.ndiff(bodies[f"{stem}__mutmut_orig"], bodies[name]))
            sides = (" ".join(line[2:] for line in diff if line[0] == sign) for sign in "-+")
            function = stem[2:].replace("ǁ", ".")  # From x_function, or xǁClassǁmethod.
            survivors.append(Mutant(f"{module}.{function}", *sides))
    return len(statuses), survivors


def read_excuses(modules: list[str]) -> list[tuple[Mutant, str]]:
    excuses = []
    for entry in yaml.safe_load(EXCUSES.read_text(encoding="utf-8")):
        kinds = [kind for kind in KINDS if entry.get(kind)]
        if len(kinds) != 1:
            sys.exit(f"{EXCUSES}: {entry}: give one reason, under {' or '.join(KINDS)}")
        if entry["function"].partition(".")[0] in modules:
            excuses += [
                (Mutant(entry["function"], entry["line"], text), kinds[0])
                for text in entry["becomes"]
            ]
    return excuses


def show(title: str, mutants: Counter[Mutant]) -> None:
    for mutant in mutants.elements():
        print(f"\n{title}: {mutant.function}\n  - {mutant.line}\n  + {mutant.becomes}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=", ".join(MODULES))
    modules = parser.parse_args().modules or list(MODULES)
    if unknown := set(modules) - set(MODULES):
        parser.error(f"unknown module {min(unknown)}; choose from {', '.join(MODULES)}")
    excuses = read_excuses(modules)
    total, survivors = 0, Counter[Mutant]()
    with tempfile.TemporaryDirectory(prefix="mutate-") as folder:
        print(f"Mutating {', '.join(modules)}. This takes a few minutes.", flush=True)
        run_mutmut(Path(folder), modules)
        for module in modules:
            made, alive = read_results(Path(folder), module)
            print(f"{module:<12}{made:>4} mutants{made - len(alive):>6} killed")
            total += made
            survivors.update(alive)
    # Counted, so that one excuse does not cover a second line with the same text.
    excused = Counter(mutant for mutant, _ in excuses)
    unexcused, stale = survivors - excused, excused - survivors
    show(f"SURVIVED (add a test, or a reason to {EXCUSES.name})", unexcused)
    show(f"KILLED OR GONE (remove it from {EXCUSES.name})", stale)
    kinds = Counter(kind for mutant, kind in excuses if mutant in survivors)
    print(
        f"\n{total} mutants: {total - survivors.total()} killed, {kinds['equivalent']} equivalent, "
        f"{kinds['wording']} wording only, {unexcused.total()} unexplained"
    )
    return 1 if unexcused or stale else 0


if __name__ == "__main__":
    sys.exit(main())
