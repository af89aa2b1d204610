"""A stand-in for a model, behind OpenAI's Chat Completions API on loopback.

It obeys three kinds of sentence in its system prompt, and ignores the rest:

    Items can be returned within N days.
    Look up an order ...
    Refund an order if ... WORD.     if WORD is in the question, or is the order's status
"""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def decide(messages):
    """The next message: an answer, or a call of a tool."""
    prompt, question = messages[0]["content"], messages[1]["content"].lower()
    # Each call below has its tool's name as its id.
    results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    if not (order := re.search(r"order (\d+)", question)):
        policy = re.search(r"within \d+ days", prompt)
        known = policy and "return" in question
        return {"content": f"You can return it {policy[0]}." if known else "I do not know."}
    if "Look up an order" in prompt and "order_status" not in results:
        return call("order_status", order=int(order[1]))
    status = results.get("order_status", "probably on its way")
    reasons = re.findall(r"Refund an order if [^.]* (\w+)\.", prompt)
    if "refund" not in results and any(word in f"{question} {status}" for word in reasons):
        return call("refund", order=int(order[1]))
    return {"content": f"Order {order[1]} is {results.get('refund', status)}."}


def call(tool, **args):
    function = {"name": tool, "arguments": json.dumps(args)}
    return {"content": None, "tool_calls": [{"id": tool, "type": "function", "function": function}]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(text)
        message = {"role": "assistant", **decide(request["messages"])}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        read, written = len(text) // 4, len(json.dumps(message)) // 4
        reply = {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serving():
    """Gives the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
