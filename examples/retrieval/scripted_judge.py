"""A stand-in for a judge's model. It knows only what its question quotes, as a model would.

A sentence of the answer is supported if one passage has all of its words. The score is the share
of such sentences.
"""

import json
import re


def run(task):
    quoted = next(json.loads(line) for line in task.input.split("\n") if line[:8] == '{"input"')
    passages = [text for call in quoted.get("tool_calls", []) for text in call.get("result", [])]
    claims = re.split(r"(?<=\.)\s+", quoted["answer"])
    unsupported = [c for c in claims if not any(words(c) <= words(text) for text in passages)]
    return {
        "reason": f'No passage says "{unsupported[0]}"' if unsupported else "All is supported.",
        "score": 1 - len(unsupported) / len(claims),
    }


def words(text):
    return set(re.findall(r"\w+", text.lower()))
