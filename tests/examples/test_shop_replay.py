"""The README's agent, replayed with no key and no model."""

import shutil
from pathlib import Path

import needs
from servers import DeadPort

SHOP = Path(__file__).parents[2] / "examples/shop"


def test_a_changed_tool_makes_only_its_own_case_red_and_then_live(suite, monkeypatch):
    needs.library("openai", "httpx2", "genai_prices")
    left = shutil.ignore_patterns("results", "baselines", "refunds.log", ".*", "__pycache__")
    shutil.copytree(SHOP, suite.root, ignore=left, dirs_exist_ok=True)
    prompt = (SHOP / "prompt.md").read_text()
    suite.write("prompt.md", prompt.partition("Refund an order if the customer")[0])
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with DeadPort() as nobody:
        monkeypatch.setenv("OPENAI_BASE_URL", nobody.url)
        suite.save()
        shutil.rmtree(suite.root / "results")
        ran = suite.gate("--agentsuite-replay=only")
        assert (ran.ret, set(ran.changes.values())) == (0, {"passing"})

        source = (SHOP / "support.py").read_text()
        suite.write("support.py", source.replace('"shipped"', '"shipped today"'))
        ran = suite.gate("--agentsuite-replay=only")
        red = {case: change for case, change in ran.changes.items() if change != "passing"}
        assert (ran.ret, red) == (1, {"late-order": "unverified"})
        assert "shipped today" in ran.rows["late-order"]["reason"]

        ran = suite.gate("--agentsuite-replay=auto")
    assert (ran.ret, [case for case, row in ran.rows.items() if row["tokens"]]) == (
        0,
        ["late-order"],
    )
    assert ran.rows["late-order"]["output"] == "Order 7 is shipped today."
