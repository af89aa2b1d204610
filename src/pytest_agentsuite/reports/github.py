"""What a run tells GitHub Actions: the job summary, and annotations at the cases' lines."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_agentsuite.errors import describe
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import markdown
from pytest_agentsuite.reports.view import KINDS, View
from pytest_agentsuite.wording import inert, shorten

_SUMMARY_BYTES = 1024 * 1024
"""The limit for one step. GitHub drops a larger summary completely."""
_MOST_ANNOTATIONS = 10
"""The limit for one level in one step. GitHub silently drops the others."""


def publish(view: View) -> list[str]:
    """Append the job summary, and return the lines to print. An error here is only a warning."""
    lines: list[str] = []
    try:
        lines += _annotations(view)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            _append_summary(view, Path(path))
    except Exception as error:
        problem = f"the job summary was not written: {describe(error)}"
        lines.append(_command("warning", problem, title="agentsuite"))
    return lines


def _append_summary(view: View, path: Path) -> None:
    with path.open("ab") as file:
        used = file.tell()
        gap = b"\n\n" if used else b""
        room = _SUMMARY_BYTES - used - len(gap)
        text = markdown.render(view, min(room, markdown.COMMENT_BYTES)).encode()
        if len(text) > room:
            raise ValueError("this step's summary is full; run the suite in a step of its own")
        file.write(gap + text)


def _annotations(view: View) -> Iterator[str]:
    lists, tripped = view.by_kind, view.tripped
    errors = [(kind, delta) for kind in lists if kind in tripped for delta in lists[kind]]
    # Add the verdict if the gate failed for a reason that is no case, or if not all cases fit.
    unsaid = bool(tripped - set(lists)) or len(errors) > _MOST_ANNOTATIONS
    for kind, delta in errors[: _MOST_ANNOTATIONS - unsaid]:
        yield _annotation("error", kind, delta, view.root)
    if unsaid:
        yield _command("error", str(view.headline), title="agentsuite")
    if "regressed" not in tripped:
        for delta in lists.get("regressed", [])[:_MOST_ANNOTATIONS]:
            yield _annotation("warning", "regressed", delta, view.root)


def _annotation(level: str, kind: str, delta: Delta, root: Path) -> str:
    place = {}
    if delta.now and delta.now.file:
        workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or ".")
        file = Path(os.path.realpath(root / delta.now.file))
        if file.is_relative_to(workspace):
            line = max(delta.now.line, 1)
            place = {"file": file.relative_to(workspace).as_posix(), "line": str(line)}
    title = shorten(f"{KINDS[kind].text}: {delta.key}", 200)
    return _command(level, f"{delta.key} {kind}: {delta.reason}", **place, title=title)


def _command(level: str, message: str, **properties: str) -> str:
    named = ",".join(
        f"{name}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {named}::{_escape(message)}"


def _escape(text: str) -> str:
    return inert(text).replace("%", "%25").replace("\n", "%0A")
