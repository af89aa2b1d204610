"""One transcript as a file: the conversation, the checks, and then what only replay needs."""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable
from typing import Any

from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Part, Result
from pytest_agentsuite.records.run import Entry
from pytest_agentsuite.records.setup import setups_of
from pytest_agentsuite.records.tape import Head, Tape, Taped
from pytest_agentsuite.storage import patches
from pytest_agentsuite.storage.formats import attempt_data, attempt_from
from pytest_agentsuite.storage.transcripts.forms import Forms, filled
from pytest_agentsuite.storage.transcripts.names import FORMAT, Transcript
from pytest_agentsuite.storage.transcripts.references import STEPS, Packer, Prompts, unpack
from pytest_agentsuite.storage.transcripts.steps import from_steps, to_steps, unusual

_NOT_KEPT = (
    *("number", "detail", "duration", "retries"),
    *("replayed", "miss", "if_live", "answer_tokens", "verify_log", "kept_workspaces"),
)
"""They say how one run went, and not what the agent did."""
_IN_SECTIONS = ("output", "tool_calls", "model_calls", "turns", "checks", "tapes", "conversations")
_AFTER_THE_STEPS = ("ended_by", "last_words", "state_changes", "findings")
"""Each is a section if it holds something, so that it has lines of its own in a pull request."""
_LONGEST_DIFF = 64_000
"""Transcripts are committed."""
_spaced = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_UNSEEN = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
"""UTF-8 cannot hold these, or they would break or reorder a line in a review."""


