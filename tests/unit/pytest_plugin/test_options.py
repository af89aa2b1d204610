"""How cases are dealt to xdist's workers."""

import pytest

from pytest_agentsuite.compat import groups_of
from pytest_agentsuite.pytest_plugin.options import deal


@pytest.mark.parametrize(
    ("mode", "lanes"),
    [
        ("load", [0, 1, 0, 1, 0]),
        ("worksteal", [0, 1, 0, 1, 0]),
        ("loadgroup", [0, 1, 0, 1, 1]),
        ("loadscope", [0, 0, 1, 1, 0]),
        ("loadfile", [0, 0, 0, 0, 1]),
    ],
)
def test_dealing_keeps_what_a_dist_mode_promises(mode, lanes):
    ids = ["a.py::x[::]", "a.py::x[@]", "a.py::C::x", "a.py::C::y@db", "b@c.py::x"]
    assert deal(groups_of(mode, ids, [None, "db", None, None, "db"]), 2) == lanes
