"""Finding the conversations in a message log, whatever is wrapped around them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_agentsuite.importers import promptfoo, pydantic_evals
from pytest_agentsuite.importers.transcripts import messages
from pytest_agentsuite.importers.transcripts.exchange import MALFORMED, Exchange, LeftOut, loaded
from pytest_agentsuite.importers.transcripts.messages import is_messages, is_response
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.traffic.apis import Json

_REQUESTS = ("request", "request_body", "body", "params", "kwargs", "input")
_REPLIES = ("response", "response_body", "completion", "result", "output")
_SESSIONS = ("conversation_id", "session_id", "thread_id")
_LABELS = ("id", "trace_id", "request_id", "run_id", "custom_id", "instance_id", "task_id", "trial")
_DEEPEST = 4
_IS_RAW = re.compile(r'\s*(event: .*\s+data:|data: ?\{|[\[{]\s*["{])').match
"""A stream, or JSON that is cut off. Neither is the text of an answer."""


class _Record(NamedTuple):
    request: Json
    reply: Any
    around: Json
    """The mapping that holds both, with their ids."""


def is_log(documents: list[Any]) -> bool:
    """Rows of a table and other tools' tests may hold messages too, and are not logs."""
    rows = (row for d in documents for row in (d if isinstance(d, list) else [d]))
    if any(map(_is_a_test, rows)):
        return False
    return is_messages(documents) or any(any(_records(document)) for document in documents)


def _is_a_test(row: Any) -> bool:
    if not isinstance(row, dict):
        return False
    if promptfoo.is_promptfoo(row) or pydantic_evals.is_dataset(row):
        return True
    columns = {key.lower().partition(".")[0].strip() for key in row}
    if columns & {"expect", "cases", "problem_statement"}:
        return True
    if isinstance(row.get("turns"), list) and any(map(_is_a_test, row["turns"])):
        return True
    is_call = "model" in row or any(is_response(row.get(key)) for key in _REPLIES)
    is_call = is_call or is_response(row) or messages.is_message(row)
    return "input" in columns and not (is_call and columns.isdisjoint(catalog(Registry()).checks))


def exchanges(documents: list[tuple[str, Any]], name: str, left_out: LeftOut) -> list[Exchange]:
    found = []
    if is_messages(lines := [document for _, document in documents]):
        documents = [(name, lines)]
    for place, document in documents:
        if not (records := list(_records(document))):
            left_out.add("a record with no messages", place)
        for number, record in enumerate(records, 1):
            at = (
                place if len(records) == 1 else f"{name if len(documents) == 1 else place}#{number}"
            )
            try:
                if record:
                    found.append(_exchange(record, at, left_out))
                else:
                    left_out.add("a record with no messages", at)
            except MALFORMED:
                left_out.add("messages in a form that is not OpenAI's or Anthropic's", at)
    return found


def _records(value: Any, depth: int = 0) -> Iterator[_Record | None]:
    """None stands for an item with no messages, in a list of items that have them."""
    if is_messages(value):
        # A log with one message a line may mix several conversations.
        sessions = defaultdict(list)
        for message in value:
            sessions[_session(message) if isinstance(message, dict) else ""].append(message)
        for session, said in ({"": value} if "" in sessions else sessions).items():
            yield _Record({"messages": said}, None, {"conversation_id": session})
    elif isinstance(value, dict) and (record := _record(value)):
        yield record
    elif isinstance(value, list | dict) and depth < _DEEPEST:
        items = value.values() if isinstance(value, dict) else value
        found = [list(_records(item, depth + 1)) for item in items]
        if any(found):
            gap: list[_Record | None] = [None] if isinstance(value, list) else []
            yield from (record for records in found for record in records or gap)


def _record(around: Json) -> _Record | None:
    reply = next((loaded(around[key]) for key in _REPLIES if around.get(key)), None)
    if isinstance(reply, dict) and "body" in reply:
        reply = loaded(reply["body"])
    if is_response(around) and "choices" in around:
        reply = around
    for request in (around, *(loaded(around.get(key)) for key in _REQUESTS)):
        if isinstance(request, dict) and "body" in request and request is not around:
            request = loaded(request["body"])
        if isinstance(request, dict) and _is_request(request, reply):
            said = loaded(request.get("messages"))
            return _Record(
                request | {"messages": said if is_messages(said) else None}, reply, around
            )
    lists = [said for value in around.values() if is_messages(said := loaded(value))]
    if len(lists) == 1:
        return _Record(
            around | {"messages": lists[0]}, reply if is_response(reply) else None, around
        )
    return None


def _is_request(request: Json, reply: Any) -> bool:
    if is_messages(loaded(request.get("messages"))) or is_messages(request.get("input")):
        return True
    return isinstance(request.get("input"), str) and is_response(reply)


def _exchange(record: _Record, place: str, left_out: LeftOut) -> Exchange:
    request, reply, around = record
    ids = _ids(request) | _ids(around)
    labels = {key: ids[key] for key in _LABELS if key in ids}
    exchange = Exchange(place, labels=labels, session=_session(ids))
    messages.read_request(request, exchange)
    # Beside a conversation that has its answer, "result" and the like are something else.
    said = request.get("messages") or request.get("input")
    is_open = isinstance(said, str) or not _is_assistants(said)
    is_reply = is_response(reply) or is_messages(reply) or messages.is_message(reply)
    if is_reply or (is_open and isinstance(reply, str) and not _IS_RAW(reply)):
        messages.read_reply(reply, exchange)
    elif is_open and (isinstance(reply, str) or (reply and request.get("model"))):
        left_out.add("a reply that cannot be read, such as a stream or an error", place)
    is_call = exchange.reply or (request.get("model") and is_open)
    exchange.is_whole = not (is_call or exchange.session)
    return exchange


def _is_assistants(said: Any) -> bool:
    return isinstance(said[-1], dict) and said[-1].get("role") == "assistant"


def _ids(holder: Json) -> Json:
    inner = holder.get("metadata")
    given = (inner if isinstance(inner, dict) else {}) | holder
    return {key: value for key, value in given.items() if type(value) in (str, int) and value != ""}


def _session(holder: Json) -> str:
    return next((str(holder[key]) for key in _SESSIONS if holder.get(key)), "")
