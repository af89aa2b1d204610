"""``agentsuite fixture from-commit``."""

import pytest
from fixture_support import BUGGY, CORRECT, HIDDEN, LEAN, VISIBLE, case_in, commit, prove

from pytest_agentsuite.cases import Proof
from pytest_agentsuite.cases.bug_fixture.states import make_states
from pytest_agentsuite.cli import main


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
