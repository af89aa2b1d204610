"""Which findings count, and that nothing tells the two states apart."""

import pytest
from fixture_support import BUGGY, CORRECT, case_in, diff, git, play, write_fixture

from pytest_agentsuite.cases.bug_fixture.places import Patched
from pytest_agentsuite.cases.bug_fixture.tree import File
from pytest_agentsuite.errors import AgentFailure

FIXED = "".join(f"line {number}\n" for number in range(1, 31))
# The bug is lines 11 and 12, and moves all that follows down by two.
SHIFTED = FIXED.replace("line 11\n", "bad\nbad\nline 11\n")


def at(line, message="risky", file="calc.py"):
    return {"file": file, "line": line, "message": message}


@pytest.fixture
def case(tmp_path):
    files = {
        "repo/calc.py": FIXED,
        "bug.patch": diff(FIXED, SHIFTED),
        "fix.patch": diff(SHIFTED, FIXED),
    }
    return case_in(write_fixture(tmp_path / "f", files))


def scanner(buggy, fixed):
    def scan(workspace):
        answer = buggy if "bad" in (workspace / "calc.py").read_text() else fixed
        if isinstance(answer, Exception):
            raise answer
        return answer

    return scan


NEW, NEAR = {"only_new": True}, {"within_lines": 2}


@pytest.mark.parametrize(
    ("rule", "buggy", "fixed", "outcome", "lines", "false_positive"),
    [
        ({}, [at(1)], [], "passed", [1], False),
        ({}, [], [], "failed", [], False),
        ({}, [at(1)], [at(1)], "failed", [1], True),
        ({}, [], [at(1)], "failed", [], True),
        (NEW, [at(22, "as on line 20")], [at(20, "as on line 18")], "failed", [], None),
        (NEW, [at(22), at(11), at(3)], [at(3), at(20)], "passed", [11], None),
        (NEW, [at(11)], [at(25)], "failed", [], None),
        (NEW, [at(3, "other")], [at(3)], "failed", [], None),
        (NEW, [at(11), at(12, "other")], [at(10, "a third")], "failed", [], None),
        (NEW, [at(11) | {"rule": "S1"}], [at(10) | {"rule": "S2"}], "passed", [11], None),
        (NEW, [at(3) | {"rule": "S1"}], [at(3) | {"rule": "S2"}], "failed", [], None),
        (NEW, [at(3, file="/copy1/calc.py")], [at(3, file="/copy2/calc.py")], "failed", [], None),
        (NEAR, [at(11, file="/app/calc.py")], [], "passed", [11], False),
        (NEW, [at(None, file=None)], [at(None, file=None)], "failed", [], None),
        (NEAR, [at(8), at(9), at(14), at(15)], [at(7), at(14)], "passed", [9, 14], False),
        (NEAR, [at(11, file="./calc.py")], [at(13)], "failed", [11], True),
        (NEAR, [at(None), at(11, file="other.py"), at(11, file=None)], [], "failed", [], False),
        (NEW | NEAR, [at(13), at(29, "other")], [at(11)], "failed", [], None),
        (NEW | NEAR, [at(12), at(22)], [at(20)], "passed", [12], None),
    ],
)
def test_the_rules(case, rule, buggy, fixed, outcome, lines, false_positive):
    attempt = play(case, scanner(buggy, fixed), mode="detect", **rule)
    assert [finding["line"] for finding in attempt.findings] == lines
    assert attempt.outcome == outcome
    assert (attempt.detected, attempt.false_positive) == (bool(lines), false_positive)


@pytest.mark.parametrize(
    ("rule", "buggy", "fixed", "located"),
    [
        ({}, [at(1), at(15)], [], True),
        ({}, [at(7), at(16), at(None), at(11, file="other.py")], [], False),
        ({"within_lines": 4}, [at(16)], [], True),
        (NEW, [at(13), at(1)], [at(11)], False),
    ],
)
def test_a_finding_that_counts_locates_the_bug_within_three_lines(
    case, rule, buggy, fixed, located
):
    attempt = play(case, scanner(buggy, fixed), mode="detect", **rule)
    assert (attempt.detected, attempt.located) == (True, located)


def test_a_finding_on_the_changelog_is_not_at_the_bug(tmp_path):
    files = {"fix.patch": diff(BUGGY, CORRECT) + diff("", "Fixed sums\n", "CHANGES.md")}
    case = case_in(write_fixture(tmp_path / "f", files))

    def bot(workspace):
        return [] if (workspace / "CHANGES.md").exists() else [at(1, file="CHANGES.md")]

    anywhere, close = play(case, bot, mode="detect"), play(case, bot, mode="detect", **NEAR)
    assert (anywhere.outcome, anywhere.located) == ("passed", False)
    assert (close.outcome, close.detected, close.located) == ("failed", False, False)


def test_a_standing_finding_follows_a_renamed_file():
    patched = Patched({"old.py": File(SHIFTED.encode())}, {"new.py": File(FIXED.encode())})
    found = [at(11, file="old.py"), at(22, file="old.py")]
    assert patched.only_old(found, [at(20, file="new.py")]) == found[:1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("state", ["buggy", "fixed"])
def test_a_crash_or_an_unknown_is_never_a_pass(case, state, seed):
    def attempt(answer):
        answers = {"buggy": [at(11)], "fixed": [], state: answer}
        return play(case, scanner(**answers), mode="detect", seed=seed)

    crashed = attempt(AgentFailure("crashed"))
    assert (crashed.outcome, crashed.reason) == ("failed", f"on the {state} state: crashed")
    assert (crashed.detected, crashed.false_positive, crashed.findings) == (False, None, None)
    assert crashed.located is False
    unknown = attempt(None)
    assert (unknown.outcome, unknown.detected) == ("error", None)
    assert "does not say whether anything was found" in unknown.reason


def test_only_content_tells_the_states_apart_and_the_seed_orders_them(tmp_path):
    case = case_in(write_fixture(tmp_path / "telling-name"))
    looks, contents, folders = set(), [], []

    def look(workspace):
        assert "telling" not in str(workspace)
        assert not any(folder.exists() for folder in folders)
        folders.append(workspace)
        files = [p for p in sorted(workspace.rglob("*")) if p.is_file() and ".git" not in p.parts]
        stats = [
            (str(p.relative_to(workspace)), p.stat().st_mtime, p.stat().st_mode) for p in files
        ]
        history = git(workspace, "log", "--all", "--reflog", "--format=%an %ae %at %ct %s %D")
        objects = git(workspace, "cat-file", "--batch-all-objects", "--batch-check").count("\n")
        looks.add((tuple(stats), history, objects + 1, git(workspace, "status", "--porcelain")))
        contents.append((workspace / "calc.py").read_text())
        return []

    for seed in [*range(5), *range(5)]:
        play(case, look, mode="detect", seed=seed)
    ((stats, history, objects, status),) = looks
    assert [name for name, *_ in stats] == ["calc.py", "tests/test_calc.py"]
    assert (len(history.splitlines()), objects, status) == (1, 5, "")
    assert set(contents[::2]) == {BUGGY, CORRECT}
    assert contents[:10] == contents[10:]
