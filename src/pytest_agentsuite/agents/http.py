"""An agent that is a web service: one POST for each call."""

import contextlib
import dataclasses
import functools
import json
import uuid
import weakref
from http.cookiejar import CookieJar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator

from pytest_agentsuite import errors
from pytest_agentsuite.agents.http_reply import ResponsePaths, read_reply
from pytest_agentsuite.agents.reply import Reply
from pytest_agentsuite.agents.task import Task, context_of, tool_server
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, SuiteError, Unverifiable
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.parsing.validation import Data, Model, short_for
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.system.endpoint import Endpoint, Headers, Url, check_headers
from pytest_agentsuite.system.user_code import settled
from pytest_agentsuite.system.workspace import Workspace

if TYPE_CHECKING:
    import httpx2

_MCP = {"mcp_url", "mcp_token"}
_PLACEHOLDERS = {"input", "history", "conversation", "tools", "options", "seed", "workspace"} | _MCP


def _checked(value: Any) -> Any:
    placeholders.placeholders_in(value, _PLACEHOLDERS)
    return value


def _fixed_host(url: str) -> str:
    if "{" in urlsplit(url).netloc.rpartition("@")[2]:
        raise ValueError("has a placeholder in its host; use ${VAR} there")
    return url


class HttpSettings(Model):
    http: Annotated[Url, AfterValidator(_fixed_host), AfterValidator(_checked)]
    headers: Annotated[Headers, AfterValidator(_checked)] = {}
    request: Annotated[Data, AfterValidator(_checked)] = None
    response: Annotated[ResponsePaths, short_for("output")] | None = None
    mcp: bool = False


class _Session(NamedTuple):
    """What the turns of one attempt share."""

    id: str
    cookies: CookieJar


class HttpAdapter:
    def __init__(self, settings: HttpSettings, root: Path) -> None:
        self._settings = settings
        self._endpoint = Endpoint(settings.http, settings.headers)
        sent = [settings.http, settings.headers, settings.request]
        self._used = placeholders.placeholders_in(sent, _PLACEHOLDERS)
        self._sessions: weakref.WeakKeyDictionary[Workspace, _Session] = weakref.WeakKeyDictionary()
        self.serves_tools = settings.mcp
        self.secrets = self._endpoint.secrets
        if settings.request is not None and "input" not in self._used:
            raise SuiteError(
                'request never sends the input; put "{input}" where the service expects it'
            )
        if self._used & _MCP and not settings.mcp:
            raise SuiteError('request names the MCP endpoint, but none is served; add "mcp: true"')
        if settings.mcp and settings.request is not None and not self._used >= _MCP:
            raise SuiteError(
                "request never hands over the MCP endpoint; "
                'put "{mcp_url}" and "{mcp_token}" where the service expects them'
            )

    def start(self) -> None:
        errors.require_extra("http")
        from pytest_agentsuite.system import http_client

        http_client.prepare(self._endpoint)
        if self._settings.mcp:
            tool_server()

    def versions(self) -> dict[str, str]:
        request = self._settings.request
        return {} if request is None else {"request": digest(request)}

    def run(self, task: Task) -> Reply:
        try:
            return self._ask(task)
        except InfrastructureError as fault:
            if context_of(task).broker.staged.explains(str(fault)):
                raise AgentFailure(f"the service failed after a pinned error: {fault}") from None
            raise

    def _ask(self, task: Task) -> Reply:
        endpoint, session = self._endpoint, self._session(task)
        with contextlib.ExitStack() as stack:
            mcp = {}
            if self._settings.mcp:
                served = stack.enter_context(tool_server().serve(context_of(task).broker))
                mcp = {"url": served.url, "token": served.token}
            response = settled(self._post(task, session, mcp))
        text = response.text.lstrip("\ufeff")
        if not response.is_success:
            raise AgentFailure(
                endpoint.describe(response.status_code, text), endpoint.redactor.text(text)
            )
        content_type = response.headers.get("Content-Type", "").lower()
        return read_reply(
            text, content_type, self._settings.response, endpoint, context_of(task).meter
        )

    def _session(self, task: Task) -> _Session:
        """The turns of one attempt share a workspace, and a retry gets a new one."""
        new = _Session(str(uuid.uuid4()), CookieJar())
        session = self._sessions.setdefault(context_of(task).workspace, new)
        for cookie in session.cookies if self._endpoint.is_local else ():
            cookie.secure = False  # As a browser does, send these to loopback without TLS.
        return session

    async def _post(self, task: Task, session: _Session, mcp: dict[str, str]) -> "httpx2.Response":
        from pytest_agentsuite.system.http_client import Client

        settings = self._settings
        tools = [dataclasses.asdict(tool) for tool in task.tools]
        always = {"input": task.input, "tools": tools, "seed": task.seed}
        further = {"history": task.history, "options": task.options}
        values = always | further | {f"mcp_{name}": value for name, value in mcp.items()}
        values["conversation"] = session.id
        if "workspace" in self._used:
            values["workspace"] = str(task.workspace)
        if settings.request is None:
            body = always | {key: value for key, value in {**further, "mcp": mcp}.items() if value}
        elif task.history and not (self._used & {"history", "conversation"} or session.cookies):
            raise Unverifiable(
                "the service cannot know the earlier turns, and has set no cookie; "
                'put "{history}" or "{conversation}" in the agent\'s request'
            )
        else:
            body = placeholders.fill(settings.request, values)
        escape = functools.partial(quote, safe="", errors="replace")
        url = placeholders.fill_text(settings.http, values, escape)
        async with Client(
            self._endpoint,
            "check the key in the agent's headers",
            headers=_filled(self._endpoint.headers, values),
            cookies=session.cookies,
        ) as client:
            headers = {"Content-Type": "application/json"}
            return await client.post(url, content=json.dumps(body), headers=headers)


def _filled(headers: dict[str, str], values: dict[str, Any]) -> dict[str, str]:
    try:
        return check_headers(
            {n: placeholders.fill_text(v, values).strip() for n, v in headers.items()}
        )
    except ValueError as error:
        raise Unverifiable(f"with its placeholders filled in, headers {error}") from None
