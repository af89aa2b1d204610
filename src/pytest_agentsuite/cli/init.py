"""``agentsuite init``: a small suite that works at once, beside whatever the folder holds."""

import argparse
import os
from importlib import resources
from pathlib import Path

from pytest_agentsuite.cli.shared import create
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.suite.config import NAMES

EXAMPLE = "agentsuite init --ci github"

_AGENT = "my_agent.py"
_CASES = "cases/support.yaml"
_NEXT = f"""
Next, record a baseline:
  pytest --agentsuite --save-baseline=baselines/main.json
Then break the agent, by changing "30 days" to "14 days" in {_AGENT}, and gate:
  pytest --agentsuite --baseline=main

To gate your own agent with its own tools, call it from run() in {_AGENT}, install the extra
pytest-agentsuite[watch], and set "watch: true" in {NAMES[0]}."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ci", choices=("github", "gitlab"), help="Also write a CI workflow.")


def run(args: argparse.Namespace) -> int:
    notes: list[str] = []
    # Sample cases must not join a suite that is in use.
    existing = next((name for name in NAMES if os.path.lexists(name)), None)
    files = {existing: ""} if existing else _sample(notes)
    files |= _ignore_rules()
    if args.ci:
        files |= _workflow(args.ci, notes)
    for name, text in files.items():
        print(f"wrote  {name}" if create(Path(name), text) else f"kept   {name}")
    for note in notes:
        print(f"\n{note}")
    print("\nThere is a suite here already. Run it:\n  pytest --agentsuite" if existing else _NEXT)
    return 0


def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _sample(notes: list[str]) -> dict[str, str]:
    config, folder = _template("agentsuite.yaml"), Path(_CASES).parent
    if os.path.lexists(folder) and not folder.is_dir():
        raise SuiteError(f'"{folder}" is not a folder; rename it, or run init somewhere else')
    if folder.is_dir() and any(path != Path(_CASES) for path in folder.iterdir()):
        config = config.replace(f"[{folder}]", f"[{_CASES}]")
        notes.append(f"{folder}/ holds other files, so paths in {NAMES[0]} names only {_CASES}.")
    if os.path.lexists(_AGENT):
        notes.append(f"Your own {_AGENT} is the agent: give it a run(task), and edit {_CASES}.")
    return {
        NAMES[0]: config,
        _AGENT: _template(f"{_AGENT}.txt"),
        _CASES: _template("support.yaml"),
    }


def _ignore_rules() -> dict[str, str]:
    rules = Path(".gitignore")
    if not os.path.lexists(rules):
        return {rules.name: "/results/\n__pycache__/\n"}
    if rules.is_file() and b"results" in {r.strip(b"/\r") for r in rules.read_bytes().split(b"\n")}:
        return {rules.name: ""}
    # A file of our own leaves the project's untouched, and what else it keeps in results/ tracked.
    return {"results/.gitignore": "/run-*/\n/ref-*/\n"}


def _workflow(service: str, notes: list[str]) -> dict[str, str]:
    text = _template(f"{service}.yml")
    name = {"github": ".github/workflows/agentsuite.yml", "gitlab": ".gitlab-ci.yml"}[service]
    if service == "gitlab" and Path(name).is_file() and Path(name).read_bytes() != text.encode():
        name = ".gitlab/agentsuite.yml"
        notes.append(
            f'Add "include: [{name}]" to your .gitlab-ci.yml. The job runs in merge request '
            "pipelines: have your other jobs run there too, as GitLab then checks only those."
        )
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    if top != here:
        notes.append(
            f"CI reads workflows at the top of the repository: move {name} there, "
            f"and have it work in {here.relative_to(top).as_posix()}."
        )
    notes.append(
        "For CI, commit baselines/, and set the CI variable AGENTSUITE_SOURCE to the git+ URL or "
        "path from which pip installs pytest-agentsuite. The workflow replays a watched agent's "
        "model calls where it can, and makes them all live in its scheduled run."
    )
    return {name: text}
