"""A repair's diff as it is stored: our notes, each a line that starts with ``#``, then a patch.

``git apply`` skips the notes.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

IGNORED = "left out, as .gitignore names them"
REDACTED = "a secret was redacted, so the patch may not apply"
_NOTES = re.compile(r"(?:# .*\n)*")


class Stored(NamedTuple):
    notes: list[str]
    patch: str

    @property
    def gaps(self) -> list[str]:
        """Why the patch is not all of the agent's work. Ignored files do not count as work."""
        return [note for note in self.notes if not note.startswith(IGNORED)]


def read(diff: str) -> Stored:
    end = found.end() if (found := _NOTES.match(diff)) else 0
    return Stored([line[2:] for line in diff[:end].split("\n")[:-1]], diff[end:])


def noted(diff: str, notes: Iterable[str]) -> str:
    """The diff with these notes too."""
    old, patch = read(diff)
    lines = dict.fromkeys([*old, *(note.replace("\n", "\\n") for note in notes)])
    return "".join(f"# {line}\n" for line in lines) + patch
