"""An attempt's allowed tools, served over MCP to an agent in another process."""

import contextlib
import contextvars
import json
import secrets
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_agentsuite import errors
from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.system import deadline

if TYPE_CHECKING:
    from pytest_agentsuite.tools.mcp_server import ToolServer

SERVER_NAME = "agentsuite"
_TOKEN_PREFIX = "agentsuite_mcp_"
"""Redaction knows a token by this, as it is drawn long after the list of secrets is made."""

_lock = threading.Lock()
_servers: list["ToolServer"] = []


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    token: str
    config: str
    """The path of a file for Claude Code's ``--mcp-config``."""

    @property
    def placeholders(self) -> dict[str, str]:
        return {"mcp_url": self.url, "mcp_token": self.token, "mcp_config": self.config}

    @property
    def environment(self) -> dict[str, str]:
        return {"AGENTSUITE_MCP_URL": self.url, "AGENTSUITE_MCP_TOKEN": self.token}


def prepare() -> "ToolServer":
    """Start this process's server. For an adapter's ``start``, so that no attempt pays for it."""
    with _lock:
        if not _servers:
            errors.require_extra("mcp")
            from pytest_agentsuite.tools.mcp_server import ToolServer

            _servers.append(ToolServer(SERVER_NAME))
        return _servers[0]


@contextlib.contextmanager
def serve(task: Task) -> Iterator[Endpoint]:
    """On leaving, or at the deadline, the token is void and tools still running are stopped."""
    server, token = prepare(), _TOKEN_PREFIX + secrets.token_hex(24)
    attempt = deadline.current()
    scope = deadline.Scope(attempt.remaining)
    entry = {"type": "http", "url": server.url, "headers": {"Authorization": f"Bearer {token}"}}
    with tempfile.NamedTemporaryFile("w", prefix="agentsuite-mcp-", suffix=".json") as config:
        json.dump({"mcpServers": {SERVER_NAME: entry}}, config)
        config.flush()

        def end() -> None:
            server.revoke(token)
            scope.stop()
            config.close()  # Now, as a thread that is stuck past its deadline may never unwind.

        server.grant(token, context_of(task).broker, scope.run(contextvars.copy_context))
        try:
            with attempt.on_stop(end):
                yield Endpoint(server.url, token, config.name)
        finally:
            end()
