"""What a command in a sandbox may send, for which the proxy is the only way out.

A provider's address also serves files, batches, stored replies and more, and a gateway's may serve
anything. So beside model calls, only what a coding CLI needs around them is passed on.
"""

import re

from pytest_agentsuite.traffic.proxy.server import Incoming

COUNTS_TOKENS = re.compile(r"(?i)(count[-_]?tokens(:rawPredict)?|/input_tokens)/*$").search
_COMPACTS = re.compile(r"/responses/compact/*$").search
"""Codex has a long conversation shortened so."""
_LISTS_MODELS = re.compile(r"(/openai)?(/v\d\w*)?/models(/[^/]+)?/?").fullmatch
_PLAIN = re.compile(r"[\w./:@+-]*", re.ASCII).fullmatch
"""With other characters, a server may take the path to end earlier than we do."""


def allows(request: Incoming, path: str, *, is_call: bool) -> bool:
    """``path`` is decoded, and is what follows the provider's address."""
    if not _PLAIN(path) or any("method-override" in name for name in request.headers):
        return False
    if request.method == "POST":
        return is_call or bool(COUNTS_TOKENS(path) or _COMPACTS(path))
    return request.method == "GET" and bool(_LISTS_MODELS(path))
