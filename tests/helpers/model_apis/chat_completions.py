"""OpenAI Chat Completions."""

import itertools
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
    text_of,
)


class ChatCompletions(OpenAI):
    PATHS = ("/chat/completions",)

    def read(self, request):
        require(request.get("stream") or not request.get("stream_options"), "it is no stream")
        messages, turns = request["messages"], []
        require(messages[0]["role"] != "tool", "a result comes first")
        for index, message in enumerate(messages):
            if message["role"] == "tool":
                continue
            require(message.get("tool_calls") != [], "tool_calls is empty")
            calls = [
                (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
                for call in message.get("tool_calls") or ()
            ]
            told = itertools.takewhile(lambda m: m["role"] == "tool", messages[index + 1 :])
            turns.append(paired(calls, [(m["tool_call_id"], text_of(m["content"])) for m in told]))
        return Conversation(
            "".join(
                text_of(m["content"]) for m in messages if m["role"] in ("system", "developer")
            ),
            [text_of(m["content"]) for m in messages if m["role"] == "user"][-1],
            [tool["function"]["name"] for tool in request.get("tools", ())],
            list(filter(None, turns)),
        )

    def reply(self, request, text, calls):
        number, message = next(numbers), {"role": "assistant", "content": text or None}
        for n, (tool, args) in enumerate(calls):
            function = {"name": tool, "arguments": json.dumps(args)}
            call = {"id": f"call_{number}_{n}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        reason = "tool_calls" if calls else "stop"
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        return {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    def events(self, request, body):
        (choice,) = body["choices"]
        head = body | {"object": "chat.completion.chunk", "usage": None}
        deltas, text = [{"role": "assistant"}], choice["message"]["content"]
        deltas += [{"content": half} for half in halves(text)] if text else []
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            pieces = [call | {"function": call["function"] | {"arguments": ""}}]
            pieces += [
                {"function": {"arguments": h}} for h in halves(call["function"]["arguments"])
            ]
            deltas += [{"tool_calls": [{"index": index} | piece]} for piece in pieces]
        for delta in [*deltas, {}]:
            reason = None if delta else choice["finish_reason"]
            yield event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
        if (request.get("stream_options") or {}).get("include_usage"):
            yield event(head | {"choices": [], "usage": body["usage"]})
        yield "data: [DONE]\n\n"
