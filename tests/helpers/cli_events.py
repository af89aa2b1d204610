"""Events in the shapes that the programs ``claude`` and ``codex`` print."""

import json


def lines(*events):
    return "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)


def init(status="connected"):
    servers = [{"name": "agentsuite", "status": status}] if status else []
    return {"type": "system", "subtype": "init", "mcp_servers": servers}


def assistant(*blocks, **more):
    return {"type": "assistant", "message": {"content": list(blocks)}, **more}


def used(id, name, args, content, **more):
    block = {"type": "tool_result", "tool_use_id": id, "content": content, **more}
    return [
        assistant({"type": "tool_use", "id": id, "name": name, "input": args}),
        {"type": "user", "message": {"content": [block]}},
    ]


def result(**more):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 5, "output_tokens": 2}
    event = {"type": "result", "subtype": "success", "is_error": False, "result": "right"}
    return event | {"usage": usage, "total_cost_usd": 0.25} | more


def item(id, type, stage="completed", **more):
    return {"type": f"item.{stage}", "item": {"id": id, "type": type, **more}}


def mcp_item(id, tool, args, server="agentsuite", **more):
    return item(id, "mcp_tool_call", server=server, tool=tool, arguments=args, **more)


STARTED = [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}]

ANSWERED = [
    item("last", "agent_message", text="right"),
    {"type": "turn.completed", "usage": {"input_tokens": 15, "output_tokens": 2}},
]

WHOLE = {"claude": [init(), result()], "codex": [*STARTED, *ANSWERED]}
