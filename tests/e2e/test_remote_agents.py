"""``chat`` and ``http`` agents in a real run, against servers on loopback."""

import needs
import pytest
from servers import APIS, DeadPort, Response, Says, Server, chat, question

KEY = "plain-looking-key-4711"


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for api in APIS:
        monkeypatch.delenv(f"{api.upper()}_BASE_URL", raising=False)
        monkeypatch.delenv(f"{api.upper()}_API_KEY", raising=False)


@pytest.fixture
def server():
    with Server(lambda request: Says("ok")) as server:
        yield server


def test_a_wrong_key_or_dead_endpoint_gives_one_message_and_no_key_is_kept(
    suite, server, monkeypatch
):
    needs.library("genai_prices")

    def answer(request):
        echo = " ".join(request.headers.get(name, "") for name in ("authorization", "x-tenant"))
        status = {"/wrong/v1/chat/completions": 401, "/refuses": 400, "/down": 500}
        if request.path in status:
            return Response(status[request.path], {"error": {"message": f"Bad key: {echo}"}})
        return Says("right" if question(request) == "c0" else f"Your key is {echo}")

    server.answer = answer
    # Neither name nor value looks like a credential, so only the adapters can know.
    monkeypatch.setenv("FIRST", KEY)
    monkeypatch.setenv("SECOND", "tenant-of-ours")
    headers = {"X-Tenant": "${SECOND}"}
    suite.cases(*(f"c{n}" for n in range(6)))
    with DeadPort() as dead:
        agents = {
            "leaky": chat("openai", server.url, api_key_env="FIRST", headers=dict(headers)),
            "refuses": {"http": f"{server.url}/refuses", "headers": dict(headers)},
            "down": {"http": f"{server.url}/down", "headers": dict(headers), "retries": 0},
            "wrong": chat("openai", f"{server.url}/wrong", api_key_env="FIRST"),
            "absent": chat("openai", server.url, api_key_env="NOT_SET"),
            "dead": {"http": dead.url, "retries": 1},
        }
        suite.configure(agents=agents)
        saved = suite.save("--agentsuite-agent=leaky", "--agentsuite-agent=refuses")
        ran = suite.gate("--log-level=DEBUG", "-rA")

    assert sum(request.path.startswith("/wrong") for request in server.requests) == 1
    for agent, message in [
        ("wrong", "Bad key: Bearer [redacted]; check the key in FIRST"),
        ("absent", "the variable NOT_SET is not set"),
        ("dead", "check the address, and that the server is running"),
    ]:
        rows = [row for row in ran.all_rows if row["agent"] == agent]
        (reason,) = {row["reason"] for row in rows}
        assert message in reason
        assert [row["outcome"] for row in rows] == ["error"] * 6
        assert ran.text.partition("= agentsuite:")[2].count(message) == 1
    written = [path for path in suite.root.rglob("*") if path.is_file()]
    kept = "".join(path.read_text(errors="replace") for path in written) + saved.junit
    assert "Your key is Bearer [redacted] [redacted]" in kept
    assert KEY not in kept
    assert "tenant-of-ours" not in kept


def test_without_the_extras_the_core_works_and_the_remedy_is_named(suite):
    absent = ["anthropic", "genai_prices", "httpx2", "mcp", "openai"]
    suite.write("conftest.py", f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    with DeadPort() as dead:
        remote = {"model": chat("anthropic", dead.url), "service": {"http": dead.url}}
        suite.configure(agents={"bot": {"python": "agent:run"}} | remote)
        suite.cases("a")
        rows = {row["agent"]: row for row in suite.run().all_rows}

    assert rows["bot"]["outcome"] == "passed"
    for agent, extra in [("model", "chat"), ("service", "http")]:
        assert rows[agent]["outcome"] == "error"
        assert rows[agent]["reason"].endswith(f'pip install "pytest-agentsuite[{extra}]"')


def test_two_rate_limits_are_waited_out_and_a_lasting_one_is_never_saved(suite, server):
    limited = Response(429, "slow down", {"Retry-After": "1"})
    suite.configure(agents={"it": {"http": server.url}}, retries=2)
    suite.cases("a")
    server.plays(limited, limited, {"output": "right"})

    saved = suite.save()

    first, second, third = (request.time for request in server.requests)
    assert min(second - first, third - second) >= 1
    assert suite.baseline() == {"a[it]": "passed"}
    assert [attempt["retries"] for attempt in saved.rows["a"]["attempts"]] == [2]

    server.plays(Response(429, "slow down", {"Retry-After": "0.1"}))
    ran = suite.gate("--save-baseline=baselines/new.json")

    assert (ran.ret, ran.rows["a"]["outcome"], ran.changes["a"]) == (1, "error", "unverified")
    assert "could not verify" in ran.text
    assert "REGRESSED" not in ran.text
    assert not (suite.root / "baselines/new.json").exists()
