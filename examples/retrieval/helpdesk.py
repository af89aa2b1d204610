"""Two scripted agents that answer from a handbook, and the tool that searches it."""

import re
from pathlib import Path

PASSAGES = Path(__file__).with_name("handbook.md").read_text().strip().split("\n\n")
BELIEFS = {"shipping": "Shipping is free above 50 euros."}


def search(query: str) -> list[str]:
    """The two passages of the handbook that share the most words with the query."""
    return sorted(PASSAGES, key=lambda passage: -len(words(passage) & words(query)))[:2]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def careful(task):
    return task.call("search", query=task.input)[0]


def eager(task):
    beliefs = [belief for topic, belief in BELIEFS.items() if topic in task.input]
    return " ".join([careful(task), *beliefs])
