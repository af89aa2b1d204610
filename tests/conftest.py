import gc
import sys
from pathlib import Path

import needs
import pytest
from support import Suite

# Far above what any test takes on a busy machine: the limit only ends a test that hangs.
SECONDS_PER_TEST = 300

# The tests import many large libraries, which is a third faster with fewer garbage collections.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Set the timeout here, since in pyproject.toml it would also apply to the example suites."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(SECONDS_PER_TEST))
    # Workers steal from the end of a queue, and each thief would repeat this module's long runs.
    items.sort(key=lambda item: item.path.name != "test_watch_contract.py")


def pytest_collection_finish():
    """Keep later garbage collections from walking those libraries."""
    gc.freeze()


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One worker more than there are cores, as tests of timeouts and retries mostly wait."""
    return (yield) + 1


@pytest.fixture
def sandbox():
    needs.sandbox()


@pytest.fixture
def suite(pytester, monkeypatch):
    """An empty project, in which pytest runs serially."""
    return Suite(pytester, monkeypatch)


@pytest.fixture(params=["serial", "n2"])
def any_suite(request, suite):
    """The same, once serially and once under xdist."""
    suite.mode = {"serial": [], "n2": ["-n2"]}[request.param]
    return suite


_BASELINE = {}


@pytest.fixture
def gated(suite):
    """The cases a, b (in cases/all.yaml) and c (in cases/more/c.yaml), all passing in "main"."""
    suite.configure()
    suite.cases("a", "b")
    suite.cases("c", file="cases/more/c.yaml")
    if not _BASELINE:
        suite.save()
        for path in (suite.root / "baselines").rglob("*.json"):
            _BASELINE[path.relative_to(suite.root)] = path.read_bytes()
    for name, content in _BASELINE.items():
        suite.write(name, content)
    return suite


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A folder for a suite that is opened in this process, which makes it importable."""
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
