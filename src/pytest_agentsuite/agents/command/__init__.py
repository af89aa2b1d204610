"""An agent that is a program: input on standard input, answer on standard output."""

import contextlib
import dataclasses
import importlib
import json
import os
import re
import shutil
from pathlib import Path

from pytest_agentsuite import faults
from pytest_agentsuite.agents.command.coding_clis import CliReply, Unfinished
from pytest_agentsuite.agents.command.formats import CommandSettings, json_output, reader
from pytest_agentsuite.agents.command.resuming import Session, totals_of
from pytest_agentsuite.agents.command.sandbox import Sandbox, Served
from pytest_agentsuite.agents.reply import Reply, read_answer, reply_from, spending_of
from pytest_agentsuite.agents.sessions import ConversationId, Sessions
from pytest_agentsuite.agents.task import Task, context_of, tool_server
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, SuiteError, Unverifiable
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.redact import credentials
from pytest_agentsuite.system import process

_TRY_AGAIN = 75
"""EX_TEMPFAIL of sysexits.h: how a program says "this is not my answer"."""
_MODEL_URL = "{model_url}"


class CommandAdapter:
    runs_apart = True

    def __init__(self, settings: CommandSettings, root: Path) -> None:
        self._settings = settings
        self._root = root
        self.serves_tools = settings.mcp
        self.secrets = credentials(settings.env)
        self._sandbox = Sandbox(settings.sandbox, root) if settings.sandbox else None
        self._watched = self._reviews = False
        self._sessions = Sessions[Session]()
        self._texts = {
            "command": settings.command,
            "resume": settings.later_command if settings.resume else [],
            "env": list(settings.env.values()),
        }
        self._continues = bool(
            settings.resume or settings.conversation or self._key_with("conversation")
        )
        """If not, a script's ``{conversation}`` is its own."""
        self._check_placeholders()
        first = settings.command if settings.conversation else ()
        if any(placeholders.uses(word, "conversation") for word in first):
            raise SuiteError(
                'command has "{conversation}", but the program has issued no id before the first '
                'turn; move it to resume, like ["{command}", --session, "{conversation}"]'
            )

    @property
    def session_doubt(self) -> str | None:
        """The warning for a script whose ``{conversation}`` is not filled in."""
        texts = (text for group in self._texts.values() for text in group)
        if self._continues or not any(placeholders.uses(t, "conversation") for t in texts):
            return None
        return (
            'has "{conversation}" only in text with spaces, where it is not filled in, so all '
            'attempts may share one session; add resume: ["{command}"] to have it filled in'
        )

    def set_watched(self, watched: bool) -> None:
        """Raises `SuiteError` if the settings do not fit. ``watch`` is not among them."""
        self._watched = watched
        if watched:
            return self._check_placeholders()
        if key := self._key_with("model_url"):
            raise SuiteError(f'{key} has "{_MODEL_URL}", which needs watch: true; add that')
        return None

    def set_reviewing(self) -> None:
        """Raises `SuiteError` for a mistyped placeholder of ``mode: review``."""
        self._reviews = True
        self._check_placeholders()

    def _require_pull_request(self, values: dict[str, object]) -> None:
        for name in placeholders.OF_A_REVIEW if self._reviews else ():
            if name not in values and (key := self._key_with(name)):
                raise Unverifiable(
                    f'{key} has "{{{name}}}", which only a bug fixture fills in; '
                    "give the agent paths: [fixtures]"
                )

    def _key_with(self, placeholder: str) -> str | None:
        """The setting that uses it. Text with white space may be a script, and does not count."""
        for key, texts in self._texts.items():
            if any(placeholders.uses(t, placeholder) and len(t.split()) == 1 for t in texts):
                return key
        return None

    def _check_placeholders(self) -> None:
        settings = self._settings
        known = placeholders.OF_A_COMMAND | (placeholders.OF_MCP if settings.mcp else frozenset())
        known |= {"model_url"} if self._watched else set()
        known |= set(placeholders.OF_A_REVIEW) if self._reviews else set()
        known |= {"conversation"} if self._continues else set()
        for key, texts in self._texts.items():
            try:
                placeholders.check_arguments(texts, known)
            except ValueError as error:
                raise SuiteError(f"{key} {error}") from None

    def start(self) -> None:
        if self._watched:  # Now, so that the import takes none of an attempt's time.
            importlib.import_module("pytest_agentsuite.traffic.proxy")
        if self._sandbox:
            self._sandbox.start()
        if self._settings.mcp:
            tool_server()

    def run(self, task: Task) -> Reply:
        settings, workspace = self._settings, task.workspace
        command, session = self._begin(task)
        kit = context_of(task).workspace.kit
        variables = settings.env
        if session.id.value is None:
            variables = placeholders.without(variables, "conversation")
        values = process.placeholders(
            input=task.input, workspace=workspace, root=self._root, seed=task.seed
        )
        values |= kit.placeholders
        self._require_pull_request(values)
        if self._continues:
            values["conversation"] = session.id.value
        env = {"AGENTSUITE_TASK": str(_write_task(task, session.id))}
        served: list[Served] = []
        with contextlib.ExitStack() as stack:
            if settings.mcp:
                endpoint = stack.enter_context(tool_server().serve(context_of(task).broker))
                values.update(endpoint.placeholders)
                env.update(endpoint.environment)
                served.append(Served(endpoint.url, (endpoint.config,)))
            own = {
                name: placeholders.fill_text(text, values)
                for name, text in variables.items()
                if _MODEL_URL not in text
            }
            search, own = own.get("PATH"), process.agent_variables(kit, own)
            env.update(own)
            if watcher := context_of(task).watcher:
                from pytest_agentsuite.agents.command.dialects import DIALECTS
                from pytest_agentsuite.traffic import proxy

                if dialect := DIALECTS.get(settings.format):
                    watcher.dialect = dialect(workspace, context_of(task).broker)
                watcher.hiding.has_session = self._continues
                serving = proxy.serving(
                    watcher,
                    _with_ours(own),
                    workspace,
                    self._sources(),
                    sandboxed=bool(self._sandbox),
                )
                access = stack.enter_context(serving)
                values["model_url"] = access.url
                env.update(access.environment)
                served.append(Served(access.url))
            for name, text in variables.items():
                if _MODEL_URL in text:
                    env[name] = placeholders.fill_text(text, values)
            argv = [placeholders.fill_text(argument, values) for argument in command]
            argv[0] = self._program(argv[0], workspace)
            if own.get("PATH") != search:  # A fixture's PATH must not change who the agent is.
                argv[0] = _found(argv[0], search or process.search_path())
            misplaced = process.misplaced(command, self._root, workspace)
            stdin = placeholders.fill_text("{input}", values)
            if self._sandbox:
                # A path in a case's input must not make the sandbox show that file.
                pairs = zip(command[1:], argv[1:], strict=True)
                named = [filled for typed, filled in pairs if not typed.startswith("{input")]
                done = self._sandbox.run(
                    argv, task, stdin, env, named, served, keeps_home=self._continues
                )
            else:
                done = process.run(argv, workspace, stdin=stdin, env=env)
        try:
            return self._read(done, task, session)
        except AgentFailure:
            if fault := process.misplaced_fault(done, misplaced) or process.start_fault(done):
                raise fault from None
            if kit.python and argv[0] != values["python"] and (fault := _wrong_python(done)):
                raise fault from None
            staged = context_of(task).broker.staged
            if done.code and (crash := faults.of_stack_trace(done.stderr, staged)):
                raise crash from None
            raise

    def _begin(self, task: Task) -> tuple[list[str], Session]:
        """Raises `Unverifiable` if the command would take a later turn for a first one."""
        settings = self._settings
        if session := self._sessions.take(task):
            if self._continues:
                path = settings.conversation
                session.id.require(f'at "{path}"' if path else "in its events")
            return settings.later_command, session
        return settings.command, Session(ConversationId.first(issued=bool(settings.conversation)))

    def _read(self, done: process.Completed, task: Task, session: Session) -> Reply:
        settings = self._settings
        if done.code == _TRY_AGAIN and _TRY_AGAIN not in (settings.exit_codes or ()):
            if context_of(task).broker.staged.explains(said := done.stderr.strip()):
                raise AgentFailure(f"the command failed after a pinned error: {said}")
            raise InfrastructureError(f"the command asked to be tried again: {said}")
        try:
            reply = reader(settings.format)(done, settings, task.workspace)
            id = self._next_id(done, session, reply)
        except Unfinished as unfinished:
            # It gave no answer, but it has spent money and made calls, perhaps denied ones.
            so_far = read_answer(_each_call_once(session.this_turn(unfinished.so_far), task))
            context_of(task).meter.add(so_far.usage, so_far.cost)
            context_of(task).broker.add_reported(so_far.tool_calls or ())
            raise self._lost(session, unfinished.so_far) or unfinished.fault from None
        except AgentFailure:
            if settings.format == "reply":  # It may have said what it spent before it crashed.
                with contextlib.suppress(AgentFailure):
                    reply = reply_from(json_output(done), settings.conversation)
                    context_of(task).meter.add(*spending_of(reply))
            raise
        self._sessions.keep(task, Session(id, totals_of(reply)))
        return _each_call_once(session.this_turn(reply), task)

    def _next_id(self, done: process.Completed, session: Session, reply: Reply) -> ConversationId:
        """Raises `Unfinished` if the command has lost its session."""
        if lost := self._lost(session, reply):
            raise Unfinished(lost, reply)
        if path := self._settings.conversation:
            try:
                return session.id.after(placeholders.at(json_output(done), path))
            except Unverifiable as fault:
                raise Unfinished(fault, reply) from None
        return ConversationId(reply.session) if isinstance(reply, CliReply) else session.id

    def _lost(self, session: Session, reply: Reply) -> Unverifiable | None:
        return session.fault(reply) if self._continues else None

    def _sources(self) -> list[Path]:
        """The suite's root, and the paths that the command names."""
        words = (word.replace("{rootdir}", str(self._root)) for word in self._settings.command)
        return [self._root, *(self._root / word for word in words if os.sep in word)]

    def _program(self, name: str, workspace: Path) -> str:
        """Look for ``./agent.sh`` in the suite's root first, and then in the workspace."""
        if os.sep not in name or os.path.isabs(name):
            return name
        return str((self._root if os.path.isfile(self._root / name) else workspace) / name)


