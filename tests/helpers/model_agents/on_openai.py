"""Loops on the openai client."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai

from . import KEY, PROMPT, SCHEMA, TOOLS, address, agent, final, items, trust, value, variants

FUNCTIONS = [{"name": name, "parameters": SCHEMA} for name in TOOLS]
POOL = ThreadPoolExecutor(50)


async def chat(client, question, stream, pool=None):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": function} for function in FUNCTIONS]
    create = partial(client.chat.completions.create, model="gpt-5", messages=messages, tools=tools)
    while True:
        if stream:
            message = _assembled(await items(await value(create(stream=True))))
        else:
            reply = pool.submit(create).result() if pool else await value(create())
            message = reply.choices[0].message.to_dict()
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _assembled(chunks):
    """As many people write it: a chunk with no choice, or a gap in the indexes, is a crash."""
    text, calls = "", []
    for chunk in chunks:
        delta = chunk.choices[0].delta
        text += delta.content or ""
        for piece in delta.tool_calls or ():
            if piece.id:
                function = {"name": piece.function.name, "arguments": ""}
                calls.append({"id": piece.id, "type": "function", "function": function})
            calls[piece.index]["function"]["arguments"] += piece.function.arguments or ""
    return {"role": "assistant", "content": text, "tool_calls": calls}


async def responses(client, question, stream, chained=False):
    tools = [{"type": "function"} | function for function in FUNCTIONS]
    request = {"model": "gpt-5", "instructions": PROMPT, "tools": tools, "store": chained}
    request["input"] = [{"role": "user", "content": question}]
    while True:
        if stream:
            reply = await final(client.responses.stream(**request), "get_final_response")
        else:
            reply = await value(client.responses.create(**request))
        results = [
            {"type": "function_call_output", "call_id": item.call_id}
            | {"output": TOOLS[item.name](**json.loads(item.arguments))}
            for item in reply.output
            if item.type == "function_call"
        ]
        if not results:
            return reply.output_text
        if chained:
            request |= {"previous_response_id": reply.id, "input": results}
        else:
            request["input"] += [*reply.output, *results]


def client(name):
    is_async, settings = "async" in name, {"api_key": KEY, "max_retries": 1}
    if "tls" in name:
        settings["http_client"] = openai.DefaultHttpxClient(verify=trust())
    if "azure" in name:
        kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
        return kind(azure_endpoint=address(name), api_version="2024-10-21", **settings)
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(base_url=f"{address(name)}/v1", **settings)


LOOPS = {
    **dict.fromkeys([*variants("chat"), "azure", "azure-async-stream", "chat-tls"], chat),
    **dict.fromkeys(variants("responses"), responses),
    **dict.fromkeys(variants("chained"), partial(responses, chained=True)),
    "chat-pool": partial(chat, pool=POOL),
}
AGENTS = {name: agent(name, loop, client(name)) for name, loop in LOOPS.items()}
