"""Recording model calls and replaying them, with no client and no server."""

import json

from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.records.tape import AGENT
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.tools.pins import Pin
from pytest_agentsuite.traffic.apis import wire
from pytest_agentsuite.traffic.exchange import Request, Response, drive, exchange
from pytest_agentsuite.traffic.taping import Source, Taping
from pytest_agentsuite.traffic.watcher import Watcher

CHAT = "/v1/chat/completions"
SECRET = "hunter2-Xk29dk3LLq"


def answer(text="fine"):
    return {"choices": [{"message": {"role": "assistant", "content": text}}]}


class Session:
    """One attempt. With an ``earlier`` one, it is replayed from that."""

    def __init__(self, earlier=None, *, only=True, scrub=(), seed=1, day=None, pin="pinned"):
        redact = Redactor([SECRET]).text
        source = earlier and Source(earlier.taping.finished(), only, "", None)
        self.taping = Taping(AGENT, seed, scrub, source, redact)
        self.workspace, self.sent = Workspace(), []
        self.taping.tape.days = [day] if day else self.taping.tape.days
        permit = Permit(["*"], {"price": [Pin({}, pin)]})
        self.watcher = Watcher(permit, (), scrub, pins=True, taping=self.taping)
        self.broker = Broker(permit, {}, self.workspace)
        self.watcher.begin(self.broker, self.workspace)

    def ask(self, request, *replies, path=CHAT, headers=None):
        """A live call gets the next of the ``replies``: a body, a stream's bytes or a status."""
        url, left = f"http://127.0.0.1{path}", [*replies, answer()]

        def send(body):
            self.sent.append(json.loads(body))
            if isinstance(reply := left.pop(0), int):
                return Response(reply, {}, b'{"error": {"message": "no"}}')
            return Response(200, {}, reply if type(reply) is bytes else json.dumps(reply).encode())

        raw = json.dumps(request).encode()
        asked = Request(wire.identify(url, request), url, headers or {}, json.loads(raw), raw)
        return drive(exchange(self.watcher, asked), send)

    def text(self, *args, **options):
        return json.loads(self.ask(*args, **options).body)["choices"][0]["message"]["content"]

    @property
    def fault(self):
        """Ends the attempt."""
        self.watcher.end(Meter(), answered=True)
        self.workspace.close()
        return self.broker.fault
