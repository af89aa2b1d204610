"""Every private or undocumented part of pytest, xdist and CPython that we rely on.

Each has a test in ``tests/integration/test_compat.py`` that fails when it changes. Any layer may
import this module, so it imports nothing of ours, and does not import pytest.
"""

import contextlib
import contextvars
import functools
import inspect
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple, NoReturn

# pytest

LAST_FAILED = "cache/lastfailed"
"""The cache key of the tests that ``--lf`` reruns."""


def set_rootpath(config: Any, path: os.PathLike[str]) -> None:
    config._rootpath = path


def fixture_info(item: Any) -> Any:
    """The item's pytest fixtures, for the ``fixtureinfo`` argument of a similar item."""
    return item._fixtureinfo


def fixture_scopes(item: Any) -> set[str]:
    return {found[-1].scope for found in item._fixtureinfo.name2fixturedefs.values() if found}


def pop_unittest_error(item: Any) -> BaseException | None:
    """Take the error of a unittest test from its item, as ``runtest`` does not raise it."""
    raised = vars(item).pop("_excinfo", None)
    return raised[0].value if raised else None


def tear_down(item: Any) -> None:
    """Tear down the item's function-scoped fixtures, in the middle of its call."""
    stashed = dict(item.stash._storage)
    try:
        item.session._setupstate.teardown_exact(item.parent)
    finally:  # tmp_path removes a key there, which its next teardown needs again.
        item.stash._storage |= {k: v for k, v in stashed.items() if k not in item.stash}


def set_up(item: Any) -> None:
    """After `tear_down`, give the item new fixtures, a new instance and an empty ``caplog``."""
    test: Any = getattr(item, "_obj", None)
    if inspect.ismethod(inspect.unwrap(test, stop=inspect.ismethod)):
        vars(item).pop("_instance", None)
        item._obj = None
    if hasattr(item, "_initrequest"):
        item._initrequest()
    item.session._setupstate.setup(item)
    if plugin := item.config.pluginmanager.get_plugin("logging-plugin"):
        plugin.caplog_handler.reset()


def crash_of(longrepr: Any) -> Any:
    """The ``path``, ``lineno`` and ``message`` that the short summary shows, or None."""
    return getattr(longrepr, "reprcrash", None)


def is_strict_xpass(report: Any) -> bool:
    """Whether the report failed only because the test passed under a strict ``xfail`` mark."""
    return isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(strict)]")


def junit_writers(config: Any) -> list[Any]:
    """The plugins that write ``--junitxml``."""
    return [p for p in config.pluginmanager.get_plugins() if type(p).__name__ == "LogXML"]


class Logs(NamedTuple):
    level: int
    formatter: Any
    report_handler: Any
    """Fills the "Captured log" section of a report."""
    live_handlers: list[Any]
    """Write to the terminal and to ``--log-file``."""


def logs(config: Any) -> Logs | None:
    """The parts of pytest's logging plugin. None if it is switched off."""
    if not (plugin := config.pluginmanager.get_plugin("logging-plugin")):
        return None
    live = [plugin.log_cli_handler, plugin.log_file_handler]
    return Logs(plugin.log_level or 0, plugin.formatter, plugin.report_handler, live)


# xdist


def marked_group(item: Any) -> str | None:
    """The name that xdist makes of the item's ``xdist_group`` marks."""
    marks = item.iter_markers("xdist_group")
    names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
    return "_".join(sorted(names)) if names else None


def groups_of(mode: str, ids: Sequence[str], marks: Sequence[str | None]) -> list[str | None]:
    """The group that this ``--dist`` mode puts each item in. None for an item that is alone.

    ``marks`` has each item's `marked_group`.
    """
    groups: list[str | None]
    if mode == "loadfile":
        groups = [nodeid.partition("::")[0] for nodeid in ids]
    elif mode == "loadscope":
        groups = [nodeid.partition("[")[0].rpartition("::")[0] for nodeid in ids]
    elif mode == "loadgroup":
        # Older versions of xdist send no names, but add "@name" to the id.
        ends = (nodeid.rpartition("::")[2].rpartition("]")[2] for nodeid in ids)
        groups = [end.partition("@")[2] or mark for end, mark in zip(ends, marks, strict=True)]
    else:
        return [None] * len(ids)
    sizes = Counter(groups)
    return [group if sizes[group] > 1 else None for group in groups]