def encode(
    result: Result, attempt: Attempt, versions: dict[str, str], earlier: Prompts
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data of the transcript's file, and of each shared file that it refers to."""
    brief, packer = result.brief, Packer(earlier)
    about = unusual(attempt, *_NOT_KEPT, *_IN_SECTIONS, "diff")
    lists = {"tool_calls": attempt.tool_calls, "model_calls": attempt.model_calls}
    about |= {name: len(calls) for name, calls in lists.items() if calls is not None}
    has_turns = attempt.turns or attempt.ended_by
    whole = {"input": result.input, "output": attempt.output} if has_turns else {}
    # Without these, a test's transcript stays as it has always been written.
    parts = attempt.conversations if attempt.ended_by or attempt.state_changes is not None else []
    sections = {
        "reason": brief.reason,
        "versions": versions,
        "given": result.given,
        **({"input": result.input} if attempt.ended_by else {}),  # The goal comes first.
        STEPS: list(to_steps(result.input, attempt)),
        **whole,
        **{name: about.pop(name) for name in _AFTER_THE_STEPS if about.get(name)},
        "diff": _diff_lines(attempt.diff),
        "conversations": [unusual(part) for part in parts],
        "checks": [_check(check) for check in attempt.checks],
        "attempt": about,
        **(_tapes(attempt.tapes, packer) if attempt.tapes else {}),
    }
    for call in attempt.model_calls or ():
        packer.share_shown_prompt(call.prompt or "")
    earlier.add(packer.files)
    head = {"transcript": FORMAT, "case": brief.case, "agent": brief.agent}
    head |= {"outcome": brief.outcome, "definition": brief.definition}
    return head | packer.pack({k: v for k, v in sections.items() if v or k in whole}), packer.files


def _diff_lines(diff: str | None) -> list[str] | None:
    if diff and len(diff) > _LONGEST_DIFF:
        diff = patches.noted("", ["left out, as the diff is too large for a transcript"])
    return None if diff is None else diff.split("\n")


def _check(check: CheckResult) -> dict[str, Any]:
    passed = ("expected", "actual") if check.outcome == "passed" else ()
    return unusual(check, "detail", "definition", *passed)


def _tapes(tapes: list[Tape], packer: Packer) -> dict[str, Any]:
    """A call is a list: the messages sent, the reply, its gist, its seconds, and any more."""
    forms, heads, calls = Forms(), [], []
    reply: list[Any]
    for tape in tapes:
        for head in tape.heads:
            for text in head.prompt:
                packer.share_prompt(text)
            packer.share("tools", head.tools)
            heads.append(unusual(head))
        length, reply = 0, []
        for call in tape.calls:
            packer.share("tools", call.reply.get("tools"))  # Responses repeats them.
            sent = [forms.use(message, reply) for message in call.messages]
            reply = forms.use(call.reply)
            more = unusual(call, "messages", "reply", "gist", "seconds", "head", "kept")
            usual = {"head": 0, "kept": length}
            more |= {k: v for k in usual if (v := getattr(call, k)) != usual[k]}
            calls.append([sent, reply, call.gist, call.seconds, *([more] if more else [])])
            length = call.kept + len(call.messages)
    for form in forms.forms:
        packer.share("form", form)
    counted = [unusual(t) | {"heads": len(t.heads), "calls": len(t.calls)} for t in tapes]
    return {"tapes": counted, "heads": heads, "forms": forms.forms, "calls": calls}


def decode(data: dict[str, Any], entry: Entry, shared: Callable[[str], Any]) -> Transcript:
    data = unpack({k: v for k, v in data.items() if k not in ("case", "agent")}, shared)
    about = dict(data["attempt"])
    turns, asked, tools = from_steps(data.get(STEPS, []))
    about |= {name: data[name] for name in _AFTER_THE_STEPS if name in data}
    if "diff" in data:
        about["diff"] = "\n".join(data["diff"])
    about["conversations"] = [Part(**part) for part in data.get("conversations", ())]
    if "input" in data:
        input, about["output"], about["turns"] = data["input"], data["output"], turns
    else:
        input, about["output"] = turns[0].input, turns[0].output
    about |= {k: v for k, v in (("tool_calls", tools), ("model_calls", asked)) if k in about}
    checks = [CheckResult(**check) for check in data.get("checks", ())]
    attempt = Attempt(1, **about, checks=checks, tapes=_tapes_from(data))
    if attempt.decimals:
        tapes, attempt = attempt.tapes, attempt_from(attempt_data(attempt))
        attempt = dataclasses.replace(attempt, tapes=tapes)
    brief = Brief(
        *(entry.case, entry.agent, entry.area, entry.outcome),
        reason=data.get("reason", ""),
        definition=entry.definition,
        passes=entry.passes,
        tries=entry.attempts,
        tokens=entry.tokens,
        cost=entry.cost,
        confidence=attempt.confidence,
        detected=attempt.detected,
        false_positive=attempt.false_positive,
        located=attempt.located,
        comments=attempt.comments,
        setups=setups_of([attempt.versions]),
    )
    result = Result(brief, input, [attempt], data.get("given", ""))
    return Transcript(result, data.get("versions", {}))


def _tapes_from(data: dict[str, Any]) -> list[Tape]:
    heads, lines, tapes = iter(data.get("heads", ())), iter(data.get("calls", ())), []
    for tape in data.get("tapes", ()):
        calls, length, last = [], 0, ()
        for sent, reply, gist, seconds, *rest in itertools.islice(lines, tape["calls"]):
            more = {"head": 0, "kept": length, "gist": gist, "seconds": seconds} | dict(*rest)
            messages = [filled(use, data["forms"], last) for use in sent]
            calls.append(Taped(messages=messages, reply=filled(reply, data["forms"]), **more))
            length, last = calls[-1].kept + len(messages), reply
        own = [Head(**head) for head in itertools.islice(heads, tape["heads"])]
        tapes.append(Tape(**tape | {"heads": own, "calls": calls}))
    return tapes


def laid_out(data: Any) -> bytes:
    """A transcript or a shared file, with a line for each step, tool or line of text."""
    if isinstance(data, dict) and "transcript" in data:
        lines = (f'"{key}": {_rows(value, key == "calls")}' for key, value in data.items())
        text = "{\n" + ",\n".join(lines) + "\n}"
    else:
        text = _rows(data, False)
    return (_UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n").encode()


def _rows(value: Any, compact: bool) -> str:
    if not value or not isinstance(value, list):
        return _spaced(value)
    return "[\n  " + ",\n  ".join(map(_compact if compact else _spaced, value)) + "\n]"
