"""Gemini. Its calls have no ids, and only the first of a reply has a signature."""

import json

from . import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Conversation,
    Done,
    exchanges,
    halves,
    numbers,
    require,
    sign,
    text_of,
)


class Gemini:
    PATHS = (":generateContent", ":streamGenerateContent")
    KEY_HEADERS = ("x-goog-api-key",)

    def error(self, status, message):
        kind = "RESOURCE_EXHAUSTED" if status == 429 else "INVALID_ARGUMENT"
        return {"error": {"code": status, "message": message, "status": kind}}

    def read(self, request):
        def get(data, name, default=None):  # Google takes each name in both spellings.
            snake = "".join(f"_{c.lower()}" if c.isupper() else c for c in name)
            return data.get(name, data.get(snake, default))

        turns, question = [], ""
        contents = [{"role": "user"} | content for content in request["contents"]]
        for said, told in exchanges(contents, lambda content: content["parts"]):
            parts = [part for part in said if get(part, "functionCall")]
            calls = [get(part, "functionCall") for part in parts]
            results = list(filter(None, (get(part, "functionResponse") for part in told)))
            asked, answered = ([one["name"] for one in some] for some in (calls, results))
            require(asked == answered, f"the calls {asked} have results for {answered}")
            if calls:
                signature = get(parts[0], "thoughtSignature", "").translate({45: "+", 95: "/"})
                intact = signature == sign(calls[0]["name"], calls[0].get("args", {}))
                require(intact, f"{asked[0]} lacks its thought signature")
                values = [next(iter(result["response"].values())) for result in results]
                pairs = zip(calls, values, strict=True)
                turns.append([Done(call["name"], call.get("args", {}), v) for call, v in pairs])
            question = text_of(told) or question
        prompt = text_of(get(request, "systemInstruction", {}).get("parts"))
        declared = (get(tool, "functionDeclarations") for tool in request.get("tools", ()))
        return Conversation(prompt, question, [f["name"] for fs in declared for f in fs], turns)

    def reply(self, request, text, calls):
        parts = [{"functionCall": {"name": tool, "args": args}} for tool, args in calls]
        if calls:
            parts[0]["thoughtSignature"] = sign(*calls[0])
        content = {"role": "model", "parts": parts or [{"text": text}]}
        return {
            "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
            "modelVersion": "gemini-3-flash",
            "responseId": f"r{next(numbers)}",
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS - 4,
                "thoughtsTokenCount": 4,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def events(self, request, body):
        (candidate,) = body["candidates"]
        parts = candidate["content"]["parts"]
        if "text" in parts[0]:
            parts = [{"text": half} for half in halves(parts[0]["text"])]
        for part in parts:
            chunk = {"index": 0, "content": {"role": "model", "parts": [part]}}
            usage = {"usageMetadata": {"promptTokenCount": INPUT_TOKENS}}
            if part is parts[-1]:
                chunk, usage = candidate | chunk, {}
            yield f"data: {json.dumps(body | usage | {'candidates': [chunk]})}\r\n\r\n"
