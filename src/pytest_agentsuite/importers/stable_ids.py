"""Ids for the rows of a table that has none. They depend on content, and never on position.

Baselines hold these ids, so the same rows must get the same ones in every release.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pytest_agentsuite.importers import slug
from pytest_agentsuite.records.values import as_text, composed, leaves, map_texts, parsed
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.wording import some

Row = dict[str, Any]


def stable_ids(rows: Sequence[Row], places: Sequence[str], warnings: list[str]) -> list[str | None]:
    """An id for each row: words of its input, and a hash of it. None if it repeats another row."""
    sharing = defaultdict(list)
    for number, row in enumerate(rows):
        asked = row.get("input", [_without_checks(turn) for turn in _turns(row)])
        secrets = [str(secret) for _, secret in leaves(row.get("secrets") or "")]
        shown = Redactor(secrets).data(asked)
        words = _words(
            map_texts(shown, lambda text: " ".join(composed(text).replace(MASK, " ").split()))
        )
        # Spreadsheets and editors change white space unasked.
        asked = map_texts(asked, lambda text: " ".join(composed(text).split()))
        sharing[f"{words or 'case'}-{_hash(_canonical(asked))}"].append(number)
    ids: list[str | None] = [None] * len(rows)
    for name, numbers in sharing.items():
        first: dict[str, int] = {}
        for number in numbers:
            if (same := first.setdefault(_exact(rows[number]), number)) != number:
                warnings.append(f"{places[number]}: repeats {places[same]}, so it is left out")
        kept = list(first.values())
        for number, end in zip(kept, _ends([rows[number] for number in kept]), strict=True):
            ids[number] = name + end
        if len(kept) > 1:
            warnings.append(
                f"{some([places[number] for number in kept])}: have the same input, so their ids "
                "depend on their other cells too; give the table ids if you will edit those"
            )
    return ids


def _ends(rows: list[Row]) -> list[str]:
    """What tells apart rows with one input. Their checks count only if nothing else differs."""
    if len(rows) == 1:
        return [""]
    setups = [_hash(_exact(_without_checks(row))) for row in rows]
    counts = Counter(setups)
    return [
        f"-{setup if counts[setup] == 1 else _hash(_exact(row))}"
        for setup, row in zip(setups, rows, strict=True)
    ]


def _turns(row: Row) -> list[Any]:
    turns = row.get("turns")
    return turns if isinstance(turns, list) else []


def _without_checks(row: Any) -> Any:
    return {k: v for k, v in row.items() if k != "expect"} if isinstance(row, dict) else row


def _words(asked: Any) -> str:
    """From its last text, as a question follows its context in a chat, and in the alphabet."""
    parts = leaves(json.loads(_canonical(asked)))
    words = (
        slug(as_text(part), 32)[:32]
        for path, part in parts
        if isinstance(part, str | int | float) and path[-1:] not in (("role",), ("type",))
    )
    return next(filter(None, reversed(list(words))), "")


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _exact(row: Row) -> str:
    """Both as typed and as read, so that 1.10, 1.1 and "1.1" all differ."""
    return _canonical([row, parsed(row)])


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
