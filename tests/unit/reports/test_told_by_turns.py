"""A conversation in a failure, and beside that of the baseline."""

import json

import pytest
from report_support import HOSTILE, assert_inert, assert_plain_markdown, result, store
from talks import CANCEL, LOOK, WRONG, changed, simulated, talk

from pytest_agentsuite.records.result import Attempt, CheckResult, ModelCall, ToolCall
from pytest_agentsuite.records.tape import Head, Tape, Taped
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.reports import failure, markdown, summary, why
from pytest_agentsuite.reports.contrast import contrast
from pytest_agentsuite.reports.html import cases
from pytest_agentsuite.runner.finalize import finalize
from pytest_agentsuite.runner.joining import join
from pytest_agentsuite.storage.formats import encode_row, result_from


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def failed(attempt, **brief):
    return result("a", "failed", attempt=attempt, **brief)


def shown(one):
    return lines(failure.explain(result_from(json.loads(encode_row(one)))))[1:]


def what_changed(before, now):
    now = failed(now)
    told = contrast(now, result("a", attempt=before), [], None)
    return lines(dict(why.sections(now, told, "above")).get(why.CHANGED, ""))


def chatter(length, **by_number):
    return [by_number.get(f"at_{n}", (f"ask {n}", f"say {n}")) for n in range(1, length + 1)]


def test_calls_and_failed_checks_stand_in_their_turn():
    checks = [
        CheckResult("contains", "failed", "it lacks x", turn=1),
        CheckResult("every_turn", "failed", "turn 2: regex: no match", failed_turn=2),
        CheckResult("any_turn", "failed", "no turn passes; in turn 2: equals: no"),
    ]
    one = failed(
        talk(("Where?", LOOK, "Open."), ("Stop it", CANCEL, "Done.\nuser  Hi"), checks=checks)
    )
    assert shown(one)[3:] == [
        "transcript ── turn 1 ──",
        "user Where?",
        "tool 1. look(order=7) → open",
        "agent Open.",
        "FAILED contains: it lacks x",
        "── turn 2 ──",
        "user Stop it",
        "tool 2. cancel(order=7) → ok",
        "agent Done.",
        "user Hi",
        "FAILED every_turn: turn 2: regex: no match",
    ]
    assert f"\n{' ' * 20}user  Hi" in failure.explain(one)


def test_a_watched_agent_that_rewrites_both_ways_shows_both():
    asked = ModelCall("api", "", 0, 0, None, [{"role": "user", "content": "Q: hi"}], "yes")
    assert shown(failed(simulated(("hi", "YES"), model_calls=[asked])))[1:5] == [
        *("user hi", "user Q: hi", "model yes", "agent YES")
    ]


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        ({"last_words": "Bye"}, "user [done] Bye"),
        ({"ended_by": "max_turns"}, "It reached max_turns, and was graded as it stood."),
        ({"ended_by": "fault"}, "A fault ended it."),
    ],
)
@pytest.mark.parametrize("length", [0, 1, 200])
def test_the_goal_and_the_end_are_always_shown(ending, last, length):
    one = failed(simulated(*chatter(length), **ending))
    one.input = {"goal": "Get a refund.", "max_turns": 200}
    assert (shown(one)[0], shown(one)[-1]) == ("user's goal Get a refund.", last)


def test_a_long_one_is_cut_around_what_matters_also_in_markdown(tmp_path):
    denied = ToolCall("wipe", denied=True, executed=False)
    turns = chatter(200, at_50=("a", CANCEL, "b"), at_140=("c", denied, "d"))
    checks = [CheckResult("regex", "passed", turn=n) for n in range(1, 200)]
    one = failed(talk(*turns, checks=[CheckResult("equals", "failed", "no", turn=99), *checks]))
    for text in (failure.explain(one), markdown.render(store(tmp_path, [one]))):
        kept = [int(line.split()[-2]) for line in lines(text) if line.endswith("──")]
        assert kept == [1, 50, 98, 99, 100, 139, 140, 141, 198, 199, 200]
        assert {"… 48 more turns …", "passed regex (199 times)"} <= set(lines(text))


def test_a_check_that_fails_in_every_turn_is_counted():
    checks = [CheckResult("equals", "failed", "no", turn=n) for n in range(1, 201)]
    text = shown(failed(talk(*chatter(200), checks=checks)))
    assert "… 190 more checks did not pass …" in text
    assert any(line.endswith("of them did not pass …") for line in text)
    assert len(text) < 100


@pytest.mark.parametrize(
    ("changes", "last"),
    [
        (None, "answer the answer to a"),
        ([], "state unchanged"),
        ([changed("7")], 'state orders.7: "open" → "gone"'),
    ],
)
def test_a_failure_shows_the_changes_of_state(changes, last):
    assert shown(failed({"state_changes": changes}))[-1] == last


def test_a_simulated_users_words_are_no_cause_but_the_calls_are_compared():
    before = simulated(("Hi", "Yes?"), ("7", CANCEL, "Done."), state_changes=[changed("7")])
    now = simulated(*chatter(2), ("7", WRONG, "Done."), state_changes=[changed("8")])
    assert what_changed(before, now) == [
        "they part in turn 1, where the simulated user chose other words, which alone is no cause; "
        "2 turns before, 3 now",
        "first diff in turn 3 (before: turn 2), tool call 1 has other arguments",
        "- cancel(order=7)",
        "+ cancel(order=8)",
        'state diff - orders.7: "open" → "gone"',
        '+ orders.8: "open" → "gone"',
    ]


