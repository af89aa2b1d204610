"""What a replay answers, what it refuses, and how it says why."""

import re
import uuid
from unittest import mock

import pytest
import yaml
from model_requests import GEMINI, IMAGE, MESSAGES, PROMPT, REPLIES, RESPONSES, TOOLS, request, tool
from model_tapes import CHAT, SECRET, Session, answer

from pytest_agentsuite.gate import requests
from pytest_agentsuite.gate.misses import change
from pytest_agentsuite.gate.requests import first_change


def miss(before, now, path=CHAT, then=None, **options):
    """Why the second request cannot be replayed from the first, or None."""
    recorded = Session(**then or {})
    recorded.ask(request(path, **before), REPLIES.get(path, answer()), path=path)
    replay = Session(recorded, **options)
    status = replay.ask(request(path, **now), path=path).status
    assert replay.sent == []
    assert (status == 200) == (replay.taping.miss is None) == (replay.fault is None)
    return replay.taping.miss


EVERY_API = pytest.mark.parametrize("path", [CHAT, *REPLIES])


@EVERY_API
@pytest.mark.parametrize(
    ("now", "said"),
    [
        (
            {"prompt": PROMPT.replace("100", "500")},
            "line 2 of the prompt was `…refund more than 100 euros without…` and is now `…refund",
        ),
        ({"prompt": f"{PROMPT} "}, "line 3 of the prompt"),
        ({"prompt": PROMPT.replace("Be", "Act")}, "(and 1 more difference)"),
        ({"tools": [tool("new"), *TOOLS]}, "the tool new is new"),
        ({"tools": TOOLS[1:]}, "the tool order_status is missing"),
        ({"tools": TOOLS[::-1]}, "the order of the tools was `order_status, refund`"),
        ({"tools": [TOOLS[0], tool("refund", "Pays.")]}, "the description of the tool refund was"),
        (
            {"tools": [TOOLS[0], tool("refund", id={"type": "integer"})]},
            "properties.id.type in the schema of the tool refund was `string` and is now `integer`",
        ),
        ({"temperature": 0}, "the parameter temperature is new: `0`"),
        ({"stop": None}, "the parameter stop"),
        ({"question": "Where?"}, "the user's message was `Where is it?` and is now `Where?`"),
        ({"results": ["lost", "no"]}, "the result of order_status was `sent` and is now `lost`"),
        ({"results": ["no", "sent"]}, "the result of order_status"),
        ({"answered": "ba"}, "the result of refund"),
        ({"args": {"id": "A2"}}, "the model's earlier reply"),
    ],
)
def test_any_change_is_a_miss_that_is_named(path, now, said):
    found = miss({}, now, path)
    assert said in found
    assert "scrub" not in found


@pytest.mark.parametrize(
    ("before", "now", "said"),
    [
        ({}, {"model": "n"}, "the model was `m` and is now `n`"),
        ({"n": 1}, {"n": True}, "the parameter n"),
        ({}, {"then": [{"role": "user", "content": "Well?"}]}, "message is new: `Well?`"),
        ({"then": [{"role": "user", "content": "Well?"}]}, {}, "message is missing: `Well?`"),
        (*({"then": [{"role": "system", "content": t}]} for t in "ab"), "a system message was"),
        (*({"results": [{"id": id, "name": "Ann"}, ""]} for id in "12"), "result of order_status"),
        ({"question": [IMAGE]}, {"question": [IMAGE | {"image_url": {"url": "B"}}]}, "the user's"),
        ({"tools": [tool("t", a={}, b={})]}, {"tools": [tool("t", b={}, a={})]}, "the schema"),
    ],
)
def test_a_change_that_is_easily_overlooked_is_a_miss(before, now, said):
    assert said in miss(before, now)


def test_an_id_in_a_result_that_is_data_counts():
    before, now = ({"results": [{"id": id, "name": "Ann"}, ""]} for id in "12")
    assert "result.id in the result of order_status" in miss(before, now, GEMINI)


