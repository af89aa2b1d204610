"""The suite's real tools, from the configuration and from code, loaded when first needed."""

import copy
import threading
from collections.abc import Iterator

from pytest_agentsuite.errors import InfrastructureError, SuiteError, Unverifiable, require_extra
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.redact import credentials
from pytest_agentsuite.suite.config import Config, McpTools
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.system import user_code
from pytest_agentsuite.tools import Served, from_function
from pytest_agentsuite.tools.broker import Permit


class Toolbox:
    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config
        self._coded = catalog(registry).tools
        self._loaded: dict[str, list[Served] | Unverifiable] = {}
        self._outages: dict[str, InfrastructureError] = {}
        self._lock = threading.Lock()
        self.secrets: list[str] = []
        for name, settings in config.settings.tools.items():
            place, server = config.place("tools", name), settings.mcp
            if name in self._coded:
                raise SuiteError(f'{place}: tool "{name}" is also registered in code; keep one')
            if bool(settings.python) == bool(server) or ":" not in (settings.python or ":"):
                raise SuiteError(f'{place}: tool "{name}" must be module:function, or {{mcp: ...}}')
            try:
                self.secrets += _secrets(server) if server else []
            except ValueError as error:
                raise SuiteError(f'{place}: MCP server "{name}" {error}') from None

    def serving(self, permit: Permit) -> dict[str, Served]:
        """The real tools that a case allows, and does not declare by itself.

        Raises `Unverifiable` if one cannot be loaded, and `InfrastructureError` if not just now.
        """
        tools: dict[str, Served] = {}
        wants_ours = any(pattern not in permit.declared for pattern in permit.allowed)
        for served in self._load(permit) if wants_ours else ():
            name = served.tool.name
            if _wants(permit, name) and tools.setdefault(name, served) is not served:
                raise Unverifiable(f'two tools are called "{name}"; rename one of them')
        return tools

    def _load(self, permit: Permit) -> Iterator[Served]:
        declared = self._config.settings.tools
        for name in (*declared, *self._coded):
            # Only a server can say which tools it has.
            if _wants(permit, name) or (name in declared and declared[name].mcp):
                if name not in self._loaded:
                    self._open_once(name)
                if isinstance(loaded := self._loaded[name], Unverifiable):
                    raise Unverifiable(str(loaded), loaded.detail)
                yield from loaded

    def _open_once(self, name: str) -> None:
        """An outage is not remembered: a pytest fixture may be about to start that server."""
        earlier = self._outages.get(name)
        with self._lock:
            if name in self._loaded:
                return
            # Cases that waited for this try fail with it. Otherwise each would wait for its own.
            if (outage := self._outages.get(name)) and outage is not earlier:
                raise copy.copy(outage)
            try:
                self._loaded[name] = self._open(name)
            except Unverifiable as error:
                self._loaded[name] = error
            except InfrastructureError as error:
                self._outages[name] = error
                raise

    def _open(self, name: str) -> list[Served]:
        if name in self._coded:
            return [from_function(name, self._coded[name])]
        settings = self._config.settings.tools[name]
        if server := settings.mcp:
            require_extra("mcp")
            from pytest_agentsuite.tools.mcp_client import connect

            return connect(name, self._config.root, **dict(server))
        return [from_function(name, user_code.load(settings.python or ""))]


def _wants(permit: Permit, name: str) -> bool:
    return permit.allows(name) and name not in permit.declared


def _secrets(server: McpTools) -> list[str]:
    """Raises `ValueError` with what is wrong about the server's settings."""
    from pytest_agentsuite.system.endpoint import Endpoint, check_headers, check_url

    if bool(server.command) == bool(server.url):
        raise ValueError("needs either a command or a url")
    placeholders.placeholders_in([server.url, server.headers], ())
    placeholders.check_arguments(
        [*(server.command or ()), *server.env.values()], ("python", "rootdir")
    )
    if not server.url:
        if server.headers:
            raise ValueError("has a command, which takes no headers; use env")
        return credentials(server.env)
    if server.env:
        raise ValueError("has a url, which takes no env; use headers")
    try:
        check_url(server.url)
    except ValueError:
        raise ValueError("has a url that is not HTTP; start it with http:// and a host") from None
    return Endpoint(server.url, check_headers(server.headers)).secrets
