"""An agent's ``watch``: who may have it, and that a user's own key of that name stays theirs."""

import json

import pytest
import yaml
from inprocess import load
from jsonschema import Draft202012Validator
from pydantic import BaseModel, ConfigDict

from pytest_agentsuite import errors
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.suite.audit import Audit
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.suite.schemas import SCHEMAS
from pytest_agentsuite.suite.versions import current_versions
from pytest_agentsuite.system.git import status

CASE = {"cases/a.yaml": "{id: a, input: x, expect: {judge: polite}}"}
CHAT = "chat: {api: openai, model: m, base_url: 'http://127.0.0.1:9/v1'}"


class Plain(BaseModel):
    mine: str = ""


class Own(Plain):
    watch: str


class Open(Plain):
    model_config = ConfigDict(extra="allow")


def opened(root, config, name="mine", model=Plain):
    class Adapter:
        def __init__(self, settings: model, root):
            self.settings = settings

        def run(self, task): ...

    files = {"agentsuite.yaml": config, **CASE}
    return load(root, files, None, lambda registry: registry.add_adapter(name, Adapter))


@pytest.mark.parametrize("model", [Own, Open, dict])
@pytest.mark.parametrize("name", ["mine", "watch"])
def test_an_adapters_own_key_or_name_keeps_its_meaning(root, name, model):
    config = f"agents: {{bot: {json.dumps({name: 'x'} | {'watch': 'src/'})}}}"
    suite = opened(root, config, name, model)
    agent = suite.agents["bot"]
    assert (agent.settings.watch, dict(agent.adapter.settings)["watch"]) == (None, "src/")
    Draft202012Validator(SCHEMAS["config"](suite.registry)).validate(yaml.safe_load(config))


def test_an_adapter_named_watch_need_not_read_its_key(root):
    assert (
        opened(root, "agents: {bot: {watch: src/}}", "watch").agents["bot"].settings.watch is None
    )


def test_any_other_adapter_can_be_watched(root):
    assert opened(root, "agents: {bot: {mine: x, watch: true}}").agents["bot"].settings.watch


def test_what_cannot_be_watched_says_so(root):
    config = "agents:\n  bot:\n    http: http://127.0.0.1:9/\n    watch: true"
    with pytest.raises(SuiteError, match=r":4: .*http agent"):
        opened(root, config)
    opened(root, config.replace("true", "false"))


def test_an_agent_may_be_called_judge(root):
    assert opened(root, "agents: {judge: {mine: x, watch: true}}").agents["judge"].settings.watch


def test_validate_says_that_the_extra_is_missing(root, monkeypatch):
    opened(root, "agents:\n  bot:\n    builtin: noop\n    watch: true")
    assert Audit(root, root, Registry()).problems == []
    monkeypatch.setattr(errors, "find_spec", lambda name: name != "genai_prices")
    [problem] = Audit(root, root, Registry()).problems
    assert problem.startswith("agentsuite.yaml:4: ")
    assert problem.endswith('genai_prices is missing; run: pip install "pytest-agentsuite[watch]"')


@pytest.mark.parametrize(
    ("keys", "watched"),
    [
        ("mine: x", ["prompt", "model", "tools"]),
        ("mine: x, versions: {prompt: v1, tools: v2}", ["model"]),
        (CHAT, None),
    ],
)
def test_watching_gives_only_the_versions_that_nothing_else_does(root, keys, watched):
    suite = opened(root, f"agents: {{bot: {{{keys}, watch: true}}}}")
    assert current_versions(suite, status(root)).watched.get("bot") == watched
