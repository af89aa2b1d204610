"""Telling the model calls that we cannot read from a tool's ordinary requests."""

import re
from collections.abc import Callable
from typing import NamedTuple

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.traffic.apis import Json

OTHER_API = "use Chat Completions, Responses, Messages or generateContent over HTTP"


class _Api(NamedTuple):
    name: str
    path: str
    fits: Callable[[Json], object]
    """Whether the body is a model call's, as the path may be any application's too."""
    remedy: str = OTHER_API


_APIS = (
    _Api(
        "Bedrock",
        r"/model/.+/(converse|converse-stream|invoke|invoke-with-response-stream)",
        # Embeddings and images have the same path.
        lambda body: body.keys() & {"messages", "promptVariables", "chat_history", "tools"},
    ),
    _Api(
        "Bedrock Agents",
        r"/agents/\w+/agentAliases/\w+/sessions/[^/]+/text",
        lambda body: True,
    ),
    _Api(
        "Ollama's own API",
        r"/api/chat",
        lambda body: body.keys() >= {"model", "messages"},
        "use an OpenAI client with Ollama's /v1 address",
    ),
    _Api(
        "Cohere's API",
        r"/v[12]/chat",
        lambda body: (
            body.keys() & {"message", "messages"}
            and (body.keys() & {"tools", "tool_results"} or "command" in str(body.get("model")))
        ),
        "use an OpenAI client with Cohere's compatibility address",
    ),
    _Api(
        "the Assistants API",
        r"/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?",
        # LangGraph's server has the same path and key.
        lambda body: str(body.get("assistant_id")).startswith("asst_") or "tool_outputs" in body,
        "use the Responses API",
    ),
    _Api(
        "Gemini's Interactions API",
        r"/v1\w*(/projects/[^/]+/locations/[^/]+)?/interactions",
        lambda body: "input" in body and body.keys() & {"model", "agent"},
        "use generateContent",
    ),
    _Api(
        "Mistral's Agents API",
        r"/v1/(agents/completions|conversations(/conv_[^/]+)?)",
        lambda body: (
            ("inputs" in body and body.keys() & {"model", "agent_id", "handoff_execution"})
            or body.keys() >= {"agent_id", "messages"}
        ),
        "use Mistral's chat completions",
    ),
)
_ANY_PATH = re.compile("(" + "|".join(api.path for api in _APIS) + ")/?$")
_SURE_PATH = re.compile(
    r"(/chat/completions|/v1/(responses|messages)|[gG]enerateContent"
    r"|/model/.+/(converse(-stream)?|invoke-with-\w+-stream))/?$"
)
_SOCKET = re.compile(
    r"/(v1|openai|codex)/(responses|realtime)/?$|BidiGenerateContent|/voice-live/realtime$"
)
_RPC = re.compile(r"^/google\.[\w.]+/\w*GenerateContent$|^/xai_api\.Chat/")


def may_be_one(path: str) -> bool:
    return bool(_ANY_PATH.search(path))


def by_body(path: str, body: Json) -> Unverifiable | None:
    for api in _APIS:
        if re.search(f"({api.path})/?$", path) and api.fits(body):
            return error(f"over {api.name}", api.remedy)
    return None


def by_path(path: str) -> bool:
    """Whether it is a model call, for when we cannot see the body."""
    return bool(_SURE_PATH.search(path))


def socket(path: str) -> Unverifiable | None:
    return error("over a WebSocket", OTHER_API) if _SOCKET.search(path) else None


def rpc(method: str) -> Unverifiable | None:
    remedy = 'use HTTP, which for Google\'s clients is transport="rest"'
    return error("over gRPC", remedy) if _RPC.search(method) else None


def error(how: str, remedy: str) -> Unverifiable:
    return Unverifiable(
        f"the agent called a model {how}, which cannot be watched; {remedy}, "
        "or turn watch off and have the agent report its tool_calls"
    )
