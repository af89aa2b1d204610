"""A question for the judge."""

from typing import Any


class Question(str):
    """Its text, which is all that most judges get, and the form that its answer must have."""

    schema: dict[str, Any]

    @classmethod
    def of(cls, text: str, **fields: str) -> "Question":
        """``fields`` gives the JSON type of each key of the answer, in the order to write them."""
        question = cls(text)
        # Only what every provider takes. Anthropic refuses bounds on a number, for example.
        question.schema = {
            "type": "object",
            "properties": {name: {"type": kind} for name, kind in fields.items()},
            "required": list(fields),
            "additionalProperties": False,
        }
        return question
