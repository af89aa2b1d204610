"""What a taped request needs beyond the redaction that every result gets."""

import dataclasses
import re
from typing import Any

from pytest_agentsuite.records.tape import Asked, changed
from pytest_agentsuite.redact import MASK

_LOGINS = ("authorization", "authorization_token", "authentication", "api_key", "headers")
"""Where a request gives the provider a login for a hosted tool, such as an MCP server."""
_may_hold_a_login = re.compile(f'"(?:{"|".join(_LOGINS)})"'.encode()).search


def masked(asked: Asked, raw: bytes) -> Asked:
    """``raw`` is the whole request, which quickly shows that most need nothing."""
    head, messages = asked
    if _may_hold_a_login(raw):
        tools, parameters = _without_logins(head.tools), _without_logins(head.parameters)
        head = dataclasses.replace(head, tools=tools, parameters=parameters)
    if MASK.encode() in raw:  # Or a tool that no longer masks a secret would seem unchanged.
        messages = changed(messages, lambda text: text.replace(MASK, f"{MASK}⟨by the agent⟩"))
    return Asked(head, messages)


def _without_logins(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_logins(item) for item in value]
    if not isinstance(value, dict) or "properties" in value:  # A schema only names such things.
        return value
    return {
        key: changed(item, lambda _: MASK) if key in _LOGINS else _without_logins(item)
        for key, item in value.items()
    }