@pytest.mark.parametrize(
    "path",
    [
        "/v1beta/models/{}:generateContent",
        "/openai/deployments/{}/chat/completions?api-version=1",
        "/v1/projects/p/locations/l/endpoints/{}/chat/completions",
        "/models/org/{}/v1/chat/completions",
    ],
)
def test_a_model_in_the_address_counts(path):
    kind, recorded = GEMINI if ":" in path else CHAT, Session()
    recorded.ask(request(kind), REPLIES.get(kind, answer()), path=path.format("old"))
    assert Session(recorded).ask(request(kind), path=path.format("old")).status == 200
    (replay := Session(recorded)).ask(request(kind), path=path.format("new"))
    assert re.search("the model was .*old.* and is now .*new", replay.taping.miss)


def test_a_beta_feature_counts_but_not_the_way_of_logging_in():
    def status(session, betas):
        options = {"path": MESSAGES, "headers": {"anthropic-beta": betas}}
        return session.ask(request(MESSAGES), REPLIES[MESSAGES], **options).status

    status(recorded := Session(), "a,b,oauth-2025-04-20")
    assert [status(Session(recorded), betas) for betas in ("b, a", "a")] == [200, 400]


def test_a_changed_pin_is_a_miss():
    call = {"id": "c", "function": {"name": "price", "arguments": "{}"}}
    (recorded := Session(pin="9")).ask(
        request(), {"choices": [{"message": {"tool_calls": [call]}}]}
    )
    assert Session(recorded, pin="9").text(request()) == "fine"
    (replay := Session(recorded, pin="8")).ask(request())
    assert replay.taping.miss == "in model call 2, the result of price was `9` and is now `8`"


@EVERY_API
def test_call_ids_labels_and_the_seed_do_not_count(path):
    before = {"seed": 111111, "user": "ann", "question": "Seed 111111."}
    now = {"seed": 222222, "user": "bob", "question": "Seed 222222.", "ids": "xy"}
    assert not miss(before, now, path, {"seed": 111111}, seed=222222)


@pytest.mark.parametrize("form", ["9{}", "{}0", "0.{}", "{}.5"])
def test_a_number_that_only_contains_the_seed_counts(form):
    before, now = ({"question": form.format(seed)} for seed in (111111, 222222))
    assert miss(before, now, then={"seed": 111111}, seed=222222)


@pytest.mark.parametrize(
    ("before", "now", "is_same"),
    [
        ("2026-03-01", "2026-04-22", True),
        ("Sunday, March 1, 2026", "Wednesday, April 22, 2026", True),
        ("Sun Mar 01 2026", "Wed Apr 22 2026", True),
        ("March 1st, 2026", "April 22nd, 2026", True),
        ("3/1/2026", "4/22/2026", True),
        ("01.03.2026", "22.04.2026", True),
        ("due 2026-03-01", "due 2026-03-01", True),
        ("Sunday, March 1, 2026", "April 22, 2026", False),
        ("2026-03-01", "April 22, 2026", False),
        ("3/1/2026", "22/4/2026", False),
        ("2026-03-01", "2026-04-23", False),
        ("2026-03-02", "2026-04-23", False),
        ("11 March 2026", "122 April 2026", False),
    ],
)
def test_only_todays_date_does_not_count(before, now, is_same):
    found = miss({"prompt": before}, {"prompt": now}, then={"day": "2026-03-01"}, day="2026-04-22")
    assert (found is None) == is_same


@pytest.mark.parametrize("before", ["3/1/2026", "01/03/2026"])
def test_a_day_that_reads_the_same_both_ways_matches_either(before):
    days = {"then": {"day": "2026-03-01"}, "day": "2026-04-04"}
    assert not miss({"prompt": before}, {"prompt": "4/4/2026"}, **days)


def test_the_workspace_is_this_attempts_own_in_request_and_reply():
    recorded = Session()
    recorded.ask(
        request(question=f"{recorded.workspace.path}/a"), answer(f"{recorded.workspace.path}/b")
    )
    replay = Session(recorded)
    assert (
        replay.text(request(question=f"{replay.workspace.path}/a")) == f"{replay.workspace.path}/b"
    )
    assert (recorded.fault, replay.fault) == (None, None)


