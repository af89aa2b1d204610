"""``keep_runs``."""

from pytest_agentsuite.records.run import Policy, Run, Versions
from pytest_agentsuite.storage import layout, runs


def stored(root, day, kind="run", **fields):
    folder = root / "results" / f"{kind}-202601{day:02}T000000.000000Z"
    folder.mkdir(parents=True)
    runs.write_run(folder, Run(folder.name, 0, Versions(), Policy(), **fields))
    return folder


def test_a_session_prunes_only_if_asked_and_never_itself_or_its_baselines_run(gated):
    old, future = stored(gated.root, 1), gated.root / "results/run-29990101T000000.000000Z"
    gated.cases("new", file="cases/new.yaml")  # Or the save would leave the baseline as it is.
    saved = gated.save().folder
    assert old.exists()
    future.mkdir()
    runs.write_run(future, Run(future.name, 0, Versions(), Policy()))
    gated.configure(keep_runs=1)
    ran = gated.gate()
    assert ran.ret == 0
    assert layout.runs_in(gated.root / layout.RESULTS) == [saved, ran.folder, future]


def test_a_session_locks_its_run_even_without_keep_runs(gated):
    """Another session may have it set."""
    gated.write(
        "conftest.py",
        """
        from pytest_agentsuite.storage import locked

        def pytest_runtestloop(session):
            with locked(max(session.config.rootpath.glob("results/run-*")), wait=False) as free:
                print(f"free={free}")
        """,
    )
    assert "free=False" in gated.gate().text
