"""Regrading a result of `inprocess.play`, by way of its stored row."""

import json

from inprocess import load

from pytest_agentsuite.records.run import Policy, Run, Versions
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runs.regrade import Regrader
from pytest_agentsuite.storage import layout
from pytest_agentsuite.storage.formats import encode_row, result_from


def regraded(root, result):
    project = load(root, {})
    runner = Runner(project, Ledger(None), seed=0, trials=1, confirm=False, baseline=None)
    [case] = project.cases
    folder = layout.new_folder(root)
    regrader = Regrader(project, runner, Run(folder.name, 0, Versions(), Policy()), folder)
    return regrader.regrade(result_from(json.loads(encode_row(result))), case)
