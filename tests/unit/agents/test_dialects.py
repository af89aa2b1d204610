"""A watched coding CLI's calls are seen in its traffic and in its events, and count once."""

import cli_events as events
import pytest

from pytest_agentsuite.agents.command import _each_call_once
from pytest_agentsuite.agents.command.dialects import DIALECTS
from pytest_agentsuite.agents.command.formats import CommandSettings, reader
from pytest_agentsuite.agents.reply import read_answer
from pytest_agentsuite.agents.task import Task
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.process import Completed
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import from_function
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.tools.pins import Pin
from pytest_agentsuite.traffic.apis import Call, Step
from pytest_agentsuite.traffic.apis.wire import Sent
from pytest_agentsuite.traffic.watcher import Watcher

SERVED = "mcp__agentsuite__get-order"


@pytest.fixture
def watch(tmp_path):
    class Watched:
        def __init__(self, format, allowed=("*",), pinned=(), ignored=()):
            permit, workspace = Permit(allowed, {n: [Pin({}, "pin")] for n in pinned}), Workspace()
            tools = {"get-order": from_function("get-order", lambda: "served")}
            self.format, self.broker = format, Broker(permit, tools, workspace)
            self.watcher = Watcher(permit, ignored, [], pins=True)
            self.watcher.begin(self.broker, workspace)
            self.watcher.dialect = DIALECTS[format](tmp_path, self.broker)
            self.task = Task("", [], {}, 0, 1, workspace, self.broker, Meter(), (), self.watcher)

        def model_calls(self, *calls):
            self.watcher.saw_a_call = True
            step = Step({}, "", [Call(*call) for call in calls])
            return self.watcher.take_calls(step, Sent("m", "", [], []))

        def runs(self, script):
            self.model_calls(("1", "exec", {"input": script}))
            return [(call.tool, call.denied) for call in self.broker.calls]

        def prints(self, *middle):
            first, *last = events.WHOLE[self.format]
            last[-2 if self.format == "codex" else 0 : 0] = middle
            done = Completed(0, events.lines(first, *last), "")
            settings = CommandSettings(command=["cli"], format=self.format, mcp=True)
            reply = _each_call_once(reader(self.format)(done, settings, tmp_path), self.task)
            self.broker.add_reported(read_answer(reply).tool_calls)
            return [(c.tool, c.args, c.result, c.executed) for c in self.broker.calls]

    return Watched


def test_claudes_calls_count_once_in_the_formats_words(watch, tmp_path):
    run, file = watch("claude"), {"file_path": f"{tmp_path}/a.py"}
    run.model_calls(("0", "ToolSearch", {}), ("1", "Read", file), ("2", SERVED, {}))
    run.model_calls(("3", "Bash", {"command": "cd . && ls"}), ("4", "Edit", file))
    run.broker.call("get-order", {})
    assert run.prints(
        *events.used("1", "Read", file, "text"),
        *events.used("2", SERVED, {}, "served"),
        *events.used("3", "Bash", {"command": "ls"}, "a.py"),
        *events.used("4", "Edit", file, "<tool_use_error>no", is_error=True),
    ) == [
        ("Read", {"file_path": "a.py"}, "text", True),
        ("get-order", {}, "served", True),
        ("Bash", {"command": "ls"}, "a.py", True),
        ("Edit", {"file_path": "a.py"}, None, False),
    ]


def test_a_pin_matches_a_relative_path(watch, tmp_path):
    run = watch("claude", pinned=["Read"])
    assert run.model_calls(("1", "Read", {"file_path": f"{tmp_path}/a.py"}))
    assert run.prints() == [("Read", {"file_path": "a.py"}, "pin", True)]


def test_claudes_prompt_has_one_version_in_every_workspace(watch, tmp_path):
    slug = str(tmp_path).replace("/", "-").replace("_", "-")
    version = watch("claude").watcher._scrubbed
    assert version(f"x-anthropic-billing-header: 8c9;\nin {slug}/") == version("\nin /")


def test_codexs_direct_calls_count_once_in_the_formats_words(watch, tmp_path):
    run, typed = watch("codex", ["shell", "apply_patch", "get-order"]), "/bin/bash -lc 'ls -l'"
    run.model_calls(
        ("a", "exec_command", {"cmd": "unreported"}),
        ("b", "exec_command", {"cmd": "ls -l"}),
        ("c", "mcp__agentsuite__get_order", {}),
        ("d", "apply_patch", {"input": "*** Begin Patch\n*** Add File: a.py\n+x\n*** End Patch"}),
        ("e", "write_stdin", {}),
    )
    run.broker.call("get-order", {})
    assert run.prints(
        events.item("1", "command_execution", command=typed, aggregated_output="a.py"),
        events.mcp_item("2", "get-order", {}, result={"content": []}),
        events.item("3", "file_change", changes=[{"path": f"{tmp_path}/a.py", "kind": "add"}]),
    ) == [
        ("shell", {"command": "unreported"}, None, True),
        ("shell", {"command": typed}, "a.py", True),
        ("get-order", {}, "served", True),
        ("apply_patch", {"changes": [{"path": "a.py", "kind": "add"}]}, None, True),
    ]


