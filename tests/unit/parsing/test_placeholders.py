"""Placeholders in a command."""

import pytest
from inprocess import load
from servers import Harness

from pytest_agentsuite.agents.command import CommandAdapter
from pytest_agentsuite.errors import SuiteError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["bot", "--earlier={history}"]}, "not filled in here"),
        ({"command": ["bot", "{inptu}"]}, 'did you mean "input"'),
        ({"command": ["bot"], "env": {"URL": "{mcp_url}"}}, 'env has "{mcp_url}"'),
    ],
)
def test_a_placeholder_that_would_be_sent_as_typed_is_refused(settings, message):
    with pytest.raises(SuiteError, match=message):
        Harness(CommandAdapter, settings)


def test_so_is_one_in_a_checks_command(root):
    case = "{id: a, input: b, expect: {command: [grep, '{history}']}}"
    [problem] = load(root, {"cases/a.yaml": case}).problems
    assert 'cases/a.yaml:1: command.run has "{history}", which is not filled in' in problem
