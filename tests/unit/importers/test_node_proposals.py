"""The commands that are proposed for a JavaScript project."""

import json
import shlex
from datetime import date

import pytest

from pytest_agentsuite.cases.bug_fixture.tree import File
from pytest_agentsuite.importers.fixtures import node
from pytest_agentsuite.importers.fixtures.proposal import Snapshot, Wishes

MOCHA = "--reporter=xunit --reporter-options=output=agentsuite-junit.xml"


def tree(package, files=()):
    texts = {"package.json": json.dumps(package)} | dict(files)
    return {name: File(text.encode()) for name, text in texts.items()}


def propose(script, files=(), tests=("test/a.js", "test/support/b.js"), **scripts):
    package = {"scripts": {"test": script, **scripts}, "devDependencies": {"tap": "^16"}}
    return node.propose(Snapshot(tree(package, files), date(2020, 1, 2), tests), (), Wishes())


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("mocha -r setup -R dot --bail test/", f"npx --no -- mocha -r setup {MOCHA} test/a.js"),
        ("nyc --reporter=text _mocha -- 'test/**' | cat", f"npx --no -- mocha {MOCHA} test/a.js"),
        ("xo && yarn unit && npm run test:types", f"npx --no -- mocha {MOCHA} test/a.js"),
        ("run-s lint un*", f"npx --no -- mocha {MOCHA} test/a.js"),
        ("mocha build/test", f"npx --no -- mocha {MOCHA} build/test"),
        ("tap --100 test/*.js", "npx --no -- tap --no-coverage test/a.js"),
        ("standard && node test/run.js && tsc", "npm exec --no --call 'node test/run.js'"),
    ],
)
def test_the_script_comes_down_to_its_runner(script, command):
    assert (
        shlex.join(propose(script, unit="mocha", lint="a", **{"test:types": "b"}).verify) == command
    )


@pytest.mark.parametrize("script", ["jest --coverage", "vitest run", "c8 node --test", "mocha"])
def test_runners_that_can_write_junit_do(script):
    proposal = propose(script)
    assert proposal.junit == node.REPORT
    assert node.REPORT in " ".join([*proposal.verify, *proposal.env.values()])
    assert proposal.verify[-1] == "test/a.js"
    assert not {"--coverage", "run", "c8"} & set(proposal.verify)


def test_the_call_that_runs_the_changed_tests_is_taken_with_its_variables_and_its_build():
    scripts = {"pretest": "eslint . && run-p build:*", "build:browser": "babel src"}
    proposal = propose("TZ=A mocha other && cross-env TZ=B mocha", **scripts)
    assert proposal.env == {"TZ": "B"}
    assert [command[-1] for command in proposal.setup[1:]] == ["babel src"]


@pytest.mark.parametrize(
    ("files", "word"),
    [
        ({}, "--before=2020-01-02T23:59:59Z"),
        ({"package-lock.json": '{"lockfileVersion": 1}'}, "--legacy-peer-deps"),
        ({"yarn.lock": ""}, "yarn@1"),
        ({"yarn.lock": "__metadata:"}, "--mode=skip-build"),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8"),
    ],
)
def test_packages_come_from_the_lock_file_or_else_from_the_day(files, word):
    (install,) = propose("mocha", files).setup
    first, *_, last = install[-1].split(" ||\n")
    assert word in first.split()
    assert ("--before" in first, "--before" in last) == (not files, False)


def test_a_package_of_a_workspace_is_tested_in_its_folder_and_installed_at_the_top():
    inner = {"a/package.json": '{"scripts": {"test": "mocha"}}'}
    proposal = propose("lerna run test", inner, ["a/test/b.js"])
    assert proposal.verify[-1] == f"cd a/ && npx --no -- mocha {MOCHA} test/b.js"
    assert (proposal.junit, proposal.setup[0][-1][:4]) == (f"a/{node.REPORT}", "npm ")


@pytest.mark.parametrize(("key", "hidden"), [("devDependencies", True), ("dependencies", False)])
def test_packages_that_only_the_tests_need_go_with_the_tests(key, hidden):
    found = node.for_tests_only(tree({}), tree({key: {"a": "1"}}), ["package.json", "a.js"])
    assert found == ["package.json"] * hidden


def test_a_file_with_a_helpers_name_is_run_if_it_holds_tests():
    files = {"test/types.js": "describe('types', run)", "test/common.js": "exports.a = 1"}
    assert propose("mocha", files, [*files, "test/a.js"]).verify[-2:] == [
        "test/types.js",
        "test/a.js",
    ]


def test_changed_tests_that_are_not_run_are_named():
    proposal = propose("mocha test/ && mocha spec/", tests=["test/a.js", "spec/b.js"])
    assert proposal.notes == ["verify leaves out spec/b.js; add any that test the fix"]


@pytest.mark.parametrize("pattern", ["'my tests/**/*.js'", '"spec/**/*.js"', "spec/*.js"])
def test_a_pattern_keeps_its_quotes(pattern):
    assert propose(f"mocha {pattern}").verify[-1].endswith(f"{MOCHA} {pattern}")


def test_a_build_that_the_package_manager_starts_is_kept():
    proposal = propose("yarn tsc --noEmit && A=1 yarn -s babel src && mocha")
    assert [command[-1] for command in proposal.setup[1:]] == ["A=1 babel src"]


def test_a_file_is_not_taken_for_an_option():
    assert propose("mocha", tests=["-a.test.js"]).verify[-1] == "./-a.test.js"
