"""Finding a commit and checking it out, for ``--baseline=git:REF``."""

import shutil

import pytest
from git_support import commit, contents, git

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin.git_baseline import checkout
from pytest_agentsuite.pytest_plugin.git_baseline.redirect import Trees


def test_a_ref_that_cannot_be_found_is_explained(tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    origin.mkdir()
    with pytest.raises(SuiteError, match="is not in a git checkout"):
        checkout.top_of(origin)
    first = commit(origin)
    git(origin, "tag", "-am", "first", "v1")
    git(origin, "branch", "other")
    commit(origin)
    git(tmp_path, "clone", "-q", "--depth=1", origin.as_uri(), "clone")
    assert checkout.resolve(origin, "v1") == first
    for folder, ref, said in (
        (origin, "", "names no commit"),
        (origin, "mian", 'knows no commit "mian"'),
        (origin, "--all", "knows no commit"),
        (origin, "HEAD^{tree}", "knows no commit"),
        (clone, "HEAD~1", "shallow.*--unshallow.*fetch-depth: 0"),
    ):
        with pytest.raises(SuiteError, match=said):
            checkout.resolve(folder, ref)
    git(clone, "fetch", "-q", "--unshallow", "origin", "+refs/heads/*:refs/remotes/origin/*")
    assert checkout.resolve(clone, "HEAD~1") == first
    with pytest.raises(SuiteError, match="use git:origin/other"):
        checkout.resolve(clone, "other")


def test_the_checkout_has_submodules_links_and_local_files_but_no_build_products(tmp_path):
    top, library, old = tmp_path / "top", tmp_path / "library", tmp_path / "scratch/old"
    for folder in (top / "pkg", library):
        folder.mkdir(parents=True)
        (folder / "word").write_text("old")
    commit(library)
    (tmp_path / "outside").write_text("shared")
    (top / "absolute").symlink_to(top / "pkg/word")
    (top / "leaving").symlink_to("../outside")
    commit(top)
    git(top, "submodule", "-q", "add", str(library), "lib")
    ref = commit(top)
    for folder in (top / "pkg", top / "lib"):
        (folder / "word").write_text("new")
    commit(top / "lib")
    for name in ("dist/agent.js", "pkg/_version.py", ".env", "node_modules/dep/word"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("local")
    (top / "node_modules/own").symlink_to("../pkg")
    untouched = contents(top)

    checkout.check_out(Trees(str(top), str(old), []), ref)

    expected = dict.fromkeys(["lib/word", "absolute", "node_modules/own/word"], "old")
    expected |= dict.fromkeys(["pkg/_version.py", ".env", "node_modules/dep/word"], "local")
    expected["leaving"] = "shared"
    assert {name: (old / name).read_text() for name in expected} == expected
    assert not (old / "dist").exists()
    assert git(old, "rev-parse", "HEAD") == ref
    assert contents(top) == untouched

    git(top, "update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(top, "commit", "-qm", "pin")
    with pytest.raises(SuiteError, match="the submodule lib was at 1111111"):
        checkout.check_out(Trees(str(top), str(tmp_path / "again"), []), "HEAD")


def test_submodules_are_found_wherever_they_have_gone(tmp_path):
    top, names = tmp_path / "top", ["moved", "renamed", "removed", "inner"]
    for name in ("top", *names):
        (tmp_path / name).mkdir()
        (tmp_path / name / "word").write_text(name)
        commit(tmp_path / name)
    git(tmp_path / "moved", "submodule", "-q", "add", str(tmp_path / "inner"), "inner")
    commit(tmp_path / "moved")
    for name in names[:3]:
        git(top, "submodule", "-q", "add", "--name", f"libs/{name}", str(tmp_path / name), name)
    git(top, "submodule", "-q", "update", "--init", "--recursive")
    ref = commit(top)
    git(top, "mv", "moved", "elsewhere")
    git(top, "rm", "-q", "renamed", "removed")
    shutil.rmtree(top / ".git/modules/libs/renamed")
    # Under a new name, and at the path that another one had.
    git(top, "submodule", "-q", "add", "--name", "new", str(tmp_path / "renamed"), "removed")
    commit(top)
    (top / "elsewhere/.env").write_text("local")
    untouched, old = contents(top), tmp_path / "old"

    assert checkout.check_out(Trees(str(top), str(old), []), ref) == []

    found = [(old / name / "word").read_text() for name in (*names[:3], "moved/inner")]
    assert (found, (old / "moved/.env").read_text()) == (names, "local")
    assert contents(top) == untouched

    # As in CI: the moved ones are not checked out, and a removed one was never cloned.
    git(top, "mv", "removed", "last")
    commit(top)
    git(tmp_path, "clone", "-q", "top", "fresh")
    trees = Trees(str(tmp_path / "fresh"), str(tmp_path / "again"), [])
    assert checkout.check_out(trees, ref) == ["removed"]
