"""One conversation as a request of each API."""

import json

from model_tapes import CHAT

PROMPT = "Be kind.\nNever refund more than 100 euros without asking.\nBe brief."
MESSAGES, RESPONSES, GEMINI = "/v1/messages", "/v1/responses", "/v1beta/models/m:generateContent"
REPLIES = {
    MESSAGES: {"content": [{"type": "text", "text": "fine"}]},
    RESPONSES: {"output": []},
    GEMINI: {"candidates": [{"content": {"parts": [{"text": "fine"}]}}]},
}


def tool(name, description="Looks.", **properties):
    schema = {"type": "object", "properties": properties or {"id": {"type": "string"}}}
    return {"name": name, "description": description, "parameters": schema}


TOOLS = [tool("order_status"), tool("refund")]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def request(path=CHAT, **changes):
    """The same conversation in each API: a question, two calls, and their results."""
    given = {"prompt": PROMPT, "tools": TOOLS, "question": "Where is it?", "args": {"id": "A1"}}
    given |= {"ids": "ab", "answered": None, "results": ["sent", "no"], "then": []} | changes
    prompt, tools, question, args, ids, answered, results, then, *_ = given.values()
    rest = {"model": "m"} | dict(list(given.items())[8:])
    calls = list(zip(ids, ("order_status", "refund"), strict=True))
    done = list(zip(answered or ids, results, strict=True))
    said = [{"role": "user", "content": question}]
    if path == GEMINI:
        made = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name in calls]
        told = [
            {"functionResponse": {"id": id, "name": dict(calls)[id], "response": {"result": text}}}
            for id, text in done
        ]
        parts = zip(("user", "model", "user"), ([{"text": question}], made, told), strict=True)
        rest |= {"systemInstruction": {"parts": [{"text": prompt}]}}
        rest |= {"tools": [{"functionDeclarations": tools}]}
        return rest | {"contents": [{"role": role, "parts": some} for role, some in parts]}
    if path == MESSAGES:
        made = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name in calls]
        told = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in done]
        said += [{"role": "assistant", "content": made}, {"role": "user", "content": told}]
        return rest | {"system": prompt, "tools": tools, "messages": said}
    functions = [(id, {"name": name, "arguments": json.dumps(args)}) for id, name in calls]
    if path == RESPONSES:
        said += [{"type": "function_call", "call_id": id} | one for id, one in functions]
        said += [{"type": "function_call_output", "call_id": id, "output": t} for id, t in done]
        return rest | {"instructions": prompt, "tools": tools, "input": said}
    said += [{"role": "assistant", "tool_calls": [{"id": i, "function": f} for i, f in functions]}]
    said += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in done]
    rest |= {"tools": [{"type": "function", "function": one} for one in tools]}
    return rest | {"messages": [{"role": "system", "content": prompt}, *said, *then]}
