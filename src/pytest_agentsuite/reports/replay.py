"""What a report says of a replay: how much was replayed, what went live, and what it spent."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from pytest_agentsuite.records.run import Delta, Run
from pytest_agentsuite.records.spend import spend
from pytest_agentsuite.wording import LONGEST_MISS, count, money, number, shorten, some

_MOST_REASONS = 4


def sentence(run: Run) -> str:
    """For the verdict line."""
    ran = [brief for brief in run.briefs if brief.outcome != "skipped"]
    if not (replayed := sum(brief.replayed for brief in ran)):
        return "No case was replayed."
    return (
        f"{replayed:,} of {count(len(ran), 'case')} {'were' if replayed > 1 else 'was'} replayed."
    )


def went_live(run: Run, name: Callable[[Delta], str]) -> Iterator[tuple[str, str]]:
    """The names of cases, and the reason that they share."""
    groups = defaultdict(list)
    for delta in run.changes if run.replay != "only" else ():
        if delta.now and delta.now.miss:
            groups[delta.now.miss].append(name(delta))
    # Requests differ after any edit. The rarer reasons, such as a damaged file, come first.
    reasons = sorted(groups, key=lambda why: ("model call" in why, -len(groups[why])))
    for why in reasons[:_MOST_REASONS]:
        yield some(groups[why], 3), shorten(why, LONGEST_MISS)
    if more := sum(len(groups[why]) for why in reasons[_MOST_REASONS:]):
        yield count(more, "more case"), "see the HTML or JSON report"


def notes(run: Run) -> Iterator[str]:
    briefs = run.briefs
    if any(brief.replayed for brief in briefs):
        yield "replay: the tools still ran, and a change in the provider's model cannot be seen"
    if any(brief.if_live and any(brief.if_live) for brief in briefs):
        tokens, cost = spend(briefs)
        tokens, cost = (tokens or 0) + (run.other_tokens or 0), (cost or 0) + (run.other_cost or 0)
        paid = f"{number(tokens)} tokens" + (f" and {money(cost)}" if cost else "")
        # An agent or a judge that is not watched may have called a model without saying so.
        free = "the replayed calls cost nothing"
        yield f"replay: {f'this run spent {paid} on models' if tokens or cost else free}"
