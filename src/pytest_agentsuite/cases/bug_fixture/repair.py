"""``mode: repair``: which of an agent's changes count, and grading them with ``verify``."""

import contextlib
import functools
import os
import posixpath
import re
import site
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder

from pytest_agentsuite.cases.bug_fixture import FIX_PATCH, Fixture
from pytest_agentsuite.cases.bug_fixture.environments import built
from pytest_agentsuite.cases.bug_fixture.outcomes import by_any_name, first_of
from pytest_agentsuite.cases.bug_fixture.preparing import SetupFailed
from pytest_agentsuite.cases.bug_fixture.states import States
from pytest_agentsuite.cases.bug_fixture.tree import Tree, changed, fingerprint, overlay, parents
from pytest_agentsuite.cases.bug_fixture.verify import PLUGIN, Verified, verify
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.system.workspace import Escape
from pytest_agentsuite.wording import count, some

# Until 3.12, the standard library looks for Jython's package "org" as pytest starts.
_RESERVED = ("pytest", "_pytest", "pluggy", PLUGIN, "org")
_CONFIGURATION = re.compile(
    r"(^|/)((conftest|sitecustomize|usercustomize)([./]|$)|[^/]*\.(dist|egg)-info(/|$)"
    r"|(\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg|[^/]*\.(pth|pyc|egg-link))$)",
    re.I,
).search
_TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*\.py|tests\.py|[^/]*(_test|_spec|\.test|\.spec)\.\w+)$", re.I
).search
_IN_TEST_FOLDER = re.compile(
    r"^(testing/|spec/|test\.py$)|(^|/)(tests?|testdata|__(tests|mocks|snapshots)__)/"
    r"|(^|/)(tests?|test-[^/]*|[^/]*-(test|spec))\.[cm]?[jt]sx?$|\.snap(shot)?$",
    re.I,
).search
_RUNNER_FILE = re.compile(
    r"(^|/)((gnu)?makefile|justfile|noxfile\.py|setup\.py|package(-lock)?\.json|\.npmrc"
    r"|npm-shrinkwrap\.json|yarn\.lock|\.yarnrc(\.yml)?|pnpm-(lock|workspace)\.yaml|\.pnpmfile\.cjs"
    r"|(jest|vite|vitest|ava|babel|karma|playwright)\.conf(ig)?(\.\w+)+"
    r"|(jest|vitest|mocha)[.-](setup|workspace|projects)[\w.-]*|setup[.-]?(tests?|jest|vitest)\.\w+"
    r"|\.(mocha|babel|tap|nyc|c8|swc)rc(\.\w+)?|node_modules(/.*)?)$",
    re.I,
).search


def is_test(name: str) -> bool:
    return bool(_TEST_FILE(name) or _IN_TEST_FOLDER(name) or name.endswith("conftest.py"))


class Guard:
    """Knows the files that do the grading, which are taken from the fixed state."""

    def __init__(self, states: States, fixture: Fixture, fixed: Verified) -> None:
        """``fixed`` is the run on the fixed state, which shows where tests and modules are."""
        self._states = states
        self._repaired = set(changed(states.buggy, states.fixed))
        named = _named_files([word for one in (fixture.verify, *fixture.setup) for word in one])
        self._named = (named | fixed.files) & states.graded.keys()
        self._installed, self._packages = fixed.installed, _packages(fixture)
        self._modules = {
            name.removesuffix(".py")
            for name in (self._named - self._repaired) | states.hidden
            if name.endswith(".py")
        }
        beside = {posixpath.dirname(name) for name in self._named | states.hidden}
        self._import_roots = {"", "src/"} | {
            f"{folder}/" for folder in beside if f"{folder}/__init__.py" not in states.graded
        }
        names = states.graded | states.buggy
        self._known = {*names, *(parent for name in names for parent in parents(name))}

    def for_grading(self, work: Tree) -> Tree:
        ours = {name: file for name, file in self._states.graded.items() if self.protects(name)}
        return overlay({name: file for name, file in work.items() if not self.protects(name)}, ours)

    def protects(self, name: str) -> bool:
        if name in self._states.hidden or _CONFIGURATION(name) or _TEST_FILE(name):
            return True
        # Names can mislead, as django/test/ does. A file that the known fix changes is no test.
        if name in self._repaired:
            return False
        if name in self._named or _IN_TEST_FOLDER(name) or _RUNNER_FILE(name):
            return True
        return name not in self._known and self._shadows(name)

    def _shadows(self, name: str) -> bool:
        """Whether a new file would be imported in place of a protected or an installed module."""
        for path in (name, *parents(name)):
            if path in self._known:
                break
            folder, _, last = path.rpartition("/")
            module, _, suffix = last.partition(".")
            folder += "/" if folder else ""
            importable = not suffix or last.endswith((".py", ".so", ".pyd"))
            if importable and (
                folder + module in self._modules
                or (folder in self._import_roots and self._is_installed(module))
            ):
                return True
        return False

    def _is_installed(self, module: str) -> bool:
        return module in self._installed or _is_ours(module, self._packages)


