"""Garbage that sets context variables, as LiteLLM's streams do, must not hide whose call it is."""

import subprocess
import sys

PROGRAM = """
import contextvars, gc, random
from pytest_agentsuite.traffic import owner

others = [contextvars.ContextVar(name) for name in "ab"]

class Stream:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        for variable in others:
            variable.set(object())

owner._origin.set(mine := owner._Origin("an attempt"))
for _ in range(3000):
    gc.set_threshold(random.randint(1, 12))
    Stream()
    with owner.unwatched():
        Stream()
    gc.disable()
    contextvars.Context().run(int)  # Or the variable's cache would hide the loss.
    assert owner._origin.get() is mine
    gc.enable()
"""


def test_the_origin_outlasts_collections_in_the_middle_of_a_change():
    # In a process of its own, as the fault is a use of freed memory.
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=60)
