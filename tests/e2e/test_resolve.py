"""Two branches save the baseline, and ``agentsuite resolve`` joins them."""

import subprocess

import pytest
from git_support import commit, git
from support import WRONG


def stops(folder, *args):
    with pytest.raises(subprocess.CalledProcessError):
        git(folder, *args)


def test_two_branches_that_each_add_a_case(suite):
    root, bot = suite.root, {"python": "agent:run", "versions": {"prompt": {"file": "prompt.md"}}}
    suite.write(".gitignore", "results\nrunpytest-*\nstd*\njunit.xml\n.pytest_cache")
    suite.configure(agents={"bot": bot})
    suite.write("prompt.md", "Be brief.")
    suite.cases("old")
    suite.save()
    commit(root)
    for branch in ("one", "two"):
        git(root, "checkout", "-q", "-b", branch, "main")
        suite.cases(branch, file=f"cases/{branch}.yaml")
        suite.write("prompt.md", "Be kind." if branch == "one" else "Be brief.")
        suite.save()
        commit(root)
    tip = git(root, "rev-parse", "two")

    for way in (["merge", "--squash"], ["rebase"], ["cherry-pick"], ["merge"]):
        subprocess.run(["git", "rebase", "--abort"], capture_output=True)
        git(root, "checkout", "-qf", "-B", "two", tip)
        stops(root, *way, "one")
        ran = suite.command("resolve")
        assert (ran.ret, ran.text) == (0, "resolved and staged baselines/main.json: 3/3 pass"), way
        assert git(root, "ls-files", "--unmerged", "--modified", "--others", "baselines") == ""
    assert suite.baseline() == {f"{case}[bot]": "passed" for case in ("old", "one", "two")}

    suite.write("prompt.md", "Be rude.")
    suite.script(old=WRONG, one=WRONG, two=WRONG)
    ran = suite.gate()
    assert set(ran.changes.values()) == {"regressed"}
    assert "Be kind." in ran.text
    assert "main.transcripts" not in ran.text
    assert (ran.folder / "before.jsonl").read_text().count('"output": "right"') == 3


def test_what_it_cannot_resolve_is_left_alone(suite):
    root = suite.root
    assert "not in a git repository" in suite.command("resolve").text
    suite.write(".gitignore", "std*")
    commit(root)
    for branch in ("one", "two"):
        git(root, "checkout", "-q", "-b", branch, "main")
        suite.write("package.json", f'{{"name": "{branch}"}}')
        commit(root)
    stops(root, "merge", "one")
    ran = suite.command("resolve")
    assert (ran.ret, "no conflict in a baseline" in ran.text) == (4, True)
    assert "<<<<<<<" in (root / "package.json").read_text()
