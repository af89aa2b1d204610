"""An agent that is a web service: one POST for each call."""

import contextlib
import dataclasses
import functools
import json
from http.cookiejar import CookieJar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, model_validator

from pytest_agentsuite import errors
from pytest_agentsuite.agents.http_reply import ResponsePaths, found_at, read_reply
from pytest_agentsuite.agents.reply import Reply, spending_of
from pytest_agentsuite.agents.sessions import ConversationId, Sessions
from pytest_agentsuite.agents.task import Task, context_of, tool_server
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, SuiteError, Unverifiable
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.parsing.validation import Data, Model, Text, short_for
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.system.endpoint import Endpoint, Headers, Url, check_headers
from pytest_agentsuite.system.user_code import settled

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


_Address = Annotated[Url, AfterValidator(_fixed_host), AfterValidator(_checked)]
_Body = Annotated[Data, AfterValidator(_checked)]


class IdPlace(Model):
    """Where a reply has the id that the service issued."""

    body: placeholders.JsonPath | None = None
    header: Text | None = None

    @model_validator(mode="after")
    def _one_place(self) -> "IdPlace":
        if (self.body is None) == (self.header is None):
            raise ValueError("must be a path like session.id, or a header like {header: X-Session}")
        return self

    @property
    def shown(self) -> str:
        return f'at "{self.body}"' if self.body else f"in the header {self.header}"


class Resume(Model):
    """What is different from the second turn on."""

    http: _Address | None = None
    request: _Body = None


class HttpSettings(Model):
    http: _Address
    headers: Annotated[Headers, AfterValidator(_checked)] = {}
    request: _Body = None
    response: Annotated[ResponsePaths, short_for("output")] | None = None
    mcp: bool = False
    conversation: Annotated[IdPlace, short_for("body")] | None = None
    resume: Annotated[Resume, short_for("http")] | None = None


class _Session(NamedTuple):
    id: ConversationId
    cookies: CookieJar


class _Template:
    """A request whose placeholders are still to be filled in."""

    def __init__(self, url: str, headers: dict[str, str], body: Any) -> None:
        self.endpoint, self.body = Endpoint(url, headers), body
        self.used = placeholders.placeholders_in([url, headers, body], _PLACEHOLDERS)

    def check(self, name: str, *, mcp: bool) -> None:
        if self.body is not None and "input" not in self.used:
            raise SuiteError(
                f'{name} never sends the input; put "{{input}}" where the service expects it'
            )
        if self.used & _MCP and not mcp:
            raise SuiteError(f'{name} names the MCP endpoint, but none is served; add "mcp: true"')
        if mcp and self.body is not None and not self.used >= _MCP:
            raise SuiteError(
                f"{name} never hands over the MCP endpoint; "
                'put "{mcp_url}" and "{mcp_token}" where the service expects them'
            )


def _templates(settings: HttpSettings) -> tuple[_Template, _Template]:
    """For the first turn, and for the later ones."""
    url, headers, body = settings.http, settings.headers, settings.request
    resume = settings.resume or Resume()
    first = _Template(url, headers, body)
    later = _Template(
        resume.http or url, headers, body if resume.request is None else resume.request
    )
    first.check("request", mcp=settings.mcp)
    later.check("resume", mcp=settings.mcp)
    if not settings.conversation:
        return first, later
    if placeholders.uses(url, "conversation"):
        raise SuiteError(
            'http has "{conversation}", but the service has issued no id before the first turn; '
            "give this URL as resume, and the one that starts a conversation as http"
        )
    if "conversation" not in later.used:
        raise SuiteError(
            'the id at conversation is never sent back; put "{conversation}" in request, headers '
            "or resume, where the service expects it"
        )
    first = _Template(
        url, *(placeholders.without(part, "conversation") for part in (headers, body))
    )
    first.check('without its texts that have "{conversation}", the first request', mcp=settings.mcp)
    return first, later


