"""When a save replaces a transcript."""

import pytest
from saved import PROMPT, files, plain, save, watched

from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Key, ToolCall
from pytest_agentsuite.records.run import Policy, Run, Versions
from pytest_agentsuite.records.tape import JUDGE, SCRUBBED, Head, Tape, Taped
from pytest_agentsuite.runs import as_baseline
from pytest_agentsuite.storage.baselines import Shelf

OTHER, EDITED = "You take refunds.", f"{PROMPT}\nAnd quick."


def having(result, **values):
    vars(result.shown).update(values)
    return result


def judged(answer, model="m", rubric="Is it kind?"):
    result = plain("a", answer)
    call = Taped(0, [{"role": "user", "content": f"{rubric} {answer}"}], {})
    return having(result, tapes=[Tape(JUDGE, 7, [], [Head("judge", model, [], [], {})], [call])])


def calling(*calls):
    return plain("a", tool_calls=[ToolCall(tool, result=result) for tool, result in calls])


def confirmed():
    """Its replay failed, and live attempts passed."""
    result = watched("a", said="Hm.")
    result.attempts[:0] = having(plain("a", outcome="failed"), replayed=True).attempts
    return result


def clocked(time, said):
    return watched("a", said, found=f"at {time}", sent=f"at {SCRUBBED}")


@pytest.mark.parametrize(
    ("rewritten", "old", "new"),
    [
        (False, plain("a"), plain("a", "other words")),
        (True, plain("a"), plain("a", definition="edited")),
        (True, plain("a", outcome="failed"), plain("a")),
        (True, plain("a", "it is hunter2"), plain("a", "it is [redacted]")),
        (False, plain("a", "it is [redacted]"), plain("a", "it is hunter2")),
        (True, calling(("look", 1)), calling(("look", 2))),
        (False, calling(("look", 1)), calling(("add", 1), ("look", 2))),
        (False, calling(("look", {"at": "12:30:01"})), calling(("look", {"at": "12:31:07"}))),
        (False, *(calling(("ls", f"/tmp/agentsuite-{n}/work")) for n in ("abcd_efg", "abcd1234"))),
        (True, calling(("look", "late at 12:30")), calling(("look", "lost at 12:31"))),
        (False, watched("a"), having(watched("a"), replayed=True)),
        (True, watched("a"), having(watched("a", prompts=[EDITED] * 2), replayed=True)),
        (True, plain("a"), watched("a")),
        (True, watched("a"), plain("a")),
        (False, watched("a"), watched("a", said="Hm.")),
        (True, watched("a"), watched("a", prompts=[EDITED] * 2)),
        (True, watched("a"), watched("a", found="sold out")),
        (True, watched("a"), watched("a", said="Hm.", found="sold out")),
        (False, clocked("12:30", "Hm."), clocked("12:31", "Well.")),
        (True, watched("a", temperature=0), watched("a", said="Hm.", temperature=1)),
        (True, watched("a", prompts=[OTHER, PROMPT]), watched("a", "Hm.", prompts=[OTHER, EDITED])),
        (False, watched("a"), watched("a", said="Hm.", prompts=[PROMPT, OTHER])),
        (True, watched("a"), having(watched("a", said="Hm."), miss="model call 2 differs")),
        (True, watched("a"), confirmed()),
        (False, judged("yes"), judged("sure")),
        (True, judged("yes"), judged("sure", model="better")),
        (True, judged("yes"), having(judged("yes", model="better"), replayed=True)),
        (True, judged("yes"), judged("yes", rubric="Is it true?")),
    ],
)
def test_only_a_change_of_the_case_or_of_what_is_sent_rewrites(tmp_path, rewritten, old, new):
    shelf, folder = Shelf(tmp_path, tmp_path, None), tmp_path / "baselines/main.transcripts"
    save(shelf, old, plain("b"))
    before = files(folder)["bot/a.json"]
    save(shelf, new, plain("b"))
    assert (files(folder)["bot/a.json"] != before) == rewritten


def test_a_replay_adds_to_no_tally_and_keeps_the_recorded_spend(tmp_path):
    shelf, live, replayed = Shelf(tmp_path, tmp_path, None), watched("a"), watched("a")
    live.brief.passes, live.brief.tries, live.brief.cost = 9, 10, 0.5
    replayed.brief.replayed, replayed.brief.if_live, replayed.brief.cost = True, (None, 0.05), 0
    save(shelf, live)
    before = files(tmp_path)
    save(shelf, having(replayed, replayed=True), id="run-2")
    assert files(tmp_path) == before
    conclude(run := Run("run-2", 0, Versions(), Policy(), True), [replayed.brief], None)
    entry = as_baseline(run).entries[Key("a", "bot")]
    assert (entry.passes, entry.attempts, entry.cost) == (0, 0, 0.05)