@EVERY_API
@pytest.mark.parametrize(
    ("form", "before", "now"),
    [
        ("ticket {} is open", uuid.UUID(int=7**45), uuid.UUID(int=11**37)),
        ("see req_{}", uuid.UUID(int=7**45), uuid.UUID(int=11**37)),
        ('{{"at": "{}", "n": 1}}', "2026-03-01T09:15:02.123456", "2026-04-22T17:01:59"),
        ("expires at {}", "2027-03-01 09:15:02", "2027-04-22 17:01:59"),
        ("Now: {}.", "March 1, 2026 9:15 AM", "April 22, 2026 10:01 PM"),
        ("it's {}", "09:15", "17:01"),
        ("done,\ntook {}ms", 12.5, 3),
        ("sent={}", 1767000000.25, 1768000001.5),
        ("commit {}", "9f8e7d6", "0a1b2c3"),
        ("in /tmp/{}/x", "tmpab_3x9kq", "tmpk2j4h5g6"),
        ("job_{}", "Xk29dk3LLq", "p0Qm81Zzab"),
        ("{}", "a" + "0f" * 8, "b" + "e1" * 8),
    ],
)
def test_the_suggested_scrub_is_narrow_and_needs_no_new_save(path, form, before, now):
    def missed(ending, **options):
        old = {"results": [f"{form.format(before)} Leaves 10:30, 40 ms, A1001", ""]}
        new = {"results": [f"{form.format(now)} Leaves {ending}", ""]}
        return miss(old, new, path, {"day": "2026-03-01"}, day="2026-04-22", **options)

    scrub = yaml.safe_load(missed("10:30, 40 ms, A1001").partition("set watch: ")[2])["scrub"]
    assert not missed("10:30, 40 ms, A1001", scrub=scrub)
    for ending in ("11:30, 40 ms, A1001", "10:30, 50 ms, A1001", "10:30, 40 ms, A1002"):
        assert missed(ending, scrub=scrub)


def test_the_scrub_for_a_time_of_today_spares_other_words():
    before, now = ({"prompt": f"Sent 2026-03-01 {time}"} for time in ("09:15", "17:01"))
    found = miss(before, now, then={"day": "2026-03-01"}, day="2026-03-01")
    [pattern] = yaml.safe_load(found.partition("set watch: ")[2])["scrub"]
    assert re.fullmatch(pattern, now["prompt"])
    assert not re.search(pattern, "Sent to gate B12 at 09:15")


def test_a_line_that_blame_puts_back_names_this_workspace():
    session = Session()
    session.watcher.edit = mock.Mock(body=lambda *_: request(prompt="In ⟨workspace⟩."))
    session.ask(request())
    assert session.sent == [request(prompt=f"In {session.workspace.path}.")]
    assert session.fault is None


def test_a_number_in_a_result_that_is_data_can_be_scrubbed():
    before, now = ({"results": [{"elapsed": n}, ""]} for n in (0.25, 3))
    scrub = yaml.safe_load(miss(before, now, GEMINI).partition("set watch: ")[2])["scrub"]
    assert not miss(before, now, GEMINI, scrub=scrub)
    assert not miss(before, now, GEMINI, {"scrub": scrub}, scrub=scrub)


def test_a_real_change_is_shown_rather_than_a_clock():
    found = miss({"prompt": "It is 09:15"}, {"prompt": "It is 09:16", "results": ["lost", "no"]})
    assert found.endswith("was `sent` and is now `lost` (and 1 more difference)")


def test_a_wide_scrub_spares_its_own_mark_and_the_models_name():
    wide = {"scrub": [r"[a-f\d]{3,}"]}
    assert not miss(
        {"model": "m-405", "question": "abc"},
        {"model": "m-405", "question": "123"},
        then=wide,
        **wide,
    )
    assert miss({"model": "m-405"}, {"model": "m-120"}, then=wide, **wide)


def test_no_part_of_a_secret_is_shown_or_taped():
    found = miss({"question": "a"}, {"question": "x" * 35 + SECRET})
    assert SECRET[:6] not in found
    (session := Session(scrub=[r"\d+"])).ask(request(question=SECRET))
    assert "hunter" not in repr(session.taping.finished())


