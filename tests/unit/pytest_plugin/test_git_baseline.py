"""Which results of an old commit can serve as a baseline."""

from pathlib import Path

import pytest

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin import git_baseline
from pytest_agentsuite.pytest_plugin.git_baseline.old_side import listed
from pytest_agentsuite.pytest_plugin.git_baseline.redirect import Trees
from pytest_agentsuite.records.result import Attempt, Brief, Key, Result


@pytest.mark.parametrize(
    ("reason", "absent", "outcome"),
    [
        ("assert 1 == 2", [], "failed"),
        ("assert 1 == 2", ["vendor"], "error"),
        ("ENOENT: no such file or directory, open 'dist/a.js'", [], "error"),
        ("OperationalError: unable to open database file", [], "error"),
        ("CannotOverwriteExistingCassetteException: no match", [], "error"),
    ],
)
def test_a_failure_over_what_the_checkout_lacks_is_no_result(reason, absent, outcome):
    brief = Brief("a", "pytest", "area", "failed", reason=reason, tries=1)
    cases = [listed(brief.key, "area", "", [])]
    reading = git_baseline.read([Result(brief, "", [])], cases, cases, [], absent)
    assert reading.entries[brief.key].outcome == outcome


def test_a_crash_counts_as_a_failure_only_for_an_agent_that_also_answered():
    def result(case, agent, graded):
        brief = Brief(case, agent, "area", "failed", reason="exited with 1", tries=1)
        return Result(brief, "", [Attempt(1, 0, "failed", graded=graded)])

    results = [result("a", "up", True), result("b", "up", False), result("a", "down", False)]
    cases = [listed(r.brief.key, "area", "", []) for r in results]
    reading = git_baseline.read(results, cases, cases, ["up", "down"])
    assert {key: entry.outcome for key, entry in reading.entries.items()} == {
        Key("a", "up"): "failed",
        Key("b", "up"): "failed",
        Key("a", "down"): "error",
    }


def test_only_a_stray_file_that_differs_is_refused(tmp_path):
    trees = Trees(str(tmp_path / "new"), str(tmp_path / "old"), [])
    for side in (Path(trees.new), Path(trees.old)):
        side.mkdir()
        (side / "same.py").write_text("same")
        (side / "changed.py").write_text(side.name)
    harmless = [["ran", f"{trees.new}/same.py"], ["read", f"{trees.new}/untracked.bin"]]
    git_baseline.refuse_strays(harmless, trees, [])
    with pytest.raises(SuiteError, match=r"read today's .*renamed\.md"):
        git_baseline.refuse_strays([["read", f"{trees.new}/renamed.md"]], trees, [], {"renamed.md"})
    for path, said in (
        (f"{trees.new}/changed.py", "ran today's .*changed.py"),
        (f"{trees.new}/added.py", "ran today's .*added.py"),
        (f"{trees.old}/changed.py", "also a case's data"),
    ):
        with pytest.raises(SuiteError, match=said):
            git_baseline.refuse_strays([*harmless, ["ran", path]], trees, [])
