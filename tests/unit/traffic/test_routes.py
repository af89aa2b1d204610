"""Where a watched command's requests go. Nothing here connects."""

import needs
import pytest

needs.library("httpx2", "h11")

import httpx2

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.traffic.proxy import routes
from pytest_agentsuite.traffic.proxy.upstream import proxy_for

OURS = "http://127.0.0.1:1/token"
GENERATE = "/models/m:generateContent"
GOOGLE = "https://generativelanguage.googleapis.com"


def destination(route, path):
    found = route.path_for(path)
    return found and str(httpx2.URL(route.address).copy_with(path=found))


def through(variable, added, **env):
    """Where a client ends up that adds this to the variable."""
    table = routes.routes_in(env)
    given = routes.variables(table, env, OURS)[variable]
    return destination(table[variable], given.removeprefix(f"{OURS}/{variable}") + added)


@pytest.mark.parametrize(
    ("variable", "added", "expected"),
    [
        ("OPENAI_BASE_URL", "/responses", "https://api.openai.com/v1/responses"),
        ("OPENAI_API_BASE", "/chat/completions", "https://api.openai.com/v1/chat/completions"),
        ("ANTHROPIC_BASE_URL", "/v1/messages", "https://api.anthropic.com/v1/messages"),
        ("ANTHROPIC_BASE_URL", "/messages", "https://api.anthropic.com/v1/messages"),
        ("ANTHROPIC_BASE_URL", "/api/hello", "https://api.anthropic.com/api/hello"),
        ("GOOGLE_GEMINI_BASE_URL", f"/v1alpha{GENERATE}", f"{GOOGLE}/v1alpha{GENERATE}"),
        ("GEMINI_API_BASE", GENERATE, f"{GOOGLE}/v1beta{GENERATE}"),
    ],
)
def test_an_unset_variable_leads_to_the_provider(variable, added, expected):
    assert through(variable, added) == expected


@pytest.mark.parametrize("read", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
@pytest.mark.parametrize("held", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_a_gateways_key_never_goes_to_the_provider_by_the_other_variable(held, read):
    env = {held: "https://gate.test/team/v1"}
    assert through(read, "/responses", **env) == "https://gate.test/team/v1/responses"


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/chat/completions", {}, "https://o.test/v1/chat/completions"),
        ("/v1/responses", {}, "https://o.test/v1/responses"),
        ("/v1/messages", {}, "https://a.test/x/v1/messages"),
        ("/messages", {}, "https://a.test/x/v1/messages"),
        ("/v1/models", {"anthropic-version": "1"}, "https://a.test/x/v1/models"),
        (GENERATE, {}, f"{GOOGLE}/v1beta{GENERATE}"),
        ("/openai/v1/responses", {}, "https://z.test/openai/v1/responses"),
    ],
)
def test_model_url_fits_each_providers_clients(path, headers, expected):
    env = {"OPENAI_BASE_URL": "https://o.test/v1", "ANTHROPIC_BASE_URL": "https://a.test/x/"}
    table = routes.routes_in(env | {"AZURE_OPENAI_ENDPOINT": "https://z.test"})
    assert destination(routes.guess(table, path, headers), path) == expected


def test_azures_clients_are_not_given_an_openai_address():
    env = {"AZURE_OPENAI_ENDPOINT": "https://z.test/"}
    assert "OPENAI_BASE_URL" not in routes.variables(routes.routes_in(env), env, OURS)
    env["OPENAI_API_KEY"] = "dummy"
    assert through("OPENAI_BASE_URL", "/responses", **env)
    assert "OPENAI_API_BASE" not in routes.variables(routes.routes_in(env), env, OURS)
    assert "AZURE_OPENAI_ENDPOINT" not in routes.routes_in({})


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, 'put CLAUDE_CODE_USE_BEDROCK: "" in'),
        ({"GOOGLE_GENAI_USE_VERTEXAI": "True"}, "set GOOGLE_VERTEX_BASE_URL"),
        ({"OPENAI_BASE_URL": "localhost:8000"}, "OPENAI_BASE_URL is not a URL"),
    ],
)
def test_a_setting_that_avoids_us_is_an_error(env, said):
    with pytest.raises(Unverifiable, match=said):
        routes.routes_in(env)
    assert routes.routes_in(dict.fromkeys(env, ""))


@pytest.mark.parametrize(
    ("listed", "expected"), [("", "127.0.0.1"), ("a.test", "a.test,127.0.0.1"), ("*", "*")]
)
def test_the_command_reaches_us_without_its_proxy(listed, expected):
    changes = routes.variables({}, {"NO_PROXY": listed}, OURS)
    assert changes == {"NO_PROXY": expected, "no_proxy": expected}


@pytest.mark.parametrize(
    ("url", "exempt", "used"),
    [
        ("https://api.a.test", "", True),
        ("https://api.a.test", "b.test, .a.test", False),
        ("https://api.a.test", "a.test:443", False),
        ("https://api.a.test", "a.test:8443,i.a.test", True),
        ("https://api.a.test", "*", False),
        ("https://10.1.2.3", "10.0.0.0/8", False),
        ("https://localhost", "", False),
        ("http://api.a.test", "", False),
    ],
)
def test_the_commands_proxy_applies_upstream(url, exempt, used):
    env = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": exempt}
    assert proxy_for(httpx2.URL(url), env) == ("http://proxy.test:3128" if used else None)
