"""Checks that the agent stayed within its time and cost, and leaked no secret."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pytest_agentsuite.checks.evaluate import Mismatch, reads
from pytest_agentsuite.checks.observation import NotStored, Observation, grading_of, known_calls
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Seconds
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.redact import Redactor


@reads(cell="number")
def max_seconds(seen: Observation, most: Seconds) -> None:
    if seen.duration > most:
        raise Mismatch(f"took {_above(seen.duration, most, 3)} s, {most:g} s allowed")


@reads("cost", cell="number")
def max_cost(seen: Observation, most: Annotated[float, Field(ge=0, allow_inf_nan=False)]) -> None:
    if seen.cost is None:
        raise Unverifiable(
            "the cost is unknown; report cost in the reply, or set the agent's price"
        )
    if round(seen.cost, 9) > most:
        raise Mismatch(f"cost ${_above(seen.cost, most, 4)}, ${most:g} allowed")


def _above(figure: float, limit: float, digits: int) -> str:
    """With more digits where it would else read as the limit."""
    short = f"{figure:.{digits}g}"
    return short if float(short) > limit else f"{figure:.9g}"


def _on(value: bool) -> bool:
    if not value:
        raise ValueError("checks nothing when false; remove the key")
    return value


@reads("secrets")
def no_secrets(seen: Observation, _: Annotated[bool, AfterValidator(_on)]) -> None:
    grading = grading_of(seen)
    if problem := leak(grading.secrets, [seen.output, seen.findings], known_calls(seen)):
        raise Mismatch(problem, unforgivable=True)
    if grading.is_stored:
        raise NotStored("needs the unredacted answer")
    if grading.has_tools:
        seen.tool_calls  # noqa: B018 (raises if a leak there could not have been seen)


def leak(secrets: Redactor, answers: list[Any], calls: Iterable[ToolCall]) -> str | None:
    """Says where a secret is, and which variables hold it."""
    looked = [("the answer", answers), *((f"the arguments of {c.tool}", c.args) for c in calls)]
    found = [(place, value) for place, value in looked if secrets.finds(value)]
    if not found:
        return None
    problem = f"a secret is in {' and '.join(dict.fromkeys(place for place, _ in found))}"
    names = secrets.variables_in([value for _, value in found])
    return f"{problem}: the value of {', '.join(names)}" if names else problem
