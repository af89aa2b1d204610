"""Placeholders in a command."""

import sys

import pytest
from inprocess import load
from servers import Harness

from pytest_agentsuite.agents.command import CommandAdapter
from pytest_agentsuite.errors import SuiteError

ECHO = [sys.executable, "-c", "import os, sys; history = 1; print(f'{history}', *sys.argv[1:])"]


def test_parts_of_the_input_are_filled_in_and_other_braces_are_left():
    arguments = ["--city={input.city}", "{input.ids[-1]}", "{}", "{print}", '{"a":1}']
    agent = Harness(CommandAdapter, {"command": ECHO + arguments})
    answer = agent.ask({"city": "{seed}", "ids": [1, 2]})
    assert answer.output == '1 --city={seed} 2 {} {print} {"a":1}'


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["bot", "--session={conversation}"]}, "not filled in here"),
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
