"""Anthropic Messages. Every reply begins with signed thinking, which must come back."""

import itertools
import json

from . import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Conversation,
    event,
    exchanges,
    halves,
    numbers,
    paired,
    require,
    sign,
    text_of,
)


class Messages:
    PATHS = ("/v1/messages",)
    KEY_HEADERS = ("x-api-key", "Authorization")

    def error(self, status, message):
        kind = "rate_limit_error" if status == 429 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def read(self, request):
        def blocks(message):
            content = message["content"]
            return [{"type": "text", "text": content}] if isinstance(content, str) else content

        turns, question = [], ""
        for said, told in exchanges(request["messages"], blocks):
            calls = [(b["id"], b["name"], b["input"]) for b in said if b["type"] == "tool_use"]
            results = list(itertools.takewhile(lambda b: b["type"] == "tool_result", told))
            require(all(b["type"] != "tool_result" for b in told[len(results) :]), "a late result")
            for id, *_ in calls:
                require(said[0]["type"] == "thinking", f"{id} lacks its thinking")
                signature = sign(id.split("_")[1], said[0]["thinking"])
                require(said[0]["signature"] == signature, f"the thinking of {id} was altered")
            turns.append(
                paired(calls, [(b["tool_use_id"], text_of(b["content"])) for b in results])
            )
            question = text_of(told) or question
        tools = [tool["name"] for tool in request.get("tools", ())]
        return Conversation(
            text_of(request.get("system")), question, tools, list(filter(None, turns))
        )

    def reply(self, request, text, calls):
        number, thinking = str(next(numbers)), "Let me see."
        content = [{"type": "thinking", "thinking": thinking, "signature": sign(number, thinking)}]
        content += [{"type": "text", "text": text}] if text else []
        for n, (tool, args) in enumerate(calls):
            id = f"toolu_{number}_{n}"
            content.append({"type": "tool_use", "id": id, "name": tool, "input": args})
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    def events(self, request, body):
        return (event({"type": kind} | data, named=True) for kind, data in self._steps(body))

    def _steps(self, body):
        begun = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
        yield "message_start", {"message": body | begun}
        yield "ping", {}
        for index, block in enumerate(body["content"]):
            keys = [key for key in ("thinking", "signature", "text", "input") if key in block]
            empty = block | {key: type(block[key])() for key in keys}
            yield "content_block_start", {"index": index, "content_block": empty}
            for key in keys:
                kind, field, text = key, key, block[key]
                if key == "input":
                    kind, field, text = "input_json", "partial_json", json.dumps(text)
                for piece in [text] if key == "signature" else halves(text):
                    delta = {"type": f"{kind}_delta", field: piece}
                    yield "content_block_delta", {"index": index, "delta": delta}
            yield "content_block_stop", {"index": index}
        delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        yield "message_delta", {"delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield "message_stop", {}
