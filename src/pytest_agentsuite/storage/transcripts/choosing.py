"""Which transcript each entry has after a run was saved: the one it had, or the run's."""

import contextlib
from collections.abc import Sequence

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.rewriting import is_outdated, is_worth_keeping, own_versions
from pytest_agentsuite.gate.saving import Saved
from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.records.run import Baseline, Entry, Run, Transcripts
from pytest_agentsuite.storage import patches
from pytest_agentsuite.storage.transcripts import Stored
from pytest_agentsuite.storage.transcripts.names import Transcript
from pytest_agentsuite.storage.transcripts.writing import Origins


def origins(
    saved: Saved, run: Run, answers: Transcripts | None, earlier: Sequence[Baseline]
) -> Origins:
    """``earlier`` are the baselines from which an entry may have been kept, the likeliest first."""
    own = {agent: own_versions(run.versions, agent) for agent in run.versions.agents}

    def of(key: Key) -> Stored | Transcript | None:
        entry = saved.baseline.entries[key]
        holders = [one for one in earlier if _is_alike(one.entries.get(key), entry)]
        result = answers.get(key) if answers and key in saved.written else None
        if result is None:
            return next(filter(None, (_held(one, key) for one in holders)), None)
        if not is_worth_keeping(result):
            return None
        new = Transcript(result, own.get(key.agent, {}))
        for stored in (one.transcripts for one in holders):
            if isinstance(stored, Stored) and key in stored.fingerprints:
                with contextlib.suppress(SuiteError):  # The new one repairs it.
                    old = stored.transcript(key)
                    outdated = is_outdated(old.result, result, entry, old.versions, new.versions)
                    if not (outdated or _diff_may_leak(old.result, result)):
                        return stored
                break
        return new

    sources = (*(one.transcripts for one in earlier), answers)
    return Origins(of, [source for source in sources if source])


def _diff_may_leak(old: Result, new: Result) -> bool:
    """Whether today's diff shows a secret that the old one may hold unredacted."""
    before, now = (patches.read((one.shown and one.shown.diff) or "") for one in (old, new))
    return bool(before.patch and patches.REDACTED in set(now.notes) - set(before.notes))


def _is_alike(old: Entry | None, new: Entry) -> bool:
    return old is not None and (old.outcome, old.definition) == (new.outcome, new.definition)


def _held(baseline: Baseline, key: Key) -> Stored | Transcript | None:
    held = baseline.transcripts
    if isinstance(held, Stored):
        return held if key in held.fingerprints else None
    with contextlib.suppress(SuiteError):
        if held and (result := held.get(key)) and is_worth_keeping(result):
            return Transcript(result, own_versions(baseline.versions, key.agent))
    return None
