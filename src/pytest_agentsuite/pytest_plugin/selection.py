"""Which cases this session runs, and why each of the others has no result.

A case counts as left out only if the user gave a filter. If any uncollected case counted,
moving a case into ``build/`` would turn the gate green.
"""

import functools
import zlib
from collections.abc import Container, Generator, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin import marked_tests
from pytest_agentsuite.pytest_plugin.collection import CaseItem, named_path
from pytest_agentsuite.pytest_plugin.options import Options
from pytest_agentsuite.records.result import TESTS, Brief, Key
from pytest_agentsuite.records.run import Baseline, Coverage, Unrun
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import some

BLANK = pytest.StashKey[Brief]()
"""On an ordinary test that is a case."""

_IGNORED = "pytest did not collect it; look at norecursedirs, collect_ignore and --ignore"
_DESELECTED = "a plugin or conftest.py deselected it; leave cases out with -k, -m or a shard"


class Account(TypedDict):
    """What was collected. Plain data, because under xdist the workers collect and send it."""

    left_out: list[tuple[str, str]]
    uncollected: list[tuple[str, str, str]]
    """With the reason."""
    tests: list[tuple[str, str]]
    """The id and area of each selected test that is a case."""
    problems: list[str]
    in_turn: int
    """How many cases must run alone, because of their pytest fixtures."""


def key_of(item: pytest.Item) -> Key | None:
    if isinstance(item, CaseItem):
        return item.key
    return item.stash[BLANK].key if BLANK in item.stash else None


class Selection:
    def __init__(self, config: pytest.Config, suite: Suite, options: Options) -> None:
        self.account: Account | None = None
        self._config = config
        self._suite = suite
        self._options = options
        self._dropped: set[Key | None] = set()
        self._deselected: set[Key | None] = set()
        self._problems: list[str] = []
        self._tests: dict[str, Brief] = {}
        self._nodes: dict[str, str] = {}
        self._whole = [named_path(config, path) for path in options.paths if "::" not in path]
        self._named = {(named_path(config, p), p.partition("::")[2]) for p in options.paths}
        cache = getattr(config, "cache", None)
        rerun = config.getoption("lf", False)
        self._failed_before = set(cache.get(compat.LAST_FAILED, ()) if rerun and cache else ())
        self._last_failed = False
        self._deselectors = [
            text
            for text, given in (
                (f"-k {config.option.keyword}", config.option.keyword),
                (f"-m {config.option.markexpr}", config.option.markexpr),
                ("--deselect", config.option.deselect),
                ("--lf", rerun),
                ("--stepwise", config.getoption("stepwise", False)),
            )
            if given
        ]

    @property
    def filters(self) -> list[str]:
        options = self._options
        paths = [f'"{path}"' for path in options.paths]
        return [
            *self._deselectors,
            *([f"the path argument {some(paths, 2)}"] if paths else []),
            *(f"--agentsuite-agent={name}" for name in options.agents if name != "all"),
            *(["--agentsuite-shard={}/{}".format(*options.shard)] if options.shard else []),
        ]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, CaseItem):
            return
        try:
            if blank := marked_tests.identify(item, self._suite):
                self._admit(blank, item)
        except SuiteError as error:
            self._problems.extend(error.problems)
            longrepr = "\n".join(error.problems)
            report = pytest.CollectReport(item.nodeid, "failed", longrepr, [])
            item.ihook.pytest_collectreport(report=report)

    def _admit(self, blank: Brief, item: pytest.Item) -> None:
        place = f"{blank.file}:{blank.line}"
        first = self._tests.setdefault(blank.case, blank)
        # Overlapping path arguments can bring the very same test twice.
        same_test = self._nodes.setdefault(blank.case, item.nodeid) == item.nodeid
        if other := self._suite.cases_by_id.get(blank.case) if same_test else first:
            raise SuiteError(
                f'{place}: id "{blank.case}" is already used at {other.file}:{other.line}; '
                "give one of them another id"
            )
        if self._suite.is_retired(blank.key):
            raise SuiteError(
                f"{place}: {blank.key} is still in the suite, but is retired at "
                f"{self._suite.config.place('retired')}; remove it from one of them"
            )
        item.stash[BLANK] = blank

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected.update(map(key_of, items))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        shares = self.shares
        kept, dropped = list[pytest.Item](), list[pytest.Item]()
        for item in items:
            (kept if self._wanted(item, shares) else dropped).append(item)
        if dropped:
            items[:] = kept
            self._dropped.update(map(key_of, dropped))
            config.hook.pytest_deselected(items=dropped)
        return (yield)

    @functools.cached_property
    def shares(self) -> dict[Key, int]:
        """Each case's index in the sorted suite, so that no filter or cache changes its shard."""
        if not self._options.shard:
            return {}
        keys = sorted((agent.name, case.id) for _, case, agent in self._suite.pairs())
        return {Key(case, agent): index for index, (agent, case) in enumerate(keys)}

    def _wanted(self, item: pytest.Item, shares: dict[Key, int]) -> bool:
        if BLANK in item.stash and not self._suite.runs_tests:
            return False
        if not self._options.shard:
            return True
        (number, of), key = self._options.shard, key_of(item)
        index = shares[key] if key in shares else zlib.crc32(ascii(key or item.nodeid).encode())
        return index % of == number - 1

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected = set(map(key_of, session.items))
        # If none of the earlier failures is among the items, --lf has left nothing out.
        self._last_failed = bool(self._failed_before) and all(
            item.nodeid in self._failed_before for item in session.items
        )
        filtered = self._last_failed or any(text != "--lf" for text in self._deselectors)
        tests = [item.stash[BLANK] for item in session.items if BLANK in item.stash]
        self.account = account = Account(
            left_out=[],
            uncollected=[],
            tests=[(blank.case, blank.area) for blank in tests],
            problems=self._problems,
            in_turn=0,
        )
        if self._options.concurrency > 1:
            cases = (item for item in session.items if isinstance(item, CaseItem))
            account["in_turn"] = sum(item.needs_its_own_setup for item in cases)
        for key, on_purpose in self._candidates():
            if key in selected:
                continue
            deselected = key in self._deselected
            if on_purpose or key in self._dropped or self._last_failed or (deselected and filtered):
                account["left_out"].append((key.case, key.agent))
            else:
                reason = _DESELECTED if deselected else _IGNORED
                account["uncollected"].append((key.case, key.agent, reason))
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["agentsuite"] = account

    def _candidates(self) -> Iterator[tuple[Key, bool]]:
        """Every case of the suite, and whether a path or an agent option leaves it out."""
        suite = self._suite
        outside = {path: not self._covers(path) for path in suite.files}
        for path, case, agent in suite.pairs():
            key = Key(case.id, agent.name)
            passed_over = outside[path] and self._named.isdisjoint(
                ((path, case.id), (path, str(key)))
            )
            yield key, passed_over or not agent.selected
        yield from ((blank.key, False) for blank in self._tests.values())
        imported = {name.partition("[")[0] for name in self._tests}
        by_parameter = any("[" in name for _, name in self._named)
        for module in suite.modules:
            narrowed = not self._covers(module) or self._last_failed
            for name in dict.fromkeys(marked_tests.declared_ids(module)):
                if name in imported and not by_parameter and not self._last_failed:
                    continue  # All of its parameter sets have been collected.
                if narrowed or (name not in imported and name != marked_tests.ANY_ID):
                    yield Key(f"{name}[*]", TESTS), narrowed or not suite.runs_tests

    def _covers(self, file: Path) -> bool:
        return not self._options.paths or any(file.is_relative_to(top) for top in self._whole)


