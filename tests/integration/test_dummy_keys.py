"""The keys that a replay makes up, and how they give way to real ones."""

import os
from unittest import mock

import pytest
import yaml
from replaying import KEY, rig_in
from servers import Says, chat

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.redact import DUMMY
from pytest_agentsuite.suite.agents import load_agents
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.keys import Keys
from pytest_agentsuite.suite.registry import Registry

WATCHED = {"python": "bridge:run", "watch": True}


@pytest.fixture
def rig(root, monkeypatch):
    yield from rig_in(root, monkeypatch)


@pytest.fixture
def start(root, monkeypatch):
    """Starts a replay of these agents in an empty environment, and gives them loaded."""
    undo = []

    def start(mode, **agents):
        file = root / "agentsuite.yaml"
        file.write_text(yaml.safe_dump({"agents": agents or {"bot": WATCHED}}))
        config = find_config(root, root)
        config.keys = Keys(root, file, only=mode == "only")
        undo.append(config.keys.install())
        return load_agents(config, Registry(), [])

    with mock.patch.dict(os.environ, clear=True):
        yield start
        for uninstall in reversed(undo):
            uninstall()
        assert dummies() == set()


def dummies():
    return {name for name, value in os.environ.items() if value.startswith(DUMMY)}


def test_the_usual_keys_are_there_also_where_ci_left_them_empty(start):
    os.environ["OPENAI_API_KEY"] = ""
    start("auto")
    usual = {"OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"}
    assert dummies() > usual
    with mock.patch.dict(os.environ, clear=True):
        assert dummies() == set()
    assert dummies() > usual


def test_an_agent_that_names_its_provider_gets_no_other(start):
    start("only", bot=WATCHED | {"requires_env": "GROQ_API_KEY"})
    assert dummies() == {"GROQ_API_KEY"}


@pytest.mark.parametrize("mode", ["only", "auto"])
def test_a_dummy_gives_way(start, mode):
    start(mode)
    os.environ["ANTHROPIC_AUTH_TOKEN"] = KEY
    assert "ANTHROPIC_API_KEY" not in os.environ
    assert ("OPENAI_API_KEY" in os.environ) == (mode == "only")
    del os.environ["ANTHROPIC_AUTH_TOKEN"]

    assert os.environ.setdefault("GEMINI_API_KEY", KEY) == KEY
    assert "GOOGLE_API_KEY" not in os.environ
    del os.environ["GEMINI_API_KEY"]

    is_set = "'OPENAI_API_KEY' in os.environ"
    assert not eval(is_set, {"os": os, "__name__": "dotenv.main"})
    assert eval(is_set, {"os": os, "__name__": "my_agent"})


def test_an_env_file_that_is_only_read_takes_no_dummy_away(start, root):
    start("only")
    (root / "leaked.env").write_text(f"OPENAI_API_KEY={KEY}")
    (root / "leaked.env").read_text()
    assert "OPENAI_API_KEY" in dummies()


def test_code_with_a_default_of_its_own_gets_that(start):
    start("auto")
    found = [os.getenv("OPENAI_API_KEY", default) for default in ("local", "", None)]
    assert [key[: len(DUMMY)] for key in found] == ["local", DUMMY, DUMMY]
    os.environ["OPENAI_API_KEY"] = KEY
    assert os.getenv("OPENAI_API_KEY", "local") == KEY


def test_a_key_in_the_projects_env_file_is_never_shadowed_under_auto(start, root):
    (root / ".env").write_text(f"GROQ_API_KEY=\nexport OPENAI_API_KEY='{KEY}'\n")
    start("auto", bot=WATCHED, named=WATCHED | {"requires_env": "OPENAI_API_KEY"})
    assert dummies() == set()


@pytest.mark.parametrize(
    ("mode", "settings", "absent"),
    [
        ("auto", {"requires_env": ["COMPASS_TOKEN"], "options": {"a": "${OTHER_KEY}"}}, None),
        ("only", {"requires_env": ["AZURE_OPENAI_ENDPOINT", "LLM_BASE_URL"]}, None),
        ("auto", {"requires_env": ["LLM_BASE_URL"]}, "LLM_BASE_URL"),
        ("only", {"requires_env": ["MY_TOKEN", "DATABASE_URL"]}, "DATABASE_URL"),
        ("only", {"requires_env": ["DB_PASSWORD"]}, "DB_PASSWORD"),
        ("only", {"requires_env": ["OPENAI_API_KEY"], "watch": False}, "OPENAI_API_KEY"),
    ],
)
def test_what_skips_an_agent(start, mode, settings, absent):
    agents = start(mode, other=WATCHED, bot=WATCHED | settings)
    assert agents["bot"].absent_env == absent


