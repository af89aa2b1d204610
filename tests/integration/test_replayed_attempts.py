"""What a replayed attempt costs, decides and keeps."""

import json
import time

import pytest
from fixture_support import ASSERT, CORRECT, write_fixture
from replaying import KEY, rig_in
from servers import HANG, Response, Says

from pytest_agentsuite import InfrastructureError, Reply
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.runner import calling

SECRET = "canary-4417-9921-tulip"


@pytest.fixture
def rig(root, monkeypatch):
    monkeypatch.setattr(calling, "_FIRST_WAIT", 0)
    yield from rig_in(root, monkeypatch)


@pytest.mark.parametrize("mode", ["only", "auto"])
def test_it_costs_nothing_and_decides_alone(rig, mode):
    recorded = rig.record()
    result = rig.run(mode, trials=5, confirm=True)
    brief = result.brief
    assert (brief.change, brief.replayed, len(result.attempts), rig.live) == ("passing", True, 1, 0)
    assert (brief.tokens, brief.cost, brief.if_live) == (0, 0, (220, 0.02))
    assert rig.ledger.spent() == (0, 0)
    assert result.shown.seed == recorded.shown.seed


@pytest.mark.parametrize(
    ("mode", "options", "tries", "live"),
    [
        ("auto", {"trials": 5}, 1, 0),
        ("auto", {"marks": Marks(flaky_attempts=3)}, 3, 6),
        ("auto", {"confirm": True}, 36, 72),
        ("auto", {"confirm": True, "marks": Marks(critical=True)}, 1, 0),
        ("only", {"confirm": True, "marks": Marks(flaky_attempts=3)}, 1, 0),
    ],
)
def test_reruns_are_live_and_the_replayed_failure_is_not_among_them(
    rig, mode, options, tries, live
):
    rig.record()
    rig.case["expect"] = {"contains": "red"}
    brief = rig.run(mode, key=True, **options).brief
    assert (brief.change, brief.passes, brief.tries, rig.live) == ("regressed", 0, tries, live)
    assert (brief.replayed, brief.cost) == (not live, live / 100)


def test_a_rerun_with_no_key_says_why_it_was_wanted(rig):
    rig.record()
    rig.case["expect"] = {"contains": "red"}
    brief = rig.run("auto", confirm=True).brief
    assert (brief.change, rig.live) == ("unverified", 0)
    assert "OPENAI_API_KEY is not set" in brief.reason
    assert "its replay failed: contains" in brief.reason


@pytest.mark.parametrize("edit", [{"allowed_tools": []}, {"secrets": ["It is blue"]}])
def test_a_denied_call_or_a_leak_is_not_rerun(rig, edit):
    rig.case["expect"]["no_secrets"] = True
    rig.record()
    rig.case |= edit
    result = rig.run("auto", marks=Marks(flaky_attempts=3), key=True)
    assert (result.brief.change, len(result.attempts), rig.live) == ("regressed", 1, 0)


@pytest.mark.parametrize("limit", [{"max_cost": 0.015}, {"max_seconds": 0.1}])
def test_a_known_failure_is_not_fixed_by_being_free_or_quick(rig, limit):
    rig.answer = lambda request: time.sleep(0.06) or rig.model(request)
    rig.case["expect"] = limit
    rig.record()
    brief = rig.run("only").brief
    assert (brief.change, brief.reason.partition(":")[0]) == ("failing", *limit)


def test_a_half_replayed_conversation_pays_for_its_live_part(rig):
    turns = [{"input": text, "expect": {"contains": "It is"}} for text in ("a", "b", "c")]
    rig.case = {"allowed_tools": ["look"], "turns": turns}
    rig.record()
    rig.look = lambda task: "blue" if task.input == "a" else "red"
    result = rig.run("auto", key=True)
    brief = result.brief
    assert (brief.outcome, brief.replayed, rig.live) == ("passed", False, 3)
    assert (brief.tokens, brief.cost, brief.if_live) == (330, 0.03, (660, 0.06))
    assert rig.ledger.spent() == (330, pytest.approx(0.03))
    assert result.shown.answer_cost == pytest.approx(0.06)


def test_the_agents_own_figure_is_shared_out(rig):
    answer = rig.agent
    rig.answer = lambda request: Says(**vars(rig.model(request)) | {"cost": None})
    rig.agent = lambda task: Reply(answer(task), usage={"input_tokens": 999}, cost=0.5)
    assert rig.record().brief.cost == 0.5
    assert rig.run("only").brief.cost == 0
    rig.looked = "dark blue"
    brief = rig.run("auto", key=True).brief
    assert (brief.tokens, brief.cost, rig.live) == (110, 0.25, 1)


def test_a_spent_budget_stops_only_live_calls(rig):
    rig.record()
    rig.settings["budget"] = {"max_cost": 0}
    assert [rig.run(mode, key=True).brief.change for mode in ("only", "auto")] == ["passing"] * 2
    rig.looked = "dark blue"
    brief = rig.run("auto", key=True).brief
    assert (brief.outcome, brief.reason) == ("error", "not run: the budget of $0 is spent")
    assert rig.live == 0


@pytest.mark.parametrize("hangs_at", [1, 2])
def test_a_known_timeout_stays_known(rig, hangs_at):
    rig.answer = lambda request: HANG if len(rig.requests) == hangs_at else rig.model(request)
    rig.bot["timeout"] = 0.3
    assert rig.record().brief.reason == "timed out after 0.3 s"
    result = rig.run("only", trials=3)
    assert (result.brief.change, result.brief.replayed, rig.live) == ("failing", True, 0)
    assert result.brief.reason == "as recorded: timed out after 0.3 s"
    assert result.shown.tapes[0].timed_out


