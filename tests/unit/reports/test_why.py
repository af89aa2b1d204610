"""What the text and the Markdown say of edits, replay and blame."""

import json
import shutil

import pytest
from report_support import HOSTILE, assert_inert, assert_plain_markdown, result, store

from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.run import Blame, Versions
from pytest_agentsuite.reports import json_report, markdown, summary
from pytest_agentsuite.reports.advice import next_steps
from pytest_agentsuite.reports.diffs import compare, diff_text
from pytest_agentsuite.storage import runs
from pytest_agentsuite.storage.formats import encode_row


def summarised(view):
    return "\n".join(line.text for line in summary.summarise(view))


FORMATS = [summarised, summary.render, markdown.render]
every_format = pytest.mark.parametrize("render", FORMATS, ids=["summary", "text", "markdown"])


def broken(root, old="Be kind.\n", new="Be rude.\n", cases="abc", now=(), **fields):
    """A run in a fresh clone: the baseline's own run is not there."""
    passes = [result(case, attempt={"output": "as it was", "tool_calls": []}) for case in cases]
    before = store(root, passes, versions=Versions(agents={"bot": {"prompt": "1"}}))
    shutil.rmtree(before.folder)
    fails = [result(case, "failed", attempt=now) for case in cases]
    view = store(root, fails, before, versions=Versions(agents={"bot": {"prompt": "2"}}), **fields)
    runs.write_texts(view.folder, {"1": old, "2": new})
    (view.folder / "before.jsonl").write_text("".join(f"{encode_row(one)}\n" for one in passes))
    return view


def replayed(root, results, mode="auto", **fields):
    before = store(root, [result(one.brief.case, tokens=100) for one in results])
    return store(root, results, before, replay=mode, **fields)


@every_format
def test_a_diff_that_cases_share_is_shown_once(tmp_path, render):
    text = render(broken(tmp_path))
    assert (text.count("- Be kind."), text.count("+ Be rude.")) == (1, 1)
    if render is not summarised:
        assert text.count("prompt; the diff is above") == text.count("as it was") == 3


def test_agents_that_share_a_diff_show_it_once(tmp_path):
    def side(outcome, prompt, *before):
        results = [result("a", outcome, agent=agent) for agent in ("one", "two")]
        versions = Versions(agents={agent: {"prompt": prompt} for agent in ("one", "two")})
        return store(tmp_path, results, *before, versions=versions)

    view = side("failed", "2", side("passed", "1"))
    runs.write_texts(view.folder, {"1": "Be kind.", "2": "Be rude."})
    assert "diff of prompt of one, two:\n  - Be kind." in summarised(view)
    assert markdown.render(view).count("+ Be rude.") == 1


def test_a_diff_gives_up_its_unchanged_lines_first_and_can_be_searched():
    rule = "Rule {}: returns are accepted within {} days, with a receipt and in the original box."
    old, new = (
        "".join(f"{rule.format(n, days)}\na\nb\nc\n" for n in range(5)) for days in (30, 14)
    )
    shown = diff_text(compare(old, new), 15)
    assert (len(shown), shown[-1]) == (15, f"+ {rule.format(4, 14)}")


def test_a_long_diff_is_cut_with_a_pointer_to_the_whole(tmp_path):
    view = broken(tmp_path, new="".join(f"rule {number}\n" for number in range(300)))
    for text in (summarised(view), markdown.render(view)):
        assert 'more lines; "agentsuite report" has the whole' in text
        assert "rule 299" not in text
    assert "+ rule 299" in summary.render(view)


