"""Messages and replies as a form and its values, as most of an API's JSON is the same each time.

A form is the JSON with ``"?"`` for each value that varies. A use of it is a list: the form's
number, and then those values in order. In a message, ``"?3"`` is value 3 of the reply before it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentsuite.storage import encode

_BLANK = "?"
_FIXED = {
    *("role", "type", "object", "status", "model", "modelVersion", "service_tier"),
    *("finish_reason", "finishReason", "stop_reason"),
}
"""These have one of a few words as their value."""
_WHOLE = {"input", "args", "arguments", "response", "tools", "logprobs", "metadata"}
"""These hold data of any shape."""
_LONGEST_LIST = 8


class Forms:
    def __init__(self) -> None:
        self.forms: list[Any] = []
        self._numbers: dict[str, int] = {}

    def use(self, value: Any, reply: Sequence[Any] = ()) -> list[Any]:
        """The value as a form's number and values. ``reply`` is the reply before it, likewise."""
        values: list[Any] = []
        form = _form(value, "", values, reply)
        number = self._numbers.setdefault(encode(form), len(self.forms) + 1)
        if number > len(self.forms):
            self.forms.append(form)
        return [number, *values]


def _form(value: Any, key: str, values: list[Any], reply: Sequence[Any]) -> Any:
    if key not in _WHOLE or value is None:
        if isinstance(value, dict):
            return {name: _form(item, name, values, reply) for name, item in value.items()}
        if isinstance(value, list) and len(value) <= _LONGEST_LIST:
            return [_form(item, "", values, reply) for item in value]
        is_word = key in _FIXED and isinstance(value, str) and not value.startswith(_BLANK)
        if is_word or not value or value is True:
            return value
    for at, said in enumerate(reply[1:], 1):
        if said == value and (isinstance(value, str) or encode(said) == encode(value)):
            return f"{_BLANK}{at}"
    values.append(value)
    return _BLANK


def filled(use: list[Any], forms: list[Any], reply: Sequence[Any] = ()) -> Any:
    return _filled(forms[use[0] - 1], iter(use[1:]), reply)


def _filled(form: Any, values: Iterator[Any], reply: Sequence[Any]) -> Any:
    if isinstance(form, dict):
        return {name: _filled(item, values, reply) for name, item in form.items()}
    if isinstance(form, list):
        return [_filled(item, values, reply) for item in form]
    if isinstance(form, str) and form.startswith(_BLANK):
        return next(values, None) if form == _BLANK else reply[int(form[1:])]
    return form
