"""Which missing variables a replay makes up, so that an agent starts with no key."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.documents import read_mapping
from pytest_agentsuite.parsing.placeholders import needed_variables
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.redact import DUMMY, names_a_credential
from pytest_agentsuite.system.dummies import Dummies, showing

_OTHERS = "AI_GATEWAY CEREBRAS DEEPSEEK FIREWORKS GROQ MISTRAL OPENROUTER TOGETHER TOGETHERAI XAI"
_GOOGLE = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
_AZURE = ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY")
_PROVIDERS: list[tuple[tuple[str, ...], tuple[str, ...]]] = [
    (("OPENAI_API_KEY", "CODEX_API_KEY"), ()),
    (_AZURE, ("AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN", "OPENAI_API_KEY")),
    (("ANTHROPIC_API_KEY",), ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")),
    (_GOOGLE, ("GOOGLE_APPLICATION_CREDENTIALS",)),
    *(((f"{name}_API_KEY",), ()) for name in _OTHERS.split()),
]
"""The keys that each provider's clients read, and what else they may sign in with."""
_ALL = frozenset(name for keys, others in _PROVIDERS for name in (*keys, *others))
_is_model_address = re.compile(
    r"(OPENAI|ANTHROPIC|GEMINI|VERTEX|AZURE_API|LLM|MODEL|JUDGE)\w*_(URL|ENDPOINT|BASE)$"
).search
_is_password = re.compile(r"(?i)PASS(W|PHRASE)|(^|_)(PASS|PWD)$").search
_SETTING = re.compile(r"""(?m)^[ \t]*(?:export\s+)?(\w+)[ \t]*=[ \t]*["']?[^\s"'#]""")
_NOWHERE = "http://127.0.0.1:9"
"""For a model's address. A replayed call is answered before it is sent."""


class Keys:
    """One for each process. Only the agents and the aides that are replayed get its dummies."""

    showing = staticmethod(showing)

    def __init__(self, root: Path, file: Path | None, *, only: bool) -> None:
        """Reads the suite's file leniently, as this comes before its conftest files."""
        self.only = only
        # A key in a .env file may be the one to go live with, so no dummy must hide it.
        self._dummies = Dummies(() if only else set(_in_env_files(root)))
        self.install = self._dummies.install
        self._named: set[str] = set()
        agents: list[dict[str, Any]] = []
        with contextlib.suppress(SuiteError, AttributeError, TypeError):
            raw = read_mapping(file, file.name) if file else {}
            declared = (raw.get("agents") or {}).values()
            agents = [agent for agent in declared if self.is_replayed(agent, aide=False)]
            for name in AIDES:
                if self.is_replayed(aide := raw.get(name) or {}, aide=True):
                    self.supply(aide)
        for agent in agents or [{}]:  # With none, a conftest may yet register one.
            self.supply(agent)

    def supply(self, agent: dict[str, Any]) -> dict[str, str]:
        """Make up what these settings need. Gives the values for the variables that they name."""
        named = dict(self._wanted(agent))
        self._named |= named.keys()
        for name, value in named.items():
            self._dummies.add(name, value)
        # An agent may choose its provider by the key that it finds, so add none to one it names.
        if agent.keys().isdisjoint(("chat", "http")) and _ALL.isdisjoint(named):
            self._supply_usual()
        return named

    def _wanted(self, agent: dict[str, Any]) -> Iterator[tuple[str, str]]:
        chat = agent["chat"] if isinstance(agent.get("chat"), dict) else {}
        required = agent.get("requires_env")
        listed = required if isinstance(required, list) else [required]
        addresses = (str(chat.get("base_url")), str(agent.get("http")))
        for name in (*(n for n in listed if isinstance(n, str)), *needed_variables(agent)):
            if names_a_credential(name) and not _is_password(name):
                yield name, _dummy(name)
            elif self.only and (
                _is_model_address(name) or any(a.startswith(f"${{{name}}}") for a in addresses)
            ):
                yield name, _NOWHERE
        usual = "ANTHROPIC_API_KEY" if chat.get("api") == "anthropic" else "OPENAI_API_KEY"
        if chat and isinstance(name := chat.get("api_key_env") or usual, str):
            yield name, _dummy(name)

    def _supply_usual(self) -> None:
        for keys, others in _PROVIDERS:
            for name in set(keys) - self._named:
                # Where calls may go live, any real key may be the one that they are to use.
                self._dummies.add(name, _dummy(name), (*keys, *others) if self.only else _ALL)

    def dummy_in(self, texts: Iterable[str]) -> str | None:
        """The variable whose dummy key is in one of the texts."""
        text = " ".join(texts)
        made_up = self._dummies.values.items() if DUMMY in text else ()
        return next((name for name, value in made_up if value != _NOWHERE and value in text), None)

    @staticmethod
    def is_replayed(settings: dict[str, Any], *, aide: bool) -> bool:
        watched = str(settings.get("watch")).lower() not in ("none", "false", "no", "off", "0")
        return watched or (aide and not settings.keys().isdisjoint(("chat", "http")))


def _in_env_files(root: Path) -> Iterator[str]:
    """The variables to which the project's ``.env`` files give a value."""
    for folder in (root, *root.parents):
        for file in (folder / ".env", folder / ".env.local"):
            with contextlib.suppress(OSError):
                if file.is_file():
                    yield from _SETTING.findall(file.read_text("utf-8-sig", "replace"))


def _dummy(name: str) -> str:
    """Without the name itself, as the ends of a key are redacted wherever they stand."""
    return DUMMY + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:22]
