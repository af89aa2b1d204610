"""Finding secrets in text, and taking them out."""

import base64
import binascii
import contextlib
import functools
import itertools
import json
import operator
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "[redacted]"
DUMMY = "dummy0key0"
"""How the keys begin that a replay makes up. They are masked as the real ones were."""

Variables = tuple[tuple[str, str], ...]
"""The name and value of each variable that holds a secret."""

_SHORTEST_CREDENTIAL = 8
_TELLING_END = 12
"""This many characters from either end of a secret are masked even without the rest."""
_CREDENTIAL_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|$)|(^|_)(AUTH|PAT|PASS|PWD)$"
    r"|AUTHORIZATION|COOKIE",
    re.IGNORECASE,
)
# These describe a credential without being one, and PWD is the shell's current folder.
_HARMLESS_NAME = re.compile(
    r"_(FILE|PATH|DIR|URL|URI|NAME|TYPE|ENV|LIMIT|COUNT)$|^PWD$|^MAX_|PUBLIC", re.IGNORECASE
)
# These are not secret as a whole, but may have a password in them.
_ADDRESS_NAME = re.compile(r"(?i)(^|_)(URLS?|URIS?|DSN|PROXY)(_|$)|CONN(ECTION)?_?STR")
_AFTER_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|(?:api-?)?key|bot|oauth) +(\S+)")
_ORDINARY_WORD = re.compile(r"[A-Z]?[a-z_-]{0,15}")
# What documents and logs show in place of a password.
_STAND_IN = (
    r"(?:\$?\{[^\s@:]{0,100}\}|\$[A-Z_]+|<[\w-]+>|\[[\w-]+\]|%\(\w+\)s|[*xX.•]+"
    r"|(?i:(?:your[_-]?)?password))"
)

# A token starts a word, though in JSON or a URL what precedes it may be an escape.
_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))"
# Each pattern is tried only on text that holds its key, which is many times faster.
_SHAPES = {
    # Unlike the title in a page's address, a key has a long part that is no word or number.
    "sk-": _START
    + r"sk-(?=[\w-]{0,200}[A-Z0-9])"
    + r"(?=(?:[\w-]{0,200}-)?(?![A-Z]?[a-z]{1,18}\b|\d{1,12}\b)\w{8})[\w-]{20,}",
    "k_live_": _START + r"[sr]k_live_[A-Za-z0-9]{16,}",
    "gh": _START + r"gh[pousr]_[A-Za-z0-9]{30,}",
    "github_pat_": r"github_pat_\w{22,}",
    "agentsuite_mcp_": r"agentsuite_mcp_[0-9a-f]{8,}",
    DUMMY: DUMMY + "[0-9a-f]{22}",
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
    # A host or a port that is followed by punctuation is the end of a URL within other text.
    "@": r"""(?<=://)[^\s/:@"',;|()\[\]]{0,100}:(?!\d+[',;|)\]])"""
    + rf"""(?!{_STAND_IN}@)[^\s/@"]{{3,200}}(?=@)""",
}
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{24,}={0,2}")
_ELLIPSIS = re.compile(r"(\.\.\.|…)")
_learning = threading.RLock()


def names_a_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def may_hold_a_credential(name: str) -> bool:
    return names_a_credential(name) or bool(_ADDRESS_NAME.search(name))


def credentials(environ: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like credentials, and the secrets within them."""
    found = []
    for name, value in environ.items():
        if may_hold_a_credential(name):
            found += [value.strip()] * names_a_credential(name)
            found += [
                part
                for part in _parts(name, value.strip())
                if not (_ORDINARY_WORD.fullmatch(part) or re.fullmatch(_STAND_IN, part))
            ]
    return [secret for secret in dict.fromkeys(found) if len(secret) >= _SHORTEST_CREDENTIAL]


def after_scheme(value: str) -> str:
    """The token in a value such as ``Bearer TOKEN``, or else the whole value."""
    return match[1] if (match := _AFTER_SCHEME.fullmatch(value)) else value


def _parts(name: str, value: str) -> Iterator[str]:
    """What a program may take out of a variable's value and use alone."""
    for user, password in re.findall(r"://([^\s/:@]*):(?!\d+[/,])(\S+?)@(?![^\s/,]*@)", value):
        yield from (password, unquote(password)) if password != user else ()
    fields = re.findall(r"\b([\w-]+)=([^\s,;&]+)", value)
    for key, quoted in re.findall(r'"([\w-]+)"\s*:\s*("(?:[^"\\]|\\.)*")', value):
        with contextlib.suppress(ValueError):
            fields.append((key, json.loads(quoted)))
    for key, field in fields:
        if names_a_credential(f"_{key}".replace("-", "_")) or "COOKIE" in name.upper():
            yield after_scheme(field)
    if names_a_credential(name) and not value.startswith("{"):
        items = (item.strip("[]\"' ") for item in re.split("[,;]", value))
        yield from (after_scheme(item) for item in items if not re.search("=[^=]|://", item))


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
        text = (_mask_known_shapes if 100 < len(text) < 50_000 else _mask_shapes)(text)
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

    def continued(self, before: str, text: str) -> int:
        """How many characters at the start of ``text`` go on with a secret begun in ``before``."""
        if self._learned is not self._variables():
            self._learn()
        most = 0
        for secret in self._secrets:
            earlier, head = before[-len(secret) :], secret[:6]
            joined = earlier + text[: len(secret)]
            start = joined.find(head)
            while 0 <= start < len(earlier):
                same = sum(itertools.takewhile(bool, map(operator.eq, secret, joined[start:])))
                most = max(most, start + same - len(earlier))
                start = joined.find(head, start + 1)
        return most

    def _mask_fragments(self, text: str) -> str:
        """pytest, pydantic and others shorten a long value to ``head...tail`` before we see it."""
        pieces, places = _ELLIPSIS.split(text), _places(self._secrets)
        for index in range(0, len(pieces), 2):
            piece = pieces[index]
            if index + 1 < len(pieces):
                heads = (secret[: at + 4] for secret, at in places.get(piece[-4:], ()))
                if size := max(map(len, filter(piece.endswith, heads)), default=0):
                    piece = piece[:-size] + MASK
            if index:
                tails = (secret[at:] for secret, at in places.get(piece[:4], ()))
                if size := max(map(len, filter(piece.startswith, tails)), default=0):
                    piece = MASK + piece[size:]
            pieces[index] = piece
        return "".join(pieces)


@functools.lru_cache(maxsize=8)
def _places(secrets: frozenset[str]) -> dict[str, list[tuple[str, int]]]:
    """For any four characters, the secrets that have them, and where."""
    places = defaultdict(list)
    for secret in secrets:
        for at in range(len(secret) - 3):
            places[secret[at : at + 4]].append((secret, at))
    return places


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)


def _ends_of(secret: str) -> str:
    """A pattern for a long enough start or end of the secret, the longest first."""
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


def _mask_shapes(text: str) -> str:
    return _BASE64.sub(_mask_if_encoded_token, _mask_tokens(text))


_mask_known_shapes = functools.lru_cache(128)(_mask_shapes)
"""For prompts and tool descriptions, which come again with every case."""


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
