"""A case's state: who gets it, how it is checked, and what is stored of it."""

import contextlib
import json
from dataclasses import dataclass
from typing import Annotated

import pytest
from inprocess import load, play
from regrading import regraded

from pytest_agentsuite import State
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.tools import from_function

START = 'state: {orders: {"1142": open, "7": open}, "a.b": {n: 1}}\n'


def cancel(order: str, state: State):
    state["orders"][order] = "cancelled"


def run(root, expect, agent, start=START, **more):
    def register(registry):
        registry.add_tool("cancel", cancel)

    case = f"{start}allowed_tools: [cancel]\nexpect: {expect}"
    return play(root, case, lambda task: agent(task) and None, register=register, **more)


def cancels(*orders):
    return lambda task: [task.call("cancel", order=order) for order in orders]


@pytest.mark.parametrize(
    ("expect", "reason"),
    [
        ('{state: {orders: {"1142": cancelled}}}', ""),
        ('{state: {orders: {"7": cancelled}}}', 'state: orders.7 is "open", not "cancelled"'),
        ("{state: {refunds: []}}", "state: refunds is missing"),
        ("{state: {orders: {1142: {$is: {regex: ^can}}}}}", ""),
        ("{state: {refunds: {$is: {exactly: [], optional: true}}}}", ""),
        (
            "{state: {orders: {$is: {exactly: {1142: cancelled}}}}}",
            "state: orders.7 is not expected",
        ),
        ("{state_changed_only: orders.1142}", ""),
        ("{state_changed_only: [orders]}", ""),
        ('{state_changed_only: "*.11*"}', ""),
        ("{state_changed_only: orders.114}", "state_changed_only: also changed orders.1142"),
        ("{state_changed_only: []}", "state_changed_only: also changed orders.1142"),
    ],
)
def test_checks(root, expect, reason):
    result = run(root, expect, cancels("1142"))
    assert (result.brief.outcome, result.brief.reason) == ("failed" if reason else "passed", reason)
    assert regraded(root, result).brief.reason == reason


def test_only_the_change_is_stored(root):
    result = run(root, "{state: {orders: {7: cancelled}}}", cancels("1142"))
    change = {"path": ["orders", "1142"], "before": "open", "after": "cancelled"}
    assert result.shown.state_changes == [change]
    assert "a.b" not in encode_row(result)


def test_a_key_may_hold_a_dot(root):
    result = run(root, "{state_changed_only: a.b.n}", lambda task: task.state["a.b"].update(n=2))
    assert (result.brief.outcome, len(result.shown.state_changes)) == ("passed", 1)


@dataclass
class Session:
    seat: str = "12A"
    key: str = "hunter2-hunter2"


def test_the_agents_own_keys_are_no_change_but_can_be_checked(root):
    def keep(task):
        task.state["_session"] = Session()

    whole = '{$is: {exactly: {orders: {1142: open, 7: open}, "a.b": {n: 1}}}}'
    expect = f"[state_changed_only: [], state: {whole}, state: {{_session: {{seat: 12A}}}}]"
    result = run(root, expect, keep)
    assert (result.brief.outcome, result.shown.state_changes) == ("passed", [])
    assert "hunter2" not in encode_row(result)


def test_a_live_object_under_another_key_is_a_change_that_is_not_stored(root):
    result = run(root, "{state_changed_only: []}", lambda task: task.state.update(db=Session()))
    assert result.brief.reason.endswith('if that is the agent\'s session, start its key with "_"')
    assert "hunter2" not in encode_row(result)


def test_what_is_not_data_cannot_be_matched(root):
    result = run(root, "{state: {db: x}}", lambda task: task.state.update(db=object()))
    assert (result.brief.outcome, "not text or data" in result.brief.reason) == ("error", True)


def test_with_no_state_the_agent_has_an_empty_one_for_all_turns(root):
    def agent(task):
        task.state.setdefault("heard", []).append(task.input)
        return "".join(task.state["heard"])

    result = play(root, "turns: [input: a, input: b]\nexpect: {equals: ab}", agent)
    assert (result.brief.outcome, result.shown.state_changes) == ("passed", None)


def test_a_secret_in_a_change_is_redacted(root):
    start = f"secrets: [canary-4242]\n{START}"
    result = run(root, "{state_changed_only: orders}", cancels("canary-4242"), start)
    assert (result.brief.outcome, "canary-4242" in encode_row(result)) == ("passed", False)


def test_a_regrade_reads_an_edited_check_from_the_changes(root):
    result, file = (
        run(root, "{state: {orders: {7: open}}}", cancels("1142")),
        root / "cases/one.yaml",
    )
    file.write_text(file.read_text().replace("{7: open}", "{1142: open}"))
    assert "cancelled" in regraded(root, result).brief.reason
    file.write_text(file.read_text().replace("{n: 1}", "{n: 2}"))
    assert "what the agent is given has changed" in regraded(root, result).brief.reason


