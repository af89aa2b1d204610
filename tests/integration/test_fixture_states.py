"""Manifests, patches, clones and the proof that a fixture is valid."""

import codecs
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from fixture_support import (
    ASSERT,
    BUGGY,
    CORRECT,
    HIDDEN,
    PYTEST,
    case_in,
    commit,
    diff,
    git,
    load,
    play,
    prove,
    repair,
    write,
    write_fixture,
)

from pytest_agentsuite.cases import Proof
from pytest_agentsuite.cases.bug_fixture.manifest import load_fixture
from pytest_agentsuite.cases.bug_fixture.states import make_states

BUG = diff(CORRECT, BUGGY)
LINK = (
    "diff --git a/out b/out\nnew file mode 120000\n--- /dev/null\n+++ b/out\n"
    "@@ -0,0 +1 @@\n+{}\n\\ No newline at end of file\n"
)


def states(folder):
    return make_states(case_in(folder).kind.fixture)


def proof(folder):
    return prove(case_in(folder), folder.parent)


@pytest.mark.parametrize(
    ("keys", "files", "problem"),
    [
        ({"verfy": []}, {}, 'unknown key "verfy"; did you mean "verify"?'),
        ({"verify": "make test"}, {}, "verify must be a list of arguments"),
        ({"verify": None}, {}, 'key "verify" is missing'),
        ({"input": None}, {}, 'key "input" is missing'),
        ({"repo": "nowhere"}, {}, 'repo "nowhere" is not a folder that lies inside'),
        ({"repo": "../.."}, {}, 'repo "../.." is not a folder that lies inside'),
        ({"repo": "."}, {}, "does not hold this file"),
        ({"repo": {"git": "x", "commit": "main"}}, {}, "repo.commit must be all 40 digits"),
        ({"repo": {"git": "x"}}, {}, 'key "commit" is missing in repo;'),
        ({"marks": [{"flaky": {"attempts": 0}}]}, {}, "flaky.attempts must be greater than 0"),
        ({}, {"fix.patch": None}, "fix.patch is missing"),
        ({}, {"Bug.PATCH": BUG}, 'f/Bug.PATCH: would not be used; did you mean "bug.patch"?'),
    ],
)
def test_a_bad_manifest_is_refused_with_its_place(tmp_path, keys, files, problem):
    loaded = load(write_fixture(tmp_path / "f", files, **keys))
    assert loaded.cases == []
    (said,) = loaded.problems
    assert said.startswith("f/")
    assert problem in said


def test_the_repo_is_data_even_when_the_manifest_is_wrong(tmp_path):
    write(tmp_path, {"app/x.yaml": ""})
    assert load(write_fixture(tmp_path / "f", repo="../app", typo=1)).data == [tmp_path / "app"]


def test_what_a_manifest_gives_its_case(tmp_path):
    folder = write_fixture(tmp_path / "sums", category="logic", timeout=7, marks="critical")
    case = case_in(folder)
    assert (case.id, case.area, case.timeout) == ("sums", "logic", 7)
    assert [marker.name for marker in case.markers] == ["agentsuite_critical"]
    assert case.hidden == (folder, folder / "repo")
    assert case.permit.allows("anything")
    assert not case_in(write_fixture(tmp_path / "b", allowed_tools=[])).permit.allows("anything")


@pytest.mark.parametrize(
    ("text", "reason"), [("true", "the fixture is marked as skipped"), ("no GPU", "no GPU")]
)
def test_a_skipped_slot_needs_nothing_else(tmp_path, text, reason):
    write(tmp_path, {"f/fixture.yaml": f"skipped: {text}"})
    assert case_in(tmp_path / "f").markers == [("skip", (), {"reason": reason})]
    assert proof(tmp_path / "f") == Proof()


def test_the_definition_follows_content_and_not_place(tmp_path):
    def definition(name, files=(), **keys):
        return case_in(write_fixture(tmp_path / name, files, **keys)).definition

    same = {definition("a"), definition("b", {"bug.patch": BUG.replace("\n", "\r\n")}, id="x")}
    parts = ("repo/calc.py", "verify/tests/test_sum.py", "bug.patch", "fix.patch", "verify.patch")
    edited = {definition(f"e{i}", {part: "x"}) for i, part in enumerate(parts)}
    assert len(same) == 1
    assert len(same | edited | {definition("c", input="Other")}) == 7


