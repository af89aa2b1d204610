"""An agent that is only a prompt, a model and the suite's tools. We run the tool loop."""

import dataclasses
import importlib
import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, PositiveInt

from pytest_agentsuite import errors, limits
from pytest_agentsuite.agents.chat.structured import StructuredOutput
from pytest_agentsuite.agents.sessions import Sessions
from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    SuiteError,
    ToolError,
    Unverifiable,
    describe,
)
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.parsing.text import read_text
from pytest_agentsuite.parsing.validation import Data, Model, Text
from pytest_agentsuite.records.question import Question
from pytest_agentsuite.records.values import Snapshot, as_text, digest
from pytest_agentsuite.system.endpoint import Endpoint, Headers, Url, is_sendable
from pytest_agentsuite.tools import wire_name
from pytest_agentsuite.traffic import prices
from pytest_agentsuite.traffic.apis import REFUSED, Api, Call, Json, Outcome, Step, messages_of
from pytest_agentsuite.wording import count

if TYPE_CHECKING:
    from pytest_agentsuite.agents.chat.provider import Connection, Provider


_APIS = {
    "openai": ("chat_completions", "OPENAI"),
    "responses": ("responses", "OPENAI"),
    "anthropic": ("messages", "ANTHROPIC"),
}
"""Each API's reader, and how the names of its provider's variables start."""


class Toolbelt:
    def __init__(self, task: Task) -> None:
        tools = task.tools
        self.offered = [dataclasses.replace(tool, name=wire_name(tool.name)) for tool in tools]
        self._names = {ours.name: t.name for ours, t in zip(self.offered, tools, strict=True)}
        self._broker = context_of(task).broker

    async def use(self, call: Call) -> Outcome:
        """Make a call.

        An error goes back to the model, which may recover. The broker records it.
        """
        if call.args is None:
            return self.decline(call, "the arguments are not a JSON object")
        try:
            result = await self._broker.acall(self._names.get(call.name, call.name), call.args)
            return Outcome(call, as_text(Snapshot(limits.TOOL_BYTES).of(result)))
        except Exception as error:
            fault = self._broker.fault
            if fault and not isinstance(fault, InfrastructureError):
                raise fault from None  # It decides the attempt, so spend no more.
            said = str(error) if isinstance(error, ToolError) else describe(error)
            return Outcome(call, said, is_error=True)

    def decline(self, call: Call, problem: str) -> Outcome:
        """Record a call without making it. One that is not allowed still fails the case."""
        try:
            self._broker.reject(self._names.get(call.name, call.name), problem)
        except ToolError as error:
            problem = str(error)
        return Outcome(call, problem, is_error=True)


_NOT_PARAMETERS = {
    "model": "give it beside parameters",
    "system": "use prompt_file",
    "messages": "they come from the case",
    "tools": "they come from the case's allowed_tools",
    "stream": "answers are read whole",
    "n": "use --agentsuite-trials",
}
_NOT_FOR_RESPONSES = {
    "instructions": "use prompt_file",
    "input": "it comes from the case",
    "background": "answers are read whole",
    **dict.fromkeys(("conversation", "previous_response_id"), "each attempt has its own history"),
}
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")
"""Refused by the APIs in a request that has no tools."""


def _parameters(parameters: Json) -> Json:
    if name := next((name for name in parameters if name in _NOT_PARAMETERS), None):
        raise ValueError(f'cannot set "{name}"; {_NOT_PARAMETERS[name]}')
    placeholders.placeholders_in(list(parameters.values()), ["seed"])
    return parameters


def _no_placeholder(value: Any) -> Any:
    placeholders.placeholders_in(value, ())
    return value


def _variable(name: str) -> str:
    # Never show the value: the likely mistake is to give the key itself.
    expanded = name not in os.environ and name in os.environ.values() and not name.isupper()
    if expanded or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of a variable, like MY_KEY, and not its value")
    return name


class Chat(Model):
    api: Literal["openai", "responses", "anthropic"]
    model: Text
    base_url: Annotated[Url, AfterValidator(_no_placeholder)] | None = None
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    headers: Annotated[Headers, AfterValidator(_no_placeholder)] = {}
    prompt_file: Text | None = None
    parameters: Annotated[dict[str, Data], AfterValidator(_parameters)] = {}
    max_steps: PositiveInt = 20


class ChatSettings(Model):
    chat: Chat


