"""What the scripted model's APIs share. Each refuses the histories that its provider refuses."""

import base64
import hashlib
import itertools
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
"""Of every reply."""
numbers = itertools.count(1)


class Refused(Exception):
    pass


class Done(NamedTuple):
    tool: str
    args: dict
    result: Any


@dataclass
class Conversation:
    prompt: str
    question: str
    tools: list[str]
    turns: list[list[Done]]
    """The calls of each earlier reply, with their results."""
    agent: str = ""

    @property
    def results(self):
        return [done.result for turn in self.turns for done in turn]


def require(condition, problem):
    if not condition:
        raise Refused(problem)


def sign(*what):
    digest = hashlib.sha256(json.dumps(what, sort_keys=True).encode()).digest()
    return base64.b64encode(digest).decode()


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def event(data, named=False):
    return (f"event: {data['type']}\n" if named else "") + f"data: {json.dumps(data)}\n\n"


def paired(calls, results):
    """``calls`` are (id, tool, args), and ``results`` are (id, result)."""
    asked, answered = sorted(id for id, *_ in calls), sorted(id for id, _ in results)
    require(asked == answered, f"the calls {asked} have results for {answered}")
    require(len(set(asked)) == len(asked), f"a call is repeated in {asked}")
    return [Done(tool, args, dict(results)[id]) for id, tool, args in calls]


def exchanges(messages, key):
    """Each (the model's parts, the user's next parts). Neighbours with one role are joined."""
    runs = [
        (by_user, [part for message in run for part in key(message)])
        for by_user, run in itertools.groupby(messages, lambda m: m["role"] == "user")
    ]
    require(all(map(key, messages)), "a message is empty")
    require(runs[0][0] and runs[-1][0], "the user must speak first and last")
    parts = [[], *(parts for _, parts in runs)]
    return list(zip(parts[::2], parts[1::2], strict=True))


class OpenAI:
    KEY_HEADERS = ("Authorization", "api-key")

    def error(self, status, message):
        kind = "rate_limit_exceeded" if status == 429 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}