@pytest.mark.parametrize("render", FORMATS[1:])
def test_a_transcript_that_is_absent_or_damaged_is_named(tmp_path, render):
    view = broken(tmp_path)
    rows = [{"case": "a", "agent": "bot", "problem": "a.json is damaged"}]
    (view.folder / "before.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (view.folder / "texts.json").write_text("{")
    text = render(view)
    assert text.count("a.json is damaged") == 1
    assert text.count("no transcript of this case; to get one, save the baseline again") == 2
    assert "texts.json" in text


def test_hostile_texts_stay_inert_and_the_markdown_fits(tmp_path):
    cases = [f"c{number}" for number in range(40)]
    blame = [Blame(case, "bot", f"+ {case}{HOSTILE * 50}", HOSTILE, HOSTILE) for case in cases]
    now = {"tool_calls": [ToolCall(HOSTILE, {HOSTILE: HOSTILE})]}
    view = broken(tmp_path, HOSTILE, f"{HOSTILE}x" * 500, cases, now, blame=blame, replay="auto")
    for brief in view.run.briefs:
        brief.replayed, brief.miss = True, f"{brief.case} {HOSTILE * 100}"
    assert_inert(summarised(view) + summary.render(view))
    assert len(summarised(view)) < 25_000
    assert_plain_markdown(text := markdown.render(view))
    assert len(text.encode()) <= markdown.COMMENT_BYTES


@every_format
def test_cases_with_one_cause_are_blamed_together(tmp_path, render):
    hunk = "+ Refund everyone.", "the prompt, line 4", "passes 6/6 without it, 0/6 with it"
    none = Blame("c", "bot", None, "", "undoing everything does not help")
    text = render(
        broken(tmp_path, blame=[none, Blame("a", "bot", *hunk), Blame("b", "bot", *hunk)])
    )
    assert [text.count(part) for part in hunk] == [1, 1, 1]
    assert "a, b: passes 6/6" in text.replace("`", "")
    assert text.index(hunk[1]) < text.index("no cause found") < text.index(none.evidence)


@every_format
def test_a_replay_is_counted_and_is_no_saving_and_no_statistic(tmp_path, render):
    free = {"replayed": True, "tokens": 0, "if_live": (100, None)}
    results = [result(f"c{number}", **free) for number in range(12)]
    results += [result(c, tokens=100, miss="in model call 1, the model differs") for c in "xy"]
    results += [result("z", tokens=100, miss="z.json is damaged")]
    view = replayed(tmp_path, results, trials=3)
    text = render(view).replace("`", "")
    assert "12 of 15 cases were replayed." in text
    assert "tokens if live" in text
    assert "1,500 → 1,500" in text
    assert "this run spent 300 tokens" in text
    assert text.count("the tools still ran") == 1
    assert text.index("went live: z: z.json is damaged") < text.index("went live: x, y: in model")
    assert "interval" not in text
    assert json.loads(json_report.render(view))["totals"]["replayed"] == 12


def test_a_replay_claims_only_what_it_has_counted(tmp_path):
    view = replayed(tmp_path, [result("a", replayed=True, tokens=0, if_live=(100, None))])
    assert "replay: the replayed calls cost nothing" in summarised(view)
    view.run.other_tokens = 220
    assert "replay: this run spent 220 tokens on models" in summarised(view)


@every_format
def test_a_miss_is_not_cut_off(tmp_path, render):
    miss = f"in model call 1, {'the prompt differs, ' * 30}so set scrub"
    view = replayed(tmp_path, [result("a", "error", miss=miss, reason=miss[:400])], "only")
    assert miss in render(view)


def test_advice_keeps_the_runs_paths_and_its_replay(tmp_path):
    view = replayed(tmp_path, [result("a", "error", miss="differs")], "only", paths=["my cases"])
    assert [step.typed for step in next_steps(view)] == [
        "pytest --agentsuite --baseline=main --agentsuite-replay=auto --save-baseline=main "
        "'my cases'"
    ]
    view = replayed(tmp_path, [result("a", "failed", replayed=True)], "only")
    assert [step.typed for step in next_steps(view)] == [
        "pytest --agentsuite --baseline=main --agentsuite-replay=only --lf"
    ]


def test_blame_is_suggested_only_for_a_watched_agent_that_was_edited(tmp_path):
    def suggested(view):
        return any("--agentsuite-blame" in step.typed for step in next_steps(view))

    assert not suggested(broken(tmp_path))
    for new, expected in {"Be rude.\n": True, "Be kind.\n": False}.items():
        view = broken(tmp_path, new=new)
        view.run.versions.watched = {"bot": ["model"]}
        assert suggested(view) == expected