SAVED = {
    "clean": lambda text: text.encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text[:-1].encode(),
    "stripped": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("form", SAVED)
def test_a_patch_applies_however_it_was_saved(tmp_path, form, end):
    name = "día a/calc.py"
    old, new = "# é\nright\n\n", "# é\nwrong\n\n"
    files = {
        f"repo/{name}": old.replace("\n", end),
        "bug.patch": SAVED[form](diff(old, new, name)),
        "fix.patch": SAVED[form](diff(new, old, name)),
    }
    made = states(write_fixture(tmp_path / "f é", files))
    assert made.buggy[name].data == new.replace("\n", end).encode()
    assert made.fixed[name].data == old.replace("\n", end).encode()


def test_gits_own_patches_apply_exactly(tmp_path):
    old = {"mixed": b"a\r\nb\nc\r\n", "latin é": b"\xe9\n", "blob": b"\0\1", "bom": codecs.BOM_UTF8}
    new = {name: data + b"\xff\r\n" for name, data in old.items()}
    source = tmp_path / "source"
    commit(source, old | {"old name": "same\n" * 9, "tool": ""})
    (source / "old name").rename(source / "new name")
    (source / "tool").chmod(0o755)
    commit(source, new)
    files = {f"repo/{name}": data for name, data in old.items()} | {"bug.patch": None}
    folder = write_fixture(tmp_path / "f", files | {"repo/old name": "same\n" * 9, "repo/tool": ""})
    git(source, "diff", "--binary", f"--output={folder / 'fix.patch'}", "HEAD~", "HEAD")
    fixed = states(folder).fixed
    assert {name: fixed[name].data for name in new} == new
    assert ("old name" in fixed, "new name" in fixed) == (False, True)
    assert fixed["tool"].kind == "program"


def test_a_patch_that_is_not_unicode_is_applied_as_it_is_and_named(tmp_path):
    old, new = "Неверный пароль\n", "Пароль принят, добро пожаловать\n"
    files = {
        "repo/words": old.encode("cp1251"),
        "bug.patch": None,
        "fix.patch": diff(old, new, "words").encode("cp1251"),
    }
    folder = write_fixture(tmp_path / "f", files)
    assert states(folder).fixed["words"].data == new.encode("cp1251")
    (warning,) = load_fixture(folder / "fixture.yaml", "f/fixture.yaml", tmp_path).warnings
    assert warning.startswith("f/fix.patch: is not UTF-8, and looks like Windows-1251;")


def test_the_machines_git_has_no_say(tmp_path, monkeypatch):
    """Inside another repository, or under its GIT_DIR, git skips a patch and exits 0."""
    folder = write_fixture(tmp_path / "f")
    git_patch = f"diff --git a/calc.py b/calc.py\n{BUG}"
    head = commit(tmp_path, {"f/bug.patch": git_patch, "tmp/x": "", "config": "[broken"})
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
        patch.setenv("GIT_DIR", str(tmp_path / ".git"))
        patch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
        seen = []
        play(
            case_in(folder), lambda w: seen.append((w / "calc.py").read_text()) or [], mode="detect"
        )
    assert sorted(seen) == [CORRECT, BUGGY]
    assert git(tmp_path, "rev-parse", "HEAD") == head
    assert os.listdir(tmp_path / "tmp") == ["x"]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"bug.patch": diff(CORRECT, f"#\n{CORRECT}"), "fix.patch": diff(CORRECT, f"{CORRECT}#\n")},
         "f/fixture.yaml: verify passes on the buggy state"),
        ({"fix.patch": diff(BUGGY, f"#\n{BUGGY}")}, "fails on the fixed state (it exited with 1)"),
        ({"verify/calc.py": CORRECT}, "f/fix.patch: changes only tests"),
        ({"fix.patch": BUG}, "f/fix.patch: does not apply (patch failed: calc.py:1"),
        ({"bug.patch": ""}, "f/bug.patch: does not apply (No valid patches"),
        ({"bug.patch": BUG.replace("a - b", "a + b")}, "f/bug.patch: changes nothing"),
        ({"bug.patch": diff("", "x\n", "../../x")}, "f/bug.patch:1: b/../../x reaches outside"),
        ({"bug.patch": diff("", "x\n").replace("b/calc.py", "/tmp/x")}, "/tmp/x reaches outside"),
        ({"bug.patch": "diff --git a/calc.py b/x\nrename from calc.py\nrename to ../x\n"},
         "f/bug.patch:3: ../x reaches outside"),
        ({"bug.patch": diff("", "x\n", ".git/config")}, "invalid path '.git/config'"),
        ({"bug.patch": LINK.format("../..")}, "f/bug.patch: the symlink out reaches outside"),
        ({"verify.patch": LINK.format("/")}, "f/verify.patch: the symlink out reaches outside"),
    ],
)  # fmt: skip
def test_an_invalid_fixture_fails_its_proof_and_is_an_error_for_any_agent(tmp_path, files, problem):
    folder = write_fixture(tmp_path / "f", files, verify=ASSERT)
    (said,) = proof(folder).problems
    assert problem in said
    attempt = play(case_in(folder), lambda workspace: pytest.fail("the agent was called"))
    assert attempt.outcome == "error"
    assert problem in attempt.reason