def _named_files(verify: Sequence[str]) -> set[str]:
    """The files that a command may mean, also within ``sh -c`` or after ``-m``."""
    words = [*verify, *(word for argument in verify for word in re.split(r"[\s;&|=]+", argument))]
    paths = {
        posixpath.normpath(word.removeprefix("{workspace}/").partition("::")[0]) for word in words
    }
    return paths | {f"{path.replace('.', '/')}.py" for path in paths}


def _packages(fixture: Fixture) -> tuple[str, ...]:
    """The folders of our own packages, if ``verify`` sees them."""
    return () if fixture.environment else (*site.getsitepackages(), site.getusersitepackages())


@functools.cache
def _is_ours(module: str, packages: tuple[str, ...]) -> bool:
    if module in _RESERVED or module in sys.stdlib_module_names:
        return True
    folders = [os.path.dirname(os.__file__), *packages]
    return bool(module) and PathFinder.find_spec(module, folders) is not None


_WORDS = {"failed": "failed", "skipped": "was skipped", "xfailed": "was excused", "": "did not run"}
_MOST_LISTED = 20
_SLOWDOWN = 10
"""A run always gets this many times as long as the fixed state took."""
_LEAST_HANG_SECONDS = 60


@dataclass
class Reference:
    """The proof that a fixture is valid, and the results that a repair must match."""

    fixture: Fixture
    fixed: Verified
    required: list[str]
    """The tests that must be seen to pass. With none, the exit code decides."""
    known: dict[bytes, Verified]
    """The runs on the two states, by their trees: most failed repairs changed nothing."""

    def guard(self, states: States) -> Guard:
        return Guard(states, self.fixture, self.fixed)

    def grade(
        self, states: States, work: Tree, seed: int, seconds: float
    ) -> tuple[CheckResult, str]:
        """The verdict on an agent's files, and the log behind it."""
        guard = self.guard(states)
        tree, seconds = guard.for_grading(work), max(seconds, _SLOWDOWN * self.fixed.seconds)
        try:
            seen = self.known.get(fingerprint(tree)) or self._run(states, tree, seed, seconds)
        except Escape as error:
            return CheckResult("verify", "failed", str(error)), ""
        except AgentFailure as error:
            return CheckResult("verify", "failed", str(error), detail=error.detail), error.detail
        check = self.judge(seen)
        undone = [name for name in changed(states.buggy, work) if guard.protects(name)]
        if undone and check.outcome != "passed":
            check.detail = f"put back before grading: {some(undone)}\n{check.detail}".strip()
        return check, seen.output

    def _run(self, states: States, tree: Tree, seed: int, seconds: float) -> Verified:
        """Raises `AgentFailure` if the agent's work keeps ``verify`` from starting.

        A run that does not get as far as the tests may be the fault of the network or the machine.
        It is the agent's only if the fixed state still works, and its work then fails again.
        """
        fixture, added = self.fixture, tree.keys() - states.graded.keys() - states.buggy.keys()
        with contextlib.suppress(Unverifiable):
            seen = verify(fixture, tree, seed, seconds, added)
            if seen.cut_short or not self._no_report(seen):
                return seen
        fixed = _verify_state(fixture, states.graded, "fixed", seed, seconds)
        if problem := self._no_report(fixed):
            raise Unverifiable(
                f"{fixture.manifest}: verify no longer works on the fixed state ({problem}); "
                "check what it needs, and run again",
                fixed.output,
            )
        try:
            return verify(fixture, tree, seed, seconds, added)
        except SetupFailed as error:
            raise AgentFailure(str(error), error.detail) from None
        except Unverifiable as error:
            raise AgentFailure(str(error).partition(";")[0]) from None

    def _no_report(self, seen: Verified) -> str:
        """Why the run says nothing about the tests, if it does not."""
        if self.fixed.witnessed and not seen.witnessed:
            return f"the command {seen.ending}, and pytest gave no report of its tests"
        if seen.no_junit:
            return f"the command {seen.ending}, and {seen.no_junit}"
        return f"the command {seen.ending}" if seen.cut_short else ""

    def unmet(self, seen: Verified) -> list[str]:
        """The required tests that did less well than on the fixed state."""
        return [
            name
            for name in self.required
            if self._outcome(seen, name) not in ("passed", self.fixed.tests[name].outcome)
        ]

    def _new_failures(self, seen: Verified) -> list[str]:
        """Failed tests that the exit code does not tell of, as some runners always exit with 0."""
        unsure = seen.succeeded and (self.fixture.junit or not seen.witnessed)
        tests = seen.tests.items() if unsure else ()
        known = {name for name, ended in self.fixed.tests.items() if ended.outcome == "failed"}
        return sorted(n for n, ended in tests if ended.outcome == "failed" and n not in known)

    def _outcome(self, seen: Verified, name: str) -> str:
        ended = seen.tests.get(name)
        # An unsigned report cannot stand in for a signed one.
        return ended.outcome if ended and ended.signed >= self.fixed.tests[name].signed else ""

    def judge(self, seen: Verified) -> CheckResult:
        def failed(message: str, detail: str = seen.output) -> CheckResult:
            return CheckResult("verify", "failed", message, detail=detail)

        if problem := self._no_report(seen):
            return failed(problem)
        if altered := sorted(seen.altered - self.fixed.altered):
            return failed(f"the program tampered with the test runner: {some(altered, 3)}", "")
        outcomes = {name: self._outcome(seen, name) for name in self.required}
        if bad := self.unmet(seen):
            # Those that ran come first: under -x they are why the others did not.
            bad.sort(key=lambda name: not outcomes[name])
            more = f" (and {len(bad) - 1} more of {len(outcomes)})" if bad[1:] else ""
            message = f"{bad[0]} {_WORDS[outcomes[bad[0]]]}{more}"
            return failed(message, _failures(seen) or seen.output)
        # A new test that passes under the same name must not stand in for a required one.
        for name in sorted(seen.tests.keys() - self.fixed.tests.keys()):
            if first_of(name) in outcomes and (outcome := seen.tests[name].outcome) != "passed":
                return failed(f"{name} {_WORDS[outcome]}", _failures(seen) or seen.output)
        if not self.fixture.must_pass and (others := self._new_failures(seen)):
            return failed(f"{others[0]} failed", _failures(seen) or seen.output)
        if not seen.succeeded and not self.fixture.must_pass:
            return failed(f"the command {seen.ending}", _failures(seen) or seen.output)
        shown = (
            f"{count(len(outcomes), 'test')} passed" if outcomes else "the command exited with 0"
        )
        return CheckResult("verify", "passed", shown)


