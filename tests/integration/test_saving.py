"""Saving a baseline from several processes, some of which are killed."""

import os
import random
import signal
import time

import pytest
from inprocess import filled

from pytest_agentsuite.records.run import Baseline, Entry
from pytest_agentsuite.storage.baselines import Shelf


def in_child(function):
    if pid := os.fork():
        return pid
    try:
        function()
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_200_saves_killed_at_random_moments_leave_a_whole_baseline(tmp_path):
    shelf, chance = Shelf(tmp_path, tmp_path, tmp_path / "cache"), random.Random(8)
    shelf.save("baselines/main.json", lambda _: filled("first"), whole=True)
    tags = set()
    for round_ in range(200):
        versions = [filled(f"{round_}-{turn}") for turn in range(2)]
        ready, started = os.pipe()

        def save_for_ever(versions=versions, started=started):
            while True:
                for version in versions:
                    shelf.save(
                        "main", lambda _, v=version: os.write(started, b".") and v, whole=False
                    )

        pid = in_child(save_for_ever)
        os.close(started)  # So that reading ends if the child dies.
        # A byte comes as each save begins. Every tenth round waits for one save to finish.
        for _ in range(1 if round_ % 10 else 2):
            assert os.read(ready, 1)
        time.sleep(chance.uniform(0, 0.015))
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(ready)
        entries = shelf.read("main").entries.values()
        [tag] = {entry.area for entry in entries}
        assert len(entries) == 300
        tags.add(tag)
    assert len(tags) > 10, "the saves hardly ever got as far as writing"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_runs_that_save_at_once_lose_nothing(tmp_path):
    shelf = Shelf(tmp_path, tmp_path, tmp_path)
    shelf.save("main", lambda _: filled("", 0), whole=True)

    def add(agent):
        for number in range(25):
            entry = Entry(str(number), agent, "area", "passed", 1, 1, "d")
            shelf.save(
                "main",
                lambda old, e=entry: Baseline(old.entries | {e.key: e}, old.versions),
                whole=False,
            )

    for pid in [in_child(lambda agent=agent: add(agent)) for agent in "abcd"]:
        os.waitpid(pid, 0)
    assert len(shelf.read("main").entries) == 100