def test_a_variable_takes_no_dummy_in_place_of_its_default_or_for_an_unwatched_agent(start):
    options = {"options": {"key": "${OPENAI_API_KEY:-none}"}}
    assert start("auto", bot=WATCHED | options)["bot"].settings.options == {"key": "none"}
    plain = {"python": "bridge:run", "options": {"key": "${OPENAI_API_KEY}"}}
    with pytest.raises(SuiteError, match="OPENAI_API_KEY is not set"):
        start("auto", bot=WATCHED, plain=plain)


@pytest.mark.parametrize("built_at_import", [False, True])
def test_a_dummy_never_goes_live(rig, built_at_import):
    rig.record()
    if built_at_import:
        kept = []
        rig.key = lambda: kept.append(os.getenv("OPENAI_API_KEY")) or kept[0]
    rig.looked = "dark blue"
    brief = rig.run("auto").brief
    assert (brief.change, rig.live, "dark" in brief.miss) == ("unverified", 0, True)
    assert brief.reason.startswith("live calls are needed, but OPENAI_API_KEY is not set")


def test_an_agent_with_a_login_of_its_own_goes_live_with_that(rig):
    rig.record()
    rig.key, rig.looked = lambda: os.getenv("OPENAI_API_KEY") or "its-own-login", "dark blue"
    assert (rig.run("auto").brief.change, rig.live) == ("passing", 2)
    assert rig.requests[-1].headers["authorization"] == "Bearer its-own-login"


def test_an_agent_does_not_go_live_without_a_key_that_it_requires(rig, monkeypatch):
    rig.bot["requires_env"] = "SEARCH_KEY"
    monkeypatch.setenv("SEARCH_KEY", "another-real-key")
    rig.record()
    monkeypatch.delenv("SEARCH_KEY")
    assert rig.run("auto", key=True).brief.change == "passing"
    rig.prompt = "Be rude."
    assert "SEARCH_KEY is not set" in rig.run("auto", key=True).brief.reason
    assert rig.live == 0


def test_the_modules_of_tools_and_checks_may_read_a_key_at_import(rig):
    source = "import os\nos.environ['OPENAI_API_KEY']\ndef f(seen=None):\n    return True\n"
    rig.record()
    for name in ("a_tool", "a_check"):
        (rig.root / f"{name}.py").write_text(source)
    rig.settings["tools"] = {"f": "a_tool:f"}
    rig.case = {"allowed_tools": ["look", "f"], "expect": {"python": "a_check:f"}}
    assert rig.run("only").brief.change == "passing"


def test_an_agent_that_is_not_watched_sees_no_dummy(rig):
    rig.settings["agents"] = {"other": WATCHED, "bot": {"python": "bridge:run"}}
    rig.agent = lambda task: [os.getenv("OPENAI_API_KEY"), *dummies()]
    assert rig.run("only").shown.output == [None]


def test_a_chat_agent_replays_if_it_is_watched_and_else_calls_nothing(rig, monkeypatch):
    rig.plays(Says("blue"))
    del rig.case["allowed_tools"]
    bot = chat("openai", "", base_url="${HOST}/v1", api_key_env="MINE") | {"watch": True}
    rig.settings["agents"]["bot"] = bot
    with mock.patch.dict(os.environ, HOST=rig.url, MINE=KEY):
        rig.record()
    assert (rig.run("only").brief.change, rig.live) == ("passing", 0)
    monkeypatch.setenv("HOST", rig.url)
    rig.case["input"] = "What shade?"
    assert "MINE is not set" in rig.run("auto").brief.reason

    monkeypatch.setenv("MINE", KEY)
    del bot["watch"]
    brief = rig.run("only").brief
    assert (brief.change, "add watch: true" in brief.reason, rig.live) == ("unverified", True, 0)
    assert (rig.run("auto").brief.change, rig.live) == ("passing", 1)
