"""Where a command's model calls were meant to go, and the variables that bring them to us."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.system.endpoint import check_url

ANY = "any"
"""The route of ``{model_url}``, on which each request shows which provider it is for."""


class Provider(NamedTuple):
    variables: tuple[str, ...]
    """The one that its own SDK reads, and then those of LiteLLM and LangChain."""
    home: str | None = None
    """Without one, its variables are only set if one of them already was."""
    version: str = ""
    """The start of the path that some of its clients add, and others expect in the address."""
    key: str = ""
    """A pattern for how the keys begin that are valid at its home."""


_OPENAI = Provider(
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.openai.com/v1",
    key=r"sk-(proj-|svcacct-|admin-|.*T3BlbkFJ)",  # Many gateways' keys begin with "sk-" too.
)
_AZURE = Provider(("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"))
_ANTHROPIC = Provider(
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    "https://api.anthropic.com",
    "/v1",
    key="sk-ant-",
)
_GEMINI = Provider(
    ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
    "https://generativelanguage.googleapis.com",
    "/v1beta",
    key=r"AIza|AQ\.|ya29\.",
)
_VERTEX = Provider(("GOOGLE_VERTEX_BASE_URL",))
_FOUNDRY = Provider(("ANTHROPIC_FOUNDRY_BASE_URL",))
_PROVIDERS = (_OPENAI, _AZURE, _ANTHROPIC, _GEMINI, _VERTEX, _FOUNDRY)

_DETOURS: dict[str, Provider | None] = {
    "CLAUDE_CODE_USE_BEDROCK": None,
    "CLAUDE_CODE_USE_VERTEX": None,
    "CLAUDE_CODE_USE_MANTLE": None,
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": None,
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": None,
    "ANTHROPIC_UNIX_SOCKET": None,
    "CLAUDE_CODE_USE_FOUNDRY": _FOUNDRY,
    "GOOGLE_GENAI_USE_VERTEXAI": _VERTEX,
    "GOOGLE_GENAI_USE_ENTERPRISE": _VERTEX,
    "OPENAI_WEBSOCKET_BASE_URL": None,
}
"""Variables that send calls past us, each with the provider whose address would bring them back."""
_OFF = ("", "0", "false", "no", "off")
_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta)\d*)?(?=/|$)")


class Route(NamedTuple):
    provider: Provider
    address: str
    exact: bool
    """Whether the variable held this address, so that its clients add the right path to it."""
    assumed: bool
    """Whether no variable held an address, so that this is only the provider's default."""

    @property
    def shown(self) -> str:
        """What follows our own address in the variable. Clients look at how an address ends."""
        parts = urlsplit(self.address)
        return parts.path + (parts.query and f"?{parts.query}") if self.exact else ""

    def path_for(self, asked: str) -> str | None:
        """The path at the provider, unless it would lie outside the address."""
        base = urlsplit(self.address).path.rstrip("/")
        if not self.exact:
            version = _VERSION.match(asked)
            if _VERSION.search(base):
                asked = asked[version.end() if version else 0 :]
            elif not version and not asked.startswith(("/api/", "/upload/", "/download/")):
                asked = self.provider.version + asked
            asked = base + asked
        return asked if self.covers(asked) else None

    def covers(self, path: str) -> bool:
        # Servers differ in what they decode and what they split at, so take the widest reading.
        climbs = any(part in (".", "..") for part in re.split(r"[/\\;]", unquote(unquote(path))))
        return not climbs and f"{path}/".startswith(urlsplit(self.address).path.rstrip("/") + "/")


def routes_in(env: Mapping[str, str]) -> dict[str, Route]:
    """A route for each variable that we set. ``env`` is what the command would have had."""
    routes = {}
    for provider in _PROVIDERS:
        held = {name: _address(name, env) for name in provider.variables if env.get(name)}
        if address := next(iter(held.values()), provider.home):
            for name in provider.variables:
                own = held.get(name, address)
                # Vercel's SDK adds the version to the provider's own address, but not to ours.
                exact = name in held and own.rstrip("/") != provider.home
                routes[name] = Route(provider, own, exact, assumed=not held)
    for name, cure in _DETOURS.items():
        if env.get(name, "").strip().lower() not in _OFF and not _has(routes, cure):
            first = f"set {cure.variables[0]} to the provider's address, " if cure else ""
            raise Unverifiable(
                f"{name} is set, which sends model calls where watch cannot see them; {first}"
                f'put {name}: "" in the agent\'s env, or turn watch off'
            )
    return routes


def variables(routes: Mapping[str, Route], env: Mapping[str, str], ours: str) -> dict[str, str]:
    """What to set for a command whose attempt has the address ``ours``."""
    changes = {name: f"{ours}/{name}{route.shown}" for name, route in routes.items()}
    if _has(routes, _AZURE) and not env.get("OPENAI_API_BASE"):
        # Some of Azure's clients prefer these to their own variable, or refuse to have both.
        del changes["OPENAI_API_BASE"]
        if not (env.get("OPENAI_API_KEY") or env.get("OPENAI_BASE_URL")):
            del changes["OPENAI_BASE_URL"]
    for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
        listed = env.get(name) or env.get(other) or ""
        changes[name] = listed if listed == "*" else f"{listed},127.0.0.1".lstrip(",")
    return changes


def guess(routes: Mapping[str, Route], path: str, headers: Mapping[str, str]) -> Route:
    """The route for a request to ``{model_url}``."""
    if "anthropic-version" in headers or re.match(r"(/v1)?/messages\b", path):
        provider = _ANTHROPIC
    elif "x-goog-api-key" in headers or re.search(r"(?i):(stream)?generateContent$", path):
        provider = _GEMINI
    elif _has(routes, _AZURE) and ("api-key" in headers or path.startswith("/openai/")):
        provider = _AZURE
    else:
        provider = _OPENAI
    return routes[provider.variables[0]]._replace(exact=False)


def _has(routes: Mapping[str, Route], provider: Provider | None) -> bool:
    return provider is not None and provider.variables[0] in routes


def _address(name: str, env: Mapping[str, str]) -> str:
    try:
        return check_url(env[name].strip())
    except ValueError:
        raise Unverifiable(
            f"{name} is not a URL, so model calls cannot be passed on to it; "
            "correct it, as in https://models.example/v1, or unset it"
        ) from None
