"""Baselines and runs made from tallies and scripts, for tests of the pure gate."""

from collections import Counter

from pytest_agentsuite.gate.sampling import Planner, decide
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Brief, Key, Tally
from pytest_agentsuite.records.run import Baseline, Confirm, Entry, Policy, Run, Versions

KEY = Key("a", "bot")
U_SHAPED = {"16/16": 22, "15/16": 3, "13/16": 2, "10/16": 2, "4/10": 3, "1/5": 6, "0/3": 42}
"""As `auto` records a real agent."""
GOOD = {"10/10": 29, "9/10": 15, "8/10": 3}
"""As ten trials record cases that each pass 95% of the time."""


def tally(text):
    return Tally(*map(int, text.split("/")))


def entry(case, text, outcome=None, agent="bot", **more):
    passes, attempts = tally(text)
    outcome = outcome or ("passed" if 2 * passes > attempts else "failed")
    return Entry(case, agent, "area", outcome, passes, attempts, "d", **more)


def baseline_of(suite, *entries):
    """``suite`` gives the number of cases with each tally. They are named like "16/16 #0"."""
    many = [entry(f"{text} #{n}", text) for text, number in suite.items() for n in range(number)]
    versions = Versions(agents={"bot": {"model": "m"}})
    return Baseline({e.key: e for e in [*many, *entries]}, versions, "run-0", "main", "file")


def policy(**confirm):
    return Policy(confirm=Confirm(**confirm))


def plan_for(before, suite=U_SHAPED, trials=1, settings=None, saving=False, **marks):
    """The plan of a confirming run for the case `KEY`, whose entry or tally is ``before``."""
    own = [entry("a", before) if isinstance(before, str) else before] if before else []
    planner = Planner(
        baseline_of(suite, *own), settings or Policy(), trials, confirm=True, saving=saving
    )
    return planner.plan(KEY, "d", **marks)


def played(plan, script, key=KEY):
    """Attempt as the script says (+ passes, - fails), repeating it, until there is a verdict."""
    now = Brief(*key, "area", "error", definition="d")
    while (decision := decide(plan, now.tally)) is None:
        now.add_try(passed=script[now.tries % len(script)] == "+")
    now.outcome = decision
    return now


def play(plan, script):
    now = played(plan, script)
    return f"{now.outcome} {now.tally}"


def gated(baseline, scripts, trials=1, edit=None, **fields):
    """A concluded run, which confirms unless ``fields`` say otherwise.

    ``scripts`` gives the script of a key. ``edit`` may change each brief.
    """
    versions = Versions(agents=dict(baseline.versions.agents))
    fields = {"versions": versions, "policy": Policy(), "confirm": True} | fields
    run = Run("run-1", 0, finished=True, trials=trials, **fields)
    planner = Planner(baseline, run.policy, trials, confirm=run.confirm, saving=bool(run.save_as))
    briefs = [played(planner.plan(key, "d"), scripts(key), key) for key in baseline.entries]
    for brief in briefs if edit else ():
        edit(brief)
    conclude(run, briefs, baseline)
    return run


def as_recorded(key):
    """The script of an unchanged case that is at either end."""
    passes, attempts = tally(key.case.split()[0])
    return "+" if 2 * passes > attempts else "-"


def trips(run):
    return [trip.kind for trip in run.verdict.trips]


def chances(plan, rate):
    """The exact chance of each verdict, and the mean number of calls."""
    ends, undecided = Counter(), {Tally(0, 0): 1.0}
    while undecided:
        reached = Counter()
        for now, chance in undecided.items():
            ends["calls"] += chance
            reached[now.plus(Tally(1, 1))] += chance * rate
            reached[now.plus(Tally(0, 1))] += chance * (1 - rate)
        undecided = {}
        for now, chance in reached.items():
            if verdict := decide(plan, now):
                ends[verdict] += chance
            elif chance > 1e-12:
                undecided[now] = chance
    return ends
