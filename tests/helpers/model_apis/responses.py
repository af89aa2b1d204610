"""OpenAI Responses. Every reply begins with a reasoning item, which must come back."""

import json

from . import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Conversation,
    OpenAI,
    event,
    halves,
    numbers,
    paired,
    require,
    sign,
    text_of,
)


class Responses(OpenAI):
    PATHS = ("/responses",)

    def __init__(self):
        self._stored = {}

    def _items(self, request):
        earlier, new = request.get("previous_response_id"), request["input"]
        require(not earlier or earlier in self._stored, f"there is no response {earlier}")
        new = [{"role": "user", "content": new}] if isinstance(new, str) else new
        return [*self._stored.get(earlier, ()), *new]

    def read(self, request):
        items, turns, results, thought = self._items(request), {}, {}, None
        ids = [item["id"] for item in items if item.get("id")]
        require(len(set(ids)) == len(ids), f"an item is repeated in {ids}")
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") == "reasoning":
                thought = item["id"].removeprefix("rs_")
                sealed = item.get("encrypted_content")
                require(sealed in (None, sign(thought)), "a reasoning item was altered")
                require(sealed or request.get("store") is not False, "reasoning is not stored")
                its_own = (
                    following.get("type") == "function_call" or following.get("role") == "assistant"
                )
                require(its_own, "a reasoning item lacks the item that followed it")
            elif item.get("type") == "function_call":
                id = item["call_id"]
                require(id.split("_")[1] == thought, f"{id} lacks its reasoning item")
                turns.setdefault(thought, []).append(
                    (id, item["name"], json.loads(item["arguments"]))
                )
            elif item.get("type") == "function_call_output":
                id, number = item["call_id"], item["call_id"].split("_")[1]
                require(id in [call[0] for call in turns.get(number, ())], f"{id} has no call")
                results.setdefault(number, []).append((id, text_of(item["output"])))
        system = [i["content"] for i in items if i.get("role") in ("system", "developer")]
        return Conversation(
            "".join(map(text_of, [request.get("instructions"), *system])),
            [text_of(item["content"]) for item in items if item.get("role") == "user"][-1],
            [tool["name"] for tool in request.get("tools", ())],
            [paired(calls, results.get(number, [])) for number, calls in turns.items()],
        )

    def reply(self, request, text, calls):
        number, done = str(next(numbers)), {"status": "completed"}
        sealed = {"summary": [], "encrypted_content": sign(number)}
        output = [{"type": "reasoning", "id": f"rs_{number}"} | sealed]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
            output.append(message | {"content": content} | done)
        for n, (tool, args) in enumerate(calls):
            ids = {
                "type": "function_call",
                "id": f"fc_{number}_{n}",
                "call_id": f"call_{number}_{n}",
            }
            output.append(ids | {"name": tool, "arguments": json.dumps(args)} | done)
        if request.get("store") is not False:
            self._stored[f"resp_{number}"] = [*self._items(request), *output]
        return done | {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": request["model"],
            "previous_response_id": request.get("previous_response_id"),
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": INPUT_TOKENS,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 4},
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def events(self, request, body):
        for number, (kind, data) in enumerate(self._steps(body)):
            yield event({"type": f"response.{kind}", "sequence_number": number} | data, named=True)

    def _steps(self, body):
        yield "created", {"response": body | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(body["output"]):
            empty = {key: type(item[key])() for key in ("arguments", "content") if key in item}
            yield "output_item.added", {"output_index": index, "item": item | empty}
            at = {"output_index": index, "item_id": item["id"]}
            if "arguments" in item:
                for half in halves(item["arguments"]):
                    yield "function_call_arguments.delta", at | {"delta": half}
                whole = {"name": item["name"], "arguments": item["arguments"]}
                yield "function_call_arguments.done", at | whole
            for part in item.get("content", ()):
                at |= {"content_index": 0, "logprobs": []}
                yield "content_part.added", at | {"part": part | {"text": ""}}
                for half in halves(part["text"]):
                    yield "output_text.delta", at | {"delta": half}
                yield "output_text.done", at | {"text": part["text"]}
                yield "content_part.done", at | {"part": part}
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": body}
