"""Whether a request may go to a provider's default address, which nobody has configured.

The variable that we set hides the address that a command would have taken from its ``.env``, its
settings or its code. What it then sends was meant for that address, and not for the provider.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import httpx2

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.redact import after_scheme, names_a_credential
from pytest_agentsuite.traffic.proxy.routes import Provider
from pytest_agentsuite.traffic.proxy.server import Incoming
from pytest_agentsuite.traffic.proxy.upstream import end_to_end

_FILES = (".env", ".env.local")
_NO_KEY = re.compile(r"(?i)idempotency|page_?token")
_SETTING = re.compile(r"""(?m)^[ \t]*(?:export\s+)?(\w+)[ \t]*=[ \t]*["']?([^\s"'#]+)""")


def require_meant_for(
    provider: Provider, url: httpx2.URL, request: Incoming, near: Iterable[Path]
) -> None:
    """Raises `Unverifiable` unless the request is plainly for the provider itself."""
    keys = keys_in(url, request.headers)
    if not (keys or request.body):
        return  # It gives nothing away. Claude Code tests its connection so.
    doubts = [
        f"{file} has another address in {name}"
        for file, name, address in _settings(near)
        if name in provider.variables and not f"{address}/".startswith(f"https://{url.host}/")
    ]
    if not keys or not all(re.match(provider.key, key) for key in keys):
        doubts.append("its key does not look like that provider's")
    if doubts:
        raise _not_sent(provider, doubts[0])


def require_given_key(
    provider: Provider, url: httpx2.URL, request: Incoming, env: Mapping[str, str]
) -> None:
    """For a sandbox, from which a key of the right form must not open another provider."""
    given = {text.strip() for text in env.values()}
    if not given.issuperset(keys_in(url, request.headers)):
        raise _not_sent(provider, "its key is in none of the sandboxed command's variables")


def _not_sent(provider: Provider, doubt: str) -> Unverifiable:
    return Unverifiable(
        f"a request was not sent to {provider.home}, as {doubt}; "
        f"put the model's address in {provider.variables[0]}, in the agent's env"
    )


def keys_in(url: httpx2.URL, headers: httpx2.Headers) -> list[str]:
    return [
        after_scheme(value)
        for name, value in [*end_to_end(headers).multi_items(), *url.params.multi_items()]
        if value and names_a_credential(name.replace("-", "_")) and not _NO_KEY.search(name)
    ]


def _settings(near: Iterable[Path]) -> Iterator[tuple[Path, str, str]]:
    """Each file, name and value. Libraries look in these folders, and in all that are above."""
    for folder in dict.fromkeys(folder for path in near for folder in (path, *path.parents)):
        for file in (folder / name for name in _FILES):
            if os.path.isfile(file) and os.access(file, os.R_OK):
                text = file.read_text("utf-8-sig", "replace")
                yield from ((file, name, value) for name, value in _SETTING.findall(text))
