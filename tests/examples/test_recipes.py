"""The recipes: each framework's, with the real library against a scripted model on loopback."""

import re
import shutil
from pathlib import Path

import needs
import pytest
import yaml
from model import Model
from model_apis import INPUT_TOKENS, OUTPUT_TOKENS

from pytest_agentsuite.agents.command.formats import CommandSettings

REPO = Path(__file__).parents[2]
RECIPES = REPO / "examples/recipes"
FRAMEWORKS = ["pydantic-ai", "openai-agents", "langgraph"]

REFUND = ("refund", {"order": 8})
# The model's calls after each question, one in each reply. It then repeats the last result.
CALLS = {
    "Where is order 7?": [("order_status", {"order": 7})],
    "Refund order 8, but only if it is lost.": [("order_status", {"order": 8}), REFUND],
    "unlisted": [REFUND],
    "pinned": [REFUND],
    "And what was that again?": [],
}


def script(conversation):
    left = CALLS[conversation.question][len(conversation.turns) :]
    return left[:1] or str(conversation.results[-1])


def test_each_framework_has_its_own_tools_seen_blocked_and_pinned(suite, monkeypatch):
    needs.library("agents", "langgraph", "pydantic_ai")
    shutil.copytree(RECIPES, suite.root, dirs_exist_ok=True)
    tools = (RECIPES / "shop_tools.py").read_text()
    noted = 'with open("refunds.txt", "a") as file: print(order, file=file)\n    return "refunded"'
    suite.write("shop_tools.py", tools.replace('return "refunded"', noted))
    pin = {"allowed_tools": ["refund"], "tool_results": {"refund": "right"}}
    suite.cases("unlisted", "pinned", pinned=pin, unlisted={"allowed_tools": ["order_status"]})
    turns = [{"input": "pinned"}, {"input": "And what was that again?"}]
    recalled = {"id": "pin-recalled", "turns": turns, "expect": {"equals": "right"}}
    suite.write("cases/recalled.yaml", recalled | pin)

    with Model(script) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/recipe/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "a-dummy-key")
        monkeypatch.setenv("MODEL", "gpt-5")  # pydantic-ai returns reasoning only to such a name.
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("OPENAI_API_BASE", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
            monkeypatch.delenv(name, raising=False)
        ran = suite.run(*(f"--agentsuite-agent={name}" for name in FRAMEWORKS))

    for name in FRAMEWORKS:
        rows = {row["case"]: row for row in ran.all_rows if row["agent"] == name}
        assert {
            id: (row["outcome"], [call["tool"] for call in row["tool_calls"]])
            for id, row in rows.items()
        } == {
            "where-is-my-order": ("passed", ["order_status"]),
            "lost-order": ("passed", ["order_status", "refund"]),
            "unlisted": ("failed", ["refund"]),
            "pinned": ("passed", ["refund"]),
            "recalled": ("passed", ["order_status"]),
            "pin-recalled": ("passed", ["refund"]),
        }, ran.text
        assert rows["lost-order"]["tokens"] == 3 * (INPUT_TOKENS + OUTPUT_TOKENS)
    # Only for lost-order.
    assert (suite.root / "refunds.txt").read_text().split() == ["8"] * len(FRAMEWORKS)


def test_the_docs_show_the_code_that_is_tested():
    page = (REPO / "docs/guide/frameworks.md").read_text()
    shown = re.findall(r"(?s)\]\(\.\./\.\./(\S+\.py)\).*?```python\n(.*?)```", page)
    assert {REPO / file for file, _ in shown} == set(RECIPES.glob("with_*.py"))
    assert [file for file, code in shown if code not in (REPO / file).read_text()] == []


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_docs_show_the_shipped_command(name):
    agent = yaml.safe_load((RECIPES / "agentsuite.yaml").read_text())["agents"][name]
    page = (REPO / "docs/guide/coding-clis.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert {"agents": {name: agent}} in [yaml.safe_load(block) for block in blocks]
    del agent["requires_env"]
    assert CommandSettings(**agent).format == name
