"""Whole runs in which it matters whose model call it is."""

import pytest

AGENT = """
import queue, threading, time, httpx2
from concurrent.futures import Future

def model(request):
    message = {"role": "assistant", "content": "right"}
    return httpx2.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}]})

client, jobs = httpx2.Client(transport=httpx2.MockTransport(model)), queue.Queue()

def ask():
    request = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    return client.post("http://127.0.0.1/v1/chat/completions", json=request).status_code

def serve():
    while True:
        jobs.get().set_result(ask())

worker = threading.Thread(target=serve, daemon=True)
together, checked = threading.Barrier(2, timeout=30), threading.Event()

def shared(task):
    if task.input == "a":
        worker.ident or worker.start()
    together.wait()
    jobs.put(done := Future())
    done.result()
    together.wait()
    time.sleep(0.3 * (task.input == "b"))
    return "right"

def direct(task):
    together.wait()
    ask()
    if task.input == "a":
        checked.wait(30)
    return "right"

def check(answer):
    status = ask()
    checked.set()
    return status == 200
"""
CONFTEST = """
import atexit, sys, threading, httpx2

def state():
    return [threading.Thread.start, dict(vars(httpx2.Client))]

def report(before=state()):
    hooks = [finder for finder in sys.meta_path if "agentsuite" in repr(finder)]
    print("restored:", state() == before and not hooks)

atexit.register(report)
"""


def run(suite, function, agent=AGENT, **case):
    suite.configure(agents={"bot": {"python": f"mine:{function}", "watch": True}})
    suite.write("mine.py", agent)
    suite.cases("a", "b", a=case, b=case)
    return suite.run("--agentsuite-concurrency=2")


@pytest.mark.parametrize("at_import", [False, True])
def test_a_shared_worker_makes_errors_though_the_answers_are_right(suite, at_import):
    ran = run(suite, "shared", AGENT + "worker.start()" * at_import)
    assert ran.ret != 0
    assert "start the worker anew" in ran.text
    assert [row["outcome"] for row in ran.all_rows] == ["error", "error"]


def test_a_checks_call_is_nobodys_and_the_session_leaves_nothing_patched(suite):
    suite.write("conftest.py", CONFTEST)
    ran = run(suite, "direct", expect={"python": "mine:check"})
    assert (ran.ret, "restored: True" in ran.text) == (0, True), ran.text
    assert [len(row["attempts"][0]["model_calls"]) for row in ran.all_rows] == [1, 1]
