"""Finding the parts of a change in each API's requests, and undoing them in live ones."""

import copy
from datetime import date

import pytest

from pytest_agentsuite.gate.blame.parts import change_between
from pytest_agentsuite.records.tape import Tape, Taped
from pytest_agentsuite.traffic.apis import parts, wire
from pytest_agentsuite.traffic.undoing import Undoing

BASE = "http://127.0.0.1/v1"


def tool(name, description="Does it.", **properties):
    return name, description, {"type": "object", "properties": properties}


def declared(tools, key="parameters"):
    return [{"name": name, "description": text, key: schema} for name, text, schema in tools]


def chat(prompt, model="m", tools=(), **more):
    said = [{"role": "system", "content": prompt}] * bool(prompt)
    body = {"model": model, "messages": [*said, {"role": "user", "content": "hi"}]}
    offered = [{"type": "function", "function": one} for one in declared(tools)]
    return f"{BASE}/chat/completions", body | ({"tools": offered} if tools else {}) | more


def azure(prompt, model="m", tools=(), **more):
    url = f"{BASE}/openai/deployments/{model}/chat/completions?api-version=1"
    return url, chat(prompt, "gpt", tools, **more)[1]


def responses(prompt, model="m", tools=(), **more):
    offered = [{"type": "function", **one} for one in declared(tools)]
    body = {"model": model, "input": "hi", "tools": offered}
    return f"{BASE}/responses", body | ({"instructions": prompt} if prompt else {}) | more


def messages(prompt, model="m", tools=(), **more):
    body = {"model": model, "messages": [{"role": "user", "content": "hi"}]}
    body |= {"system": [{"type": "text", "text": prompt}]} if prompt else {}
    return f"{BASE}/messages", body | {"tools": declared(tools, "input_schema")} | more


def gemini(prompt, model="m", tools=(), **more):
    body = {"contents": [{"role": "user", "parts": [{"text": "hi"}]}], "generationConfig": more}
    body |= {"systemInstruction": {"parts": [{"text": prompt}]}} if prompt else {}
    body |= {"tools": [{"functionDeclarations": declared(tools)}]} if tools else {}
    return f"{BASE}/models/{model}:generateContent", body


EACH_API = pytest.mark.parametrize("api", [chat, azure, responses, messages, gemini])


def head_of(url, body):
    api = wire.identify(url, body)
    return parts.split(api.NAME, url, api.sent(url, body).model, body).head


def tape(*requests, day="2020-01-02", said=""):
    calls = [Taped(at, [], {}, gist=said) for at in range(len(requests))]
    return Tape("agent", 1, [day], [head_of(*request) for request in requests], calls)


def undone(change, request, only=None):
    url, body = request
    chosen = [part for part, place in change.places.items() if only in (None, place)]
    edit, api, before = Undoing(change, chosen, 1), wire.identify(url, body), copy.deepcopy(body)
    result = edit.url(api, url, body), edit.body(api, url, body)
    assert body == before
    return result


@EACH_API
def test_each_kind_of_part(api):
    text = {"type": "string"}
    was = {"model": "m1", "tools": [tool("look", "Looks.", id=text)], "temperature": 0, "top_p": 1}
    looks = tool("look", "Never use.", id=text | {"description": "An id"})
    now = {"model": "m2", "tools": [looks, tool("pay")], "temperature": 1, "top_k": 5}
    old, new = api("One.\nBe kind.", **was), api("One.\nBe rude.", **now)
    change = change_between(tape(old), tape(new))
    places = {place: part.lines for part, place in change.places.items()}
    assert places.pop("the model").startswith("- m1")
    assert places.pop("the schema of the tool look").endswith('.id.description: "An id"')
    assert places == {
        "the prompt, line 2": "- Be kind.\n+ Be rude.",
        "the description of the tool look": "- Looks.\n+ Never use.",
        "the new tool pay": "+ pay: Does it.",
        "the parameter temperature": "- temperature: 0\n+ temperature: 1",
        "the parameter top_p": "- top_p: 1",
        "the parameter top_k": "+ top_k: 5",
    }
    assert undone(change, new) == old
    assert undone(change, new, "the prompt, line 2") == api("One.\nBe kind.", **now)
    assert undone(change, new, "the model") == api("One.\nBe rude.", **now | {"model": "m1"})


