"""A model behind Chat Completions on loopback, as a process of its own. Prints its port.

It calls a tool until the conversation has as many results as the argument says, and then answers.
The model named "slow" takes one second. A stream has one event for each word.
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HEAD = {"id": "reply", "created": 0, "model": "benchmark"}
USAGE = {"prompt_tokens": 5000, "completion_tokens": 100, "total_tokens": 5100}
WORDS = [" lorem"] * 100


def pieces(request: dict) -> tuple[dict, list[dict], str]:
    """The message, the same as deltas, and why it ends."""
    results = sum(message["role"] == "tool" for message in request["messages"])
    if request["model"] == "slow" or results == int(sys.argv[1]):
        words = [request["messages"][1]["content"], *WORDS]
        return {"content": "".join(words)}, [{"content": word} for word in words], "stop"
    parts = ['{"query": "', *WORDS[:30], '"}']

    def call(arguments: str) -> dict:
        function = {"name": "tool_0", "arguments": arguments}
        return {"index": 0, "id": f"call_{results}", "type": "function", "function": function}

    rest = [{"index": 0, "function": {"arguments": part}} for part in parts]
    deltas = [{"tool_calls": [piece]} for piece in (call(""), *rest)]
    return {"tool_calls": [call("".join(parts))]}, deltas, "tool_calls"


def reply(request: dict) -> tuple[str, str]:
    message, deltas, reason = pieces(request)
    if not request.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": reason}
        whole = HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
        return "application/json", json.dumps(whole)
    choices = [{"delta": d, "finish_reason": None} for d in ({"role": "assistant"}, *deltas)]
    choices.append({"delta": {}, "finish_reason": reason})
    events = [{"choices": [{"index": 0} | choice]} for choice in choices]
    if request.get("stream_options"):
        events.append({"choices": [], "usage": USAGE})
    data = [json.dumps(HEAD | {"object": "chat.completion.chunk"} | event) for event in events]
    return "text/event-stream", "".join(f"data: {line}\n\n" for line in (*data, "[DONE]"))


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["model"] == "slow":
            time.sleep(1)
        kind, body = reply(request)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *args: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # A client may just hang up.
            super().handle_error(*args)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Model)
    print(server.server_port, flush=True)
    server.serve_forever()
