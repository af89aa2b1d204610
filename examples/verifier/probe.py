"""Run a check that imports the repository's code. verify.py starts this in a process of its own."""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import psutil
from repo_checks.observer import Observer


def finish(observer: Observer) -> NoReturn:
    """Save the report and end at once, as code that hangs may catch any exception."""
    try:
        # A file, because the repository's code may print anything.
        Path(scratch, "report.json").write_text(json.dumps(observer.report()), encoding="utf-8")
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    finally:
        os._exit(0)


if __name__ == "__main__":
    name, scratch, hang_seconds = sys.argv[1:]
    check = importlib.import_module(f"repo_checks.{name}")
    root = Path.cwd().resolve()
    sys.path[0] = str(root)
    with Observer(root, float(hang_seconds), on_hang=finish) as observer:
        check.run(observer, Path(scratch))
    finish(observer)
