"""What watching and replay must do alike for every client and framework. Four runs serve it all."""

import copy
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import model_agents
import needs
import pytest
import yaml
from model import Model, private_authority
from model_agents import KEY, PROMPT, variants
from model_apis import INPUT_TOKENS, OUTPUT_TOKENS
from support import PLUGINS

MODULES = {
    "on_openai": [
        *variants("chat", "responses", "chained"),
        *("azure", "azure-async-stream", "chat-tls", "chat-pool"),
    ],
    "on_anthropic": variants("anthropic"),
    "on_gemini": [
        *variants("gemini"),
        *("gemini-httpx", "gemini-httpx-async-stream", "gemini-tls-async"),
    ],
    "on_requests": ["requests", "requests-tls-stream"],
    "on_openai_agents": ["openai-agents", "openai-agents-chained-stream"],
    "on_pydantic_ai": [
        *("pydantic-ai-async", "pydantic-ai-anthropic-async-stream", "pydantic-ai-gemini-async"),
    ],
    "on_langgraph": ["langgraph", "langgraph-async-stream"],
    "by_hand": ["subprocess", "subprocess-stream"],
}
AGENTS = {name: module for module, names in MODULES.items() for name in names}
UNDER_XDIST = ["requests", "subprocess-stream"]
CROWDED = [
    *("chat-pool", "anthropic-async-stream", "gemini-async"),
    *("openai-agents", "pydantic-ai-async", "langgraph", "subprocess"),
]
CROWD = 50
GOING_LIVE = ["requests", "subprocess-stream", "chained", "openai-agents-chained-stream"]
BASELINE = "baselines/main.json"
PINNED = "9 € (pinned)"

# The tools that the model calls in each reply. Then it answers with all the results that it sees.
SCRIPTS = {
    "seen": ["look price", "look"],
    "forbidden": ["look", "look wipe"],
    "pinned": ["price", "look", "price"],
    "mixed": ["price look", "look price look"],
    "forbidden-after-pin": ["price", "wipe"],
    "busy": ["look", 429],
    "blip": ["look"],
    "wiping": ["look", "wipe"],
}
TEAM_SCRIPTS = {
    "handoff": ["price", "transfer_to_clerk", "price look"],
    "sub-agent": ["look", "ask_expert", "look"],
    "forbidden-in-sub-agent": ["ask_expert"],
}
EXPERT_SCRIPTS = {"sub-agent": ["price look"], "forbidden-in-sub-agent": ["wipe"]}

# Large libraries import a third faster with fewer garbage collections.
FAST = "import gc; gc.set_threshold(50_000)\n"


class Script:
    def __init__(self):
        self.crowds = {agent: threading.Barrier(CROWD, timeout=60) for agent in CROWDED}
        self.blipped = set()

    def __call__(self, heard):
        case, _, expert = heard.question.partition("/")
        who, turn = f"{heard.agent}/{case}", len(heard.turns)
        if case.startswith("crowd"):
            steps = ["price look"]
            if not turn:  # Nobody gets a reply until all are in flight.
                self.crowds[heard.agent].wait()
        else:
            steps = (EXPERT_SCRIPTS if expert else SCRIPTS | TEAM_SCRIPTS)[case]
        if case == "blip" and turn and who not in self.blipped:
            self.blipped.add(who)
            return 429
        if turn >= len(steps):
            text = " | ".join(heard.results)
            return [("final_result", {"text": text})] if "final_result" in heard.tools else text
        if isinstance(steps[turn], int):
            return steps[turn]
        special = {"transfer_to_clerk": {}, "ask_expert": {"input": f"{case}/expert"}}
        tools = enumerate(steps[turn].split(), len(heard.results) + 1)
        return [(t, special.get(t, {"key": f"{who}/{expert}{n}"})) for n, t in tools]


def case(id):
    allowed = ["look", "price", "transfer_to_*", "ask_expert"] + ["wipe"] * (id == "wiping")
    pins = {} if id in ("seen", "forbidden", "busy", "blip") else {"price": PINNED}
    expect = {"not_contains": "Sorry"} if "forbidden" not in id else {"max_calls": 100}
    # An error would keep the baseline from being saved.
    marks = [{"quarantine": {"reason": "busy", "until": "2999-01-01"}}] * (id == "busy")
    rules = {"allowed_tools": allowed, "tool_results": pins, "expect": expect, "marks": marks}
    return {"id": id, "input": id} | rules


def settings(name):
    if AGENTS[name] != "by_hand":
        options = {"module": f"model_agents.{AGENTS[name]}", "name": name}
        return {"python": "model_glue:run", "options": options}
    command = ["{python}", "-S", "-m", "model_agents.by_hand", "{input}"]
    command += ["--stream"] * ("stream" in name)
    return {"command": command, "env": {"OPENAI_BASE_URL": f"${{MODEL}}/{name}/v1"}}


