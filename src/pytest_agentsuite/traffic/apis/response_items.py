"""The items that the input and the output of OpenAI's Responses are made of."""

from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, arguments, chat_completions
from pytest_agentsuite.traffic.apis.history import Entry, text_of

_ALWAYS_THE_AGENTS = ("function_call", "custom_tool_call", "mcp_approval_request")
_ALWAYS_HOSTED = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "program"),
)
_WITHIN_A_REPLY = ("reasoning", "mcp_list_tools", "program_output", "compaction")
_RESULTS = ("output", "outputs", "results", "result", "tools")
_NOT_ARGUMENTS = {"type", "id", "call_id", "status", "execution", "caller", "created_by", *_RESULTS}
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def qualified(namespace: str | None, name: str) -> str:
    """An MCP server's tool is named as in the other APIs.

    "functions" is the default namespace, and a tool that a search has loaded is its own.
    """
    if not namespace or namespace in ("functions", name):
        return name
    if namespace.startswith("mcp__"):
        return f"{namespace.removesuffix('__')}__{name}"
    return f"{namespace}.{name}"


def _call(item: Json) -> Call | None:
    """The call, wherever it runs. An unknown kind counts too, as the agent may know it."""
    kind = item.get("type") or ""
    asks = kind.endswith(("_call", "_request")) or item.get("call_id")
    if not asks or kind.endswith("_output"):
        return None
    namespace = f"mcp__{item['server_label']}" if "server_label" in item else item.get("namespace")
    name = qualified(namespace, item.get("name") or kind.removesuffix("_call"))
    if kind == "custom_tool_call":
        args: Json | None = {"input": item.get("input", "")}
    elif "arguments" in item or kind == "function_call":
        args = arguments(item.get("arguments"))
    elif isinstance(action := item.get("action") or item.get("operation"), dict):
        args = action
    else:
        args = {key: value for key, value in item.items() if value and key not in _NOT_ARGUMENTS}
    return Call(item.get("call_id") or item.get("id") or "", name, args)


def _is_hosted(item: Json, ended: dict[str, Json]) -> bool:
    if item["type"] in _ALWAYS_THE_AGENTS:
        return False
    at_server = item["type"] in _ALWAYS_HOSTED or item.get("execution") == "server"
    return at_server or item.get("call_id") in ended


def _ended(output: list[Json]) -> dict[str, Json]:
    return {i["call_id"]: i for i in output if i["type"].endswith("_output") and i.get("call_id")}


def calls_in(output: list[Json]) -> list[Call | None]:
    """For each item, the call that it asks the agent to make."""
    ended = _ended(output)
    return [None if _is_hosted(item, ended) else _call(item) for item in output]


def hosted_in(output: list[Json]) -> list[Outcome]:
    ended = _ended(output)
    return [
        _outcome(call, ended.get(call.id, item))
        for item in output
        # One that needed approval was counted when it asked for that.
        if _is_hosted(item, ended) and not item.get("approval_request_id") and (call := _call(item))
    ]


def _outcome(call: Call, item: Json) -> Outcome:
    if error := item.get("error"):
        return Outcome(call, as_text(error), is_error=True)
    value = next((item[key] for key in _RESULTS if item.get(key)), "")
    if item["type"] in ("image_generation_call", "computer_call_output"):
        value = ""  # An image.
    elif item["type"] in ("function_call_output", "custom_tool_call_output"):
        value = text_of(value)
    return Outcome(call, as_text(value), item.get("status") == "failed")


def parts_of(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"text": content}] if isinstance(content, str) else content


def entry(item: Json) -> Entry:
    kind = item.get("type") or "message"
    if kind == "message":
        role = _ROLES.get(item.get("role", ""), "")
        if role == "assistant":
            return Entry(role, "".join(part.get("text") or "" for part in parts_of(item)))
        return Entry(role, text_of(item.get("content")))
    if approval := item.get("approval_request_id"):
        call = Call(approval, "", None)
        if kind == "mcp_call":
            return Entry("", results=[_outcome(call, item)])
        declined = Outcome(call, item.get("reason") or "not approved", is_error=True)
        return Entry("", results=[] if item.get("approve") else [declined])
    if item.get("execution") == "server" or kind in _WITHIN_A_REPLY:
        return Entry("assistant")
    if kind.endswith("_output"):
        call = Call(item.get("call_id") or item.get("id") or "", "", None)
        return Entry("", results=[_outcome(call, item)])
    if made := _call(item):
        return Entry("assistant", calls=[made])
    return Entry("")


def result(item: Json, done: Outcome) -> Json:
    """The item that answers the call in ``item``."""
    answer = {"type": f"{item['type']}_output", "call_id": done.call.id, "output": done.marked}
    if item["type"] in ("function_call", "custom_tool_call", "local_shell_call"):
        return answer
    if item["type"] == "apply_patch_call":
        return answer | {"status": "failed" if done.is_error else "completed"}
    if item["type"] == "shell_call":
        ended = {"type": "exit", "exit_code": int(done.is_error)}
        out, err = ("", done.text) if done.is_error else (done.text, "")
        return answer | {"output": [{"stdout": out, "stderr": err, "outcome": ended}]}
    raise ValueError(f"a {item['type']} cannot be answered with text")


def without_id(item: Json) -> Json:
    """With its id, a call or a message is refused unless the reasoning before it is sent too."""
    if item["type"] != "message" and not item.get("call_id"):
        return item
    return {key: value for key, value in item.items() if key != "id"}


def sent_back(output: list[Json], *, stored: bool) -> list[Json]:
    """A reply as input. Reasoning that is only an id is refused if the provider kept nothing."""
    kept = [
        item | {"arguments": "{}"}
        if item["type"] == "function_call" and arguments(item.get("arguments")) is None
        else item
        for item in output
        if stored or item["type"] != "reasoning" or item.get("encrypted_content") or parts_of(item)
    ]
    return kept if len(kept) == len(output) else list(map(without_id, kept))


def from_message(message: Json) -> list[Json]:
    """The items for a message of `chat`: a step's, or a case's in the form of Chat Completions."""
    if "output" in message:
        return [message] if "type" in message else sent_back(message["output"], stored=False)
    if message.get("role") == "tool":
        call = Call(message.get("tool_call_id", ""), "", None)
        return [result({"type": "function_call"}, Outcome(call, text_of(message.get("content"))))]
    if "role" not in message:
        return [message]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = text_of(content) if message["role"] == "assistant" else list(map(_part, content))
    calls = [
        {"type": "function_call", "call_id": call.get("id"), **call.get("function", {})}
        for call in message.get("tool_calls") or ()
    ]
    said = [{"role": message["role"], "content": content}] if content or not calls else []
    return said + calls


def _part(part: Json) -> Json:
    part = chat_completions.part_of(part)
    if part.get("type") == "text":
        return {"type": "input_text", "text": part.get("text")}
    if part.get("type") == "image_url":
        image = part["image_url"] if isinstance(part["image_url"], dict) else {}
        url, detail = image.get("url", part["image_url"]), image.get("detail", "auto")
        return {"type": "input_image", "image_url": url, "detail": detail}
    return {"type": "input_file", **part["file"]} if part.get("type") == "file" else part
