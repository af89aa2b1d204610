"""Our cost beside plain pytest's and pydantic-evals', as ratios. Exits 1 on a missed target.

Commands whose CPU time is compared run at the same time on one core, so that whatever else the
machine does slows them alike. Needs Linux.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from workloads import (
    ENVIRONMENT,
    GATE,
    MODEL_CALLS,
    PLAIN_RUN,
    PYTEST,
    REPORTS,
    RUN,
    SAVE,
    WITH_PLUGIN,
    write_conversations,
    write_model_conversations,
    write_model_suite,
    write_one_change_each,
    write_ordinary_tests,
    write_suite,
)

PEER_ENVIRONMENT = Path(__file__).parent.parent / ".venv-peer"


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


class Figure(NamedTuple):
    what: str
    value: float
    limit: float | None
    basis: str


def together(*jobs: tuple[Path, list[str]], one_core: bool = True) -> list[Cost]:
    core = {max(os.sched_getaffinity(0))}
    began, children = time.perf_counter(), {}
    for folder, command in jobs:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=ENVIRONMENT,
            stdout=subprocess.DEVNULL,
            preexec_fn=(lambda: os.sched_setaffinity(0, core)) if one_core else None,
        )
        children[child.pid] = child
    costs = {}
    for _ in jobs:
        pid, status, usage = os.wait4(-1, 0)
        children[pid].returncode = status
        if status:
            sys.exit(f"{' '.join(children[pid].args)} failed")
        wall = time.perf_counter() - began
        costs[pid] = Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024)
    return [costs[pid] for pid in children]


def medians(rounds: list[list[Cost]]) -> list[Cost]:
    sides = zip(*rounds, strict=True)
    return [Cost(*map(statistics.median, zip(*side, strict=True))) for side in sides]


def saved(folder: Path, cases: int, agent: str = "no-op", *options: str) -> Path:
    write_suite(folder, cases, agent)
    together((folder, [*SAVE, *options]), one_core=False)
    return folder


def peer(concurrency: int) -> list[str]:
    python = PEER_ENVIRONMENT / "bin/python"
    if not (PEER_ENVIRONMENT / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "pydantic-evals"], check=True)
        (PEER_ENVIRONMENT / "ready").touch()
    return [str(python), "peer.py", str(concurrency)]


def ratio(what: str, ours: float, theirs: float, unit: str, limit: float | None) -> Figure:
    return Figure(what, ours / theirs, limit, f"{ours:.3g} / {theirs:.3g} {unit}")


def ten_thousand(work: Path) -> Iterator[Figure]:
    folder = saved(work / "suite", 10_000)
    other = write_suite(work / "plain", 10_000, "no-op")

    def beside(command: list[str]) -> list[Cost]:
        # Two at a time. With more, each switch to the agent's thread would start on a cold cache.
        return medians([together((folder, GATE), (other, command)) for _ in range(3)])

    ours, plain = beside(PLAIN_RUN)
    yield ratio("10,000 cases: CPU / plain pytest", ours.cpu, plain.cpu, "s", 1.25)
    ours, printing = beside([*peer(1), "--print"])
    what = "10,000 cases: CPU / pydantic-evals, printing"
    yield ratio(what, ours.cpu, printing.cpu, "s", 1)
    # No target: matching it would mean bypassing pytest's hooks.
    ours, evals = beside(peer(1))
    yield ratio("10,000 cases: CPU / pydantic-evals, silent", ours.cpu, evals.cpu, "s", None)
    yield ratio("10,000 cases: memory / pydantic-evals", ours.megabytes, evals.megabytes, "MB", 1)


def hundred_thousand(work: Path) -> Iterator[Figure]:
    small, large = saved(work / "small", 10_000), saved(work / "large", 100_000)
    # Ten small runs in a row keep the large one company for the whole of its time.
    ten_times = ["sh", "-ec", 'for _ in 0 1 2 3 4 5 6 7 8 9; do "$@"; done', "sh", *GATE]
    one, ten = together((large, GATE), (small, ten_times))
    yield ratio("100,000 cases: CPU / 10,000", one.cpu, ten.cpu / 10, "s", 11)
    yield ratio("100,000 cases: memory / 10,000", one.megabytes, ten.megabytes, "MB", 11)


def sixty(work: Path) -> Iterator[Figure]:
    jobs = (saved(work / "suite", 60), GATE), (write_suite(work / "plain", 60, "no-op"), PLAIN_RUN)
    ours, plain = medians([together(*jobs) for _ in range(11)])
    yield ratio("60 cases: CPU / plain pytest", ours.cpu, plain.cpu, "s", 1.4)


def waiting(work: Path) -> Iterator[Figure]:
    for agent, label in (("one second", "async"), ("one second, sync", "sync")):
        folder = saved(work / label, 200, agent, "--agentsuite-concurrency=200")
        commands = [*GATE, "--agentsuite-concurrency=50"], peer(50)
        rounds = [[together((folder, c), one_core=False)[0] for c in commands] for _ in range(3)]
        ours, evals = medians(rounds)
        what = f"200 one-second cases, {label}"
        yield ratio(f"{what}: time / the ideal", ours.wall, 4, "s", 1.25)
        yield ratio(f"{what}: time / pydantic-evals", ours.wall, evals.wall, "s", 0.8)
        yield ratio(f"{what}: memory / 80 MB", ours.megabytes, 80, "MB", 1)


@contextlib.contextmanager
def model(tool_calls: int = MODEL_CALLS - 1) -> Iterator[str]:
    """Gives its base URL. It is another process, so its CPU time counts for neither side."""
    command = [sys.executable, Path(__file__).with_name("model.py"), str(tool_calls)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


def watched_call(work: Path) -> Iterator[Figure]:
    cases = 200
    for stream, label in ((False, "whole"), (True, "streamed")):
        with model() as url:
            folders = [
                write_model_suite(
                    work / f"{label}-{on}", cases, url, "fast", stream=stream, watch=on
                )
                for on in (True, False)
            ]
            rounds = [together(*((folder, RUN) for folder in folders)) for _ in range(3)]
        # The whole process counts, so this includes our imports, and storing what was seen.
        middle = sorted(rounds, key=lambda costs: costs[0].cpu - costs[1].cpu)[1]
        watched, plain = (1000 * cost.cpu / cases / MODEL_CALLS for cost in middle)
        what = f"a 20 KB model call, {label}: ms of CPU for watching"
        yield Figure(what, watched - plain, 3, f"{watched:.3g} - {plain:.3g} ms")


def watched_waiting(work: Path) -> Iterator[Figure]:
    command = [*RUN, "--agentsuite-concurrency=50"]
    with model() as url:
        folders = [
            write_model_suite(work / str(on), 200, url, "slow", stream=False, watch=on)
            for on in (True, False)
        ]
        rounds = [[together((f, command), one_core=False)[0] for f in folders] for _ in range(3)]
    watched, plain = medians(rounds)
    yield ratio(
        "200 one-second cases: time watched / unwatched", watched.wall, plain.wall, "s", 1.1
    )


def large_answers(work: Path) -> Iterator[Figure]:
    few, many = (write_suite(work / str(n), n, "1 MB") for n in (100, 1000))
    for label, options in (("serial", []), ("16 in flight", ["--agentsuite-concurrency=16"])):
        small, large = together((few, SAVE + options), (many, SAVE + options), one_core=False)
        # Keeping the answers would make this 7 or more. The rest is pytest's 900 further items.
        what = f"1 MB answers, {label}: memory of 1,000 / 100"
        yield ratio(what, large.megabytes, small.megabytes, "MB", 1.25)


def per_turn(
    work: Path, label: str, write: Callable[[Path, int, int], Path], total: int, limit: float | None
) -> Iterator[Figure]:
    """A turn among 200 beside one among 20, with ``total`` turns on each side.

    From each side, the same cases with two turns are taken away. Otherwise start-up and the cost
    of ten times as many cases would hide a growth.
    """
    sizes = [(total // length, turns) for length in (200, 20) for turns in (length, 2)]

    def each(amounts: list[float]) -> list[float]:
        sides = zip(amounts[::2], amounts[1::2], sizes[::2], strict=True)
        return [(whole - short) / cases / (turns - 2) for whole, short, (cases, turns) in sides]

    runs, reports = [], []
    for number in range(3):
        folders = [write(work / f"{label} {number} {size}", *size) for size in sizes]
        for rounds, command in ((runs, SAVE), (reports, REPORTS)):
            costs = together(*((folder, command) for folder in folders))
            rounds.append(each([1000 * cost.cpu for cost in costs]))
    for what, rounds, most in (("run", runs, limit), ("reports", reports, None)):
        long, short = sorted(rounds, key=lambda pair: pair[0] / pair[1])[1]
        yield ratio(f"{label}, {what}: CPU a turn, 200 / 20", long, short, "ms", most)
    stored = [[*f.glob("results/*/*.jsonl"), *f.glob("baselines/**/*.json")] for f in folders]
    long, short = each([sum(file.stat().st_size for file in files) / 1000 for files in stored])
    yield ratio(f"{label}: bytes a turn, 200 / 20", long, short, "KB", 1.2)


def turns(work: Path) -> Iterator[Figure]:
    for label, simulated in (("fixed turns", False), ("a simulated user", True)):
        write = functools.partial(write_conversations, simulated=simulated)
        yield from per_turn(work, label, write, 4000, 1.2)


def model_turns(work: Path) -> Iterator[Figure]:
    with model(tool_calls=0) as url:
        for label, chat in (("chat", True), ("a watched agent", False)):
            write = functools.partial(write_model_conversations, url=url, chat=chat)
            # No target for CPU: each request holds the whole conversation.
            yield from per_turn(work, label, write, 1000, None)


def large_state(work: Path) -> Iterator[Figure]:
    folders = [write_one_change_each(work / str(orders), 500, orders) for orders in (20_000, 5)]
    large, tiny = medians([together(*((folder, RUN) for folder in folders)) for _ in range(3)])
    # Parsing the state anew for each case would make this 30 or more.
    yield ratio("500 cases: CPU with a 5 MB state / 1 KB", large.cpu, tiny.cpu, "s", 3)
    what = "500 cases: memory with a 5 MB state / 1 KB"
    yield ratio(what, large.megabytes, tiny.megabytes, "MB", 3)


def switched_off(work: Path) -> Iterator[Figure]:
    one, other = (write_ordinary_tests(work / name) for name in ("one", "two"))
    rounds = [together((one, WITH_PLUGIN), (other, PYTEST)) for _ in range(21)]
    ours, plain = sorted(rounds, key=lambda costs: costs[0].cpu / costs[1].cpu)[10]
    yield ratio("500 ordinary tests: CPU with the plugin / without", ours.cpu, plain.cpu, "s", 1.02)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        *(sixty, ten_thousand, hundred_thousand, waiting),
        *(watched_call, watched_waiting, large_answers),
        *(turns, model_turns, large_state, switched_off),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}")
    missed = False
    for name in names:
        with tempfile.TemporaryDirectory() as work:
            for what, value, limit, basis in ROWS[name](Path(work)):
                target = "no target"
                if limit:
                    missed |= value > limit
                    target = f"at most {limit:<5}{'MISSED' if value > limit else 'met'}"
                print(f"{what:<54}{value:7.3f}  {target:<21}{basis}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
