"""Finding secrets in text, and taking them out."""

import base64
import binascii
import functools
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[redacted]"

Variables = tuple[tuple[str, str], ...]
"""The name and value of each variable that holds a secret."""

_SHORTEST_CREDENTIAL = 8
_TELLING_END = 12
"""So many characters from either end of a secret are masked even without the rest."""
_CREDENTIAL_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|$)|(^|_)(AUTH|PAT|PASS|PWD)$"
    r"|AUTHORIZATION|COOKIE",
    re.IGNORECASE,
)
# These describe a credential without being one, and PWD is the shell's current folder.
_HARMLESS_NAME = re.compile(
    r"_(FILE|PATH|DIR|URL|URI|NAME|TYPE|ENV|LIMIT|COUNT)$|^PWD$|^MAX_|PUBLIC", re.IGNORECASE
)

# A token starts a word, though in JSON or a URL what precedes it may be an escape.
_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))"
# Each pattern is tried only on text that holds its key, which is many times faster.
_SHAPES = {
    "sk-": _START + r"sk-(?=[\w-]{0,200}[A-Z0-9])[\w-]{20,}",
    "k_live_": _START + r"[sr]k_live_[A-Za-z0-9]{16,}",
    "gh": _START + r"gh[pousr]_[A-Za-z0-9]{30,}",
    "github_pat_": r"github_pat_\w{22,}",
    "agentsuite_mcp_": r"agentsuite_mcp_[0-9a-f]{8,}",
    "glpat-": r"glpat-[\w-]{20,}",
    "hf_": _START + r"hf_[A-Za-z0-9]{30,}",
    "npm_": _START + r"npm_[A-Za-z0-9]{30,}",
    "pypi-AgE": r"pypi-AgE[\w-]{30,}",
    "xox": _START + r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    "AKIA": _START + r"AKIA[A-Z0-9]{16}",
    "ASIA": _START + r"ASIA[A-Z0-9]{16}\b",
    "AIza": _START + r"AIza[\w-]{35}",
    "eyJ": _START + r"eyJ[\w-]{8,2000}\.eyJ[\w-]{8,20000}\.[\w-]{8,}",
    "PRIVATE KEY-----": r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)",
    "@": r"(?<=://)[^\s/:@]{0,100}:[^\s/@]{3,200}(?=@)",
}
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{24,}={0,2}")
_ELLIPSIS = re.compile(r"(\.\.\.|…)")
_learning = threading.RLock()


def names_a_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def credentials(environ: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like credentials."""
    return [
        value.strip()
        for name, value in environ.items()
        if len(value.strip()) >= _SHORTEST_CREDENTIAL and names_a_credential(name)
    ]


class Redactor:
    """Knows the given secrets and the shapes of well-known tokens, plain and encoded."""

    def __init__(
        self, secrets: Iterable[str] = (), variables: Callable[[], Variables] = lambda: ()
    ) -> None:
        """``variables`` is asked at each use, as an agent may load more after this is made."""
        self._given = frozenset(secret for secret in secrets if secret)
        self._variables = variables
        self._learned: Variables | None = None

    def _learn(self) -> None:
        with _learning:
            variables = self._variables()
            self._secrets = secrets = self._given.union(value for _, value in variables if value)
            forms = {form for secret in secrets for form in _forms(secret)}
            self._forms = sorted(forms, key=lambda form: (-len(form), form))
            long = sorted(secret for secret in secrets if len(secret) > _TELLING_END + 3)
            self._ends = [(s[:_TELLING_END], s[-_TELLING_END:], s) for s in long]
            self._shortest = min([6, *map(len, forms)])
            self._learned = variables

    def plus(self, secrets: Iterable[str]) -> "Redactor":
        wanted = self._given.union(secrets)
        return self if wanted == self._given else Redactor(wanted, self._variables)

    def finds(self, value: Any) -> bool:
        """Whether text or data holds a whole secret."""
        return bool(self.data(value, fragments=False) != value)

    def variables_in(self, value: Any) -> list[str]:
        """The names of the variables whose whole value is in the text or data."""
        text = "\0".join(_texts(value))
        found = (n for n, secret in self._variables() if any(f in text for f in _forms(secret)))
        return sorted(set(found))

    def text(self, text: str, *, fragments: bool = True) -> str:
        if self._learned is not self._variables():
            self._learn()
        if len(text) < self._shortest:
            return text
        for form in self._forms:
            if form in text:
                text = text.replace(form, MASK)
        text = _BASE64.sub(_mask_if_encoded_token, _mask_tokens(text))
        if fragments and self._secrets:
            for head, tail, secret in self._ends:
                if head in text or tail in text:
                    text = re.sub(_ends_of(secret), MASK, text)
            if "..." in text or "…" in text:
                text = self._mask_fragments(text)
        return text

    def data(self, value: Any, *, fragments: bool = True) -> Any:
        if isinstance(value, str):
            return self.text(value, fragments=fragments)
        if isinstance(value, dict):
            return {
                self.text(key, fragments=fragments): self.data(item, fragments=fragments)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.data(item, fragments=fragments) for item in value]
        if type(value) is int:
            if self._learned is not self._variables():
                self._learn()
            return MASK if str(value) in self._secrets else value
        return value

    def _mask_fragments(self, text: str) -> str:
        """pytest, pydantic and others shorten a long value to ``head...tail`` before we see it."""
        pieces = _ELLIPSIS.split(text)
        for index in range(0, len(pieces), 2):
            piece = pieces[index]
            for secret in self._secrets:
                sizes = range(min(len(secret), len(piece)), 3, -1)
                if index + 1 < len(pieces):
                    head = next((n for n in sizes if piece.endswith(secret[:n])), 0)
                    piece = piece[:-head] + MASK if head else piece
                if index:
                    tail = next((n for n in sizes if piece.startswith(secret[-n:])), 0)
                    piece = MASK + piece[tail:] if tail else piece
            pieces[index] = piece
        return "".join(pieces)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)


def _ends_of(secret: str) -> str:
    """A pattern for a telling head or tail, the longest first."""
    sizes = range(min(len(secret) - 1, 200), _TELLING_END - 1, -1)
    return "|".join(re.escape(part) for n in sizes for part in (secret[:n], secret[-n:]))


def _forms(secret: str) -> Iterator[str]:
    raw = secret.encode(errors="backslashreplace")
    yield secret
    yield repr(secret)[1:-1]
    for escaped in (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]):
        yield from (escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1])
    for quoted in (quote(raw), quote(raw, safe=""), quote_plus(raw)):
        yield from (quoted, re.sub("%..", lambda match: match[0].lower(), quoted))
    if "\n" in secret:
        yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 12)
    if len(raw) >= 6:
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(raw).decode()
            # Within longer data a secret starts at one of three offsets in a base64 group. Only
            # the characters that its neighbours do not affect are the same every time.
            for offset in range(3):
                encoded = encode(bytes(offset) + raw).decode()
                yield encoded[-(-offset * 4 // 3) : (offset + len(raw)) * 4 // 3]


@functools.cache
def _shape(key: str) -> re.Pattern[str]:
    return re.compile(_SHAPES[key], re.ASCII)


def _mask_tokens(text: str) -> str:
    for key in _SHAPES:
        if key in text:
            text = _shape(key).sub(MASK, text)
    return text


def _mask_if_encoded_token(match: re.Match[str]) -> str:
    run = match[0].rstrip("=")
    for offset in range(4):
        try:
            decoded = base64.b64decode(run[offset:] + "==", b"-_").decode("latin-1")
        except binascii.Error:
            continue
        if _mask_tokens(decoded) != decoded:
            return MASK
    return match[0]