def test_equal_requests_are_answered_in_order_and_others_in_any():
    recorded = Session()
    for question, text in ("a1", "b2", "a3"):
        recorded.ask(request(question=question), answer(text))
    replay = Session(recorded)
    assert [replay.text(request(question=question)) for question in "baa"] == ["2", "1", "3"]
    assert replay.ask(request(question="a")).status == 400
    assert "in model call 4, the whole call is new" in str(replay.fault)
    assert "someone with a key" in str(replay.fault)


def test_auto_stays_live_after_the_first_miss():
    recorded = Session()
    for question in "abc":
        recorded.ask(request(question=question), answer("old"))
    replay = Session(recorded, only=False)
    assert [replay.text(request(question=q)) for q in "axc"] == ["old", "fine", "fine"]


@pytest.mark.parametrize(
    ("link", "reply"), [("previous_response_id", 400), ("conversation", {"output": []})]
)
def test_auto_starts_over_if_the_provider_lacks_the_replayed_calls(link, reply):
    first = {"model": "m", "input": "a", link: "kept"}
    (recorded := Session()).ask(first, {"output": []}, path=RESPONSES)
    (replay := Session(recorded, only=False)).ask(first, path=RESPONSES)
    replay.ask(first | {"input": "b"}, reply, path=RESPONSES)
    assert replay.taping.starts_over


def test_a_refusal_that_the_agent_recovered_from_is_replayed():
    recorded = Session()
    recorded.ask(request(question="too long"), 400)
    recorded.ask(request())
    replay = Session(recorded)
    assert replay.ask(request(question="too long")).status == 400
    assert (replay.text(request()), replay.fault) == ("fine", None)


def test_a_fault_is_not_taped_if_a_retry_overcame_it_or_nothing_followed():
    recorded = Session()
    recorded.ask(request(), 429)
    recorded.ask(request(question="meanwhile"))
    recorded.ask(request())
    recorded.ask(request(question="last"), 503)
    assert [call.status for call in recorded.taping.finished().calls] == [200, 200]


def test_a_fallback_to_another_model_is_replayed():
    recorded = Session()
    recorded.ask(request(), 503)
    recorded.ask(request(model="spare"))
    replay = Session(recorded)
    assert [replay.ask(request()).status for _ in range(3)] == [503] * 3
    assert (replay.text(request(model="spare")), replay.fault) == ("fine", None)
    # The fault still counts if the agent no longer falls back, and so does the first request.
    (swallowing := Session(recorded)).ask(request())
    assert "503" in str(swallowing.fault)
    (changed := Session(recorded)).ask(request(question="?"))
    assert "cannot be replayed" in str(changed.fault)
    (auto := Session(recorded, only=False)).ask(request())
    assert auto.sent == [request()]


def test_a_damaged_reply_is_an_error():
    (recorded := Session()).ask(request(stream=True))
    recorded.taping.tape.calls[0].reply = {"choices": [{}]}
    (replay := Session(recorded)).ask(request(stream=True))
    assert "damaged" in str(replay.fault)


def test_two_live_attempts_part_only_where_the_agent_sent_something_else():
    def tape(text="fine", **changes):
        (session := Session()).ask(request(question="first"), answer(text))
        session.ask(request(**changes))
        return session.taping.finished()

    lost = {"results": ["lost", "no"]}
    assert first_change(tape(), tape(ids="xy")) is None
    assert first_change(tape(), tape("another way", **lost)) is None
    at, *both = first_change(tape(), tape(ids="xy", **lost))
    assert (at, *change(*both)[:4]) == (1, "the result of order_status", "sent", "lost", 0)


def test_each_message_of_a_long_conversation_is_read_once(monkeypatch):
    def talk(session):
        for n in range(60):
            session.ask(request(then=[{"role": "user", "content": str(i)} for i in range(n)]))

    talk(recorded := Session())
    read, real = [], requests.fingerprint
    monkeypatch.setattr(requests, "fingerprint", lambda value: read.append(value) or real(value))
    talk(replay := Session(recorded))
    assert replay.taping.played == 60
    assert len(read) < 10 * 60
