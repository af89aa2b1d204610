"""The event loops that agents share, or make for themselves."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from inprocess import play
from servers import Harness

from pytest_agentsuite.agents.python import BuiltinAdapter
from pytest_agentsuite.errors import AgentFailure, Unverifiable


def agent(run):
    harness = Harness(BuiltinAdapter, {"builtin": "noop"})
    harness.adapter.run = run
    return harness


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Python no longer makes a loop on demand")
def test_sync_code_gets_a_loop_as_on_the_main_thread(root):
    def wait():
        return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, "ok"))

    async def run(task):
        return await task.acall("wait")

    case = {"allowed_tools": ["wait"], "expect": {"equals": "ok"}}
    for bot in (lambda task: wait(), run):
        result = play(root, case, bot, register=lambda registry: registry.add_tool("wait", wait))
        assert result.brief.outcome == "passed", result.brief.reason
    with ThreadPoolExecutor() as others, pytest.raises(RuntimeError, match="no current event"):
        others.submit(asyncio.get_event_loop).result()


def test_a_case_is_not_blamed_for_a_loop_that_another_blocks():
    waiting, released = threading.Event(), threading.Event()

    async def innocent(task):
        waiting.set()
        await asyncio.sleep(9)

    async def hog(task):
        async def block():
            released.wait(30)

        await asyncio.to_thread(waiting.wait, 30)
        await asyncio.create_task(block())
        return "ok"

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(agent(hog).ask)
        with pytest.raises(Unverifiable, match="while another case blocked the event loop"):
            agent(innocent).ask(timeout=0.5)
        released.set()
        assert slow.result().output == "ok"


def test_a_case_that_blocks_the_loop_itself_fails():
    released = threading.Event()

    async def hog(task):
        released.wait(30)

    with pytest.raises(AgentFailure, match=r"timed out after 0\.3 s$"):
        agent(hog).ask(timeout=0.3)
    released.set()


OK = "expect: {equals: ok}\n"


def test_an_async_agent_that_blocks_its_loop_does_not_take_the_next_case_with_it(root):
    async def stuck(task):
        time.sleep(30)

    async def fine(task):
        await asyncio.sleep(0)
        return "ok"

    assert play(root, OK, stuck, timeout=0.1).brief.outcome == "failed"
    assert play(root, OK, fine, timeout=10).brief.outcome == "passed"
