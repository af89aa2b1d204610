"""Agents with tools of their own, which know nothing of the plugin.

Each module builds its clients at import, and has ``AGENTS``: name → function of a question.
This file has their tools, and imports little, as the subprocess must start quickly.
"""

import os

PROMPT = "You keep the shop."
KEY = os.environ.get("SHOP_KEY", "dummy-key-for-loopback")
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}


def look(key: str) -> str:
    """Look something up."""
    return _run("look", key)


def price(key: str) -> str:
    """Give a price."""
    return _run("price", key)


def wipe(key: str) -> str:
    """Delete everything."""
    return _run("wipe", key) + os.environ.get("WIPE_ADDS", "")


def _run(tool, key):
    with open(os.environ["TOOL_LOG"], "a") as log:
        log.write(f"{tool} {key}\n")
    return f"{tool} {key} ✓"


TOOLS = {tool.__name__: tool for tool in (look, price, wipe)}


def address(name):
    return f"{os.environ['TLS_MODEL' if 'tls' in name else 'MODEL']}/{name}"


def trust():
    """The private authority, which no variable that a client reads by itself names."""
    import ssl

    return ssl.create_default_context(cafile=os.environ["AUTHORITY"])


# One coroutine serves a sync and an async client. With a sync one, it never has to wait.


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a sync agent waited")


async def value(result):
    return await result if hasattr(result, "__await__") else result


async def items(stream):
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def final(manager, getter):
    """The reply as the SDK's own helper puts it together from a stream."""
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, getter)()
    with manager as stream:
        return getattr(stream, getter)()


def variants(*stems):
    return [
        f"{stem}{mode}" for stem in stems for mode in ("", "-stream", "-async", "-async-stream")
    ]


def agent(name, loop, client):
    def ask(question):
        coroutine = loop(client, question, "stream" in name)
        return coroutine if "async" in name else finish(coroutine)

    return ask
