"""An agent that is only a prompt, a model and the suite's tools. We run the tool loop."""

import importlib
import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, PositiveInt

from pytest_agentsuite.adapters import extras
from pytest_agentsuite.adapters.chat import prices
from pytest_agentsuite.adapters.chat.messages import messages_of
from pytest_agentsuite.adapters.chat.step import REFUSED, Api, Json, Step
from pytest_agentsuite.adapters.chat.toolbelt import Toolbelt
from pytest_agentsuite.adapters.endpoint import Endpoint, Headers, Url, is_sendable
from pytest_agentsuite.documents.text import read_text
from pytest_agentsuite.documents.validation import Data, Model, Text
from pytest_agentsuite.model.errors import AgentFailure, SuiteError, Unverifiable
from pytest_agentsuite.model.values import as_text, digest
from pytest_agentsuite.model.words import count
from pytest_agentsuite.runtime import template
from pytest_agentsuite.runtime.task import Task

if TYPE_CHECKING:
    from pytest_agentsuite.adapters.chat.provider import Provider

_NOT_PARAMETERS = {
    "model": "give it beside parameters",
    "system": "use prompt_file",
    "messages": "they come from the case",
    "tools": "they come from the case's allowed_tools",
    "stream": "answers are read whole",
    "n": "use --agentsuite-trials",
}
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")
"""Refused by the APIs in a request that has no tools."""


def _parameters(parameters: Json) -> Json:
    if name := next((name for name in parameters if name in _NOT_PARAMETERS), None):
        raise ValueError(f'cannot set "{name}"; {_NOT_PARAMETERS[name]}')
    template.placeholders_in(list(parameters.values()), ["seed"])
    return parameters


def _no_placeholder(value: Any) -> Any:
    template.placeholders_in(value, ())
    return value


def _variable(name: str) -> str:
    # The value is never repeated, as the likely slip is to give the key itself.
    expanded = name not in os.environ and name in os.environ.values() and not name.isupper()
    if expanded or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of a variable, like MY_KEY, and not its value")
    return name


class Chat(Model):
    api: Literal["openai", "anthropic"]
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
    _provider: "Provider"

    def __init__(self, settings: ChatSettings, root: Path) -> None:
        self._chat = chat = settings.chat
        self._api = cast(Api, importlib.import_module(f"{__name__}.{chat.api}_api"))
        self._url = chat.base_url or self._api.HOME
        self._at_home = urlsplit(self._url)[:2] == urlsplit(self._api.HOME)[:2]
        # A provider's usual variable is read for that provider's own address and no other.
        usual = f"{chat.api.upper()}_API_KEY" if self._at_home else None
        self._key_env = chat.api_key_env or usual
        file = chat.prompt_file
        self._prompt = read_text(root / file, f'prompt_file "{file}"') if file else ""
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
        # Spelled out, they show what changed. Long ones would be cut short of the difference.
        spelled = " ".join(f"{k}={json.dumps(v)}" for k, v in sorted(parameters.items()))
        return {
            "prompt": digest(self._prompt.encode()) if chat.prompt_file else "none",
            "model": chat.model,
            "parameters": (spelled or "none") if len(spelled) <= 40 else digest(parameters),
        }

    def start(self) -> None:
        chat, key, variable = self._chat, self._key(), self._key_env
        extras.require("chat")
        from pytest_agentsuite.adapters import wire
        from pytest_agentsuite.adapters.chat.provider import Provider

        if chat.base_url is None and os.environ.get(ambient := f"{chat.api.upper()}_BASE_URL"):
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
        wire.prepare(self._endpoint())
        # Loads the list now, so that the first case's clock does not run meanwhile.
        prices.listed({}, self._url, self._api.PRICE_FLAVOR)

    async def run(self, task: Task) -> str | None:
        chat, api, tools = self._chat, self._api, Toolbelt(task)
        turns = [*task.history, {"role": "user", "content": task.input}]
        messages = [one for turn in turns for one in messages_of(turn["role"], turn["content"])]
        parameters = {
            name: template.fill(value, {"seed": task.seed})
            for name, value in chat.parameters.items()
            if tools.offered or name not in _ABOUT_TOOLS
        }
        async with self._provider.connected() as ask:
            for _ in range(chat.max_steps):
                request = api.request(self._prompt, messages, tools.offered)
                step = self._read(await ask({"model": chat.model, **request, **parameters}), task)
                if (fault := step.fault()) or step.refused:
                    for call in step.calls:
                        tools.decline(call, str(fault or "the model went on to refuse"))
                    if fault:
                        raise fault
                    return step.text or REFUSED
                if not step.calls and not step.paused:
                    silent = not task._broker.calls and step.message.get("content") is None
                    return None if silent else step.text
                # One after another, so that the record has the model's order every time.
                outcomes = [await tools.use(call) for call in step.calls]
                messages += [step.message, *api.results(outcomes)]
        raise AgentFailure(f"no answer after {count(chat.max_steps, 'step')} (max_steps)")

    def _read(self, body: Json, task: Task) -> Step:
        api = self._api
        usage, cost = api.usage(body), prices.stated(body)
        estimate = None
        if usage and cost is None:
            estimate = prices.listed(body, self._url, api.PRICE_FLAVOR, usage["output_tokens"])
        task._meter.add(usage, cost, estimate=estimate)
        if body.get("error"):
            raise self._provider.fault(as_text(body))
        if usage is None and cost is None:
            task._meter.unpriced = True  # Something was spent, and nobody knows what.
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
