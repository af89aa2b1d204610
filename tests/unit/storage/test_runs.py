"""Which stored runs ``keep_runs`` deletes."""

import shutil

from pytest_agentsuite import storage
from pytest_agentsuite.records.run import Against, Policy, Run, Versions
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.storage.pruning import prune


def stored(root, day, kind="run", **fields):
    folder = root / "results" / f"{kind}-202601{day:02}T000000.000000Z"
    folder.mkdir(parents=True)
    runs.write_run(folder, Run(folder.name, 0, Versions(), Policy(), **fields))
    return folder


def test_only_old_runs_of_ours_that_nothing_needs_are_deleted(tmp_path):
    root, cache = tmp_path, tmp_path / "cache"
    gone = [stored(root, 1), stored(root, 2, "ref", shard=(1, 2)), stored(root, 3, shard=(1, 2))]
    (gone[2] / layout.MERGED).touch()
    stored(root, 4, shard=(2, 2))
    (stored(root, 5) / "notes.txt").touch()
    (stored(root, 6) / layout.RUN).write_text("{}")
    shutil.copytree(gone[0], root / "results/run-20260107T000000.000000Z")
    shutil.copytree(gone[0], root / "results/run-of-mine")
    for day, file in enumerate([root / "baselines/a/b.json", cache / "main", root / "x/y.json"], 8):
        file.parent.mkdir(parents=True)
        file.write_text(f'<<<<<<< HEAD\n  "run": "{stored(root, day, save_as="x/y.json").name}",')
    live, old_side = stored(root, 11), stored(root, 12, "ref")
    stored(root, 13, baseline=Against("git:main", "abc", old_side.name, Versions()))
    stored(root, 14)
    stored(root, 15, "ref")
    before = set((root / "results").iterdir())

    with storage.locked(live):
        prune(Shelf(root, root, cache), 2)
    assert before - set((root / "results").iterdir()) == set(gone)
    prune(Shelf(root, root, cache), 1)
    assert not live.exists()
    assert not old_side.exists()