@pytest.mark.parametrize("allowed", ["*", "mcp__my-shop__*", "mcp__my-shop__pay-now"])
def test_another_servers_tool_keeps_the_hyphens_that_codex_hides(watch, allowed):
    name, call = "mcp__my-shop__pay-now", ("1", "mcp__my_shop__pay_now", {})
    assert watch("codex", [allowed], [name]).model_calls(call)
    assert watch("codex", [allowed]).runs("tools.mcp__my_shop__pay_now({})") == []
    run = watch("codex", [allowed])
    run.model_calls(call)
    ran = events.item("1", "mcp_tool_call", server="my-shop", tool="pay-now", arguments={})
    assert [tool for tool, *_ in run.prints(ran)] == [name]
    assert not run.watcher.stopped


def test_a_pin_that_fits_only_the_reported_call_is_known_to_have_failed(watch):
    run, typed = watch("codex", pinned=["shell"]), "/bin/bash -lc ls"
    run.broker.permit.pinned["shell"] = [Pin({"command": typed}, "pin")]
    assert not run.model_calls(("a", "exec_command", {"cmd": "ls"}))
    run.prints(events.item("1", "command_execution", command=typed, aggregated_output=""))
    assert run.broker.permit.bypassed(run.broker.calls) == ["shell"]


def test_a_scripts_call_that_codex_leaves_out_counts_as_tried(watch):
    run = watch("codex", ["shell"])
    run.runs("await tools.exec_command({cmd: 'rm a'})")
    assert run.prints() == [("shell", {}, None, False)]
    assert "args" in run.broker.calls[0].unknown


def test_a_scripts_calls_come_from_the_events(watch):
    run = watch("codex", ["shell"])
    assert run.runs("await tools.exec_command({cmd: 'ls tools'})") == []
    ran = events.item("1", "command_execution", command="ls tools", aggregated_output="")
    assert run.prints(ran) == [("shell", {"command": "ls tools"}, "", True)]


@pytest.mark.parametrize(
    ("script", "recorded"),
    [
        ("await tools.exec_command({})", [("shell", True)]),
        ("await tools['exec_command']({})", [("shell", True)]),
        ("text(`a ${await tools.exec_command({})}`)", [("shell", True)]),
        ('x.split(/"/); tools.exec_command({cmd: "ls"})', [("shell", True)]),
        ("await tools.mcp__agentsuite__get_order({})", [("get_order", True)]),
        ("a.split(/`/); tools.exec_command({}); b.split(/`/)", [("shell", True)]),
        ("a.split(/[/*]/); tools.exec_command({}) /* */", [("shell", True)]),
        ("`${`a` + tools.exec_command({}) + `b`}`", [("shell", True)]),
        (r"`\\${tools.exec_command({})}`", [("shell", True)]),
        ("// a\rtools.exec_command({})", [("shell", True)]),
        ("if (a) /'/.test(b); tools.exec_command({}); /'/", [("exec", True)]),
        (r"t\u006fols.exec_command({})", [("exec", True)]),
        ("this['tools'].exec_command({})", [("exec", True)]),
        ("text.constructor(code)()", [("exec", True)]),
        ("text(`${a.split(/'/)} of this ${{b: 1}.b / 2}: tools`)\ntext(a / b / 2)", []),
        ("await tools[name]({})", [("exec", True)]),
        ("const {exec_command} = tools", [("exec", True)]),
        ("eval(load('code'))", [("exec", True)]),
        ("await tools.view_image({})", [("view_image", False)]),
        ("tools.apply_patch(`+ tools.exec_command's`) // or tools.other", []),
        ("text(ALL_TOOLS); tools.write_stdin({})", []),
    ],
)
def test_a_script_is_checked_before_it_runs(watch, script, recorded):
    run = watch("codex", ["apply_patch", "view_image"])
    assert run.runs(script) == recorded
    assert bool(run.watcher.stopped) == any(denied for _, denied in recorded)
    assert not any(call.executed for call in run.broker.calls)


def test_only_a_served_tool_can_be_pinned_in_a_script(watch):
    watch("codex", pinned=["get-order"]).runs("tools.mcp__agentsuite__get_order({})")
    with pytest.raises(ValueError, match="shell from a script"):
        watch("codex", pinned=["shell"]).runs("tools.exec_command({})")


def test_an_unreadable_script_runs_only_if_it_is_ignored_and_nothing_is_pinned(watch):
    assert watch("codex", ignored=["exec"]).runs("tools[name]({})") == []
    for run in (watch("codex"), watch("codex", pinned=["mcp__a__b"], ignored=["exec"])):
        with pytest.raises(Unverifiable, match="cannot tell which tools"):
            run.runs("tools[name]({})")


@pytest.mark.parametrize(("format", "said"), [("codex", "{model_url}"), ("claude", "settings")])
def test_a_cli_that_called_another_address_is_told_how_to_call_ours(watch, format, said):
    run = watch(format)
    run.prints()
    assert said in run.watcher.stopped
