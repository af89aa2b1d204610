"""``make blame``."""

import runpy
import sys
from pathlib import Path

import pytest

from pytest_agentsuite.gate.blame import search

SCRIPT = Path(__file__).parents[3] / "benchmarks" / "blame.py"


def status(monkeypatch, runs):
    monkeypatch.setattr(sys, "argv", ["blame.py", f"--runs={runs}"])
    with pytest.raises(SystemExit) as end:
        runpy.run_path(str(SCRIPT), run_name="__main__")
    return end.value.code


def test_the_targets_are_met(monkeypatch, capsys):
    assert status(monkeypatch, 100) == 0
    assert capsys.readouterr().out.count(" met\n") == 2


def test_a_search_that_guesses_misses_them(monkeypatch, capsys):
    monkeypatch.setattr(search, "search", lambda *_: search.Finding("found", [frozenset([0])]))
    assert status(monkeypatch, 20) == 1
    assert "MISSED" in capsys.readouterr().out
