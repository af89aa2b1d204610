"""Each test fails when pytest, xdist or CPython changes something that `compat` relies on."""

import ast
import asyncio
import contextvars
import inspect
import logging
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader
from pathlib import Path
from unittest.mock import Mock, call, create_autospec

import pytest
from xdist import scheduler
from xdist.workermanage import WorkerController

from pytest_agentsuite import compat
from pytest_agentsuite.pytest_plugin.workers import Scheduler

APART = ("compat.py", "witness.py")  # The witness runs where our package is not installed.


@pytest.fixture(autouse=True)
def _no_other_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def test_no_other_module_uses_these_names():
    names = {"_rootpath", "_fixtureinfo", "_getobj", "_excinfo", "LogXML", "logging-plugin"}
    names |= {"_threads_queues", "pythonapi", "sre_parse", "send_runtest_some", "putenv", "_exit"}
    names |= {"reprcrash", "_setupstate", "_initrequest", "_storage", "_instance"}
    for file in Path(compat.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())) if file.name not in APART else ():
            name = getattr(node, "attr", None) or getattr(node, "value", None)
            assert name not in names, f"{file}:{node.lineno}"
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                assert module.partition(".")[0] not in ("_pytest", "xdist"), file


def test_last_failed(pytester):
    pytester.makepyfile(test_a="def test_a(): assert False")
    pytester.inline_run()
    assert pytester.parseconfigure().cache.get(compat.LAST_FAILED, None) == {
        "test_a.py::test_a": True
    }
    assert (pytester.path / ".pytest_cache/v" / compat.LAST_FAILED).is_file()


def test_set_rootpath(pytester, tmp_path):
    config = pytester.parseconfig()
    compat.set_rootpath(config, tmp_path)
    assert config.rootpath == tmp_path


def test_tear_down_and_set_up(pytester):
    pytester.makeconftest(
        """
        from pytest_agentsuite import compat

        def pytest_runtest_call(item):
            for _ in range(2):
                item.runtest()
                compat.tear_down(item)
                compat.set_up(item)
        """
    )
    pytester.makepyfile(
        """
        import logging

        class TestIt:
            def test_it(self, tmp_path, caplog):
                assert not (vars(self) or caplog.records)
                self.made = (tmp_path / "once").mkdir()
                logging.error("once")
        """
    )
    pytester.inline_run().assertoutcome(passed=1)


def test_fixture_info_and_scopes(pytester):
    item = pytester.getitem("def test_func(tmp_path, tmp_path_factory): pass")
    assert compat.fixture_scopes(item) == {"function", "session"}
    info = compat.fixture_info(item)
    twin = pytest.Function.from_parent(item.parent, name="b", callobj=item.obj, fixtureinfo=info)
    assert twin.fixturenames == item.fixturenames


def test_pop_unittest_error(pytester):
    class Probe:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self, item):
            yield
            self.errors = [compat.pop_unittest_error(item) for _ in range(2)]

    pytester.makepyfile("import unittest\nclass T(unittest.TestCase):\n def test(self): 1 / 0")
    pytester.inline_run(plugins=[probe := Probe()]).assertoutcome(passed=1)
    assert list(map(type, probe.errors)) == [ZeroDivisionError, type(None)]


def test_what_a_report_says_of_a_failure_and_an_xfail(pytester):
    source = """
        import pytest
        def test_fails(): raise ValueError("why")
        @pytest.mark.xfail(strict=True)
        def test_passes(): pass
        @pytest.mark.xfail(reason="known")
        def test_xfails(): assert 0
    """
    reports = pytester.inline_runsource(source).getreports("pytest_runtest_logreport")
    fails, passes, xfails = (report for report in reports if report.when == "call")
    crash = compat.crash_of(fails.longrepr)
    assert (crash.lineno, crash.message) == (2, "ValueError: why")
    assert [compat.is_strict_xpass(report) for report in (fails, passes)] == [False, True]
    assert (xfails.outcome, xfails.wasxfail) == ("skipped", "known")


def test_junit_writers(pytester):
    assert compat.junit_writers(pytester.parseconfigure()) == []
    [writer] = compat.junit_writers(pytester.parseconfigure("--junitxml=a.xml"))
    assert callable(writer.pytest_runtest_logreport)


def test_logs(pytester):
    assert compat.logs(pytester.parseconfigure("-pno:logging")) is None
    given = "--log-level=INFO", "--log-format=<%(message)s>", "--log-file=a", "--log-cli-level=INFO"
    logs = compat.logs(pytester.parseconfigure(*given))
    record = logging.makeLogRecord({"msg": "hi", "levelno": logging.INFO})
    assert (logs.level, logs.formatter.format(record)) == (logging.INFO, "<hi>")
    assert logs.report_handler.format(record) == "<hi>"
    terminal, file = logs.live_handlers
    assert isinstance(terminal, logging.StreamHandler)
    assert Path(file.baseFilename) == pytester.path / "a"


@pytest.mark.parametrize("kind", ["LoadFileScheduling", "LoadScopeScheduling"])
def test_groups_of(kind):
    ids = ["a.py::A::x", "a.py::A::y[1]", "a.py::x", "a.py::y", "b.yaml::x[p]", "b.yaml::x[q]"]
    theirs = [getattr(scheduler, kind)._split_scope(Mock(), nodeid) for nodeid in ids]
    assert compat.groups_of(kind.lower().removesuffix("scheduling"), ids, []) == theirs


