"""Going on with a command's own session in a later turn."""

import dataclasses
from typing import NamedTuple

from pytest_agentsuite.agents.command.coding_clis import CliReply
from pytest_agentsuite.agents.reply import Reply, spending_of
from pytest_agentsuite.agents.sessions import ConversationId
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.spend import DIGITS


class Totals(NamedTuple):
    """What a coding CLI last said that its session has spent."""

    session: str
    usage: dict[str, int]
    cost: float


class Session(NamedTuple):
    id: ConversationId
    totals: Totals | None = None

    def this_turn(self, reply: Reply) -> Reply:
        """The reply without what earlier turns spent. Both CLIs count from the session's start."""
        before, now = self.totals, totals_of(reply)
        if not (isinstance(reply, CliReply) and before and now and now.session == before.session):
            return reply
        usage = {name: n - before.usage.get(name, 0) for name, n in now.usage.items()}
        if not usage or any(n < reply.least_usage.get(name, 0) for name, n in usage.items()):
            return reply  # This release counts each run by itself.
        cost = reply.cost and max(0.0, round(now.cost - before.cost, DIGITS))
        return dataclasses.replace(reply, usage=usage, cost=cost)

    def fault(self, reply: Reply) -> Unverifiable | None:
        """The error for a CLI that was to go on, and did not. Codex does that with no warning."""
        before, now = self.totals, totals_of(reply)
        if not (before and now) or now.session == before.session:
            return None
        return Unverifiable(
            "the command started a new session, and so lost the earlier turns; end the agent's "
            'resume with [--resume, "{conversation}"] for Claude Code, or '
            '[resume, "{conversation}"] for Codex'
        )


def totals_of(reply: Reply) -> Totals | None:
    if not (isinstance(reply, CliReply) and reply.session):
        return None
    usage, cost = spending_of(reply)
    return Totals(reply.session, usage or {}, cost or 0.0)