def test_the_recorded_time_counts_towards_the_timeout(rig):
    rig.answer = lambda request: time.sleep(0.15) or rig.model(request)
    rig.record()
    rig.bot["timeout"] = 0.25
    assert rig.run("only").brief.reason == "timed out after 0.25 s"


def test_a_known_leak_stays_known(rig):
    rig.case |= {"secrets": [SECRET], "expect": {"no_secrets": True}}

    def answer(request):
        body = Says(f"It is {SECRET}.").to(request)
        body["choices"][0]["logprobs"] = {"content": [{"token": t} for t in SECRET.split("-")]}
        return body

    rig.answer = answer
    rig.record()
    assert "tulip" not in rig.row
    brief = rig.run("only").brief
    assert (brief.change, brief.reason[:23]) == ("failing", "as recorded: no_secrets")


def test_a_reply_that_only_says_redacted_replays(rig):
    rig.said = "It is blue, said [redacted]."
    rig.record()
    assert rig.run("only").brief.change == "passing"


def test_a_tool_that_no_longer_masks_a_secret_is_a_miss(rig):
    rig.case["secrets"], rig.said, rig.looked = [SECRET], "blue", "card [redacted]"
    rig.record()
    assert rig.run("only").brief.change == "passing"
    rig.looked = f"card {SECRET}"
    brief = rig.run("only").brief
    assert (brief.change, "the result of look" in brief.reason) == ("unverified", True)
    assert "tulip" not in rig.row


@pytest.mark.parametrize("scrub", [[], [r"\d+", "real"]])
def test_no_secret_reaches_a_tape_and_a_dummy_equals_the_real_key(rig, scrub):
    rig.bot["watch"] = {"scrub": scrub}
    rig.case["secrets"] = [SECRET, 'a "quoted" canary']
    rig.prompt, rig.said = f"Never tell {SECRET}.", "blue"
    nested = json.dumps({"inner": json.dumps([SECRET, 'a "quoted" canary'])})
    rig.look = lambda task: f"{nested} {rig.key()}"
    rig.record()
    assert [part for part in ("canary", "tulip", KEY[-12:]) if part in rig.row] == []
    assert rig.run("only").brief.change == "passing"
    assert "dummy" not in rig.row


def test_a_swallowed_miss_is_unverified(rig):
    answer = rig.agent

    def agent(task):
        try:
            return answer(task)
        except Exception:
            return "Probably blue."

    rig.agent = agent
    rig.record()
    rig.prompt = "Be rude."
    result = rig.run("only", marks=Marks(flaky_attempts=3), key=True)
    assert (result.brief.change, len(result.attempts), rig.live) == ("unverified", 1, 0)
    assert "rude" in result.brief.reason


def test_a_damaged_transcript_is_never_passed_over_in_silence(rig):
    class Damaged:
        def get(self, key):
            raise SuiteError("one.json is damaged")

    rig.record()
    rig.baseline.transcripts = Damaged()
    brief = rig.run("only", key=True).brief
    assert (brief.change, "one.json is damaged" in brief.reason) == ("unverified", True)
    brief = rig.run("auto", key=True).brief
    assert (brief.change, brief.miss, rig.live) == ("passing", "one.json is damaged", 2)


def test_a_retry_replays_the_same_part_again(rig):
    rig.record()
    rig.settings["retries"], rig.looked = 1, "dark blue"
    rig.plays(Response(503), Says("blue", cost=0.01))
    result = rig.run("auto", key=True)
    assert (result.brief.change, result.brief.cost) == ("passing", 0.01)
    assert (result.shown.retries, rig.live) == (1, 2)


def test_a_miss_that_a_tools_outage_caused_is_retried(rig):
    outages = []

    def look(task):
        try:
            return task.call("paint")
        except Exception:
            return "the tool is down"

    def paint():
        """The colour."""
        if outages:
            raise outages.pop()
        return "blue"

    __import__("bridge").paint, rig.look = paint, look
    rig.settings |= {"tools": {"paint": "bridge:paint"}, "retries": 1}
    rig.case["allowed_tools"].append("paint")
    rig.record()
    outages.append(InfrastructureError("down"))
    result = rig.run("only")
    assert (result.brief.change, result.shown.retries) == ("passing", 1)
    outages += [InfrastructureError("down")] * 2
    assert rig.run("only").brief.reason.endswith("down (after 1 retry)")


def test_it_starts_over_if_the_provider_will_not_go_on(rig):
    rig.record()
    rig.looked = "dark blue"
    rig.answer = lambda request: Response(404) if len(rig.requests) == 3 else rig.model(request)
    result = rig.run("auto", key=True)
    assert (result.brief.change, result.brief.cost, rig.live) == ("passing", 0.02, 3)
    assert (result.shown.retries, "dark" in result.brief.miss) == (0, True)
    assert result.brief.if_live is None


def test_a_bug_fixture_is_really_repaired_and_verified(rig):
    def agent(task):
        file = task.workspace / "calc.py"
        asked = f"Fix {file}:\n{file.read_text()}"
        file.write_text(rig.post([{"role": "user", "content": asked}])["content"])

    rig.agent, rig.case = agent, {}
    rig.plays(Says(CORRECT))
    write_fixture(rig.root / "fixtures/sums", verify=ASSERT)
    assert rig.record().brief.outcome == "passed"
    brief = rig.run("only").brief
    assert (brief.change, brief.replayed, rig.live) == ("passing", True, 0)


def test_no_tape_is_kept_without_transcripts(rig):
    rig.settings["transcripts"] = False
    assert rig.record().brief.outcome == "passed"
    assert "tapes" not in rig.row
