"""The folder of transcripts beside a baseline."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from saved import PROMPT, edit, files, plain, save, watched

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage.baselines import Shelf, absent_transcripts, write_baseline
from pytest_agentsuite.storage.transcripts import Stored
from pytest_agentsuite.storage.transcripts.writing import Origins

A = Key("a", "bot")


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path, tmp_path, tmp_path / "cache")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "baselines/main.transcripts"


def answers(shelf, name="main"):
    baseline = shelf.read(name)
    return {key.case: baseline.transcripts.get(key).shown.output for key in baseline.entries}


def test_a_save_that_changes_nothing_touches_no_file(shelf):
    save(shelf, watched("a"), watched("b"))
    save(shelf, watched("a"), watched("b"), name="main")
    before = files(shelf.root)
    save(shelf, watched("a", said="Hm."), watched("b"), name="main", id="run-2", commit="def")
    assert files(shelf.root) == before


def test_a_new_case_adds_its_file_and_changes_no_other(shelf, folder):
    save(shelf, plain("a"), versions={"permissions": "1", "tools": "1"})
    before = files(folder)
    more = {"permissions": "2", "tools": "2", "rubrics": "2", "judge": "m", "judge prompt": "2"}
    save(shelf, plain("a", "other words"), plain("b"), versions=more, id="run-2")
    assert files(folder) == before | {"bot/b.json": files(folder)["bot/b.json"]}
    assert shelf.read("main").run == "run-2"


def test_an_edited_playbook_reaches_each_transcript_when_its_case_next_runs(shelf):
    save(shelf, plain("a", "old"), plain("b", "old"))
    save(shelf, plain("a", "new"), playbook="be\nbrief", partial=True)
    assert answers(shelf) == {"a": "new", "b": "old"}
    save(shelf, plain("a", "newer"), plain("b", "newer"), playbook="be\nbrief")
    assert answers(shelf) == {"a": "new", "b": "newer"}
    assert shelf.read("main").transcripts.text(digest("be\nbrief")) == "be\nbrief"


def test_the_text_of_a_version_loses_a_secret_and_never_gets_it_back(shelf, folder):
    for text in ("say hunter2", "say [redacted]", "say hunter2"):
        save(shelf, plain("a"), versions={"book": "0123456789ab"}, texts={"0123456789ab": text})
    assert shelf.read("main").transcripts.text("0123456789ab") == "say [redacted]"
    assert not any(b"hunter2" in content for content, _ in files(folder).values())


def test_a_prompt_that_names_each_customer_is_stored_once(shelf, folder):
    results = [watched(name, prompts=[f"{PROMPT}\nYou speak to {name}."] * 2) for name in "abcd"]
    save(shelf, *results)
    assert sum(content.count(b"Rule 3") for content, _ in files(folder).values()) == 1
    save(shelf, *results[1:])
    for result in results[1:]:
        assert shelf.read("main").transcripts.get(result.brief.key).shown == result.shown


@pytest.mark.parametrize("name", ["bot/b.json", "_shared/text-*"])
def test_a_file_that_was_not_committed_is_named(shelf, folder, name):
    save(shelf, watched("a"), watched("b"))
    assert absent_transcripts(shelf.read("main")) == []
    [path] = folder.glob(name)
    path.unlink()
    [warning] = absent_transcripts(shelf.read("main"))
    assert f"main.transcripts lacks {path.relative_to(folder).as_posix()}; commit" in warning


def test_a_kept_entry_keeps_its_transcript_wherever_it_came_from(shelf):
    save(shelf, watched("a"), plain("b", "first"), name="main")
    save(shelf, plain("c"), partial=True)
    assert answers(shelf) == {"a": "right", "b": "first", "c": "right"}
    save(shelf, plain("b", None, "error"), name="next", gated=shelf.read("main"), partial=True)
    shutil.rmtree(shelf.root / "baselines")
    assert answers(shelf, "next") == {"a": "right", "b": "first", "c": "right"}
    assert shelf.read("next").transcripts.get(A).shown.tapes == watched("a").shown.tapes


def test_what_is_no_longer_used_goes_but_only_if_it_is_ours(shelf, folder):
    save(shelf, watched("a"), plain("b"))
    theirs = ["README.md", "bot/notes.json", "bot/a copy.json", "_shared/x.json", "_pending/x"]
    for name in theirs:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "bot/a.json", folder / name)
    (folder / "bot/a.json").write_text("<<<<<<< HEAD")
    save(shelf, plain("b"))
    [playbook] = shelf.read("main").texts.values()
    assert files(folder).keys() == {*theirs, "bot/b.json", f"_shared/{playbook}.json"}
    save(shelf, plain("b"), transcripts=False)
    assert files(folder).keys() == {*theirs}
    assert shelf.read("main").transcripts is None


def test_a_folder_that_an_older_release_left_is_not_used_and_is_tidied(shelf, folder):
    save(shelf, plain("a"), plain("b"))
    edit(shelf.root / "baselines/main.json", transcripts=[], texts=[])
    assert shelf.read("main").transcripts is None
    save(shelf, plain("a"), transcripts=False)
    assert not folder.exists()


def test_a_skip_and_a_bare_test_have_no_transcript(shelf):
    bare = plain("test_b", None)
    bare.input = None
    save(shelf, plain("a"), bare, plain("c", outcome="skipped"))
    assert list(shelf.read("main").fingerprints) == [A]


@pytest.mark.parametrize("name", ["bot/a.json", "_shared/tools-*"])
@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        (Path.unlink, "is missing"),
        (lambda p: p.write_bytes(p.read_bytes()[:40]), "is damaged"),
        (lambda p: p.write_bytes(b"\xff\xfe\xff"), "is damaged"),
        (lambda p: p.write_bytes(b"<<<<<<< HEAD\n" + p.read_bytes()), "holds a merge conflict"),
        (lambda p: p.write_bytes(p.read_bytes().replace(b"look", b"peek")), "was edited"),
        (lambda p: p.write_text(json.dumps(json.loads(p.read_bytes()), sort_keys=True)), "was"),
    ],
)
def test_harm_is_reported_until_a_save_of_the_case_repairs_it(shelf, folder, name, harm, problem):
    save(shelf, watched("a"), plain("b"))
    [path] = folder.glob(name)
    harm(path)
    save(shelf, plain("b"), partial=True)
    place = path.relative_to(shelf.root).as_posix()
    with pytest.raises(SuiteError, match=f"^{place}: {problem}.*; .* save the baseline"):
        shelf.read("main").transcripts.get(A)
    save(shelf, watched("a"), partial=True)
    assert answers(shelf) == {"a": "right", "b": "right"}


def test_a_transcript_does_not_serve_an_entry_that_was_edited(shelf):
    save(shelf, plain("a", outcome="failed"), plain("b"))
    path = shelf.root / "baselines/main.json"
    path.write_text(path.read_text().replace("failed", "passed"))
    with pytest.raises(SuiteError, match="is of another save"):
        answers(shelf)
    edit(path, texts=[{"version": "v", "file": "../../secret"}])
    with pytest.raises(SuiteError, match="the baseline is corrupt"):
        shelf.read("main")


def test_no_save_replaces_a_baseline_that_holds_a_merge_conflict(shelf):
    save(shelf, plain("a"))
    path = shelf.root / "baselines/main.json"
    path.write_text(f"<<<<<<< HEAD\n{path.read_text()}")
    before = files(shelf.root)
    with pytest.raises(SuiteError, match='holds a merge conflict; run "agentsuite resolve"'):
        save(shelf, plain("b"))
    assert files(shelf.root) == before


def test_crlf_and_formatters_do_no_harm(shelf):
    save(shelf, watched("a"))
    for path in shelf.root.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), indent=4), newline="\r\n")
    before = files(shelf.root)
    assert shelf.read("main").transcripts.get(A).shown.tapes[0].heads[0].prompt == [PROMPT]
    save(shelf, watched("a"), id="run-2")
    assert files(shelf.root) == before


def test_packed_transcripts_need_no_disk(shelf, folder):
    save(shelf, watched("a"))
    lazy = pickle.loads(pickle.dumps(shelf.read("main").transcripts))
    packed = pickle.dumps(lazy.packed())
    shutil.rmtree(folder)
    assert pickle.loads(packed).get(A).shown.tapes == watched("a").shown.tapes
    with pytest.raises(SuiteError, match="is missing"):
        lazy.get(A)


def test_transcripts_are_not_taken_for_baselines(shelf):
    save(shelf, plain("a"))
    with pytest.raises(SuiteError, match=r"\(there is main\)"):
        shelf.read("other")


def test_a_save_does_not_write_through_a_link_in_the_folder(shelf, folder):
    (elsewhere := shelf.root / "elsewhere").mkdir()
    folder.mkdir(parents=True)
    (folder / "bot").symlink_to(elsewhere)
    with pytest.raises(
        SuiteError, match=r"there is a link at .*main\.transcripts.bot; it is unchanged"
    ):
        save(shelf, plain("a"))
    assert not files(elsewhere)


def test_each_entry_can_take_its_transcript_from_a_chosen_side(shelf):
    sides = {}
    for case, result in (("a", watched("a")), ("b", plain("b", "theirs"))):
        save(shelf, result, name=f"{case}.json")
        blobs = {name: file[0] for name, file in files(shelf.root / f"{case}.transcripts").items()}
        sides[case] = Stored.of(side := shelf.read(f"{case}.json"), blobs.get, case)
    merged = Baseline(sides["a"].entries | sides["b"].entries, side.versions)
    origins = Origins(lambda key: sides[key.case], [*sides.values()])
    write_baseline(shelf.root / "both.json", merged, origins)
    assert answers(shelf, "both.json") == {"a": "right", "b": "theirs"}
    assert shelf.read("both.json").transcripts.text(digest("be kind")) == "be kind"


def test_a_sandbox_can_be_told_of_transcripts_outside_the_baselines_folder(shelf):
    found = shelf.elsewhere("main", "baselines/x.json", "ci/main.json", "git:HEAD", None)
    assert found == [shelf.root / "ci/main.transcripts", shelf.cache]