def _found(program: str, search: str) -> str:
    folders = os.pathsep.join(filter(os.path.isabs, search.split(os.pathsep)))
    return shutil.which(program, path=folders) or program


def _wrong_python(done: process.Completed) -> Unverifiable | None:
    """The error for a script whose ``python`` was that of a fixture's environment."""
    lacked = re.search(r"^ModuleNotFoundError: No module named (\S+).*\s*\Z", done.stderr, re.M)
    if not (done.code and lacked):
        return None
    return Unverifiable(
        f"the command lacks the module {lacked[1]}, and python on its PATH is the fixture's; "
        'start a Python script with "{python}", or add the module to the environment',
        done.stderr,
    )


def _each_call_once(reply: Reply, task: Task) -> Reply:
    if not (watcher := context_of(task).watcher):
        return reply
    from pytest_agentsuite.agents.command.dialects import Cli

    if not isinstance(watcher.dialect, Cli):
        return reply
    if not watcher.saw_a_call and any((reply.usage or {}).values()):
        problem = "the command called its model at an address that is not watched"
        watcher.give_up(Unverifiable(f"{problem}; {watcher.dialect.remedy}"))
    return watcher.dialect.merged(reply, watcher.made, watcher.ignores)


def _with_ours(own: dict[str, str]) -> dict[str, str]:
    """Our variables and the agent's. Its HTTPS_PROXY comes before our https_proxy too."""
    proxies = {name.lower() for name in own if name.lower().endswith("_proxy")}
    return {name: text for name, text in os.environ.items() if name.lower() not in proxies} | own


def _write_task(task: Task, id: ConversationId) -> Path:
    """What does not fit on standard input, in a file beside the workspace."""
    path = task.workspace.parent / "task.json"
    described = {
        "input": task.input,
        "history": task.history,
        "conversation": id.value,
        "tools": [dataclasses.asdict(tool) for tool in task.tools],
        "options": task.options,
        "seed": task.seed,
        "attempt": task.attempt,
        **context_of(task).workspace.kit.placeholders,
    }
    path.unlink(missing_ok=True)  # An earlier turn may have left a symlink in its place.
    path.write_text(json.dumps(described, default=str), encoding="ascii")
    return path
