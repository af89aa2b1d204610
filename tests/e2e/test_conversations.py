"""State, the simulated user and checks over turns, in whole runs."""

import pytest

AGENT = """
from pytest_agentsuite import State

def pay(db: State):
    db["paid"] = db.get("paid", 0) + 1

def run(task):
    if task.input == "pay":
        task.call("pay")
    return f"{task.input} done"

def user(task):
    return ["hello", "pay", "[done]"][len(task.history) // 2]
"""
TESTS = """
import pytest

KEYS = {"allowed_tools": ["pay"], "state": {"paid": 0}}

@pytest.mark.agentsuite_case("simulated")
def test_simulated(agentsuite):
    seen = agentsuite.run("bot", user={"goal": "Pay."}, **KEYS)
    assert [turn.input for turn in seen.turns] == ["hello", "pay"]
    seen.expect(state={"paid": 1}, any_turn={"called": "pay"})
    assert agentsuite.run("bot", "pay", after=seen).state == {"paid": 2}
    assert agentsuite.run("bot", "hello", **KEYS).state == {"paid": 0}

@pytest.mark.agentsuite_case("in-time")
def test_in_time(agentsuite):
    agentsuite.run("bot", user="Pay.", expect={"every_turn": {"state": {"paid": 1}}}, **KEYS)

@pytest.mark.agentsuite_case("too-late")
def test_too_late(agentsuite):
    agentsuite.run("bot", user="Pay.", **KEYS).expect(every_turn={"state": {"paid": 1}})
"""


@pytest.fixture
def shop(suite):
    suite.configure(tools={"pay": "agent:pay"}, user={"python": "agent:user"})
    suite.write("agent.py", AGENT)
    return suite


def test_cases_in_python(shop):
    shop.write("cases/test_pay.py", TESTS)
    rows = shop.run().rows
    assert {name: row["outcome"] for name, row in rows.items()} == {
        "simulated": "passed",
        "in-time": "failed",
        "too-late": "error",
    }
    assert rows["in-time"]["reason"] == "every_turn: turn 1: state: paid is 0, not 1"


@pytest.mark.parametrize("mode", [[], ["-n2"]], ids=["serial", "xdist"])
def test_a_broken_tool_regresses_and_a_broken_user_is_unverified(shop, mode):
    case = {"id": "pay", "user": "Pay.", "allowed_tools": "pay", "state_file": "db.json"}
    shop.write("cases/pay.yaml", case | {"expect": {"state": {"paid": 1}}})
    shop.write("cases/db.json", '{"paid": 0}')
    shop.save()
    assert shop.gate(*mode).ret == 0
    assert "from before a change" not in shop.command("regrade").text
    for old, new, change in [("+ 1", "+ 2", "regressed"), ('"[done]"', "", "unverified")]:
        shop.write("agent.py", AGENT.replace(old, new))
        ran = shop.gate(*mode)
        assert (ran.ret, ran.changes) == (1, {"pay": change})


def test_a_goal_needs_a_user_and_an_agent_may_still_be_called_user(suite):
    suite.configure(agents={"user": {"python": "agent:run"}})
    suite.cases("a")
    assert suite.run().ret == 0
    suite.write("cases/b.yaml", {"id": "b", "user": "Pay.", "expect": {"contains": "x"}})
    ran = suite.command("validate")
    assert (ran.ret, 'needs a simulated user; add "user:"' in ran.text) == (1, True)


def test_a_state_out_of_the_agents_reach_is_no_evidence(suite):
    suite.configure(agents={"bot": {"command": ["echo", "cancelled it"]}})
    case = {"id": "a", "input": "Hi", "state": {"paid": 0}, "expect": {"state_changed_only": []}}
    suite.write("cases/a.yaml", case)
    row = suite.run().rows["a"]
    assert (row["outcome"], "cannot reach the state" in row["reason"]) == ("error", True)
    assert suite.command("regrade").ret == 1


def test_a_user_that_crashes_is_not_called_the_agent(shop):
    shop.write("agent.py", AGENT.replace('"hello"', "1 / 0"))
    shop.write("cases/pay.yaml", {"id": "pay", "user": "Pay.", "expect": {"contains": "x"}})
    reason = shop.run().rows["pay"]["reason"]
    assert reason == "the simulated user: it raised ZeroDivisionError: division by zero"
