"""The ``judge`` check: a rubric, graded by the model that the suite names as its judge."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pytest_agentsuite.checks import scores
from pytest_agentsuite.checks.answer import parse_answer, require_answer
from pytest_agentsuite.checks.evaluate import Because, Evidence, Mismatch, reads
from pytest_agentsuite.checks.judge_question import SAMPLE_REASON, Rubric, question_about
from pytest_agentsuite.checks.observation import Observation, grading_of
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import short_for
from pytest_agentsuite.records.values import as_text, parsed

_SPEAKS_OF = {
    "tool_calls": re.compile(
        r"(?i)\b(retrieved (passage|doc|document|context|chunk|source|text|result)s?|the passages"
        r"|(tool|function)(s?'s?)?[ _-](call|result|output|response)s?|search results?"
        r"|(call(s|ed)?|use[sd]?|invoke[sd]?) (the|an?|any) (\S+ )?tools?|tools? returned)\b"
    ),
    "turns": re.compile(
        r"(?i)\b((earlier|previous|prior) (turn|message|answer|repl(y|ie)|response|conversation)s?"
        r"|(conversation|chat) (history|so far)|earlier in the (conversation|chat))\b"
    ),
}
"""Words in a rubric that name something which the judge is shown only if it ``sees`` it."""
_EVIDENCE: dict[str, Evidence] = {"tool_calls": "calls", "turns": "turns"}


def _doubts(wanted: Rubric, _: object) -> Iterator[str]:
    yield from scores.doubts(wanted.min_score)
    if re.match(r"""\s*\{\s*["']?(rubric|reference|sees|min_score)["']?\s*:""", wanted.rubric):
        yield "this is read as one text; in a table, write the long form in the expect column"
    elif "sees" not in wanted.model_fields_set:
        for what, words in _SPEAKS_OF.items():
            if found := words.search(wanted.rubric):
                yield (
                    f'the rubric says "{found[0]}", but the judge sees only the input and the '
                    f"answer; write {{rubric: ..., sees: [{what}]}}, or sees: [] if that is enough"
                )


def _also_reads(wanted: Rubric) -> list[Evidence]:
    return [_EVIDENCE[what] for what in wanted.sees]


@reads("answer", "judge", also_reads=_also_reads, cell="text", doubts=_doubts)
def judge(seen: Observation, wanted: Annotated[Rubric, short_for("rubric")]) -> Because:
    require_answer(seen)
    said, thinking = grading_of(seen).judge(question_about(seen, wanted))
    passed, reason, score = _verdict(said, wanted.min_score)
    detail = thinking and f"the judge's thinking: {thinking}"
    if not passed:
        raise Mismatch(
            reason, expected=wanted.rubric, actual=seen.output, detail=detail, score=score
        )
    return Because(reason, detail, score)


def _verdict(said: Any, min_score: float | None) -> tuple[bool, str, float | None]:
    """Read the verdict. It must be the whole reply: an object in prose could be the answer's."""
    try:
        verdict = parse_answer(said) if isinstance(said, str) else said
    except ValueError:
        verdict = None
    keys = verdict if isinstance(verdict, dict) else {}
    reason = as_text(keys.get("reason") or "the judge gave no reason")
    # A schema makes even the weakest model's reply readable, and its verdict is then by chance.
    if reason.strip(" .").lower() == SAMPLE_REASON:
        raise Unverifiable(
            "the judge only copied the sample reply from its question; use a stronger model",
            as_text(said),
        )
    if min_score is None:
        if isinstance(keys.get("pass"), bool):
            return keys["pass"], reason, None
    elif (score := scores.as_score(parsed(keys.get("score")))) is not None:
        passed, words = scores.against(score, min_score)
        return passed, f"{words}: {reason}", score
    form = '"pass": true or false' if min_score is None else '"score": a number from 0 to 1'
    raise Unverifiable(
        f'the judge\'s verdict is unreadable: it is not {{"reason": ..., {form}}}', as_text(said)
    )
