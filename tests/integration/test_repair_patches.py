"""A repair's diff applies, is bounded, holds no secret, and says what it lacks."""

import os
import random
import subprocess

import pytest
from fixture_support import ASSERT, BUGGY, CORRECT, case_in, diff, play, write, write_fixture

from pytest_agentsuite.cases.bug_fixture import patching
from pytest_agentsuite.cases.bug_fixture.patching import patch_between
from pytest_agentsuite.cases.bug_fixture.tree import File, read_tree, write_tree
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.reports.repair import work
from pytest_agentsuite.storage import patches
from pytest_agentsuite.system import deadline

SECRET = "hunter2-correct-horse"
NOISE = random.Random(1).randbytes(3000)
ODD = ["a b.txt", "é.txt", 'q"\\.txt', "new\nline", "-x", ":(top)*", os.fsdecode(b"\xff"), "# x"]
EDITS = {
    "new": (None, File(b"x\n")),
    "new-empty": (None, File(b"")),
    "deleted": (File(b"x\n"), None),
    "binary": (File(NOISE), File(NOISE + b"\0more")),
    "nul": (File(b"a\0b\n"), File(b"a\0c\n")),
    "crlf": (File(b"a\r\nb\r\n"), File(b"a\r\nc\r\n")),
    "to-crlf": (File(b"a\n"), File(b"a\r\n")),
    "latin-1": (File(b"caf\xe9\n"), File(b"th\xe9\n")),
    "mode": (File(b"x\n"), File(b"x\n", "program")),
    "no-newline": (File(b"a\nb"), File(b"a\nc")),
    "to-link": (File(b"x\n"), File(b"new", "link")),
    "a-patch": (File(b"-- x\n"), File(b"diff --git a/x b/x\n++ y\n@@ -1 +1 @@\n")),
    "to-folder": (File(NOISE), None),
    "to-folder/inner": (None, File(b"x\n")),
    "to-folder.txt": (File(b"x\n"), File(b"y\n")),
    "to-file": (None, File(b"x\n")),
    "to-file/inner": (File(NOISE), None),
    **{name: (File(b"x\n"), File(b"y\n")) for name in ODD},
}


def between(before, after):
    return patch_between(before, after, Redactor([SECRET]))


def applied(tree, patch, folder):
    (folder := folder / "applied").mkdir()
    write_tree(tree, folder)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=folder, check=True)
    return read_tree(folder)


def test_every_kind_of_change_applies_and_is_named(tmp_path):
    before, after = ({n: pair[at] for n, pair in EDITS.items() if pair[at]} for at in (0, 1))
    made = between(before, after)
    assert patches.read(made).notes == []
    assert applied(before, made, tmp_path) == after
    places = {line.text for line in work(made).lines if line.mark == "@"}
    assert places >= {
        *("new (new)", "deleted (deleted)", "binary (binary)", "mode (now executable)"),
        *("to-link (new symlink)", "é.txt:1", "a b.txt:1", 'q"\\.txt:1', "new\\nline:1"),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_binary_file_with_a_secret_is_left_out(encoding):
    made = between({}, {"db": File(b"\0\0" + f"key={SECRET}".encode(encoding))})
    assert made == "# left out, as they are binary and hold a secret: db\n"


def test_large_and_many_files_give_way_to_the_edit_of_the_program(tmp_path, monkeypatch):
    monkeypatch.setattr(patching, "_MOST_FILES", 10)
    monkeypatch.setattr(patching, "_PATCH_BYTES", 2000)
    long = b"".join(b"%d\n" % n for n in range(5000))
    before = {"z.py": File(long)}
    after = {"z.py": File(long + b"fix\n"), "big.bin": File(NOISE * 2), "big.txt": File(long)}
    few = between(before, after)
    assert [note.partition(": ")[2] for note in patches.read(few).gaps] == ["big.bin, big.txt"]
    many = between(before, after | {f"n/{n}": File(b"x\n") for n in range(50)})
    assert patches.read(many).gaps[0].endswith("and 38 more")
    assert applied(before, many, tmp_path)["z.py"] == after["z.py"]


def test_a_large_file_that_takes_too_long_costs_no_other_file(monkeypatch):
    def diffs(before, after, names, form, real=patching._diffs):
        if "large" in names:
            raise deadline.TimedOut(0)
        return real(before, after, names, form)

    monkeypatch.setattr(patching, "_diffs", diffs)
    monkeypatch.setattr(deadline, "within", lambda seconds, work: work())
    made = between({}, {"large": File(b"x\n" * 600_000), "small": File(b"x\n")})
    assert work(made)[:2] == ("small (+1 -0)", [f"{patching._TOO_SLOW}: large"])


def test_litter_is_named_but_only_the_given_rules_make_it_litter(tmp_path):
    files = {
        "repo/.gitignore": ".coverage\n*.egg-info/\ncalc.py\nmade.py\n",
        "fix.patch": diff(BUGGY, CORRECT) + diff("", "x = 1\n", "made.py"),
    }
    case = case_in(write_fixture(tmp_path / "f", files, verify=ASSERT))
    left = {".coverage": NOISE, "a.egg-info/PKG-INFO": "x", "made.py": "x", "calc.py": CORRECT}
    left |= {"sub/.gitignore": "*", "sub/hidden.py": "x"}
    made = play(case, lambda workspace: write(workspace, left)).diff
    assert patches.read(made).notes == [f"{patches.IGNORED}: a.egg-info/PKG-INFO, .coverage"]
    assert patches.read(made).gaps == []
    assert work(made).words.startswith("4 files: calc.py, made.py, sub/.gitignore, sub/hidden.py")


def test_a_name_that_git_refuses_changes_no_verdict(tmp_path):
    case = case_in(write_fixture(tmp_path / "f", verify=ASSERT))
    attempt = play(case, lambda workspace: write(workspace, {"calc.py": CORRECT, "git~1": "x"}))
    assert attempt.outcome == "passed"
    assert patches.read(attempt.diff).gaps == ["left out, as git refuses their names: git~1"]
    assert "+    return a + b" in attempt.diff
