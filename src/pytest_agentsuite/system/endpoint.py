"""A server that we post to: its address, its secrets, and how messages name it."""

import base64
import contextlib
import ipaddress
import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator

from pytest_agentsuite import faults
from pytest_agentsuite.errors import InfrastructureError, Outage
from pytest_agentsuite.redact import Redactor, after_scheme, credentials, names_a_credential
from pytest_agentsuite.wording import shorten

_SHORTEST_SECRET = 8
"""Below this a key is a stand-in such as "none", and redacting it everywhere would spoil text."""
_PLACEHOLDER = re.compile(r"\{[\w.]+\}").fullmatch
_PUBLIC_HEADER = re.compile(
    r"(?i)accept.*|content-.*|user-agent|origin|cache-control|connection|prefer|x-requested-with"
    r"|x-(app|client)(-name)?|.*(-version|-beta|-title|referer)"
)


def check_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in text or not text.isprintable():
        raise ValueError("must be a URL, like http://127.0.0.1:8000/run")
    return text


def is_sendable(value: str) -> bool:
    return value.isascii() and value.isprintable()


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f'has "{name}", which is no header name; use letters, digits and "-"')
        if not is_sendable(value.strip()):
            raise ValueError(f"has a line break or a non-ASCII character in {name}; remove it")
    return headers


Url = Annotated[str, AfterValidator(check_url)]
Headers = Annotated[dict[str, str], AfterValidator(check_headers)]


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, str], keys: Iterable[str] = ()) -> None:
        parts = urlsplit(url)
        self.url = url
        self.headers = {name: value.strip() for name, value in headers.items()}
        self.shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        """The address without what may be a credential."""
        self.is_local = is_local(parts.hostname or "")
        private = [
            *keys,
            unquote(parts.password or parts.username or ""),
            *credentials({name.replace("-", "_"): v for name, v in parse_qsl(parts.query)}),
            *(part for name, value in self.headers.items() for part in _private_parts(name, value)),
        ]
        private = [value for value in private if not _PLACEHOLDER(value)]
        self.secrets = [value for value in private if len(value) >= _SHORTEST_SECRET]
        # A server's error message is never graded, so short keys can be redacted from it too.
        self.redactor = Redactor(value for value in private if len(value) > 3)

    def describe(self, status: int, body: str) -> str:
        said = shorten(self.redactor.text(_message(body)), 200)
        return f"HTTP {status} from {self.shown}{said and ': '}{said}"

    def fault(
        self, status: int, headers: Mapping[str, str], body: str, key_hint: str
    ) -> InfrastructureError | None:
        """The error for a failed response, if the service is at fault and not the request."""
        if 300 <= status < 400:
            target = self.redactor.text(headers.get("Location", "").partition("?")[0])
            return Outage(
                f"{self.shown} redirects to {target or 'nowhere'}; "
                "give the final address, as no redirect is followed",
                permanent=True,
            )
        problem, fixed = self.describe(status, body), "{" not in self.shown
        return faults.of_response(status, body, problem, headers, key_hint, fixed_address=fixed)


def is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _private_parts(name: str, value: str) -> list[str]:
    """A server may echo a header whole, or only the token, password or cookie in it."""
    if _PUBLIC_HEADER.fullmatch(name):
        return []
    if name.lower() == "cookie":
        return [value, *(pair.partition("=")[2].strip() for pair in value.split(";"))]
    scheme, _, token = value.partition(" ")
    is_auth = names_a_credential(name.replace("-", "_"))  # Its scheme may be any word.
    parts = [value, token.strip() if is_auth else after_scheme(value)]
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            parts.append(base64.b64decode(token).decode().partition(":")[2])
    return parts


def _message(body: str) -> str:
    """The sentence in an error body, without the request id that makes each one differ."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return body
    found = found[0] if isinstance(found, list) and found else found  # Gemini sends a list.
    for key in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(key) or found
    return found if isinstance(found, str) else body