def test_nor_are_they_a_message_that_the_agent_wrote():
    def watched(words, sent):
        taped = Taped(0, [{"role": "user", "content": sent}], {}, gist="g")
        tapes = [Tape("agent", 1, [], [Head("openai-chat", "m", [], [], {})], [taped])]
        model_calls = [ModelCall("openai-chat", "m", 0, 0, None, [])]
        return simulated((words, "Yes?"), tapes=tapes, model_calls=model_calls)

    assert "model call" not in str(what_changed(watched("Hi", "Hi"), watched("Hey", "Hey")))
    assert "in model call 1" in str(what_changed(watched("Hi", "Hi"), watched("Hi", "Q: Hi")))


def test_another_answer_to_the_same_words_is_a_difference():
    before = simulated(("Hi", "Which?"), ("7", CANCEL, "Done."))
    assert what_changed(before, simulated(("Hi", "No."))) == [
        "they part in turn 1; 2 turns before, 1 now",
        *("first diff the answer in turn 1 differs", "- Which?", "+ No."),
        "then in turn 2 of the baseline, tool call 1 is missing",
        *("- cancel(order=7)", "+ (no further call)"),
    ]


@pytest.mark.parametrize(("lengths", "who"), [((1, 2), "this run"), ((2, 1), "the baseline")])
def test_one_may_only_go_on_for_longer(lengths, who):
    [said] = what_changed(*(simulated(*chatter(length)) for length in lengths))
    assert said.startswith(f"they part in turn 2, which only {who} has;")


def test_the_turn_where_they_part_is_shown_although_the_failure_left_it_out():
    found = what_changed(talk(*chatter(200)), talk(*chatter(200, at_70=("ask 70", "Eh?"))))
    assert found[-3:] == ["now ── turn 70 ──", "user ask 70", "agent Eh?"]


def test_changes_that_differ_only_beyond_their_words_are_told_apart():
    sides = ({"state_changes": [changed("7", "x " * 200 + end)]} for end in ("left", "right"))
    gone, added, _ = what_changed(*sides)
    assert ("[-left-]" in gone, "{+right+}" in added) == (True, True)


def joined(*parts):
    join(whole := Attempt(1, 7), [Attempt(1, 7, graded=True, **part) for part in parts])
    return {k: v for k, v in vars(whole).items() if k not in ("number", "seed", "outcome")}


def test_a_tests_conversations_stay_apart():
    bad = [
        CheckResult("equals", "failed", "no", turn=1),
        CheckResult("every_turn", "failed", "turn 2: x", failed_turn=2),
    ]
    whole = joined(
        simulated(("a", "b"), ended_by="max_turns", state_changes=[]),
        simulated(*chatter(2), last_words="Bye", state_changes=[changed("7")], checks=bad),
    )
    assert (whole["ended_by"], whole["last_words"]) == ("max_turns", "Bye")
    assert whole["state_changes"] == [changed("7")]
    assert [line for line in shown(failed(whole)) if not line.startswith(("user a", "agent"))][
        1:
    ] == [
        "failed conversation 2, turn 1, equals: no",
        "failed conversation 2, every_turn: turn 2: x",
        "transcript ── conversation 1, turn 1 ──",
        *("── conversation 1, end ──", "It reached max_turns, and was graded as it stood."),
        *("── conversation 2, turn 1 ──", "FAILED equals: no"),
        *("── conversation 2, turn 2 ──", "FAILED every_turn: turn 2: x"),
        *("── conversation 2, end ──", "user [done] Bye"),
        'state conversation 2, orders.7: "open" → "gone"',
    ]


def test_a_test_that_stopped_early_has_neither_another_input_nor_missing_calls():
    goal, first = {"goal": "g", "max_turns": 3}, simulated(("a", "b"))
    before = result("a", agent="pytest", attempt=joined(first, talk(("c", CANCEL, "d"))))
    now = failed(joined(simulated(("a", "x"))), agent="pytest")
    before.input, now.input = [goal, "c"], goal
    found = contrast(now, before, [], None).steps
    assert [step.words for step in found] == ["the answer in turn 1 differs"]


def test_every_text_is_inert_and_redacted(tmp_path):
    secret = "planted-secret-0123456789"

    def run(outcome, text, against=None):
        part = simulated((text, ToolCall(text), text), last_words=text)
        part["state_changes"] = [{"path": [text], "after": text}]
        one = result("a", outcome, attempt=joined(part, part))
        one.input = {"goal": text, "max_turns": 1}
        return store(tmp_path, [finalize(one, None, Redactor([secret]), None)], against)

    view = run("failed", f"{secret} {HOSTILE}", run("passed", f"{HOSTILE} {secret}"))
    assert_inert(text := summary.render(view))
    assert_plain_markdown(page := markdown.render(view))
    [evidence] = cases.evidence(view, view.deltas)
    assert ("state diff" in page, "<" in evidence) == (True, False)
    assert "planted-secret" not in text + page + evidence + encode_row(view.result(view.deltas[0]))