class ChatAdapter:
    serves_tools = True
    has_own_tools = False
    calls_a_model = True
    _provider: "Provider"

    def __init__(self, settings: ChatSettings, root: Path) -> None:
        self._chat = chat = settings.chat
        reader, self._prefix = _APIS[chat.api]
        self._api = cast(Api, importlib.import_module(f"pytest_agentsuite.traffic.apis.{reader}"))
        self._structured = StructuredOutput(self._api)
        self._sessions = Sessions[list[Json]]()
        self._url = chat.base_url or self._api.HOME
        self._at_home = urlsplit(self._url)[:2] == urlsplit(self._api.HOME)[:2]
        # A provider's usual variable is read for that provider's own address and no other.
        usual = f"{self._prefix}_API_KEY" if self._at_home else None
        self._key_env = chat.api_key_env or usual
        file = chat.prompt_file
        self._prompt = read_text(root / file, f'prompt_file "{file}"') if file else ""
        refused = _NOT_FOR_RESPONSES if chat.api == "responses" else {}
        if name := next((name for name in chat.parameters if name in refused), None):
            raise SuiteError(f'parameters cannot set "{name}"; {refused[name]}')
        if chat.api == "anthropic" and urlsplit(self._url).path.rstrip("/").endswith("/v1"):
            raise SuiteError('base_url ends in "/v1", which this API adds by itself; remove it')

    @property
    def secrets(self) -> list[str]:
        return self._endpoint().secrets

    def versions(self) -> dict[str, str]:
        chat = self._chat
        parameters = dict(chat.parameters)
        if "max_steps" in chat.model_fields_set:
            parameters["max_steps"] = chat.max_steps
        # Short settings are written out, to show what changed. Long ones become a fingerprint.
        spelled = " ".join(f"{k}={json.dumps(v)}" for k, v in sorted(parameters.items()))
        return {
            "prompt": digest(self._prompt.encode()) if chat.prompt_file else "none",
            "model": chat.model,
            "parameters": (spelled or "none") if len(spelled) <= 40 else digest(parameters),
        }

    def start(self) -> None:
        chat, key, variable = self._chat, self._key(), self._key_env
        errors.require_extra("chat")
        from pytest_agentsuite.agents.chat.provider import Provider
        from pytest_agentsuite.system import http_client

        if chat.base_url is None and os.environ.get(ambient := f"{self._prefix}_BASE_URL"):
            raise Unverifiable(
                f"{ambient} is set and base_url is not, so it is unclear where the key may go; "
                f'write base_url: "${{{ambient}}}" with an api_key_env, or unset it'
            )
        if variable and not key:
            raise Unverifiable(
                f"the variable {variable} is not set; set it to the API key, "
                "or list it in the agent's requires_env to skip the agent without it"
            )
        if not is_sendable(key):
            raise Unverifiable(f"{variable} has a line break or a non-ASCII character; remove it")
        hint = f"check the key in {variable}" if variable else "name its key with api_key_env"
        self._provider = Provider(self._api, self._endpoint(), key, hint, at_home=self._at_home)
        http_client.prepare(self._endpoint())
        # Loads the list now, so that the first case's clock does not run meanwhile.
        prices.listed({}, self._url, self._api.PRICE_FLAVOR)

    async def run(self, task: Task) -> str | None:
        chat, api, tools = self._chat, self._api, Toolbelt(task)
        # Of turns that we did not answer, there is only the text.
        messages = self._sessions.take(task) or [
            one for turn in task.history for one in messages_of(turn["role"], turn["content"])
        ]
        messages += messages_of("user", task.input)
        parameters = {
            name: placeholders.fill(value, {"seed": task.seed})
            for name, value in chat.parameters.items()
            if tools.offered or name not in _ABOUT_TOOLS
        }
        async with self._provider.connected() as connection:
            for _ in range(chat.max_steps):
                request = api.request(self._prompt, messages, tools.offered)
                step = await self._ask(
                    connection, {"model": chat.model, **request, **parameters}, task
                )
                if (fault := step.fault()) or step.refused:
                    for call in step.calls:
                        tools.decline(call, str(fault or "the model went on to refuse"))
                    if fault:
                        raise fault
                    self._keep(task, messages, step)
                    return step.text or REFUSED
                if not step.calls and not step.paused:
                    silent = (
                        not context_of(task).broker.calls and step.message.get("content") is None
                    )
                    self._keep(task, messages, step)
                    return None if silent else step.text
                # One after another, so that the record has the model's order every time.
                outcomes = [await tools.use(call) for call in step.calls]
                messages += [step.message, *api.results(outcomes)]
        raise AgentFailure(f"no answer after {count(chat.max_steps, 'step')} (max_steps)")

    def _keep(self, task: Task, messages: list[Json], last: Step) -> None:
        """The APIs do not take back thoughts that led to no text, or calls that have no result."""
        text = last.text if last.text.strip() else REFUSED * last.refused
        whole = text and not last.refused and self._api.more_than_text(last)
        messages += [whole] if whole else messages_of("assistant", text)
        self._sessions.keep(task, messages)

    async def _ask(self, connection: "Connection", request: Json, task: Task) -> Step:
        async def send(body: Json) -> Step:
            return self._read(await connection.ask(body), task)

        if not isinstance(task.input, Question):
            return await send(request)
        schema = task.input.schema
        return await self._structured.ask(send, lambda: connection.status, request, schema)

    def _read(self, body: Json, task: Task) -> Step:
        api = self._api
        usage, cost = api.usage(body), prices.stated(body)
        estimate = None
        if usage and cost is None:
            estimate = prices.listed(body, self._url, api.PRICE_FLAVOR, usage["output_tokens"])
        context_of(task).meter.add(usage, cost, estimate=estimate)
        if body.get("error"):
            raise self._provider.fault(as_text(body))
        context_of(task).meter.uncounted |= usage is None
        if usage is None and cost is None:
            context_of(task).meter.unpriced = True  # Something was spent, and nobody knows what.
        try:
            return api.read(body)
        except ValueError:
            endpoint = self._endpoint()
            raise Unverifiable(
                f"{endpoint.shown} did not answer as the {self._chat.api} API does; "
                "check api and base_url",
                endpoint.redactor.text(as_text(body)),
            ) from None

    def _key(self) -> str:
        return os.environ.get(self._key_env, "").strip() if self._key_env else ""

    def _endpoint(self) -> Endpoint:
        return Endpoint(self._url, self._chat.headers, [self._key()])
