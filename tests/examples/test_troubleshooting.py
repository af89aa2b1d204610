"""Each message on the troubleshooting page is one that the product prints."""

import re
import subprocess
from pathlib import Path

import needs
import pytest
from servers import Response, Server
from support import WRONG

PAGE = Path(__file__).parents[2] / "docs/guide/troubleshooting.md"
AUTOUSE = "import pytest\n@pytest.fixture(autouse=True)\ndef each(): pass"
POSTS = """
import _thread, httpx2, threading
done = threading.Event()
def post(path):
    body = {{"model": "m", "messages": [{{"role": "user", "content": "hi"}}]}}
    httpx2.post("{url}" + path, json=body, trust_env=False)
    done.set()
"""
SPENDS = """
    from pytest_agentsuite import Reply
    return Reply("right", usage={"input_tokens": 9, "output_tokens": 9})
"""


def use_agent(suite, **settings):
    suite.configure(agents={"bot": settings}, retries=0)


def without_the_option(suite):
    return "\n".join(suite.pytester.runpytest("--baseline=main").errlines)


def in_a_shallow_clone(suite):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "one", "--allow-empty"], check=True)
    suite.write(".git/shallow", subprocess.check_output([*git, "rev-parse", "HEAD"]))
    return suite.run("--baseline=git:HEAD~1").text


def resumed_after_a_change(suite):
    suite.run()
    suite.cases("a")
    return suite.run("--agentsuite-resume").text


def declined(suite):
    ids = [f"case-{number}" for number in range(12)]
    suite.cases(*ids)
    suite.save("--agentsuite-trials=10")
    suite.script(**dict.fromkeys(ids, "return 'wrong' if task.attempt < 3 else 'right'"))
    return suite.gate("--agentsuite-confirm").text


def answered_with(status):
    def run(suite):
        with Server(lambda request: Response(status)) as server:
            use_agent(suite, http=server.url)
            return suite.run().text

    return run


def watched(code):
    """A watched agent runs this code. Its ``post`` sends a model call to a path of our server."""

    def run(suite):
        needs.library("httpx2", "genai_prices")
        with Server(lambda request: Response(400)) as server:
            use_agent(suite, python="agent:run", watch=True)
            suite.cases("a", a={"allowed_tools": ["pay"]})
            suite.script(a=POSTS.format(url=server.url) + code)
            return suite.run().text

    return run


def replayed_with_no_tape(suite):
    needs.library("httpx2", "genai_prices")
    suite.save()
    use_agent(suite, python="agent:run", watch=True)
    suite.script(a=POSTS.format(url="http://127.0.0.1:9") + "post('/v1/chat/completions')")
    return suite.gate("--agentsuite-replay=only").text


def after(change, *args):
    """Make the change, and run with these arguments. A baseline is saved first if they need it."""

    def run(suite):
        if "--baseline=main" in args:
            suite.save()
        change(suite)
        return suite.run(*args).text

    return run


def gated(change, *args):
    return after(change, "--baseline=main", *args)


CAUSES = {
    "unrecognized arguments: --baseline=main": without_the_option,
    'there is no baseline "main"': lambda s: s.gate().text,
    "the baseline is corrupt": gated(lambda s: s.write("baselines/main.json", "{")),
    "has format 9, and this release reads up to 1": gated(
        lambda s: s.write("baselines/main.json", '{"format": 9}')
    ),
    "the variable MODEL is not set": after(lambda s: use_agent(s, command=["${MODEL}"])),
    'key "cases" is missing': after(lambda s: s.write("cases/data.yaml", "a: 1")),
    "is not in this clone, which is shallow": in_a_shallow_clone,
    "cannot resume": resumed_after_a_change,
    "previously passing case now fails": gated(lambda s: s.script(a=WRONG)),
    "a decline": declined,
    "previously passing case is gone from the suite": gated(lambda s: s.cases("a")),
    "pay is not allowed (allowed: none)": after(lambda s: s.script(a="task.call('pay')")),
    "there is no answer": after(
        lambda s: (s.cases("a", a={"expect": {"contains": "x"}}), s.script(a="pass"))
    ),
    "timed out after": after(
        lambda s: (s.cases("a", a={"timeout": 0.1}), s.script(a="while True: pass"))
    ),
    "cannot import": after(lambda s: use_agent(s, python="absent:run")),
    "cannot start": after(lambda s: use_agent(s, command=["./absent"])),
    "skipped: API_KEY is not set": gated(
        lambda s: use_agent(s, python="agent:run", requires_env=["API_KEY"])
    ),
    "HTTP 401 from": answered_with(401),
    "HTTP 429 from": answered_with(429),
    "this agent's tool calls cannot be seen": after(
        lambda s: (use_agent(s, command=["echo"]), s.cases("a", a={"expect": {"max_calls": 1}}))
    ),
    "no model call was seen": watched("pass"),
    "cannot be tied to its attempt": watched(
        "_thread.start_new_thread(post, ('/v1/chat/completions',)); done.wait(20)"
    ),
    "which cannot be watched": watched("post('/model/m/converse')"),
    "cannot be replayed": replayed_with_no_tape,
    "the cost is unknown": after(lambda s: s.cases("a", a={"expect": {"max_cost": 1}})),
    "not run: the budget of": after(
        lambda s: (s.configure(budget={"max_tokens": 5}), s.script(a=SPENDS, b=SPENDS))
    ),
    "pytest did not collect it": gated(lambda s: None, "--ignore=cases/all.yaml"),
    "cases ran one at a time": after(
        lambda s: s.write("conftest.py", AUTOUSE), "--agentsuite-concurrency=2"
    ),
}


def test_each_message_on_the_page_is_tried():
    assert re.findall(r"(?m)^(?:\| )?`([^`]+)`", PAGE.read_text()) == list(CAUSES)


@pytest.mark.parametrize("message", CAUSES)
def test_the_message_is_printed(suite, monkeypatch, message):
    for name in ("MODEL", "API_KEY"):
        monkeypatch.delenv(name, raising=False)
    suite.configure()
    suite.cases("a", "b")
    assert message in CAUSES[message](suite)