def establish(fixture: Fixture, states: States, seed: int, seconds: float) -> Reference:
    """Raises `Unverifiable` unless ``verify`` passes when fixed and fails when buggy."""
    where = fixture.manifest
    if fixture.environment:
        built(fixture.environment)  # Its errors have a place of their own.
    fixed = _verify_state(fixture, states.graded, "fixed", seed, seconds)
    known = {fingerprint(states.graded): fixed}
    reference = Reference(fixture, fixed, _required(fixture, fixed), known)
    tree = reference.guard(states).for_grading(states.buggy)
    if tree == states.graded:
        raise Unverifiable(
            f"{fixture.name(FIX_PATCH)}: changes only tests, their configuration or hidden files, "
            "so that verify passes before the fix; put the bug in the program"
        )
    # The bug may be a hang. We now know how long the tests take, so we can stop sooner.
    seconds = min(seconds, max(_LEAST_HANG_SECONDS, _SLOWDOWN * fixed.seconds))
    buggy = known[fingerprint(tree)] = _verify_state(fixture, tree, "buggy", seed, seconds)
    by_name = fixture.must_pass or fixture.junit
    if reference.judge(buggy).outcome == "passed" or (buggy.succeeded and not by_name):
        raise Unverifiable(
            f"{where}: verify passes on the buggy state, before the fix; "
            "add a test that shows the bug"
        )
    return reference


