"""A bug fixture as a case: running an agent on it, and proving that it is valid."""

import contextlib
import functools
import threading
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pytest_agentsuite.cases import Asker, Case, DependsOn, Proof, Repair
from pytest_agentsuite.cases.bug_fixture import FIX_PATCH, HIDDEN_FOLDER, Fixture
from pytest_agentsuite.cases.bug_fixture.detect import detect
from pytest_agentsuite.cases.bug_fixture.patching import patch_between
from pytest_agentsuite.cases.bug_fixture.pull_requests import prove_control
from pytest_agentsuite.cases.bug_fixture.repair import Reference, establish
from pytest_agentsuite.cases.bug_fixture.review import review
from pytest_agentsuite.cases.bug_fixture.staging import ask, staged
from pytest_agentsuite.cases.bug_fixture.states import States, make_states
from pytest_agentsuite.cases.bug_fixture.tree import TooLarge, Tree, changed, fingerprint
from pytest_agentsuite.cases.bug_fixture.work import (
    apply_work,
    read_work,
    without_setup,
)
from pytest_agentsuite.errors import AgentFailure, SuiteError, Unverifiable
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.wording import some

_LEAST_PROOF_SECONDS = 600
"""An agent's timeout may be far shorter than the tests take."""


class BugFixture:
    noun: ClassVar[str] = "fixture"
    checks = ()

    def __init__(self, fixture: Fixture, *, skipped: bool) -> None:
        self.fixture = fixture
        self.skipped = skipped
        self._references: dict[int, Reference] = {}
        self._lock = threading.Lock()

    @property
    def depends_on(self) -> DependsOn:
        given = self.fixture.texts
        return DependsOn(" ".join(a for a in given if "{rootdir}" in a), ("mode", "findings"))

    def run(self, asker: Asker) -> None:
        try:
            states = make_states(self.fixture)
            if asker.fixture_mode.mode == "repair":
                self._repair(asker, states)
            elif asker.fixture_mode.mode == "review":
                review(asker, self.fixture, states)
            else:
                detect(asker, self.fixture, states)
        except SuiteError as error:
            raise Unverifiable(str(error)) from None
        except OSError as error:
            raise Unverifiable(f"{self.fixture.manifest}: cannot be graded: {error}") from None

    def validate(self, case: Case, root: Path, timeout: float) -> Proof:
        """Prove that the bug fails the tests and the fix passes them. Safe in any thread."""
        if self.skipped:
            return Proof()
        fixture = replace(self.fixture, root=root)
        try:
            states = make_states(fixture)
            seconds = max(timeout, fixture.timeout or 0)
            reference = establish(fixture, states, 0, seconds)
            prove_control(fixture, states, reference, seconds)
        except SuiteError as error:
            return Proof(list(error.problems))
        except Unverifiable as error:
            return Proof([str(error)], log=error.detail)
        except OSError as error:
            return Proof([f"{fixture.manifest}: cannot be proved: {error}"])
        return Proof(notes=_notes(fixture, states, reference))

    def _repair(self, asker: Asker, states: States) -> None:
        fixture, seed, buggy = self.fixture, asker.seed, states.buggy
        # First, so that no agent is paid to work on a fixture that cannot be graded.
        reference = self._reference(states, seed)
        with staged(asker, fixture, buggy, fixture.report) as workspace:
            folder = workspace.path
            prepared = _prepared(fixture, folder, buggy)

            def collect() -> Tree:
                work = without_setup(buggy, prepared, _left(workspace, buggy), states.fixed)
                patch = patch_between(buggy, work, workspace.secrets, states.fixed)
                asker.repair = Repair(workspace.hide_path(patch))
                return work

            fix = functools.partial(apply_work, buggy, states.fixed, folder)
            try:
                ask(asker, workspace, fixture.report, fix)
            except (AgentFailure, Unverifiable):
                with contextlib.suppress(AgentFailure, Unverifiable):
                    collect()  # How far it came helps to tell why it did not end.
                raise
            work = collect()
        if asker.fixture_mode.is_oracle:  # As a control, it must not get the proof's own result.
            reference = replace(reference, known={})
        check, log = reference.grade(states, work, seed, asker.timeout)
        asker.repair = asker.repair and asker.repair._replace(verify_log=log)
        asker.record(check)

    def _reference(self, states: States, seed: int) -> Reference:
        """Prove the fixture once per process. Not cached on disk: it depends on the machine."""
        fixture = self.fixture
        seeded = any("{seed}" in text for text in fixture.texts)
        key = seed if seeded else 0
        with self._lock:
            if key not in self._references:
                seconds = max(fixture.timeout or 0, _LEAST_PROOF_SECONDS)
                self._references[key] = establish(fixture, states, seed, seconds)
            return self._references[key]


def _prepared(fixture: Fixture, folder: Path, given: Tree) -> Tree:
    try:
        return read_work(folder, given) if fixture.setup else given
    except TooLarge as error:
        raise Unverifiable(
            f"{fixture.manifest}: after setup, the workspace {error}; build outside it"
        ) from None


def _left(workspace: Workspace, given: Tree) -> Tree:
    try:
        return read_work(workspace.path, given)
    except TooLarge as error:
        raise AgentFailure(f"the workspace {error}") from None
    except OSError as error:
        raise AgentFailure(f"the workspace cannot be read: {error}") from None


def _notes(fixture: Fixture, states: States, reference: Reference) -> list[str]:
    """The ways in which an agent could pass a valid fixture without repairing it."""
    notes, guard = [], reference.guard(states)
    unmet = reference.unmet(reference.known[fingerprint(guard.for_grading(states.buggy))])
    if not reference.required:
        notes.append(
            f"{fixture.manifest}: verify does not run pytest, so its exit code alone decides, "
            "and a program that exits early with 0 would pass"
        )
    elif not reference.fixed.witnessed and fixture.junit:
        notes.append(f"{fixture.manifest}: its JUnit report decides, which a program could forge")
    elif not reference.fixed.witnessed:
        notes.append(
            f"{fixture.manifest}: verify does not run pytest, so what unittest prints decides, "
            "and a program could print the same"
        )
    elif not unmet:
        notes.append(
            f"{fixture.manifest}: no test of pytest's shows the bug, so the exit code decides, "
            "and a program that exits early with 0 would pass"
        )
    elif not any(guard.protects(test.partition("::")[0]) for test in unmet):
        notes.append(
            f"{fixture.manifest}: only {some(unmet, 2)} shows the bug, and an agent can edit it; "
            f"add a test under {HIDDEN_FOLDER}/"
        )
    if given := [name for name in changed(states.buggy, states.fixed) if guard.protects(name)]:
        notes.append(
            f"{fixture.name(FIX_PATCH)}: grading takes {some(given)} from the fixed state, "
            "whatever the agent does there"
        )
    return notes
