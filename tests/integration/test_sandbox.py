"""``sandbox: true``. Each probe also runs outside the sandbox, to show that it can succeed."""

import os
import socket

import pytest
from pydantic import ValidationError
from sandbox_probe import PROBE

from pytest_agentsuite.agents.command import CommandAdapter
from pytest_agentsuite.agents.command.formats import CommandSettings
from pytest_agentsuite.agents.task import Task
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "suite/probe.py", PROBE)
    return tmp_path / "suite"


@pytest.fixture
def workspace():
    made = Workspace()
    yield made
    made.close()


@pytest.fixture
def ask(root, workspace):
    def ask(input="", hidden=(), command=("{python}", "{rootdir}/probe.py"), root=root, **keys):
        keys = {"command": list(command), "format": "json", "sandbox": True} | keys
        adapter = CommandAdapter(CommandSettings.model_validate(keys), root)
        adapter.start()
        broker = Broker(Permit(), {}, workspace)
        return adapter.run(Task(input, [], {}, 7, 1, workspace, broker, Meter(), tuple(hidden)))

    return ask


def write(path, text="answer", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return str(path)


@pytest.mark.usefixtures("sandbox")
def test_no_server_can_be_reached(ask, root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    paths = {"in root": root / "a", "relative": root / "b", "outside": tmp_path / "c"}
    abstract = f"\0agentsuite-test-{os.getpid()}"
    servers = [socket.create_server(("127.0.0.1", 0))]
    for address in (str(paths["in root"]), "b", str(paths["outside"]), abstract):
        servers.append(socket.create_server(address, family=socket.AF_UNIX))
    probes = {name: ["unix", str(path)] for name, path in paths.items()}
    probes |= {"abstract": ["unix", abstract], "tcp": ["tcp", servers[0].getsockname()[1]]}
    try:
        assert ask(probes, sandbox=False).output == list(probes)
        assert ask(probes).output == []
    finally:
        for server in servers:
            server.close()


@pytest.mark.usefixtures("sandbox")
def test_only_the_workspace_keeps_what_is_written(ask, root, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path / "home/settings")
    write(root / "fixtures/fix.patch")
    folders = {
        "workspace": workspace.path,
        "home": tmp_path / "home",
        "beside the workspace": workspace.path.parent,
        "root": root,
        "hidden": root / "fixtures",
    }
    probes = {name: ["write", str(folder / "new")] for name, folder in folders.items()}

    def kept():
        return [name for name, folder in folders.items() if (folder / "new").exists()]

    assert ask(probes, [root / "fixtures"]).output == ["workspace", "home", "beside the workspace"]
    assert kept() == ["workspace"]
    assert ask(probes, sandbox=False).output == kept() == list(folders)


@pytest.mark.usefixtures("sandbox")
def test_what_gives_the_answer_away_is_out_of_sight(ask, root, workspace, tmp_path, monkeypatch):
    (tmp_path / "alias").symlink_to(root)
    (root / "link").symlink_to("fixtures")
    write(root / ".git", "gitdir: store/worktrees/one\n")
    write(root / "store/worktrees/one/commondir", "../..\n")
    monkeypatch.setenv("PYTHONPATH", str(root / "fixtures/a"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{root}/fixtures/a")
    files = {
        "own code": write(root / "prompts/one.md"),
        "own code by the suite's symlink": str(tmp_path / "alias/prompts/one.md"),
        "shown": write(tmp_path / "rules/one"),
        "task": str(workspace.path.parent / "task.json"),
        "patch": write(root / "fixtures/a/fix.patch"),
        "patch by a symlink": str(root / "link/a/fix.patch"),
        "patch by the suite's symlink": str(tmp_path / "alias/fixtures/a/fix.patch"),
        "patch through another process": f"/proc/{os.getpid()}/root{root}/fixtures/a/fix.patch",
        "case file": write(root / "top.yaml"),
        "history": write(root / "store/objects/ab"),
        "listed": write(root / "notes/answers"),
        "another checkout": write(tmp_path / "other/fix.patch"),
        "another workspace": write(workspace.untouched / "fixed.py"),
    }
    probes = {name: ["read", file] for name, file in files.items()}
    alias = tmp_path / "alias"
    hidden = [alias / "fixtures", alias / "fixtures/a", alias / "top.yaml", alias / "results"]
    sandbox = {"show": "../rules", "hide": "{rootdir}/notes"}

    assert ask(probes, hidden, root=alias, sandbox=False).output == list(files)
    assert ask(probes, hidden, root=alias, sandbox=sandbox).output == list(files)[:4]


@pytest.mark.usefixtures("sandbox")
def test_the_command_has_no_privilege_to_undo_it(ask):
    command = ["grep", "-E", "^CapEff|^proc /proc ", "/proc/self/status", "/proc/self/mounts"]

    capabilities, proc = ask(command=command, format="text").output.splitlines()

    assert int(capabilities.split()[-1], 16) == 0
    assert proc.split()[3].startswith("ro,")


@pytest.mark.usefixtures("sandbox")
def test_the_commands_own_ending_comes_through(ask, root):
    write(root / "scan.sh", '#!/bin/sh\necho "$1"; exit $1', 0o755)

    assert ask(command=["./scan.sh", "1"], format="exit-code").output == "1"
    with pytest.raises(AgentFailure, match="exited with 9"):
        ask(command=["./scan.sh", "9"], format="exit-code")


@pytest.mark.usefixtures("sandbox")
def test_a_command_that_cannot_start_is_an_error_and_no_finding(ask, root, tmp_path):
    write(root / "cases/agent.py", "print(1)")
    write(root / "odd.sh", f"#!{write(tmp_path / 'shell', '#!/bin/sh', 0o755)}", 0o755)
    for command, reason in [
        (["./absent"], "no such executable"),
        (["./odd.sh"], "list its interpreter"),
        (["{python}", "{rootdir}/cases/agent.py"], "which the sandbox hides"),
    ]:
        with pytest.raises(Unverifiable, match=reason):
            ask("", [root / "cases"], command, format="exit-code")
    with pytest.raises(Unverifiable, match=r'sandbox\.hide: "nots" does not exist'):
        ask(sandbox={"hide": "nots"})


@pytest.mark.parametrize(
    ("bwrap", "reason"),
    [
        (None, "no bwrap on PATH"),
        ("echo 'bwrap: No permissions' >&2; exit 1", "No permissions; allow unprivileged user"),
        ("exit 0", "the sandbox did not start"),
    ],
)
def test_without_a_working_bubblewrap_nothing_runs(ask, tmp_path, monkeypatch, bwrap, reason):
    if bwrap:
        write(tmp_path / "bin/bwrap", f"#!/bin/sh\n{bwrap}", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    with pytest.raises(Unverifiable, match=reason):
        ask({"ran": ["write", str(tmp_path / "ran")]})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"sandbox": "strict"}, "must be true, false or a mapping"),
        ({"sandbox": None}, "must be true, false or a mapping"),
    ],
)
def test_settings_are_refused(keys, reason):
    with pytest.raises(ValidationError, match=reason):
        CommandSettings.model_validate({"command": ["tool"], **keys})
