"""Conversations in the reports of whole runs."""

import pytest

SHOP = """
import os

def bot(task):
    if task.input != "cancel":
        return "Yes?"
    task.state["order"] = "lost" if os.environ.get("BROKEN") else "cancelled"
    return "Done."

def user(task):
    if task.state["goal"] == "chat" or os.environ.get("BROKEN"):
        return "cancel" if task.history else "Hey"
    return "Thanks. [done]" if task.history else "cancel"
"""
NOTE = "2 conversations reached max_turns, and were graded as they stood: cancel, chat"


@pytest.fixture
def shop(suite):
    suite.write("shop.py", SHOP)
    suite.configure(agents={"bot": {"python": "shop:bot"}}, user={"python": "shop:user"})
    suite.write(
        "cases/all.yaml",
        """
        - id: cancel
          user: {goal: cancel it, max_turns: 2}
          state: {order: open}
          expect: {state: {order: cancelled}}
        - {id: chat, user: {goal: chat, max_turns: 1}, expect: {contains: "Yes"}}
        """,
    )
    return suite


def test_max_turns_and_the_state_show_under_xdist_and_after_merge_and_regrade(shop, monkeypatch):
    assert "1 conversation reached max_turns, and was graded as it stood: chat" in shop.save().text
    monkeypatch.setenv("BROKEN", "1")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    ran = shop.gate("-n2")
    ran.result.stdout.fnmatch_lines(
        [
            "user's goal cancel it",
            "* It reached max_turns, and was graded as it stood.",
            'state       order: "open" → "lost"',
            "*in the baseline's run*",
            "* user    ?done? Thanks.",
            'state       order: "open" → "cancelled"',
            "they part   in turn 1, where the simulated user *; 1 turn before, 2 now",
            NOTE,
        ]
    )
    assert "regressed: reached max_turns; state: " in ran.text
    assert "input differs" not in ran.text
    assert f"- {NOTE}" in shop.command("report", "--format=markdown").text
    assert NOTE in shop.command("regrade").text
    shards = [str(shop.gate(f"--agentsuite-shard={n}/2").folder) for n in (1, 2)]
    assert NOTE in shop.command("merge", *shards).text


def test_each_attempt_that_reached_max_turns_counts(shop):
    ran = shop.run("--agentsuite-trials=3")
    assert "3 conversations reached max_turns" in ran.text
    assert "chat (3 of 3 attempts)" in ran.text


def test_a_tests_conversations_are_apart_on_both_sides(shop, monkeypatch):
    shop.write(
        "cases/test_two.py",
        """
        import os, pytest

        @pytest.mark.agentsuite_case("two")
        def test_two(agentsuite):
            agentsuite.run("bot", "hi")
            agentsuite.run("bot", "ho")
            assert not os.environ.get("BROKEN")
        """,
    )
    shop.save()
    assert (
        "conversations"
        not in (shop.root / "baselines/main.transcripts/pytest/two.json").read_text()
    )
    monkeypatch.setenv("BROKEN", "1")
    text = shop.gate("-k", "test_two").text
    assert (text.count("── conversation 2, turn 1 ──"), text.count("turn 2")) == (2, 0)