def _verify_state(fixture: Fixture, tree: Tree, name: str, seed: int, seconds: float) -> Verified:
    try:
        return verify(fixture, tree, seed, seconds)
    except SetupFailed as error:
        problem = f"on the {name} state, {error}; correct it, or install what it needs"
        raise Unverifiable(f"{fixture.manifest}: {problem}", error.detail) from None
    except (Unverifiable, Escape) as error:
        which = "" if name == "fixed" else f", on the {name} state"
        raise Unverifiable(f"{fixture.manifest}: verify{which}: {error}") from None


def _required(fixture: Fixture, fixed: Verified) -> list[str]:
    def invalid(problem: str, remedy: str) -> Unverifiable:
        detail = _failures(fixed) or fixed.output
        return Unverifiable(f"{fixture.manifest}: {problem}; {remedy}", detail)

    if fixed.cut_short:
        raise invalid(
            f"verify fails on the fixed state (it {fixed.ending})",
            "raise the fixture's timeout, or run fewer tests",
        )
    if not fixed.witnessed and f"No module named '{PLUGIN}'" in fixed.output:
        raise invalid("verify hides PYTHONPATH from pytest", "set it under env, and drop -I or -E")
    if fixture.environment and fixed.by_our_pytest:
        raise invalid("verify runs a pytest from outside its environment", "add pytest to install")
    if fixed.no_junit:
        raise invalid(
            f"verify {fixed.ending} on the fixed state, and {fixed.no_junit}",
            "have it write JUnit XML there, or correct junit",
        )
    if not fixture.must_pass or not fixed.tests:
        if not fixed.succeeded:
            failing = sorted(name for name, end in fixed.tests.items() if end.outcome == "failed")
            why = f"{some(failing, 1)} failed" if failing else f"it {fixed.ending}"
            raise invalid(
                f"verify fails on the fixed state ({why})",
                f"correct {FIX_PATCH} or the tests, or install what they need",
            )
        passed = sorted(name for name, end in fixed.tests.items() if end.outcome == "passed")
        if not passed and (fixed.witnessed or fixture.must_pass or fixture.junit):
            raise invalid(
                "no test is seen to pass on the fixed state",
                "have verify run pytest or unittest -v, or write junit, on tests not skipped",
            )
        return passed
    named = by_any_name(fixed.tests)
    if unknown := [name for name in fixture.must_pass if name not in named]:
        raise invalid(
            f"must_pass names {some(unknown, 2)}, which verify did not run on the fixed state",
            "check the names, and install what the tests need",
        )
    required = sorted({test for name in fixture.must_pass for test in named[name]})
    if bad := [t for t in required if fixed.tests[t].outcome not in ("passed", "xfailed")]:
        raise invalid(
            f"verify fails on the fixed state ({some(bad, 1)} did not pass)",
            f"correct {FIX_PATCH} or must_pass, or install what the tests need",
        )
    return required


def _failures(seen: Verified) -> str:
    """The failed tests in a fixed order, as pytest's may be random."""
    failures = [
        f"{name}: {ended.message}"
        for name, ended in sorted(seen.tests.items())
        if ended.outcome == "failed" and ended.message
    ]
    return "\n".join(failures[:_MOST_LISTED])
