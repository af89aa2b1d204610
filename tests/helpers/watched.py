"""Watched attempts without a suite, and the smallest model calls."""

import contextlib
import json

import pytest

from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.tools.pins import Pin
from pytest_agentsuite.traffic import clients, owner
from pytest_agentsuite.traffic.watcher import Watcher

PATH = "/v1/chat/completions"
URL = f"http://127.0.0.1{PATH}"
"""Only for mock transports, and for calls that are stopped before they connect."""


@pytest.fixture
def installed():
    clients.install()
    yield
    clients.uninstall()


def question(text="hi", **more):
    return {"model": "m", "messages": [{"role": "user", "content": text}], **more}


def reply(request):
    """Calls the tool that "call TOOL" names. Otherwise it repeats the last message."""
    said = request["messages"][-1]["content"]
    message = {"role": "assistant", "content": said}
    if said.startswith("call "):
        function = {"name": said.removeprefix("call "), "arguments": "{}"}
        call = {"id": "c1", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    reason = "stop" if message["content"] else "tool_calls"
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}


def text_of(body):
    return json.loads(body)["choices"][0]["message"]["content"]


class Attempt:
    """May call ``look``, and ``price``, which is pinned."""

    def __init__(self):
        self._permit = Permit(["look", "price"], {"price": [Pin({}, "pinned")]})
        self.watcher = Watcher(self._permit, (), (), pins=True)

    @contextlib.contextmanager
    def turn(self):
        workspace, answered = Workspace(), False
        self.broker = Broker(self._permit, {}, workspace)
        self.watcher.begin(self.broker, workspace)
        try:
            with owner.watching(self.watcher):
                yield self
            answered = True
        finally:
            self.watcher.end(Meter(), answered=answered)
            workspace.close()

    @property
    def said(self):
        return [call.text for call in self.watcher.log.calls]

    @property
    def problem(self):
        return str(self.broker.fault or "")
