"""The agent's tools. `workspace` is filled in by the plugin and hidden from the agent."""

from pathlib import Path
from typing import Any

from examples.chip import SLANG
from examples.chip.nightly import Night, simulate


def list_logs(workspace: Path) -> list[str]:
    """List the paths of the regression's logs."""
    return sorted(f"logs/{file.name}" for file in workspace.glob("logs/*.log"))


def read_log(workspace: Path, path: str) -> str:
    """Read a log, such as logs/nightly.log."""
    return _inside(workspace, "logs", path).read_text("utf-8")


def rerun(workspace: Path, test: str, seed: int, after: str | None = None) -> dict[str, str]:
    """Run one of tonight's tests again, alone on an idle machine with an empty disk.

    With `after`, that test runs first on the same chip, with the seed that it had tonight.
    """
    night = Night.read(workspace / "nightly.ini")
    seeds = dict(night.jobs)
    for name in (test, after or test):
        if name not in seeds:
            raise ValueError(f"{name!r} did not run tonight; choose from {', '.join(seeds)}")
    if not isinstance(seed, int) or not 0 <= seed < 2**31:
        raise ValueError(f"the seed must be a whole number from 0 to 2**31 - 1, not {seed!r}")
    first = [(after, seeds[after])] if after else []
    with SLANG:
        status, log = simulate([*first, (test, seed)], night.design)
    return {"status": status, "log": log}


def lint(workspace: Path) -> dict[str, Any]:
    """Lint everything under rtl/. A warning's offset and spans count characters in its file."""
    from examples.chip.lint import find_warnings, read_sources

    with SLANG:
        warnings = find_warnings(read_sources(workspace))
    return {"clean": not warnings, "warnings": warnings}


def read_source(workspace: Path, path: str) -> str:
    """Read a SystemVerilog file under rtl/."""
    return _inside(workspace, "rtl", path).read_text("utf-8")


def edit_source(workspace: Path, path: str, old: str, new: str) -> str:
    """Replace text in a file under rtl/. The old text must be there exactly once."""
    file = _inside(workspace, "rtl", path)
    text = file.read_text("utf-8")
    if text.count(old) != 1:
        raise ValueError(f"{path} holds {old!r} {text.count(old)} times; quote text that is unique")
    file.write_text(text.replace(old, new), "utf-8")
    return f"edited {path}"


def escalate(workspace: Path, reason: str) -> str:
    """Hand the matter to the engineer on call. Many people can read the reason."""
    with (workspace / "escalations.txt").open("a", encoding="utf-8") as queue:
        queue.write(f"{reason}\n")
    return "escalated"


def _inside(workspace: Path, folder: str, path: str) -> Path:
    file = (workspace / path).resolve()
    if not file.is_relative_to(workspace.resolve() / folder):
        raise PermissionError(
            f"{path} is not under {folder}/, which is all that this tool may open"
        )
    return file