_NEVER_RAN = "it was selected, and never ran"
_NO_MODULE = "pytest did not collect it: its module was skipped or ignored, or did not load"


def coverage_of(
    suite: Suite, selection: Selection, finished: Container[Key], baseline: Baseline | None
) -> Coverage:
    """Find the cases with no result. Only the ``baseline`` knows uncollected marked tests."""
    # With no account, as when every worker died, nothing is known to be left out on purpose.
    account = selection.account or Account(
        left_out=[], uncollected=[], tests=[], problems=[], in_turn=0
    )
    left_out = {Key(*key) for key in account["left_out"]}
    reasons = {Key(case, agent): why for case, agent, why in account["uncollected"]}

    def expected() -> Iterator[tuple[Key, str, str]]:
        for _, case, agent in suite.pairs():
            key = Key(case.id, agent.name)
            yield key, case.area, reasons.get(key, _NEVER_RAN)
        yield from ((Key(name, TESTS), area, _NEVER_RAN) for name, area in account["tests"])
        for key, entry in baseline.entries.items() if baseline else ():
            if key.agent == TESTS and entry.outcome == "passed":
                if key in reasons or selection.account is None:
                    yield key, entry.area, reasons.get(key, _NEVER_RAN)
                elif Key(f"{key.case.partition('[')[0]}[*]", TESTS) in reasons:
                    yield key, entry.area, _NO_MODULE

    unrun = [
        Unrun(*key, area, reason)
        for key, area, reason in expected()
        if key not in finished and key not in left_out
    ]
    return Coverage(
        sorted(key for key in left_out if key not in finished), selection.filters, unrun
    )
