"""The google-genai client, which runs the tools by itself. Async, it uses aiohttp by default."""

import httpx
from google import genai

from . import KEY, PROMPT, TOOLS, address, agent, items, trust, value, variants


async def loop(client, question, stream):
    config = {"system_instruction": PROMPT, "tools": list(TOOLS.values())}
    request = {"model": "gemini-3-flash", "contents": question, "config": config}
    if not stream:
        return (await value(client.models.generate_content(**request))).text
    chunks = await items(await value(client.models.generate_content_stream(**request)))
    return "".join(part.text or "" for chunk in chunks for part in chunk.parts or ())


def client(name):
    options = {"base_url": address(name), "retry_options": {"attempts": 2, "max_delay": 0.01}}
    if "httpx" in name:
        options |= {"httpx_client": httpx.Client(), "httpx_async_client": httpx.AsyncClient()}
    if "tls" in name:
        options["async_client_args"] = {"ssl": trust()}
    return genai.Client(api_key=KEY, vertexai=False, http_options=options)


NAMES = [*variants("gemini"), "gemini-httpx", "gemini-httpx-async-stream", "gemini-tls-async"]
CLIENTS = {name: client(name) for name in NAMES}
AGENTS = {n: agent(n, loop, made.aio if "async" in n else made) for n, made in CLIENTS.items()}
