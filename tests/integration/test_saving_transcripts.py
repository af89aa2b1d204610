"""A save of transcripts that is killed, or meets a full disk."""

import itertools
import os
from pathlib import Path

import pytest
from saved import PROMPT, files, save, watched

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.storage.baselines import Shelf

OPERATIONS = [(os, "replace"), (Path, "unlink"), (Path, "mkdir"), (Path, "rmdir"), (Path, "open")]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("kind", [Killed, OSError])
def test_a_save_that_ends_at_any_file_operation_leaves_the_old_or_the_new(
    tmp_path, monkeypatch, kind
):
    def state(shelf):
        baseline = shelf.read("main")
        prompts = (baseline.transcripts.get(key).shown.tapes[0].heads for key in baseline.entries)
        return [key.case for key in baseline.entries], [heads[0].prompt for heads in prompts]

    def saving(shelf, cases, prompt, fails_at=None):
        """After a kill no operation works. Gives whether the save ran to its end."""
        counter = itertools.count()

        def failing(operation):
            def fail(*args, **options):
                at = next(counter)
                if at == fails_at or (at > fails_at and kind is Killed):
                    raise kind
                return operation(*args, **options)

            return fail

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", lambda _: None)
            for owner, name in () if fails_at is None else OPERATIONS:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                save(shelf, *(watched(case, prompts=[prompt] * 2) for case in cases))
            except Killed:
                return False
            except SuiteError:
                assert kind is OSError
                refused.append(fails_at)
        return fails_at is None or next(counter) <= fails_at

    edited, seen, refused = f"{PROMPT}\nAnd quick.", [], []
    old, new = (["a", "b"], [[PROMPT]] * 2), (["a", "c"], [[edited]] * 2)
    saving(clean := Shelf(tmp_path / "clean", tmp_path / "clean", None), "ac", edited)
    for at in itertools.count():
        shelf = Shelf(tmp_path / str(at), tmp_path / str(at), None)
        saving(shelf, "ab", PROMPT)
        ended = saving(shelf, "ac", edited, at)
        seen.append(state(shelf))
        assert seen[-1] in (old, new)
        assert kind is Killed or (seen[-1] == old) == (at in refused)
        saving(shelf, "ac", edited)
        assert state(shelf) == new
        assert files(shelf.root).keys() == files(clean.root).keys()
        if ended:
            break
    assert min(seen.count(old), seen.count(new)) > 5
