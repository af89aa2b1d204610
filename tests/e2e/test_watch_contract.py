"""What watching and replay must do alike for every client and framework. Four runs serve it all."""

import needs
import pytest
from model_agents import KEY, PROMPT
from model_apis import INPUT_TOKENS, OUTPUT_TOKENS
from model_contract import AGENTS, CROWD, CROWDED, MODULES, PINNED, STAGED, Run

UNDER_XDIST = ["requests", "subprocess-stream"]
GOING_LIVE = ["requests", "subprocess-stream", "chained", "openai-agents-chained-stream"]
BASELINE = "baselines/main.json"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every agent in one process. Their clients exist before any watching begins."""
    needs.library("aiohttp", "anthropic", "cryptography", "genai_prices", "google", "google.genai")
    needs.library("agents", "httpx", "langchain_openai", "langgraph", "pydantic_ai", "requests")
    imports = "".join(f"import model_agents.{module}\n" for module in MODULES)
    options = f"--agentsuite-concurrency={CROWD}", f"--save-baseline={BASELINE}"
    root = tmp_path_factory.mktemp("watch")
    return Run(root, AGENTS, *options, crowded=CROWDED, conftest=f"{imports}gc.freeze()")


@pytest.fixture(scope="module")
def replayed(run):
    """With no key and no model, and with a change to the tool that only "wiping" runs."""
    options = f"--baseline={BASELINE}", f"--agentsuite-concurrency={CROWD}"
    options += ("-knot crowd or crowd-chat-pool or crowd-anthropic",)  # One sync, one async.
    env = {"SHOP_KEY": "none", "WIPE_ADDS": " twice"}
    return run.again(*options, "--agentsuite-replay=only", stopped=True, **env)


@pytest.fixture(scope="module")
def xdist_run(tmp_path_factory):
    """Here each worker imports its clients once watching has begun."""
    needs.library("cryptography", "genai_prices", "requests")
    return Run(tmp_path_factory.mktemp("xdist"), UNDER_XDIST, "-n2", "--agentsuite-concurrency=4")


@pytest.fixture(params=[*AGENTS, *(f"xdist:{name}" for name in UNDER_XDIST)])
def of(request):
    """Gives what one agent did in a case."""
    xdist, _, agent = request.param.rpartition(":")
    run = request.getfixturevalue("xdist_run" if xdist else "run")
    return lambda id: run.seen(agent, id)


def test_calls_and_results_are_seen_in_order_and_tokens_counted(of):
    seen = of("seen")
    seen.passed_after(3)
    assert seen.calls == [("look", "1"), ("price", "2"), ("look", "3")]
    assert seen.ran == sorted(seen.calls)
    assert seen.results == [seen.real(*call) for call in seen.calls]
    assert seen.row["output"] == " | ".join(seen.results)
    usage = seen.attempt["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (3 * INPUT_TOKENS, 3 * OUTPUT_TOKENS)
    assert seen.attempt["model_calls"][0]["prompt"] == PROMPT


def test_a_forbidden_tool_never_runs_and_the_model_is_not_asked_again(of):
    for id, ran in (("forbidden", [("look", "1")]), ("forbidden-after-pin", [])):
        seen = of(id)
        assert seen.row["outcome"] == "failed"
        assert "wipe" in seen.row["reason"]
        assert [call["tool"] for call in seen.row["tool_calls"] if call["denied"]] == ["wipe"]
        assert seen.ran == ran
        assert len(seen.heard) == len(seen.attempt["model_calls"]) == 2


def test_a_pinned_tool_never_runs_and_its_result_stays_in_the_conversation(of):
    seen = of("pinned")
    seen.passed_after(4)
    assert seen.ran == [("look", "2")]
    assert seen.calls == [("price", "1"), ("look", "2"), ("price", "3")]
    assert seen.results == [PINNED, seen.real("look", 2), PINNED]
    assert [heard.results for heard in seen.heard] == [seen.results[:n] for n in range(4)]
    assert seen.row["output"] == " | ".join(seen.results)
    assert seen.attempt["usage"]["input_tokens"] == 4 * INPUT_TOKENS


def test_in_a_mixed_turn_only_the_real_tools_run(of):
    seen = of("mixed")
    seen.passed_after(3)
    assert seen.ran == [("look", "2"), ("look", "3"), ("look", "5")]
    assert [tool for tool, _ in seen.calls] == ["price", "look", "look", "price", "look"]
    assert seen.results == [PINNED if t == "price" else seen.real(t, n) for t, n in seen.calls]
    assert [heard.results for heard in seen.heard] == [seen.results[:n] for n in (0, 2, 5)]


def test_pins_raise_and_answer_in_sequence_also_beside_real_calls(of):
    seen = of("sequence")
    seen.passed_after(5)
    assert seen.ran == [("look", "3"), ("look", "6")]
    three, six = seen.real("look", 3), seen.real("look", 6)
    assert seen.results == [None, "one", three, None, "last", six, "last"]
    errors = [call["error"] for call in seen.row["tool_calls"] if call["error"]]
    assert errors == [f"PinnedError: {STAGED}"] * 2
    told = [result.removeprefix("Error: ") for result in seen.heard[-1].results]
    assert told == [result or STAGED for result in seen.results]


def test_a_swallowed_429_is_an_error_unless_a_retry_overcame_it(of):
    busy, blip = of("busy"), of("blip")
    assert busy.row["outcome"] == "error"
    assert "429" in busy.row["reason"]
    blip.passed_after(3)
    assert blip.results == [blip.row["output"]] == [blip.real("look", 1)]
    assert blip.attempt["usage"]["input_tokens"] == 2 * INPUT_TOKENS


@pytest.mark.parametrize("agent", CROWDED)
def test_fifty_attempts_in_flight_never_mix(run, agent):
    for number in range(CROWD):
        seen = run.seen(agent, f"crowd-{agent}-{number}")
        seen.passed_after(2)
        assert seen.calls == [("price", "1"), ("look", "2")]
        assert seen.ran == [("look", "2")]
        assert seen.results == seen.heard[-1].results == [PINNED, seen.real("look", 2)]
        assert seen.attempt["usage"]["input_tokens"] == 2 * INPUT_TOKENS


@pytest.mark.parametrize("agent", MODULES["on_openai_agents"])
class TestATeam:
    def test_a_handoff_is_an_ordinary_call_and_pins_outlast_it(self, run, agent):
        seen = run.seen(agent, "handoff")
        seen.passed_after(4)
        assert [tool for tool, _ in seen.calls] == ["price", "transfer_to_clerk", "price", "look"]
        assert seen.ran == [("look", "4")]
        assert seen.heard[-1].prompt == "You are the clerk."
        assert seen.heard[-1].results == seen.results
        assert seen.results[0] == seen.results[2] == PINNED

    def test_a_sub_agent_is_seen_and_pinned(self, run, agent):
        seen = run.seen(agent, "sub-agent")
        seen.passed_after(6)
        inner = [("price", "expert1"), ("look", "expert2")]
        assert seen.calls == [("look", "1"), ("ask_expert", ""), *inner, ("look", "3")]
        assert seen.ran == [("look", "1"), ("look", "3"), ("look", "expert2")]
        assert seen.results[1] == f"{PINNED} | {seen.real('look', 'expert2')}"

    def test_a_sub_agent_is_blocked(self, run, agent):
        seen = run.seen(agent, "forbidden-in-sub-agent")
        assert (seen.row["outcome"], seen.ran, len(seen.heard)) == ("failed", [], 2)


def test_no_key_is_stored_or_printed(run):
    stored = [file.read_text() for file in run.root.glob("results/**/*") if file.is_file()]
    assert not any(KEY in text for text in [run.text, *stored])


@pytest.mark.parametrize("agent", AGENTS)
def test_a_replay_does_all_that_the_recording_did(run, replayed, agent):
    ids = {id for name, id in replayed.rows if name == agent} - {"busy", "wiping"}
    assert len(ids) > CROWD * (agent in CROWDED[:2])
    for id in ids:
        before, now = run.seen(agent, id), replayed.seen(agent, id)
        assert now.row["outcome"] == before.row["outcome"], now.row["reason"]
        assert now.attempt["replayed"]
        assert (now.calls, now.results, now.ran) == (before.calls, before.results, before.ran)
        if now.row["outcome"] == "passed":
            assert now.row["output"] == before.row["output"]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_changed_tool_is_a_miss_that_names_it(replayed, agent):
    row = replayed.seen(agent, "wiping").row
    assert (row["outcome"], row["change"]) == ("error", "unverified")
    assert "in model call 3, " in row["reason"]
    assert "the result of wipe was " in row["reason"]
    assert "✓ twice`" in row["reason"]


def test_auto_calls_the_model_only_for_what_has_changed(run):
    options = [f"--agentsuite-agent={name}" for name in GOING_LIVE]
    options += [f"--baseline={BASELINE}", "--agentsuite-replay=auto", "--noconftest", "-knot busy"]
    auto = run.again(*options, WIPE_ADDS=" twice")
    for agent, id in auto.rows:
        row, heard = auto.rows[agent, id], auto.heard[agent, id]
        assert row["outcome"] == run.rows[agent, id]["outcome"], row["reason"]
        # A chain that the provider has forgotten is made again from its start.
        assert len(heard) == (0 if id != "wiping" else 3 if "chained" in agent else 1)
    assert all(auto.rows[agent, "wiping"]["output"].endswith("twice") for agent in GOING_LIVE)
