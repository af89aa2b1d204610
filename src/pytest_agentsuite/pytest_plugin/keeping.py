"""``--agentsuite-keep-failed`` in the controller: the session's folder, and the summary's line."""

import contextlib
from pathlib import Path

import pytest

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.reports.view import Line
from pytest_agentsuite.storage import kept, runs
from pytest_agentsuite.system.workspace import remove_tree
from pytest_agentsuite.wording import count


def open_folder(config: pytest.Config, root: Path) -> str:
    try:
        folder = kept.new_folder(root)
    except OSError as error:
        raise SuiteError(
            f"--agentsuite-keep-failed cannot make its folder: {error}; set TMPDIR to another"
        ) from None
    held = runs.mark_in_use(folder)

    def close() -> None:
        held.close()
        with contextlib.suppress(OSError):
            for unwanted in kept.outdated(folder) if any(folder.iterdir()) else [folder]:
                remove_tree(unwanted)

    config.add_cleanup(close)
    return str(folder)


def summary(folder: str) -> list[Line]:
    number = sum(1 for _ in Path(folder).glob("*/*/attempt-*"))
    text = f"kept {count(number, 'workspace')}, not redacted, in {folder}"
    return [Line(text, "warn")] if number else []
