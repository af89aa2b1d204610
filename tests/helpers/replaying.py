"""A suite of one case, recorded and replayed in this process against a model on loopback."""

import json
import os
import sys

import httpx2
import yaml
from servers import Says, Server, tool_results

from pytest_agentsuite.cases import Marks
from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.records.run import Baseline, Versions
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.storage.formats import encode_row, result_from
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.keys import Keys
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import Registry

KEY = "the-real-key-of-this-test"
PASS = '{"reason": "fine", "pass": true}'
BRIDGE = "def run(task): return RIG.agent(task)\ndef judge(task): return RIG.judge(task)\n"


class Rig(Server):
    """The agent asks once, calls ``look``, and asks again. Each reply costs a cent."""

    def __init__(self, root):
        super().__init__(self.model)
        self.root, self.prompt, self.looked, self.said = root, "Be brief.", "blue", None
        self.case = {"allowed_tools": ["look"], "expect": {"contains": "blue"}}
        self.settings = {"agents": {"bot": {"python": "bridge:run", "watch": True}}, "retries": 0}
        self.bot = self.settings["agents"]["bot"]
        self.baseline = None
        (root / "cases").mkdir(exist_ok=True)
        (root / "bridge.py").write_text(BRIDGE)
        __import__("bridge").RIG = self

    def model(self, request):
        if request.body["model"] == "judge":
            return Says(PASS, cost=0.001)
        if request.body["messages"][-1]["role"] != "tool":
            return Says(calls=[("look", {})], cost=0.01)
        return Says(self.said or f"It is {tool_results(request)[-1]}.", cost=0.01)

    def post(self, messages, model="m-1"):
        headers = {"Authorization": f"Bearer {self.key()}"}
        with httpx2.Client(trust_env=False, verify=False) as client:
            body = {"model": model, "messages": messages}
            reply = client.post(f"{self.url}/v1/chat/completions", json=body, headers=headers)
        return reply.raise_for_status().json()["choices"][0]["message"]

    def key(self):
        return os.environ["OPENAI_API_KEY"]

    def agent(self, task):
        messages = [{"role": "system", "content": self.prompt}, *task.history]
        messages.append({"role": "user", "content": task.input})
        while calls := (message := self.post(messages)).get("tool_calls"):
            result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": self.look(task)}
            messages += [message, result]
        return message["content"]

    def look(self, task):
        return self.looked

    def judge(self, task):
        return self.post([{"role": "user", "content": task.input}], "judge")["content"]

    def record(self):
        """Run live with a key, and keep the result as the baseline. Then there is no key."""
        os.environ["OPENAI_API_KEY"] = KEY
        try:
            result = self.run()
        finally:
            del os.environ["OPENAI_API_KEY"]
        entries, row = {result.brief.key: entry_of(result.brief)}, json.loads(self.row)
        self.baseline = Baseline(
            entries, Versions(), transcripts={result.brief.key: result_from(row)}
        )
        return result

    def run(self, replay=None, marks=None, trials=1, confirm=False, key=False):
        """The result. ``live`` is then the number of calls that reached the model."""
        self._write()
        config, before, uninstall = find_config(self.root, self.root), len(self.requests), None
        os.environ.update({"OPENAI_API_KEY": KEY} if key else {})
        if replay:
            config.keys = Keys(self.root, self.root / "agentsuite.yaml", only=replay == "only")
            uninstall = config.keys.install()
        try:
            result = self._play(config, marks or Marks(), replay, trials, confirm)
        finally:
            if uninstall:
                uninstall()
            if key:
                del os.environ["OPENAI_API_KEY"]
        self.live, self.row = len(self.requests) - before, encode_row(result)
        return result

    def _write(self):
        given = {} if {"turns", "user"} & {*self.case} else {"input": "What colour?"}
        if self.case:
            case = {"id": "one"} | given | self.case
            (self.root / "cases/one.yaml").write_text(yaml.safe_dump(case))
        (self.root / "agentsuite.yaml").write_text(yaml.safe_dump(self.settings))

    def _play(self, config, marks, replay, trials, confirm):
        suite = Suite(config, Registry())
        assert suite.problems == []
        [case], self.ledger = suite.cases, Ledger(config.settings.budget)
        seed = len(self.requests)
        options = {"trials": trials, "confirm": confirm, "baseline": self.baseline}
        runner = Runner(suite, self.ledger, seed=seed, replay=replay, **options)
        result = runner.run(case, "bot", marks, runner.timeout("bot"))
        return runner.finalize(result, marks, suite.redactor_of(case))


def rig_in(root, monkeypatch):
    """For a fixture."""
    from pytest_agentsuite.traffic import clients

    for name in [name for name in os.environ if name.endswith(("_KEY", "_TOKEN", "_BASE_URL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with Rig(root) as rig:
        yield rig
    clients.uninstall()
