"""A loop on the anthropic client."""

import anthropic

from . import KEY, PROMPT, SCHEMA, TOOLS, address, agent, final, value, variants


async def loop(client, question, stream):
    messages = [{"role": "user", "content": question}]
    tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
    request = {"model": "claude-test", "max_tokens": 2000, "system": PROMPT, "tools": tools}
    request |= {"messages": messages, "thinking": {"type": "adaptive"}}
    while True:
        if stream:
            reply = await final(client.messages.stream(**request), "get_final_message")
        else:
            reply = await value(client.messages.create(**request))
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": TOOLS[b.name](**b.input)}
            for b in reply.content
            if b.type == "tool_use"
        ]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})


def client(name):
    kind = anthropic.AsyncAnthropic if "async" in name else anthropic.Anthropic
    return kind(base_url=address(name), api_key=KEY, max_retries=1)


AGENTS = {name: agent(name, loop, client(name)) for name in variants("anthropic")}
