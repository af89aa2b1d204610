"""Loopback servers that stand in for services and models, and a way to call one adapter."""

import json
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.agents.task import context_of
from pytest_agentsuite.parsing.validation import Place, parameter_type, validate
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.suite.agents import Agent
from pytest_agentsuite.suite.config import AgentSettings, Settings
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import from_function
from pytest_agentsuite.tools.broker import Broker, Permit

APIS = ["openai", "anthropic"]
DROP = object()
"""As a response: close the connection without one."""
HANG = object()
"""As a response: say nothing until the client gives up."""


class Request(NamedTuple):
    path: str
    headers: dict
    body: Any
    time: float


class Response(NamedTuple):
    status: int
    body: Any = ""
    headers: dict = {}


class Server(ThreadingHTTPServer):
    """``answer`` takes a `Request`, and gives a `Response`, or JSON data to send with 200."""

    request_queue_size = 128

    def __init__(self, answer=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.hung_up = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def plays(self, *responses):
        """Answer with each in turn, and with the last from then on."""
        left = list(responses)
        self.answer = lambda request: left.pop(0) if len(left) > 1 else left[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, time.monotonic())
        self.server.requests.append(request)
        response = self.server.answer(request)
        if isinstance(response, Says):
            response = response.to(request)
        if response is HANG:
            self.rfile.read(1)
            self.server.hung_up.set()
        elif response is not DROP:
            self._send(response if isinstance(response, Response) else Response(200, response))

    def _send(self, response):
        body, kind = response.body, "text/plain; charset=utf-8"
        if not isinstance(body, str | bytes):
            body, kind = json.dumps(body), "application/json"
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body)}.items():
            if name not in response.headers:
                self.send_header(name, value)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class DeadPort(socket.socket):
    """A port that is ours, so that nobody else listens on it, and that refuses connections."""

    def __init__(self):
        super().__init__()
        self.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.getsockname()[1]}"


@dataclass
class Says:
    """A model's response, put in the words of whichever API asked."""

    text: str = ""
    calls: list = field(default_factory=list)
    """Each (name, arguments). Arguments that are text are sent as they are."""
    ending: str = "done"
    tokens: tuple | None = (100, 10)
    cost: float | None = None

    def to(self, request):
        anthropic = "/v1/messages" in request.path
        if sorted(_ids(request, answered=True)) != sorted(_ids(request, answered=False)):
            return Response(400, {"error": {"message": "each tool call needs one result"}})
        ids = [f"call_{len(request.body['messages'])}_{n}" for n in range(len(self.calls))]
        calls = [(id, *call) for id, call in zip(ids, self.calls, strict=True)]
        body = self._message(calls) if anthropic else self._completion(calls)
        names = ("input", "output") if anthropic else ("prompt", "completion")
        if self.tokens:
            body["usage"] = {f"{n}_tokens": t for n, t in zip(names, self.tokens, strict=True)}
            body["usage"] |= {} if self.cost is None else {"cost": self.cost}
        return body | {"id": "response-1", "model": request.body["model"]}

    def _completion(self, calls):
        refused = self.ending == "refused"
        message = {"role": "assistant", "content": None if refused else self.text or None}
        message["refusal"] = self.text if refused else None
        for id, name, args in calls:
            function = {"name": name, "arguments": args if type(args) is str else json.dumps(args)}
            call = {"id": id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        reason = "length" if self.ending == "cut" else "tool_calls" if calls else "stop"
        return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}

    def _message(self, calls):
        content = [{"type": "text", "text": self.text}] if self.text else []
        content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        reasons = {"cut": "max_tokens", "refused": "refusal"}
        reason = reasons.get(self.ending, "tool_use" if calls else "end_turn")
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": reason}


def _blocks(request, kind):
    contents = (message.get("content") for message in request.body["messages"])
    return [b for c in contents if isinstance(c, list) for b in c if b["type"] == kind]


def _ids(request, *, answered):
    messages = request.body["messages"]
    if answered:
        ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        return ids + [block["tool_use_id"] for block in _blocks(request, "tool_result")]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return [call["id"] for call in calls + _blocks(request, "tool_use")]


def tool_results(request):
    """What a model has been told by its tools so far."""
    told = [message for message in request.body["messages"] if message["role"] == "tool"]
    return [one["content"] for one in told + _blocks(request, "tool_result")]


def question(request):
    """The latest input, whether a service or a model was asked."""
    if "input" in request.body:
        return request.body["input"]
    asked = [m["content"] for m in request.body["messages"] if m["role"] == "user"]
    return [content for content in asked if isinstance(content, str)][-1]


def chat(api, url, **more):
    """The settings of a chat agent for a server of ours."""
    base_url = f"{url}/v1" if api == "openai" else url
    return {"chat": {"api": api, "base_url": base_url, "model": "m-1"} | more}


class Harness:
    """One adapter under the runner's real caller, in this process."""

    def __init__(self, kind, settings, root=Path(), **common):
        place = Place("agentsuite.yaml", 0)
        valid = validate(parameter_type(kind, 0).model_validate, settings, place)
        self.adapter = kind(valid, root)
        agent = Agent("it", place, AgentSettings(**common), None, True, adapter=self.adapter)
        self.caller = Caller(agent, Settings(retries=0))

    def ask(self, input="hi", *, tools=None, allowed=None, history=(), timeout=30):
        """The `Answer`. The task is kept for a look at its calls and its meter."""
        served = {name: from_function(name, tool) for name, tool in (tools or {}).items()}
        permit = Permit(list(served) if allowed is None else allowed)
        workspace = Workspace()

        def call():
            broker = Broker(permit, served, workspace)
            self.task = self.caller.task(input, broker, workspace, seed=7, history=history)
            return self.caller.call(self.task, timeout)

        try:
            return self.caller.retrying(call)
        finally:
            workspace.close()

    @property
    def calls(self):
        return context_of(self.task).broker.calls

    @property
    def spent(self):
        return self.caller.spent(context_of(self.task).meter)
