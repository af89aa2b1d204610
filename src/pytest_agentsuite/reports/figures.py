"""How much an agent's counts mean. This is never part of the verdict."""

from collections.abc import Iterator

from pytest_agentsuite.gate.statistics import paired_p, pass_power, wilson
from pytest_agentsuite.records.run import Run

_FEWEST_FOR_AN_INTERVAL = 12
"""With fewer cases, the 95% interval can cover more than half of the range from 0% to 100%."""
_FEWEST_FOR_A_P_VALUE = 6
"""With fewer changed cases, p cannot be below 0.05: five regressions and no fix give 0.06."""


def statistics(run: Run, agent: str) -> Iterator[str]:
    """A replayed case is no evidence of a pass rate, and so is in none of these."""
    ran = [brief for brief in run.briefs if brief.agent == agent and brief.outcome != "skipped"]
    # Without the replayed cases, those that could not be replayed would be all that is left.
    live = [s for s in ran if not (s.replayed or (s.miss and run.replay == "only"))]
    trials, which = run.trials, f" of the {len(live):,} live cases" * (len(live) < len(ran))
    if len(live) >= _FEWEST_FOR_AN_INTERVAL:
        passed = sum(brief.outcome == "passed" for brief in live)
        low, high = wilson(passed, len(live))
        yield f"pass rate{which} {passed / len(live):.0%} (95% interval {low:.0%} to {high:.0%})"
    if trials > 1:
        tallies = [(brief.passes, brief.tries) for brief in live]
        # A case that stopped at its first failure counts as one that does not always pass.
        tallies += [(0, trials) for s in live if s.outcome == "failed" and s.tries < trials]
        if (power := pass_power(tallies, trials)) is not None:
            yield f"pass^{trials}{which} {power:.0%}"
    regressed, fixed = (sum(s.change == kind for s in live) for kind in ("regressed", "fixed"))
    if regressed + fixed >= _FEWEST_FOR_A_P_VALUE:
        p = paired_p(regressed, fixed)
        shown = f"p = {p:.2f}" if p >= 0.01 else "p < 0.01"
        yield f"{regressed} broken against {fixed} fixed: {shown}"