class HttpAdapter:
    def __init__(self, settings: HttpSettings, root: Path) -> None:
        self._settings = settings
        self._first, self._later = _templates(settings)
        self._sessions = Sessions[_Session]()
        self.serves_tools = settings.mcp
        self.secrets = [*dict.fromkeys(self._first.endpoint.secrets + self._later.endpoint.secrets)]

    def start(self) -> None:
        errors.require_extra("http")
        from pytest_agentsuite.system import http_client

        for template in (self._first, self._later):
            http_client.prepare(template.endpoint)
        if self._settings.mcp:
            tool_server()

    def versions(self) -> dict[str, str]:
        resume = self._settings.resume or Resume()
        bodies = {"request": self._settings.request, "resume": resume.request}
        return {name: digest(body) for name, body in bodies.items() if body is not None}

    def run(self, task: Task) -> Reply:
        try:
            return self._ask(task)
        except InfrastructureError as fault:
            if context_of(task).broker.staged.explains(str(fault)):
                raise AgentFailure(f"the service failed after a pinned error: {fault}") from None
            raise

    def _ask(self, task: Task) -> Reply:
        settings, place = self._settings, self._settings.conversation
        template, session = self._begin(task)
        endpoint = template.endpoint
        for cookie in session.cookies if endpoint.is_local else ():
            cookie.secure = False  # As a browser does, send these to loopback without TLS.
        with contextlib.ExitStack() as stack:
            mcp = {}
            if settings.mcp:
                served = stack.enter_context(tool_server().serve(context_of(task).broker))
                mcp = {"url": served.url, "token": served.token}
            response = settled(_post(task, template, session, mcp))
        text = response.text.lstrip("\ufeff")
        if not response.is_success:
            raise AgentFailure(
                endpoint.describe(response.status_code, text), endpoint.redactor.text(text)
            )
        content_type = response.headers.get("Content-Type", "").lower()
        path, meter = place.body if place else None, context_of(task).meter
        reply = read_reply(text, content_type, settings.response, endpoint, meter, path)
        if place:
            found = (
                found_at(text, content_type, path) if path else response.headers.get(place.header)
            )
            try:
                session = session._replace(id=session.id.after(found))
            except Unverifiable:
                meter.add(*spending_of(reply))
                raise
        self._sessions.keep(task, session)
        return reply

    def _begin(self, task: Task) -> tuple[_Template, _Session]:
        """Raises `Unverifiable` if the service would take a later turn for a first one."""
        place = self._settings.conversation
        session = self._sessions.take(task)
        template = self._later if session else self._first
        if session and place:
            session.id.require(place.shown)
        session = session or _Session(ConversationId.first(issued=bool(place)), CookieJar())
        knows = self._later.used & {"history", "conversation"} or session.cookies
        if task.history and template.body is not None and not knows:
            raise Unverifiable(
                "the service cannot know the earlier turns, and has set no cookie; "
                'put "{history}" or "{conversation}" in the agent\'s request'
            )
        return template, session


async def _post(
    task: Task, template: _Template, session: _Session, mcp: dict[str, str]
) -> "httpx2.Response":
    from pytest_agentsuite.system.http_client import Client

    endpoint = template.endpoint
    tools = [dataclasses.asdict(tool) for tool in task.tools]
    always = {"input": task.input, "tools": tools, "seed": task.seed}
    further = {"history": task.history, "options": task.options}
    values = always | further | {f"mcp_{name}": value for name, value in mcp.items()}
    values["conversation"] = session.id.value
    if "workspace" in template.used:
        values["workspace"] = str(task.workspace)
    if template.body is None:
        body = always | {key: value for key, value in {**further, "mcp": mcp}.items() if value}
    else:
        body = placeholders.fill(template.body, values)
    escape = functools.partial(quote, safe="", errors="replace")
    url = placeholders.fill_text(endpoint.url, values, escape)
    async with Client(
        endpoint,
        "check the key in the agent's headers",
        headers=_filled(endpoint.headers, values),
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
