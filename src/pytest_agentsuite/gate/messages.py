"""Reading taped messages, which are in the form of any of the APIs."""

from typing import Any

from pytest_agentsuite.records.tape import CALL_IDS, Tape, changed


def is_said(message: Any) -> bool:
    """Whether the message repeats a reply of the model."""
    if not isinstance(message, dict):
        return False
    if "role" in message:
        return message["role"] in ("assistant", "model") and not _has_results(message)
    if "type" not in message:
        return list(message) == ["id"]
    return not str(message["type"]).endswith(("_output", "_response"))


def is_sealed(item: Any) -> bool:
    """Whether it is a model's reasoning or summary, in a form that only its provider can read."""
    is_kept = isinstance(item, dict) and item.get("type") in ("reasoning", "compaction")
    return is_kept and bool(item.get("encrypted_content"))


def _has_results(message: dict[str, Any]) -> bool:
    """Some of Gemini's clients send a tool's result in the model's role."""
    parts = message.get("parts")
    keys = {"functionResponse", "function_response"}
    return isinstance(parts, list) and any(isinstance(p, dict) and keys & p.keys() for p in parts)


def tool_name(holder: dict[str, Any]) -> str:
    """The name of a tool, or of the tool that is called."""
    inner = (holder.get(key) for key in ("function", "custom"))
    names = (one.get("name") for one in (holder, *inner) if isinstance(one, dict))
    return str(next(filter(None, names), ""))


def plain_id(tool: str, number: int | str) -> str:
    """What stands for a call's id in a plain request."""
    return f"⟨{tool} #{number}⟩"


def tool_of(id: str) -> str:
    """The tool that a `plain_id` names."""
    return id[1:].partition(" #")[0]


def tool_answered(part: Any) -> str | None:
    """The tool's name, if this part of a plain request is a tool's result."""
    if not isinstance(part, dict):
        return None
    if "response" in part or part.get("role") == "function":
        return tool_name(part) or None
    id = next((part[key] for key in CALL_IDS if isinstance(part.get(key), str)), None)
    if id is None or ("call_id" in part and is_said(part)):
        return None
    return tool_of(id) or "a tool"


def calls_given(tape: Tape) -> dict[str, str]:
    """The ids that the model gave to its calls, each with its tool's name."""
    found: dict[str, str] = {}

    def note(id: str, holder: dict[str, Any]) -> str:
        found[id] = tool_name(holder) or found.get(id, "")
        return id

    for reply in (call.reply for call in tape.calls):
        said = [{"content": reply.get("content")}, reply.get("output")]
        said += [choice.get("message") for choice in reply.get("choices") or ()]
        said += [one.get("content") for one in reply.get("candidates") or ()]
        changed(said, str, note)
    return found