def test_marked_groups_and_our_scheduler_under_xdist(pytester):
    pytester.makeconftest(
        """
        from pytest_agentsuite.pytest_plugin.workers import Scheduler

        def pytest_xdist_make_scheduler(): return Scheduler(2, "loadgroup")
        """
    )
    pytester.makepyfile(
        """
        import pytest
        from pytest_agentsuite import compat

        @pytest.mark.parametrize("n", range(4))
        @pytest.mark.xdist_group(name="g")
        def test_a(n, request, worker_id):
            assert compat.marked_group(request.node) == "g"
            open(f"ran-on-{worker_id}", "w").close()
        """
    )
    ran = pytester.runpytest_subprocess("-pxdist", "-n2", "--dist=loadgroup", timeout=120)
    ran.assert_outcomes(passed=4)
    assert len(list(pytester.path.glob("ran-on-*"))) == 1


def test_our_scheduler_has_all_that_xdist_asks_for():
    for name, wanted in vars(scheduler.Scheduling).items():
        if isinstance(wanted, property):
            assert isinstance(getattr(Scheduler, name), property)
        elif not name.startswith("_"):
            ours = inspect.signature(getattr(Scheduler, name))
            ours.bind(*inspect.signature(wanted).parameters)


def test_send_last_tests():
    node = create_autospec(WorkerController, spec_set=True, instance=True)
    node.shutting_down = False
    compat.send_last_tests(node, [1, 2])
    assert node.mock_calls == [call.send_runtest_some([1, 2]), call.shutdown()]


def test_regex_parser():
    (at, where), (repeat, (least, most, inner)) = compat.regex_parser.parse("^a{2,3}")
    assert (at.name, where.name) == ("AT", "AT_BEGINNING")
    assert (repeat.name, least, most) == ("MAX_REPEAT", 2, 3)
    assert isinstance(inner, compat.regex_parser.SubPattern)
    assert [(op.name, code) for op, code in inner] == [("LITERAL", ord("a"))]


def test_replace_exit(monkeypatch):
    assert inspect.isbuiltin(compat.real_exit)
    monkeypatch.setattr(os, "_exit", os._exit)
    compat.replace_exit(sys.exit)
    assert os._exit is sys.exit


def test_replace_putenv(monkeypatch):
    monkeypatch.setattr(os, "putenv", os.putenv)
    compat.replace_putenv(seen := Mock())
    monkeypatch.setenv("A_NAME", "a value")
    assert list(map(os.fsdecode, seen.call_args.args)) == ["A_NAME", "a value"]


def test_raise_in_thread():
    started, caught = threading.Event(), threading.Event()

    def spin():
        try:
            started.set()
            for _ in range(3000):
                time.sleep(0.01)
        except KeyError:
            caught.set()

    (thread := threading.Thread(target=spin, daemon=True)).start()
    assert started.wait(30)
    compat.raise_in_thread(thread, KeyError)
    assert caught.wait(30)


def test_runs_in_a_given_context():
    assert compat.runs_in_a_given_context(threading.Thread(target=contextvars.Context().run))
    assert not compat.runs_in_a_given_context(threading.Thread(target=print))


def test_disown_executor_threads(pytester):
    script = pytester.makepyfile(
        """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        from pytest_agentsuite import compat

        agent = threading.Thread(target=ThreadPoolExecutor().submit, args=[time.sleep, 600])
        agent.daemon = True
        agent.start()
        agent.join()
        compat.disown_executor_threads()
        """
    )
    assert pytester.run(sys.executable, script, timeout=60).ret == 0


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Python no longer makes a loop on demand")
def test_allow_get_event_loop():
    class Ours(threading.Thread):
        def run(self):
            self.loop = asyncio.get_event_loop()

    compat.allow_get_event_loop(Ours)
    (thread := Ours()).start()
    thread.join(30)
    thread.loop.close()
    with ThreadPoolExecutor() as others, pytest.raises(RuntimeError, match="no current event"):
        others.submit(asyncio.get_event_loop).result(30)


def test_wrap_steps():
    inside, steps = contextvars.ContextVar("inside", default=False), []

    def wrapper(step, *args):
        step(*args)
        steps.append(inside.get())

    async def three_steps():
        inside.set(True)
        await asyncio.sleep(0)
        await asyncio.sleep(0.001)

    loop = asyncio.new_event_loop()
    compat.wrap_steps(loop, wrapper)
    loop.run_until_complete(three_steps())
    loop.close()
    assert steps.count(True) == 3


def test_distrust_old_bytecode(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(SourceFileLoader, "get_data", SourceFileLoader.get_data)
    loader = SourceFileLoader("agent", str(file := tmp_path / "agent.py"))

    def imported_after_writing(value):
        file.write_text(f"{value!r}")
        os.utime(file, (1e9, 1e9))
        return loader.get_code("agent").co_consts[0]

    assert [imported_after_writing(text) for text in "ab"] == ["a", "a"]
    assert compat.distrust_old_bytecode(tmp_path) == []
    assert [imported_after_writing(text) for text in "cd"] == ["c", "d"]

    # Bytecode that is newer than its source is still used.
    [cached] = tmp_path.rglob("*.pyc")
    os.utime(cached, (time.time() + 60,) * 2)
    loader.source_to_code = None
    assert loader.get_code("agent").co_consts[0] == "d"
