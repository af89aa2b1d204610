"""Our exceptions. Which one is raised decides between ``failed`` and ``error``."""

import importlib
import threading
from collections.abc import Iterable
from importlib.util import find_spec


class SuiteError(Exception):
    """Bad input from the user. Each problem gives place, fault and remedy on one line."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class AgentFailure(Exception):
    """The agent gave no answer to grade, by its own fault: the case has ``failed``."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Unverifiable(Exception):
    """Something other than the agent's answer is broken or unknown: the case is an ``error``."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class InfrastructureError(Exception):
    """Raised by an agent or tool to say "this is not my answer: try again".

    ``retry_after`` is the least number of seconds to wait first.
    """

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class Outage(InfrastructureError):
    """A fault that every case of the agent would meet, so the rest are not run if it lasts.

    A dead endpoint may come back and is retried first. A wrong key is ``permanent``.
    """

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


class ToolError(Exception):
    """A tool call could not be served: no such tool, or arguments that do not fit."""


class PinnedError(ToolError):
    """What a pin with ``$raises`` raises. Whatever it says, it is not the infrastructure's."""


class ToolDenied(ToolError):
    """The agent called a tool outside the case's ``allowed_tools``, or after its deadline."""


def is_failed_assert(error: BaseException) -> bool:
    """``pytest.fail()`` raises "Failed", which is not an `AssertionError`."""
    return isinstance(error, AssertionError) or type(error).__name__ == "Failed"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the likely one, or else all that are valid."""
    from difflib import get_close_matches

    names = sorted(choices)
    if close := get_close_matches(word, names, n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from {', '.join(names)}" if names else "there are none"


def describe(error: BaseException) -> str:
    """An exception's type and message."""
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


_NEEDS = {
    "http": ("httpx2",),
    "chat": ("httpx2", "genai_prices"),
    "environments": ("uv:find_uv_bin",),
    "mcp": ("mcp:Client", "mcp.shared.exceptions:ConnectionClosedError"),  # Not in older ones.
}
_lock = threading.Lock()
"""Threads that import one package at once can see it half made."""


def require_watch_extra() -> None:
    """It imports nothing, as the extra's packages are slow to load and not always needed."""
    if missing := [name for name in ("httpx2", "genai_prices") if not find_spec(name)]:
        raise Unverifiable(f'{missing[0]} is missing; run: pip install "pytest-agentsuite[watch]"')


def require_extra(extra: str) -> None:
    """Call this before importing a module of ours that uses the extra."""
    for need in _NEEDS[extra]:
        module, _, name = need.partition(":")
        try:
            with _lock:
                getattr(importlib.import_module(module), name or "__name__")
        except (ImportError, AttributeError) as error:
            raise Unverifiable(
                f'{module} is missing or too old; run: pip install "pytest-agentsuite[{extra}]"',
                describe(error),
            ) from None


def no_key(variable: str) -> str:
    return f"live calls are needed, but {variable} is not set; set it to the API key"