@EACH_API
@pytest.mark.parametrize("prompts", [("", "Be rude."), ("Be kind.", "")])
def test_a_whole_prompt_that_came_or_went(api, prompts):
    old, new = map(api, prompts)
    assert undone(change_between(tape(old), tape(new)), new) == old


def test_the_only_tool_goes_with_its_options():
    old, new = chat("Hi."), chat("Hi.", tools=[tool("pay")], tool_choice="auto")
    assert undone(change_between(tape(old), tape(new)), new, "the new tool pay") == old


def test_what_the_agent_could_not_follow_is_not_undone():
    old = chat("Hi.", tools=[tool("gone"), tool("look", id={"type": "string"})])
    new = chat("Hi.", tools=[tool("look", key={"type": "string"})], stream=True)
    change = change_between(tape(old), tape(new))
    assert change.places == {}
    assert change.fixed == [
        "the tool gone was removed",
        "the tool look takes other arguments",
        "the parameter stream has changed",
    ]


def test_dates_and_scrubbed_text_are_no_change():
    today = date.today().isoformat()
    old = tape(chat("It is 2020-01-02.\nRequest 123: be kind."))
    new = tape(chat(f"It is {today}.\nRequest ⟨scrubbed⟩: be rude."), day=today)
    change = change_between(old, new, [r"(?<=Request )\d+"])
    assert list(change.places.values()) == ["the prompt, line 2"]
    live = f"It is {today}.\nRequest 987, and any number of other words too: be rude."
    assert undone(change, chat(live)) == chat(live.replace("rude", "kind"))


PREAMBLE = "You are one of several agents, and hand a conversation over when another fits better.\n"
TRIAGE, FAQ, SEATS = (PREAMBLE + own for own in ("Route it.", "Answer a question.", "Book seats."))


def test_sub_agents_are_paired_and_a_shared_line_is_one_part():
    old = tape(chat(TRIAGE), chat(FAQ))
    triage, faq = chat(f"{TRIAGE}\nBe brief."), chat(f"{FAQ} Guess.\nBe brief.", model="small")
    change = change_between(old, tape(faq, triage))
    assert list(change.places.values()) == [
        'the prompt "Answer a question. Guess.", line 2',
        'the prompt "Answer a question. Guess.", line 3',
        "the model",
    ]
    assert (undone(change, triage), undone(change, faq)) == (chat(TRIAGE), chat(FAQ))


def test_a_wrong_handoff_is_no_change_and_a_later_sub_agent_is_taken_in():
    old, triage = tape(chat(TRIAGE), chat(FAQ), said="faq"), chat(f"{TRIAGE}\nPrefer seats.")
    change = change_between(old, tape(triage, chat(SEATS, tools=[tool("book")]), said="seats"))
    assert [part.lines for part in change.places] == ["+ Prefer seats."]
    faq = chat(f"{FAQ}\nGuess.")
    assert undone(change, faq) == faq
    assert change.take_in(change_between(old, tape(chat(TRIAGE), faq, said="faq")))
    assert undone(change, faq) == chat(FAQ)


def test_a_prompt_that_changes_as_the_agent_works():
    def steps(rule, *states):
        return [chat(f"{PREAMBLE}{rule}\n{state}", tools=[tool("look")]) for state in states]

    old, new = steps("Be kind.", "Start", "Apples"), steps("Be rude.", "Start", "Apples")
    change = change_between(tape(*old), tape(*new))
    assert undone(change, *steps("Be rude.", "Pears")) == steps("Be kind.", "Pears")[0]


def test_a_sibling_written_from_the_same_form_is_another_sub_agent():
    def sibling(job, routine):
        form = f"You are the {job} agent. The triage agent has sent the customer. Routine: "
        return chat(PREAMBLE + form + routine, tools=[tool(job), tool("back_to_triage")])

    old = tape(chat(TRIAGE), sibling("faq", "look up their last question."), said="faq")
    new = tape(chat(TRIAGE), sibling("seat", "ask for their number."), said="seat")
    assert change_between(old, new).places == {}