def test_a_symlink_in_the_repo_must_stay_inside(tmp_path):
    folder = write_fixture(tmp_path / "f", verify=ASSERT)
    (folder / "repo/same.py").symlink_to("calc.py")
    assert states(folder).buggy["same.py"] == (b"calc.py", "link")
    (folder / "repo/answer").symlink_to("../fix.patch")
    assert "the symlink repo/answer reaches outside" in proof(folder).problems[0]


def test_the_proof_says_when_the_exit_code_alone_decides(tmp_path):
    result = proof(write_fixture(tmp_path / "f", verify=ASSERT))
    assert result.problems == []
    assert [note.partition(", and")[0] for note in result.notes] == [
        "f/fixture.yaml: verify does not run pytest, so its exit code alone decides"
    ]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"verify": ["no-such-program"]}, 'verify: cannot start "no-such-program"'),
        ({"verify": [*PYTEST, "--co"]}, "no test is seen to pass on the fixed state"),
        ({"verify": ["env", "PYTHONPATH=.", *PYTEST]}, "verify hides PYTHONPATH from pytest"),
        ({"must_pass": "test_ad"}, "must_pass names test_ad, which verify did not run"),
        ({"must_pass": "test_double"}, "verify passes on the buggy state"),
    ],
)
def test_a_command_that_proves_nothing_is_refused(tmp_path, keys, problem):
    (said,) = proof(write_fixture(tmp_path / "f", **keys)).problems
    assert problem in said


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A repository, and its buggy commit. The fix comes after it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    attributes = "calc.py export-ignore eol=crlf\n"
    buggy = commit(tmp_path / "upstream", {"calc.py": BUGGY, ".gitattributes": attributes})
    commit(tmp_path / "upstream", {"calc.py": CORRECT}, "The answer")
    return tmp_path / "upstream", buggy


@pytest.mark.parametrize("protocol", ["2", "0"], ids=["by hash", "by branch"])
def test_a_commit_is_fetched_once_and_without_its_future(tmp_path, monkeypatch, upstream, protocol):
    write(tmp_path, {"config": f"[protocol]\nversion = {protocol}\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    source, buggy = upstream
    files = {"bug.patch": None, "verify.patch": diff("", HIDDEN, "tests/test_more.py")}
    repo = {"git": "../upstream", "commit": buggy}
    folder = write_fixture(tmp_path / "f", files, repo=repo, verify=ASSERT)
    entry = tmp_path / "cache/agentsuite/repos" / buggy
    write(entry, {"draft.git/HEAD": "left by a run that was killed"})
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(states, [folder] * 3))
    assert [one.buggy["calc.py"].data for one in made] == [BUGGY.encode()] * 3
    assert made[0].hidden == {"tests/test_more.py", "tests/test_sum.py"}
    objects = git(entry / "repo.git", "cat-file", "--batch-all-objects", "--batch-check")
    assert objects.count("commit") == 1
    assert case_in(folder).hidden == (folder, entry.parent, source)
    shutil.rmtree(source)
    assert play(case_in(folder), repair).outcome == "passed"


def test_a_commit_that_cannot_be_had_is_an_error(tmp_path, upstream):
    folder = write_fixture(tmp_path / "f", repo={"git": upstream[0].as_uri(), "commit": "a" * 40})
    attempt = play(case_in(folder), repair)
    assert attempt.outcome == "error"
    assert attempt.reason.startswith("f/fixture.yaml: cannot get commit aaaaaaaaaaaa of file://")
