"""A user's MCP server, for test_mcp.py: over stdio when run, and over HTTP from a thread."""

import contextlib
import gc
import os
import socket
import subprocess
import sys
import threading

if __name__ == "__main__":
    gc.disable()  # The server then starts a third faster.

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.mcpserver import MCPServer
from starlette.responses import PlainTextResponse

NAMES = ["add", "crash", "fail", "hang", "picture", "refuse", "spawn", "whoami"]
NUMBERS = {"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a"]}


async def list_tools(ctx, params):
    """Three to a page."""
    start = int(params.cursor or 0) if params else 0
    tools = [
        types.Tool(name=name, input_schema={"type": "object", **(NUMBERS if name == "add" else {})})
        for name in NAMES[start : start + 3]
    ]
    more = start + 3 < len(NAMES)
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 3) if more else None)


async def call_tool(ctx, params):
    def said(text, **rest):
        return types.CallToolResult(content=[types.TextContent(text=str(text))], **rest)

    match params.name:
        case "add":
            total = sum(params.arguments.values())
            return said(total, structured_content={"sum": total})
        case "crash":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        case "fail":
            return said("no such order", is_error=True)
        case "hang":
            await anyio.sleep_forever()
        case "picture":
            image = types.ImageContent(data="AA==", mime_type="image/png")
            return types.CallToolResult(content=[image])
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "not on Sundays")
        case "spawn":
            child = subprocess.Popen(["sleep", "120"], start_new_session=True)
            return said(f"{os.getpid()} {child.pid}")
    return said(f"{os.getpid()} {os.getcwd()} {os.getenv('GIVEN')} {os.getenv('WITHHELD')}")


def paged():
    return Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)


def decorated():
    server = MCPServer("shop")

    @server.tool()
    def greet(name: str) -> str:
        """Say hello."""
        return f"grüß {name}"

    @server.tool()
    def judge() -> dict[str, str]:
        return {"result": "won"}

    return server


@contextlib.contextmanager
def over_http(server, statuses=(), port=0):
    """Gives the URL. It wants a key, and first answers with what is put in ``statuses``."""
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer open") not in scope["headers"]:
            await PlainTextResponse("", 401)(scope, receive, send)
        elif scope["type"] == "http" and statuses:
            await PlainTextResponse("", statuses.pop(), {"Retry-After": "7"})(scope, receive, send)
        else:
            await inner(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1))
    thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    finally:
        web.should_exit = True
        thread.join(10)


async def over_stdio():
    from mcp.server.stdio import stdio_server

    server = paged()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(over_stdio)
