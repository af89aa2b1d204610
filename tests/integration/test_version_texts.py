"""The texts behind a run's versions."""

import yaml
from git_support import commit
from inprocess import load

from pytest_agentsuite.suite.versions import aide_identity, current_versions
from pytest_agentsuite.system.git import status

CASE = "{id: a, input: hi, expect: {judge: It is kind.}, secrets: [canary-4711]}"
JUDGE = {"chat": {"api": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}}


def texts_of(root, agent, files=(), case=CASE, **settings):
    """By the name of the version. None for one that has no text."""
    config = yaml.safe_dump({"agents": {"bot": agent}, "judge": JUDGE} | settings)
    suite = load(root, {"agentsuite.yaml": config, "cases/a.yaml": case, **dict(files)}, None)
    assert suite.problems == []
    texts = {}
    versions = current_versions(suite, status(root), texts).agents["bot"]
    assert texts.keys() <= set(versions.values())
    return {name: texts.get(version) for name, version in versions.items()}


def test_a_chat_agent_and_its_judge(root, monkeypatch):
    monkeypatch.setenv("TENANT", "not-for-git")
    parameters = {"user": "${TENANT}", "stop": ["END", "STOP"], "temperature": 0.5}
    chat = JUDGE["chat"] | {"prompt_file": "p.md", "parameters": parameters}
    files = {
        "p.md": b"Be kind.\r\nNever say canary-4711.\r\n",
        "j.md": "Be strict.",
        "kit.py": 'def look(order: int):\n    """Find an order.\n\n    Ask first."""',
    }
    texts = texts_of(
        root,
        {"chat": chat, "options": {"style": "short\nplain", "home": "${TENANT}"}},
        files,
        CASE.replace("}, s", "}, allowed_tools: [look], s"),
        judge={"chat": JUDGE["chat"] | {"prompt_file": "j.md"}},
        tools={"look": "kit:look"},
    )
    tools = texts.pop("tools")
    assert tools.startswith("look:\n  description: |\n    Find an order.\n")
    assert "      order:\n" in tools
    assert {name: text for name, text in texts.items() if text} == {
        "prompt": "Be kind.\nNever say [redacted].\n",
        "parameters": 'stop:\n  - "END"\n  - "STOP"\ntemperature: 0.5\nuser: "${TENANT}"\n',
        "options": 'home: "${TENANT}"\nstyle: |\n  short\n  plain\n',
        "judge prompt": "Be strict.",
    }


def test_files_and_folders_without_what_must_not_be_committed(root):
    files = {
        "book.md": "one\ntwo\n".encode("utf-16"),
        "logo.png": b"\x89PNG\0\xff",
        ".env.local": "A=1",
        ".gitignore": "private.md",
        "skills/a.md": "first",
        "skills/big.md": "x" * 300_000,
        "skills/deep/b.md": "second\n",
        "skills/.token": "hidden",
        "skills/private.md": "ignored",
    }
    commit(root)
    (root / "skills").mkdir()
    (root / "skills/link.md").symlink_to(root / ".env.local")
    named = {"book": "book.md", "logo": "logo.png", "env": ".env.local", "skills": "skills"}
    named |= {"ignored": "private.md", "prod": "prod.env"}
    files |= {"private.md": "not for git", "prod.env": "B=2"}
    versions = {name: {"file": file} for name, file in named.items()}
    texts = texts_of(root, {"command": ["true"], "versions": versions}, files)

    assert (texts["book"], texts["logo"], texts["env"]) == ("one\ntwo\n", None, None)
    assert (texts["ignored"], texts["prod"]) == (None, None)
    lines = texts["skills"].splitlines()
    shown = {name.strip("=<> "): text for name, text in zip(lines[::2], lines[1::2], strict=True)}
    assert (shown.pop("a.md"), shown.pop("deep/b.md")) == ("first", "second")
    assert {name: len(text) for name, text in shown.items()} == dict.fromkeys(
        (".token", "big.md", "link.md", "private.md"), len("(0123456789ab)")
    )


def test_a_large_folder_is_cut_short(root):
    files = {f"many/{number:03}.md": "x" for number in range(502)}
    agent = {"command": ["true"], "versions": {"many": {"file": "many"}}}
    assert "==> 499.md <==\nx\n==> 2 more <==\n" in texts_of(root, agent, files)["many"]


def test_the_request_of_an_http_agent(root):
    agent = {"http": "http://127.0.0.1:1/ask", "request": {"q": "{input}"}}
    assert texts_of(root, agent)["request"] == 'q: "{input}"\n'


def test_a_judge_is_the_same_with_any_key_and_another_with_any_other_setting(root, monkeypatch):
    def identity(key="first-key-1234", model="small", **changed):
        monkeypatch.setenv("JUDGE_API_KEY", key)
        monkeypatch.setenv("JUDGE_MODEL", model)
        request = {"q": "{input}", "key": "${JUDGE_API_KEY}", "model": "${JUDGE_MODEL}"}
        judge = {"http": "http://127.0.0.1:1/a", "request": request} | changed
        config = yaml.safe_dump({"agents": {"bot": {"command": ["true"]}}, "judge": judge})
        suite = load(root, {"agentsuite.yaml": config, "cases/a.yaml": CASE}, None)
        return aide_identity(suite, suite.aide("judge"))

    assert identity() == identity(key="second-key-5678")
    for change in ({"model": "big"}, {"http": "http://127.0.0.1:1/b"}, {"response": "text"}):
        assert identity(**change) != identity()
