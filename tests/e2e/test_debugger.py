"""``--pdb``, with commands piped to a real debugger."""

import sys

import pytest

AGENT = """
import asyncio, json, time

def plain(task):
    mine = f"local of {task.input}"
    raise ValueError("boom")

async def waiting(task):
    mine = f"local of {task.input}"
    await asyncio.sleep(0)
    raise ValueError("boom")

def in_a_library(task):
    mine = f"local of {task.input}"
    json.loads("{")

async def denied(task):
    mine = f"local of {task.input}"
    await task.acall("forbidden")

async def in_a_group(task):
    async with asyncio.TaskGroup() as group:
        group.create_task(waiting(task))

def flaky(task):
    mine = f"local of {task.input} in attempt {task.attempt}"
    if task.attempt == 1:
        raise ValueError("boom")
    return "right"

def wrong(task):
    return "wrong"

def run(task):
    return globals()[task.input](task)
"""


def debug(suite, commands, *args):
    stdin = "".join(f"{line}\n" for line in commands).encode()
    command = [sys.executable, "-m", "pytest", "--agentsuite", "--pdb", *args]
    result = suite.pytester.run(*command, stdin=stdin, timeout=120)
    return result.ret, result.stdout.str()


@pytest.mark.parametrize("watch", [False, True])
def test_it_opens_in_the_agents_frame(suite, watch):
    ways = ["plain", "waiting", "in_a_library", "denied"]
    ways += ["in_a_group"] if sys.version_info >= (3, 11) else []
    suite.configure(agents={"bot": {"python": "mine:run", "watch": watch}})
    suite.write("mine.py", AGENT)
    suite.cases(*ways, "wrong")
    status, text = debug(suite, ["p mine", "c"] * (len(ways) + 1), "--agentsuite-concurrency=4")
    assert [way for way in ways if f"(Pdb) 'local of {way}'" not in text] == []
    assert text.count("NameError") == 1  # A wrong answer has no frame, and gets no earlier one.
    assert "one case at a time because of --pdb" in text
    assert (status, f"{len(ways) + 1} failed" in text) == (1, True)


def test_no_timeout_fires_meanwhile_and_the_attempt_is_the_one_that_failed(suite):
    suite.configure(agents={"bot": {"python": "mine:run"}})
    suite.write("mine.py", AGENT)
    suite.cases("flaky")
    commands = ["!time.sleep(2.2)", "p mine", "c"]
    status, text = debug(suite, commands, "--timeout=2", "--agentsuite-trials=2", "-s")
    assert "'local of flaky in attempt 1'" in text
    assert (status, "Timeout" in text, "timed out" in text) == (1, False, False)


@pytest.mark.parametrize("watch", [False, True])
def test_without_it_no_frame_is_kept(suite, watch):
    suite.configure(agents={"bot": {"python": "mine:run", "watch": watch}})
    agent = """
        import gc, weakref
        alive = weakref.WeakSet()

        class Large: ...

        def plain():
            alive.add(large := Large())
            raise ValueError("boom")

        async def waiting():
            plain()

        def run(task):
            gc.collect()
            return globals()[task.input]() if task.input != "last" else f"{len(alive)} alive"
    """
    suite.write("mine.py", agent)
    suite.cases("plain", "waiting", "last")
    assert suite.run().rows["last"]["output"] == "0 alive"
