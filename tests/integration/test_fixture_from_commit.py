"""``agentsuite fixture from-commit``."""

import json
import subprocess

import needs
import pytest
from fixture_support import (
    BUGGY,
    CORRECT,
    HIDDEN,
    LEAN,
    VISIBLE,
    case_in,
    commit,
    git,
    play,
    prove,
    write,
)

from pytest_agentsuite.cases import Proof
from pytest_agentsuite.cases.bug_fixture.states import make_states
from pytest_agentsuite.cli import main
from pytest_agentsuite.importers.fixtures import python


@pytest.fixture
def commits(tmp_path, monkeypatch):
    for name, value in (LEAN | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    shop = tmp_path / "shop"
    fix = {"src/calc.py": CORRECT, "logo é.png": b"\0\xff", "tests/test_calc.py": VISIBLE + HIDDEN}
    return {
        "first": commit(shop, {"src/calc.py": BUGGY, "tests/test_calc.py": VISIBLE}),
        "fix": commit(shop, fix, "Sums were wrong\n\nSigned-off-by: A <a@example.com>"),
        "untested": commit(shop, {"README": "x"}),
        "tests only": commit(shop, {"tests/test_more.py": ""}),
        "other language": commit(shop, {"a.go": "x", "a_test.go": "x"}),
        "unknown": "nonsense",
    }


@pytest.mark.parametrize("by", ["path", "URL"])
def test_a_fix_becomes_a_valid_fixture_with_hidden_tests(tmp_path, commits, capsys, by):
    repo = "shop" if by == "path" else (tmp_path / "shop").as_uri()
    command = ["fixture", "from-commit", repo, commits["fix"][:9]]
    assert main(command) == 0
    folder = tmp_path / "fixtures" / f"shop-{commits['fix'][:7]}"
    case = case_in(folder)
    assert (case.area, case.input) == ("shop", "Sums were wrong")
    assert (folder / "repo").exists() == (by == "path")
    states = make_states(case.kind.fixture)
    assert {name: file.data.decode() for name, file in states.buggy.items()} == {
        "src/calc.py": BUGGY,
        "tests/test_calc.py": VISIBLE,
    }
    assert states.fixed["logo é.png"].data == b"\0\xff"
    assert states.fixed["tests/test_calc.py"].data == VISIBLE.encode()
    assert prove(case, tmp_path) == Proof()

    assert main(command) == 4
    assert "exists; remove it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("which", "problem"),
    [
        ("first", "has no parent"),
        ("untested", "adds or changes no test"),
        ("tests only", "changes nothing but tests"),
        ("other language", "give the command with --verify"),
        ("unknown", "shop at nonsense: cannot be read"),
    ],
)
def test_a_commit_that_makes_no_fixture_is_refused(tmp_path, commits, capsys, which, problem):
    assert main(["fixture", "from-commit", "shop", commits[which]]) == 4
    assert problem in capsys.readouterr().err
    assert not (tmp_path / "fixtures").exists()


def test_the_help_has_an_example(capsys):
    with pytest.raises(SystemExit):
        main(["fixture", "from-commit", "--help"])
    assert "example:\n  agentsuite fixture from-commit " in capsys.readouterr().out


def test_a_range_gives_a_fixture_of_each_fix_and_a_reason_for_the_rest(tmp_path, commits, capsys):
    last = commit(tmp_path / "shop", {"CHANGES.rst": "x", "tests/test_more.py": "#"})
    command = ["fixture", "from-commit", "shop", f"{commits['first']}..{last}", commits["first"]]
    assert main(command) == 0
    assert [path.name for path in tmp_path.glob("fixtures/*")] == [f"shop-{commits['fix'][:7]}"]
    said = capsys.readouterr().out
    assert f"passed over {commits['untested'][:7]}: adds or changes no test\n" in said
    assert f"passed over {last[:7]}: changes only tests, documents and settings\n" in said
    assert "wrote 1 fixture from 6 commits" in said

    assert main(command) == 4
    assert "6 commits, and no new fixture" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("more", "problem"), [(["nonsense"], "cannot be read"), (["HEAD", "--id=a"], "for one commit")]
)
def test_a_bad_request_for_several_writes_nothing(tmp_path, commits, capsys, more, problem):
    assert main(["fixture", "from-commit", "shop", commits["fix"], *more]) == 4
    assert problem in capsys.readouterr().err
    assert not (tmp_path / "fixtures").exists()


def made(tmp_path, *options):
    assert main(["fixture", "from-commit", "shop", "HEAD", "--id=it", *options]) == 0
    return case_in(tmp_path / "fixtures/it")


@pytest.mark.parametrize("wanted", [True, False])
def test_the_version_comes_from_the_last_tag(tmp_path, commits, wanted):
    commit(tmp_path / "shop", {"setup.py": "setup(name='calc', setup_requires=['setuptools_scm'])"})
    git(tmp_path / "shop", "tag", "v1.4.2")
    commit(tmp_path / "shop", {"src/calc.py": BUGGY, "tests/data/sums.csv": "1,2"})
    fixture = made(tmp_path, "--python=3.12" if wanted else "--no-environment").kind.fixture
    assert fixture.verify[-1] == "tests"
    assert (bool(fixture.environment), bool(fixture.setup)) == (wanted, wanted)
    assert fixture.env.get("SETUPTOOLS_SCM_PRETEND_VERSION") == ("1.4.2" if wanted else None)


