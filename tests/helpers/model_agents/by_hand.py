"""A loop on Chat Completions with no SDK. As a program, it uses only the standard library."""

import json
import os
import sys

from . import KEY, PROMPT, SCHEMA, TOOLS

HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}


def loop(post, question, stream):
    """``post`` takes a request, and gives the status and the lines of the response."""
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in TOOLS]
    request = {"model": "gpt-5", "messages": messages, "tools": tools, "stream": stream}
    while True:
        status, lines = post(request)
        if status == 429:
            status, lines = post(request)
        if status != 200:
            raise RuntimeError("the model did not answer")
        message = (
            _assembled(lines) if stream else json.loads(b"".join(lines))["choices"][0]["message"]
        )
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _assembled(lines):
    text, calls = "", []
    for line in lines:
        if line.startswith(b"data: {"):
            delta = json.loads(line[6:])["choices"][0]["delta"]
            text += delta.get("content") or ""
            for piece in delta.get("tool_calls", ()):
                index = piece.pop("index")
                if "id" in piece:
                    calls.append(piece)
                else:
                    calls[index]["function"]["arguments"] += piece["function"]["arguments"]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _post(request):
    from http.client import HTTPConnection

    _, _, host, path = os.environ["OPENAI_BASE_URL"].split("/", 3)
    connection = HTTPConnection(host)
    connection.request("POST", f"/{path}/chat/completions", json.dumps(request), HEADERS)
    response = connection.getresponse()
    return response.status, response.readlines()


if __name__ == "__main__":
    sys.modules["ssl"] = None  # It is not needed, and slow to import.
    question = sys.argv[1]
    for _ in range(2 if "forbidden" in question else 1):
        try:
            answer = loop(_post, question, "--stream" in sys.argv)
            break
        except RuntimeError as error:
            answer = f"Sorry: {error}"
    sys.stdout.buffer.write(answer.encode())
