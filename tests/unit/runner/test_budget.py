"""When the budget refuses another call."""

import pytest

from pytest_agentsuite.records.spend import Spend
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.suite.config import Budget


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("budget", "spent", "refusal"),
    [
        ({"max_cost": 0.8}, [(1, 0.7), (1, 0.09)], None),
        ({"max_cost": 0.8}, [(1, 0.7), (None, 0.1)], "the budget of $0.8 is spent"),
        ({"max_cost": 0}, [], "the budget of $0 is spent"),
        ({"max_cost": 1}, [(1, None), (1, 0.1)], "a cost is unknown"),
        ({"max_tokens": 10}, [(9, None)], None),
        ({"max_tokens": 10}, [(9, None), (1, 0)], "the budget of 10 tokens is spent"),
        ({"max_tokens": 10}, [(None, 0.1)], "reports no tokens"),
        ({"max_cost": 1, "max_tokens": 10}, [(None, None), (None, 0), (0, None)], None),
    ],
)
def test_the_ledger(tmp_path, shared, budget, spent, refusal):
    (file := tmp_path / "ledger").touch()
    reader = Ledger(Budget(**budget), str(file) if shared else None)
    writer = Ledger(Budget(**budget), str(file)) if shared else reader
    for tokens, cost in spent:
        writer.add(Spend(tokens, cost))
    assert refusal in reader.refusal() if refusal else reader.refusal() is None


def test_a_worker_on_another_machine_keeps_to_its_share(tmp_path):
    ledger = Ledger(Budget(max_tokens=100), str(tmp_path / "elsewhere"), share=0.25)
    ledger.add(Spend(24, None))
    assert ledger.refusal() is None
    ledger.add(Spend(1, None))
    assert ledger.refusal()


def test_a_remote_worker_gets_a_share_of_what_is_left(tmp_path):
    ledger = Ledger(Budget(max_cost=10), str(tmp_path / "elsewhere"), 0.5, before=(0, 8))
    assert ledger.refusal() is None
    ledger.add(Spend(1, 1))
    assert ledger.refusal()
