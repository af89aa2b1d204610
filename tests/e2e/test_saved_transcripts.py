"""Transcripts, from a save to a fresh clone."""

import json
import shutil
from pathlib import Path

import needs
from saved import files
from support import WRONG

from pytest_agentsuite.cli import main
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.storage.baselines import Shelf

SAMPLE = Path(__file__).parents[1] / "samples/format-1/suite"
MARKED = """
import pytest

@pytest.mark.agentsuite_case(id="marked")
def test_sum():
    assert 1 + 1 == 3
"""


def test_a_baseline_in_any_folder_keeps_transcripts_through_save_and_accept(suite):
    def transcript(case, agent="bot"):
        stored = Shelf(suite.root, suite.root, None).read("main.json").transcripts
        return stored.get(Key(case, agent)).shown

    suite.configure()
    suite.cases("one", "two")
    suite.write("cases/test_marked.py", MARKED)
    turns = [{"input": text, "expect": {"equals": "right"}} for text in ("Hello", "Goodbye")]
    suite.write("cases/talk.yaml", [{"id": "talk", "turns": turns}])
    assert suite.run("--save-baseline=main.json").ret == 0
    assert [turn.input for turn in transcript("talk").turns] == ["Hello", "Goodbye"]
    assert "assert" in transcript("marked", "pytest").reason
    shutil.rmtree(suite.root / "results")
    before = files(folder := suite.root / "main.transcripts")

    suite.script(two=WRONG)
    ran = suite.run("--baseline=main.json")
    assert ran.changes["two"] == "regressed"
    sources = json.loads((ran.folder / "sources.json").read_text())
    assert not [name for name in sources["files"] if ".transcripts" in name]
    assert suite.command("accept").ret == 0
    assert (transcript("one").output, transcript("two").output) == ("right", "wrong")
    assert [name for name, file in files(folder).items() if file != before[name]] == [
        "bot/two.json"
    ]
    suite.configure(transcripts=False)
    assert (main(["accept"]), folder.exists()) == (0, False)


def test_the_stored_sample_of_format_1_opens_and_replays(suite, capsys):
    needs.library("genai_prices", "httpx2")
    shutil.copytree(SAMPLE, suite.root, dirs_exist_ok=True)
    before = files(suite.root / "baselines")
    ran = suite.gate("--agentsuite-replay=only", "--save-baseline=main")
    assert (ran.ret, "3 of 3 cases were replayed" in ran.text) == (0, True), ran.text
    assert ran.changes == {"parcel": "passing", "talk": "passing", "known-failure": "failing"}
    assert files(suite.root / "baselines") == before

    # The stored run has one more line in its prompt, which breaks a case.
    capsys.readouterr()
    main(["report", "--run=run", "--format=markdown"])
    report = capsys.readouterr().out
    assert all(text in report for text in ("Be brief.", "I am glad to help.", "Bye.")), report
    assert main(["accept", "--run=run"]) == 0
    suite.write("prompt.md", (suite.root / "prompt.md").read_text() + "Be brief.")
    ran = suite.gate("--agentsuite-replay=only")
    assert (ran.ret, ran.changes["talk"]) == (0, "failing"), ran.text
