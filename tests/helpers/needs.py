"""What some tests need from the machine. Without it they are skipped, but in CI they fail."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

# Read at import, because the `suite` fixture removes the variable while a test runs.
IN_CI = bool(os.environ.get("CI"))


def _missing(reason, *, required):
    if required:
        pytest.fail(f"{reason}, and CI must not skip the tests that need it", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def program(*names):
    """The path of the first of these programs that is installed."""
    path = next(filter(None, map(shutil.which, names)), None)
    return path or _missing(f"{names[0]} is not on PATH", required=IN_CI)


def library(*names):
    """Skip the test or the module unless these libraries are installed.

    Some need Python 3.11 or a newer pydantic, so they may be absent from CI's runs on Python 3.10.
    """
    if "mcp" in names and sys.version_info < (3, 11):
        # Another library may have installed a release that is too old for us.
        _missing("the mcp extra needs Python 3.11", required=False)
    for name in names:
        if not importlib.util.find_spec(name):
            _missing(f"{name} is not installed", required=IN_CI and sys.version_info >= (3, 11))


def sandbox():
    """Skip the test unless bubblewrap works.

    No installation helps where the kernel or a container forbids it, so CI skips there too, and
    .ci/run prints a warning.
    """
    if refusal := _refusal(program("bwrap")):
        pytest.skip(f"this machine does not allow bubblewrap: {refusal}")


@functools.cache
def _refusal(bwrap):
    command = [bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return done.returncode and (done.stderr.strip() or f"exit status {done.returncode}")