def test_only_the_annotation_gives_a_tool_the_state():
    def tool(state: str, a: State, b: Annotated[State, "db"], c: State | None = None): ...

    assert [*from_function("tool", tool).tool.schema["properties"]] == ["state"]


@pytest.mark.parametrize("name", ["db.json", "db.yaml"])
def test_a_state_file_is_data_and_counts_as_the_same_state_typed_in(root, name):
    content = json.dumps({"orders": {"1142": "open", "7": "open"}, "a.b": {"n": 1}})
    expect = "{state: {orders: {1142: cancelled}}}"
    typed = run(root, expect, cancels("1142"))
    read = run(
        root, expect, cancels("1142"), f"state_file: {name}\n", files={f"cases/{name}": content}
    )
    assert (read.brief.outcome, read.brief.definition) == ("passed", typed.brief.definition)


@pytest.mark.parametrize(
    ("keys", "content", "problem"),
    [
        ("state_file: no.json", None, 'state_file "no.json" is not a file'),
        ("state_file: ../../x.json", None, "is outside the suite"),
        ("state_file: a.yaml", None, "is this file"),
        ("state_file: db.json\nstate: {}", "{}", "is given beside state"),
        ("state_file: db.json", "[1]", "cases/db.json: is not one mapping"),
        ("state_file: db.json", '{"a": 1,\n"a": 2}', "cases/db.json:2"),
        ("state_file: db.json", '{"a": 1,\n"b": }', "cases/db.json:2"),
        ("state: [1]", None, "state"),
        ("turns: [{input: a, expect: {state: {}}}]", None, "cannot fail"),
    ],
)
def test_bad_input(root, keys, content, problem):
    asks = "" if "turns" in keys else "input: a\n"
    files = {"cases/a.yaml": f"id: a\n{asks}expect: {{contains: a}}\n{keys}"}
    [found] = load(root, files | ({"cases/db.json": content} if content else {})).problems
    assert problem in found


def test_in_a_table_state_is_the_start_unless_the_user_has_such_a_check(root):
    files = {"cases/a.jsonl": '{"id": "a", "input": "a", "state": {"n": 1}, "contains": "a"}'}
    [case] = load(root, files).cases
    assert (case.state, len(case.kind.checks)) == ({"n": 1}, 1)
    [case] = load(root, files, register=lambda r: r.add_check("state", lambda seen, v: True)).cases
    assert (case.state, len(case.kind.checks)) == (None, 2)


@pytest.mark.parametrize(
    ("code", "allowed", "others"),
    [
        ("cart.clear()", "cart.0", "cart.1, cart.2"),
        ("del cart[0]; cart[0]['n'] = 9", "cart.0, cart.2", "cart.1"),
        ("del cart[0]; cart[1]['n'] = 9", "cart.0, cart.2.n", ""),
        ("cart.insert(0, 7); cart[3]['n'] = 9", "cart.0, cart.2.n", ""),
        ("cart[0]['n'] = cart[1]['n'] = 9", "'cart[1].n'", "cart.0.n"),
        ("cart += [7, 8]", "cart.3", "cart.4"),
    ],
)
def test_an_index_names_the_item_that_was_there_at_the_start(root, code, allowed, others):
    def agent(task):
        exec(code, {"cart": task.state["cart"]})

    start = "state: {cart: [{n: 0}, {n: 1}, {n: 2}]}\n"
    result = run(root, f"{{state_changed_only: [{allowed}]}}", agent, start)
    for brief in (result.brief, regraded(root, result).brief):
        assert brief.reason == (others and f"state_changed_only: also changed {others}")


def test_a_change_that_was_refused_is_no_pass_if_the_agent_goes_on(root):
    def tool(db: State):
        dict.__getitem__(db, "orders").clear()

    def agent(task):
        with contextlib.suppress(TypeError):
            task.call("clear")

    case = f"{START}allowed_tools: clear\nexpect: {{state_changed_only: []}}"
    result = play(root, case, agent, register=lambda registry: registry.add_tool("clear", tool))
    assert (result.brief.outcome, "cannot be changed" in result.brief.reason) == ("error", True)


def test_an_empty_mapping_is_doubted_and_its_remedy_works(root):
    case = "{id: a, input: a, expect: {state: {shop: {refunds: {}}}}}"
    [loaded] = load(root, {"cases/one.yaml": case}).files.values()
    [warning] = loaded.warnings
    assert "shop.refunds: {} fits every mapping" in warning
    result = run(root, "{state: {orders: {$is: {exactly: {}}}}}", cancels())
    assert result.brief.reason == "state: orders.1142 is not expected"
