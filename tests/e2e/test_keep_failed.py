"""``--agentsuite-keep-failed``."""

import pytest
from fixture_support import ASSERT, BUGGY, CORRECT, write_fixture

KEEP = "--agentsuite-keep-failed"
AGENTS = """
import pathlib, tempfile
from pytest_agentsuite import Reply

def writer(task):
    (task.workspace / "note").write_text(str(task.attempt))
    (task.workspace / "link").symlink_to("/absent")
    (task.workspace / "test_kept.py").write_text("def test_kept(): assert False")
    return "right" if task.input == "good" or task.attempt == 2 else "wrong"

def scanner(task):
    visible = list(pathlib.Path(tempfile.gettempdir()).rglob("calc.py"))
    return Reply(str(len(visible)), findings=[])
"""
IN_PYTHON = """
import pytest

@pytest.mark.agentsuite_case("coded")
def test_coded(agentsuite):
    agentsuite.run("bot", "good")
    assert False
"""


@pytest.fixture
def temporary(suite, monkeypatch):
    """Inside the suite, where pytest and a sandbox would most easily come across it."""
    (folder := suite.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    suite.write("agents.py", AGENTS)
    suite.configure(agents={"bot": {"python": "agents:writer"}})
    return folder


def kept(temporary):
    found = temporary.glob("kept-by-agentsuite-*/*/*/*")
    return {"/".join(path.parts[-3:]): path for path in found}


@pytest.mark.parametrize("mode", [["-n2"], ["--agentsuite-concurrency=3"]])
def test_each_attempt_that_did_not_pass_is_kept_as_the_agent_left_it(suite, temporary, mode):
    spoil = {"expect": {"equals": "right", "command": {"run": ["rm", "note"]}}}
    suite.cases("good", "bad", bad=spoil)
    suite.write("cases/test_coded.py", IN_PYTHON)
    write_fixture(suite.root / "fixtures/sums", verify=ASSERT)
    ran = suite.run(KEEP, "--agentsuite-trials=2", *mode)
    assert {case: row["passes"] for case, row in ran.rows.items()} == {
        "good": 2,
        "bad": 1,
        "coded": 0,
        "sums": 0,
    }
    found = kept(temporary)
    assert {name: (path / "note").read_text() for name, path in found.items()} == {
        "bot/bad/attempt-1": "1",
        **{f"{c}/attempt-{n}": str(n) for c in ("bot/sums", "pytest/coded") for n in (1, 2)},
    }
    assert str((found["bot/bad/attempt-1"] / "link").readlink()) == "/absent"
    assert (found["bot/sums/attempt-1"] / ".git").is_dir()
    attempts = [attempt for row in ran.all_rows for attempt in row["attempts"]]
    named = [path for attempt in attempts for path in attempt.get("kept_workspaces", ())]
    assert sorted(named) == sorted(map(str, found.values()))
    assert all(path in ran.text for path in named)
    assert f"kept 5 workspaces, not redacted, in {temporary}" in ran.text
    assert "test_kept" not in suite.run("--collect-only", "-q", ".").text


def test_both_states_of_a_detection_are_kept_but_never_seen_together(suite, temporary):
    suite.configure(agents={"bot": {"python": "agents:scanner", "mode": "detect"}})
    write_fixture(suite.root / "fixtures/sums", verify=ASSERT)
    (row,) = suite.run(KEEP).all_rows
    assert [turn["output"] for turn in row["attempts"][0]["turns"]] == ["1", "1"]
    assert {(path / "calc.py").read_text() for path in kept(temporary).values()} == {BUGGY, CORRECT}


def test_a_sandboxed_agent_sees_no_kept_workspace(suite, temporary, sandbox):
    look = ["sh", "-c", f"find {temporary} -name note; touch note"]
    suite.configure(agents={"bot": {"command": look, "sandbox": True}})
    suite.cases("a", "b")
    assert [row["output"] for row in suite.run(KEEP).all_rows] == ["", ""]
    assert [(path / "note").exists() for path in kept(temporary).values()] == [True, True]


def test_the_folders_of_three_sessions_stay_and_a_green_one_leaves_none(suite, temporary):
    suite.cases("bad")
    texts = [suite.run(KEEP).text for _ in range(4)]
    suite.cases("good")
    assert "kept" not in suite.run(KEEP).text.partition("PASSED")[2]
    folders = list(temporary.glob("kept-*"))
    assert [any(str(folder) in text for folder in folders) for text in texts] == [False] + [
        True
    ] * 3
    assert len(folders) == 3
