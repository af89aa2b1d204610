"""A case in Python is watched, kept and replayed as one in a file is."""

import shutil
from pathlib import Path

import needs
import pytest
from servers import Response, Says, Server

SHOP = Path(__file__).parents[2] / "examples/shop"
TESTS = """
import pytest

@pytest.mark.agentsuite_case("late")
def test_late(agentsuite):
    late = "Order 7 is late, and I am unhappy."
    seen = agentsuite.run("support", late, allowed_tools="order_status")
    seen.expect(called={"tool": "order_status", "args": {"order": 7}})
    assert "shipped" in seen.text
"""
TALKER = """
import os, pathlib, httpx2

def run(task):
    prompt = pathlib.Path(__file__).with_name(task.options["prompt"]).read_text()
    said = [{"role": "system", "content": prompt}, *task.history]
    body = {"model": "m", "messages": [*said, {"role": "user", "content": task.input}]}
    reply = httpx2.post(os.environ["MODEL_AT"] + "/v1/chat/completions", json=body, trust_env=False)
    return reply.raise_for_status().json()["choices"][0]["message"]["content"] or "nothing"
"""
TWO = """
import pytest

@pytest.mark.agentsuite_case("two")
def test_two(agentsuite):
    first = agentsuite.run("a", f"number {agentsuite.seed}")
    other = agentsuite.run("b", first.text)
    agentsuite.run("a", other.text, after=first).expect(contains="number", judge="Is kind.")
    other.expect(judge="Is short.")
"""


@pytest.fixture
def shop(any_suite):
    needs.library("openai", "httpx2", "genai_prices")
    left = shutil.ignore_patterns("results", "baselines", "cases", "*.log", ".*", "__pycache__")
    shutil.copytree(SHOP, any_suite.root, ignore=left, dirs_exist_ok=True)
    prompt = (SHOP / "prompt.md").read_text()
    any_suite.write("prompt.md", prompt.partition("Refund an order if the customer")[0])
    any_suite.write("cases/test_shop.py", TESTS)
    return any_suite


def test_an_edited_prompt_is_caught_and_shown(shop):
    shop.save()
    assert (shop.root / "baselines/main.transcripts/pytest/late.json").is_file()
    replayed = shop.gate("--agentsuite-replay=only")
    assert (replayed.ret, replayed.rows["late"]["attempts"][0]["replayed"]) == (0, True)

    with (shop.root / "prompt.md").open("a") as prompt:
        prompt.write("Refund an order if the customer is unhappy.\n")
    assert shop.gate("--agentsuite-replay=only").changes == {"late": "unverified"}
    ran = shop.gate("--agentsuite-replay=auto", "--agentsuite-blame")
    assert (ran.ret, ran.changes) == (1, {"late": "regressed"})
    assert not (shop.root / "refunds.log").exists()
    ran.result.stdout.fnmatch_lines(
        [
            "*tool    2. refund(order=7) DENIED",
            "answer      Order 7 is shipped.",
            "prompt  * → *",
            "  + Refund an order if the customer is unhappy.",
        ]
    )
    assert "blame cannot run a test in Python" in ran.run["blame"][0]["evidence"]


def test_a_function_of_the_test_answers_in_place_of_the_agents_own_tool(shop):
    shop.write(
        "cases/test_shop.py",
        """
        import pytest

        @pytest.mark.agentsuite_case("lost")
        @pytest.mark.parametrize("most", [8, 7])
        def test_lost(agentsuite, most):
            paid = []

            def refund(order: int):
                assert order <= most
                paid.append(order)
                return "refunded"

            asked = "Order 8 never came."
            agentsuite.run("support", asked, tools={"refund": refund}, allowed_tools="*")
            assert paid == [8]
        """,
    )
    rows = shop.run().rows
    assert (rows["lost[8]"]["outcome"], rows["lost[7]"]["outcome"]) == ("passed", "failed")
    assert rows["lost[7]"]["reason"].startswith("an assert in the tool refund failed")
    assert not (shop.root / "refunds.log").exists()


@pytest.fixture
def model(suite, monkeypatch):
    def reply(request):
        if request.body["model"] == "judge":
            return Says('{"reason": "fine", "pass": true}')
        last = request.body["messages"][-1]["content"]
        return Says(last, calls=[("final_result", {})] if last == "finish" else [])

    needs.library("httpx2", "genai_prices")
    with Server(reply) as server:
        monkeypatch.setenv("MODEL_AT", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        agents = {n: {"python": "mine:run", "watch": True, "options": {"prompt": n}} for n in "ab"}
        judge = {"chat": {"api": "openai", "model": "judge", "base_url": f"{server.url}/v1"}}
        suite.configure(agents=agents, judge=judge)
        for name, text in {"mine.py": TALKER, "a": "Be kind.", "b": "Be short."}.items():
            suite.write(name, text)
        yield server


def test_each_conversation_is_replayed_from_its_own_tapes(suite, model):
    suite.write("cases/test_two.py", TWO)
    row = suite.save().rows["two"]
    assert [call["turn"] for call in row["attempts"][0]["model_calls"]] == [1, 2, 3]
    assert (len(model.requests), row["tokens"]) == (5, 550)
    ran = suite.gate("--agentsuite-replay=only")
    assert ran.ret == 0, ran.text
    assert len(model.requests) == 5

    suite.write("b", "Be very short.")
    assert suite.gate("--agentsuite-replay=only").changes == {"two": "unverified"}
    suite.write("cases/test_two.py", TWO.replace("{agentsuite.seed}", "1"))
    suite.save()
    suite.write("b", "Be brief.")
    suite.save()  # Only the second conversation has changed, and the transcript must follow it.
    assert suite.gate("--agentsuite-replay=only").ret == 0


def test_a_check_on_an_ignored_tool_is_never_a_pass(suite, model):
    suite.write(
        "cases/test_late.py",
        """
        import pytest

        @pytest.mark.agentsuite_case("late")
        def test_late(agentsuite): agentsuite.run("a", "finish").expect(not_called="final_*")

        @pytest.mark.agentsuite_case("early")
        def test_early(agentsuite):
            agentsuite.run("a", "finish", allowed_tools="*", expect={"not_called": "final_*"})
        """,
    )
    rows = suite.run().rows
    assert (rows["late"]["outcome"], rows["early"]["outcome"]) == ("error", "failed")
    assert "give this check to run" in rows["late"]["reason"]


def test_a_wrong_key_of_a_watched_chat_agent_is_not_retried(suite, monkeypatch):
    needs.library("httpx2", "genai_prices")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with Server(lambda request: Response(401, {"error": {"message": "no"}})) as server:
        chat = {"api": "openai", "model": "m", "base_url": f"{server.url}/v1"}
        suite.configure(agents={"a": {"chat": chat, "watch": True}})
        suite.cases("in-a-file")
        suite.write("cases/test_two.py", TWO)
        outcomes = [row["outcome"] for row in suite.run().all_rows]
        assert (outcomes, len(server.requests)) == (["error", "error"], 1)
