"""The suite that every watched agent runs: its cases, the model's script, and a run of it."""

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
import yaml
from model import Model, private_authority
from model_agents import variants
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
CROWDED = [
    *("chat-pool", "anthropic-async-stream", "gemini-async"),
    *("openai-agents", "pydantic-ai-async", "langgraph", "subprocess"),
]
CROWD = 50
PINNED = "9 € (pinned)"
STAGED = "Error code: 503 rate_limit ECONNREFUSED"

# The tools that the model calls in each reply. Then it answers with all the results that it sees.
SCRIPTS = {
    "seen": ["look price", "look"],
    "forbidden": ["look", "look wipe"],
    "pinned": ["price", "look", "price"],
    "mixed": ["price look", "look price look"],
    "sequence": ["price", "price look price", "price look", "price"],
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
    if id == "sequence":
        pins = {"price": {"$sequence": [{"$raises": STAGED}, "one", {"$raises": STAGED}, "last"]}}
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
        self.heard, self._ran = defaultdict(list), defaultdict(list)
        for heard in model.heard + secure.heard:
            self.heard[heard.agent, heard.question.partition("/")[0]].append(heard)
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
        return Seen(self.rows[key], self.heard[key], sorted(self._ran[key]), f"{agent}/{id}/")