def send_last_tests(node: Any, indices: Sequence[int]) -> None:
    """Tell a worker to run these items, and then to end."""
    if indices:
        node.send_runtest_some(indices)
    if not node.shutting_down:
        node.shutdown()


# CPython

regex_parser = vars(re)["_parser" if sys.version_info >= (3, 11) else "sre_parse"]
"""``parse`` gives a ``SubPattern``: a list of (operation, argument)."""

real_exit = os._exit
real_putenv = os.putenv


def replace_exit(function: Callable[[int], NoReturn]) -> None:
    os._exit = function  # type: ignore[assignment]


def replace_putenv(function: Callable[[Any, Any], None]) -> None:
    """``os.environ`` calls this function, by its name in `os`, whenever a variable is set."""
    os.putenv = function


def raise_in_thread(thread: threading.Thread, error: type[BaseException]) -> None:
    """Raise the error in the thread, the next time that it runs Python code."""
    import ctypes

    if hasattr(ctypes, "pythonapi"):
        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(error))


def runs_in_a_given_context(thread: threading.Thread) -> bool:
    """Whether the target of a thread that has yet to start is the ``run`` of a context."""
    target = getattr(thread, "_target", None)
    target = target.func if isinstance(target, functools.partial) else target
    return isinstance(getattr(target, "__self__", None), contextvars.Context)


def disown_executor_threads() -> None:
    """Keep the interpreter from waiting at exit for executor threads that agents left stuck.

    Threads started from ours are daemons, but `concurrent.futures` joins its own regardless.
    """
    joined = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", {})
    for thread in list(joined):
        if thread.daemon:
            joined.pop(thread, None)


@functools.cache
def allow_get_event_loop(kind: type[threading.Thread]) -> None:
    """Let ``asyncio.get_event_loop()`` make a loop on threads of this kind.

    Up to Python 3.13 it does so on the main thread, and user code relies on that. Making a loop
    for each thread in advance would use up the open files.
    """
    import asyncio

    if (policy := getattr(asyncio.events, "BaseDefaultEventLoopPolicy", None)) is None:
        return
    original = policy.get_event_loop

    def get_event_loop(self: Any) -> Any:
        try:
            return original(self)
        except RuntimeError:
            if not isinstance(threading.current_thread(), kind):
                raise
        self.set_event_loop(self.new_event_loop())
        return original(self)

    policy.get_event_loop = get_event_loop


def wrap_steps(loop: Any, wrapper: Callable[..., object]) -> None:
    """Run each step of each task on the loop as ``wrapper(step, *args)``, in the task's context."""
    vars(loop)["call_soon"] = functools.partial(loop.call_soon, wrapper)


@functools.cache
def distrust_old_bytecode(root: os.PathLike[str]) -> list[str]:
    """Have Python compile a module under ``root`` again if it changed after its ``.pyc`` did.

    Python trusts a ``.pyc`` while the source has the same size and the same second, so a quick
    edit could go untested. Returns the files that were already imported from such a ``.pyc``.
    """
    prefix, get_data = os.path.join(root, ""), SourceFileLoader.get_data

    def is_outdated(source: str, cached: str) -> bool:
        if not source.startswith(prefix) or "site-packages" in source.removeprefix(prefix):
            return False
        with contextlib.suppress(OSError):
            about = os.stat(source)
            return os.stat(cached).st_mtime_ns <= max(about.st_mtime_ns, about.st_ctime_ns)
        return False

    def checked(loader: SourceFileLoader, path: str) -> bytes:
        if str(path).endswith(".pyc") and is_outdated(str(loader.path), str(path)):
            raise FileNotFoundError(path)  # The loader goes on as if there were no bytecode.
        return get_data(loader, path)

    stale = []
    for module in list(sys.modules.values()):
        with contextlib.suppress(Exception):  # Not all are modules from a source file.
            spec = object.__getattribute__(module, "__spec__")  # This wakes no lazy module.
            if type(spec.loader) is SourceFileLoader and is_outdated(spec.origin, spec.cached):
                fresh = spec.loader.source_to_code(get_data(spec.loader, spec.origin), spec.origin)
                stale += [spec.origin] if spec.loader.get_code(spec.name) != fresh else []
    SourceFileLoader.get_data = checked  # type: ignore[assignment]
    return stale