class Seen(NamedTuple):
    """One case with one agent: by our record, by the model's, and by the tools' own."""

    row: dict
    heard: list
    ran: list
    """Sorted, as frameworks run a reply's calls at the same time."""
    key: str
    """How the argument of each of its calls begins."""

    @property
    def attempt(self):
        (attempt,) = self.row["attempts"]
        return attempt

    @property
    def calls(self):
        return [
            (call["tool"], call["args"].get("key", "").removeprefix(self.key))
            for call in self.row["tool_calls"]
        ]

    @property
    def results(self):
        return [call["result"] for call in self.row["tool_calls"]]

    def real(self, tool, number):
        return f"{tool} {self.key}{number} ✓"

    def passed_after(self, requests):
        assert self.row["outcome"] == "passed", (self.row["reason"], self.row["output"])
        assert len(self.heard) == len(self.attempt["model_calls"]) == requests


class Run:
    def __init__(self, root, names, *options, crowded=(), conftest=""):
        self.root, agents = root, {}
        for name in names:
            paths = ["cases/all.json"] + ["cases/team.json"] * ("openai-agents" in name)
            paths += [f"cases/crowd-{name}.json"] * (name in crowded)
            agents[name] = settings(name) | {"watch": True, "paths": paths}
        cases = {"all": SCRIPTS, "team": TEAM_SCRIPTS if "openai-agents" in names else ()}
        # A file for each, so that one agent's cases start together.
        cases |= {f"crowd-{a}": [f"crowd-{a}-{n}" for n in range(CROWD)] for a in crowded}
        files = {f"cases/{n}.json": json.dumps([*map(case, c)]) for n, c in cases.items() if c}
        files |= {"pytest.ini": "[pytest]", "conftest.py": FAST + conftest}
        files["agentsuite.yaml"] = yaml.safe_dump({"agents": agents, "retries": 0})
        (root / "cases").mkdir()
        for name, text in files.items():
            (root / name).write_text(text)
        self._run(options, {})

    def again(self, *options, stopped=False, **env):
        """Another run of the suite, with a new model that knows none of the first one's ids."""
        other = copy.copy(self)
        other._run(options, env, stopped)
        return other

    def _run(self, options, env, stopped=False):
        root, script = self.root, Script()
        (root / "tools.log").write_text("")
        tls = private_authority(root / "private.pem")
        with Model(script) as model, Model(script, tls) as secure:
            env |= {"MODEL": model.url, "TLS_MODEL": secure.url}
            self.text = "" if stopped else self._pytest(options, env)
        self.text = self.text or self._pytest(options, env)
        self.refused = model.refused + secure.refused
        self._heard, self._ran = defaultdict(list), defaultdict(list)
        for heard in model.heard + secure.heard:
            self._heard[heard.agent, heard.question.partition("/")[0]].append(heard)
        for line in (root / "tools.log").read_text().splitlines():
            tool, agent, id, number = line.replace(" ", "/").split("/")
            self._ran[agent, id].append((tool, number))
        results = max(root.glob("results/run-*/results.jsonl"))
        rows = map(json.loads, results.read_bytes().splitlines())
        self.rows = {(row["agent"], row["case"]): row for row in rows}

    def _pytest(self, options, addresses):
        # Clients trust this other authority by default. It also loads faster than the real ones.
        private_authority(self.root / "public.pem")
        env = addresses | {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "PYTHONPATH": str(Path(model_agents.__file__).parents[1]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "SSL_CERT_FILE": str(self.root / "public.pem"),
            "AUTHORITY": str(self.root / "private.pem"),
            "TOOL_LOG": str(self.root / "tools.log"),
        }
        plugins = [f"-p{plugin}" for plugin in PLUGINS]
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--agentsuite",
            "-pno:logging",
            *plugins,
            *options,
        ]
        done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, timeout=280)
        text = (done.stdout + done.stderr).decode()
        (self.root / "output.txt").write_text(text)
        assert done.returncode in (0, 1), text
        return text

    def seen(self, agent, id):
        assert not [reason for name, reason in self.refused if name == agent]
        key = agent, id
        return Seen(self.rows[key], self._heard[key], sorted(self._ran[key]), f"{agent}/{id}/")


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
        row, heard = auto.rows[agent, id], auto._heard[agent, id]
        assert row["outcome"] == run.rows[agent, id]["outcome"], row["reason"]
        # A chain that the provider has forgotten is made again from its start.
        assert len(heard) == (0 if id != "wiping" else 3 if "chained" in agent else 1)
    assert all(auto.rows[agent, "wiping"]["output"].endswith("twice") for agent in GOING_LIVE)