def test_a_submodule_that_the_tests_read_is_fetched(tmp_path, commits):
    shop, samples = tmp_path / "shop", tmp_path / "samples"
    commit(samples, {"sum": "3"})
    git(shop, "-c", "protocol.file.allow=always", "submodule", "add", samples.as_uri(), "samples")
    commit(shop, {"src/calc.py": BUGGY})
    commit(samples, {"sum": "a later change"})
    test = HIDDEN.replace("3", "int(open('samples/sum').read())")
    commit(shop, {"src/calc.py": CORRECT, "tests/test_sum.py": test})
    assert prove(made(tmp_path), tmp_path) == Proof()


@pytest.mark.parametrize(
    ("script", "test", "junit"),
    [
        ("eslint . && node --test", "require('node:test')('adds', check)", True),
        ("npm run lint && node test.js", "check()", False),
    ],
    ids=["node --test", "its own script"],
)
def test_a_fix_in_javascript_is_graded(tmp_path, commits, script, test, junit):
    needs.program("npm")
    package = {"scripts": {"test": script, "lint": "exit 1"}}
    fixed = "module.exports = (a, b) => a + b"
    commit(
        tmp_path / "shop", {"package.json": json.dumps(package), "add.js": fixed.replace("+", "-")}
    )
    check = "const check = () => require('assert').equal(require('./add')(1, 2), 3)"
    commit(tmp_path / "shop", {"add.js": fixed, "test.js": f"{check};\n{test}"})
    case = made(tmp_path)
    assert bool(case.kind.fixture.junit) == junit
    assert play(case, lambda workspace: write(workspace, {"add.js": fixed})).outcome == "passed"
    cheat = {"package.json": '{"scripts": {"test": "true"}}', "test.js": "", "a.js": ""}
    assert play(case, lambda workspace: write(workspace, cheat)).outcome == "failed"


def test_a_formatter_does_not_hide_that_the_tests_crashed(tmp_path, commits):
    needs.program("npm")
    package = {"scripts": {"test": "node test.js | awk '/not ok/ { exit 1 }'"}}
    commit(tmp_path / "shop", {"package.json": json.dumps(package), "a.js": "exports.a = 1"})
    test = "console.log(require('./a').a === 2 ? 'ok' : 'not ok')"
    commit(tmp_path / "shop", {"a.js": "exports.a = 2", "test.js": test})
    assert play(made(tmp_path), lambda work: write(work, {"a.js": "(("})).outcome == "failed"


def javascript_fix(tmp_path):
    package = {"name": "@a/shop", "version": "1.9.0", "devDependencies": {"mocha": "1"}}
    commit(tmp_path / "shop", {"package.json": json.dumps(package), "a.js": "1"})
    commit(tmp_path / "shop", {"a.js": "2", "test.js": ""})


def test_a_later_release_among_the_packages_gives_way_to_the_workspace(tmp_path, commits):
    needs.program("node")
    javascript_fix(tmp_path)
    shop, versions = tmp_path / "shop", ("1.8.0", "1.9.0", "1.10.0")
    copies = [shop / f"node_modules/{version}/node_modules/@a/shop" for version in versions]
    for version, copy in zip(versions, copies, strict=True):
        write(copy, {"package.json": json.dumps({"version": version})})
    subprocess.run(made(tmp_path).kind.fixture.setup[1], cwd=shop, check=True)
    assert [copy.resolve() for copy in copies] == [*copies[:2], shop]


def test_without_the_extra_a_given_command_needs_no_download(tmp_path, commits, monkeypatch):
    monkeypatch.setattr(python, "missing_extra", lambda: "no extra")
    javascript_fix(tmp_path)
    assert made(tmp_path, "--verify=node test.js").kind.fixture.setup == ()


def test_a_relative_python_is_found_from_the_fixture(tmp_path, commits):
    commit(tmp_path / "shop", {"src/calc.py": BUGGY, "tests/test_b.py": ""})
    fixture = made(tmp_path, "--python=venv/bin/python").kind.fixture
    assert fixture.environment.python == str(tmp_path / "venv/bin/python")


def test_a_commit_that_cannot_be_written_does_not_end_a_range(tmp_path, commits, capsys):
    shop = tmp_path / "shop"
    (shop / "link").symlink_to("/")
    commit(shop, {"history.py": "1", "tests/test_b.py": "1"})
    (shop / "link").unlink()
    commit(shop, {"README": "y"})
    commit(shop, {"history.py": "2", "tests/test_b.py": "2"})
    assert main(["fixture", "from-commit", "shop", "HEAD~3..HEAD"]) == 0
    assert "wrote 1 fixture from 3 commits" in capsys.readouterr().out
