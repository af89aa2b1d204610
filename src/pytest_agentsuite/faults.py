"""Deciding whether an error is the agent's or the infrastructure's, for adapters, judge and MCP.

A fault reaches us as an HTTP response, as an exception, or as text that a program printed. Each is
read into a status and some words, which `_kind` looks up in the tables below.
"""

import errno
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.errors import InfrastructureError, Outage, PinnedError, describe

Kind = Literal["temporary", "key", "credit", "address"]

# The first row that fits decides. Words come before statuses, because providers send a wrong key
# or an empty account with 400 or 429, and an error inside a stream with 200.
_BY_WORDS: dict[Kind, str] = {
    "credit": r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance is too low"
    r"|(hit|reached) your (specified )?(API )?usage limit|^Codex: Quota exceeded",
    "key": r"API_KEY_INVALID|API key (not valid|expired)|invalid_api_key|Incorrect API key"
    r"|authentication_(error|failed)|permission_error|ExpiredToken|UnrecognizedClient"
    r"|StatusCode\.(UNAUTHENTICATED|PERMISSION_DENIED)"
    r"|^Codex: .*(Missing environment variable|access token)"
    # No key at all, which the clients notice before they send anything.
    r"|api_key client option must be set|Missing credentials|Could not resolve authentication"
    r"|No API key was provided|Missing key inputs"
    r"|Set the `\w+_API_KEY` environment variable",
    "address": r"model_not_found|DeploymentNotFound|model identifier is invalid",
    "temporary": r"rate_limit|overloaded_error|server_error|\bapi_error|timeout_error"
    r"|has no choices|[Tt]hrottl(ing|ed)(Exception|\))|ProvisionedThroughputExceeded"
    r"|TooManyRequests|ServiceQuotaExceeded|RequestLimitExceeded|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"
    r"|StatusCode\.(UNAVAILABLE|INTERNAL)"
    r"|(?i:(internalServer|serviceUnavailable|modelStreamError|modelTimeout)Exception)"
    r"|^Codex: .*(?i:high demand|at capacity|stream disconnected|rate limit|timed out)"
    r"|\bE(CONNREFUSED|CONNRESET|NOTFOUND|TIMEDOUT|AI_AGAIN)\b|^TypeError: fetch failed"
    r"|^TimeoutError: (The read operation )?timed out|^curl: \((6|7|18|28|35|52|56)\)",
}
_BY_STATUS: dict[Kind, tuple[int, ...]] = {
    "credit": (402,),
    "key": (401, 403, 407),
    # 424 is Bedrock's for a model that broke, 498 Groq's for no capacity, 499 a cancelled request.
    "temporary": (408, 424, 425, 429, 498, 499, *range(500, 600)),
}
_WRONG_ADDRESS = (404, 405, 410)
"""These count only for a configured address. An agent may look up an order that does not exist."""
_WRONG_REQUEST = r"invalid_request|context_length|[vV]alidationException|INVALID_ARGUMENT"
_REMEDIES: dict[Kind, str] = {
    "key": "check the key",
    "credit": "check the account's credit",
    "address": "check the address and what is asked for there",
}

# Exceptions for a connection that failed, timed out or was cut, or for missing credentials.
# They are listed by name, so no client is imported. A name with a dot is for that package only.
_BY_CLASS = {
    *("APIConnectionError", "APITimeoutError", "ClientConnectionError", "ConnectError"),
    *("ConnectTimeout", "ConnectionError", "EndpointConnectionError", "IncompleteRead"),
    *("NetworkError", "NewConnectionError", "ProxyError", "ReadTimeout", "ReadTimeoutError"),
    *("RemoteProtocolError", "SSLError", "gaierror", "ConnectionRefusedError"),
    *("ConnectionResetError", "RemoteDisconnected", "ClientConnectorError"),
    *("aiohttp.ClientPayloadError", "http.BadStatusLine", "urllib.ContentTooShortError"),
    *("aiohttp.HttpProcessingError", "aiohttp.ServerDisconnectedError", "aiohttp.ClientOSError"),
    "aiohttp.SocketTimeoutError",
    *("httpx.DecodingError", "httpx.TimeoutException", "httpx.ReadError"),
    *("requests.ChunkedEncodingError", "requests.ContentDecodingError", "requests.RetryError"),
    *("requests.Timeout", "urllib3.DecodeError", "urllib3.MaxRetryError", "urllib3.ProtocolError"),
    *("botocore.HTTPClientError", "botocore.IncompleteReadError", "botocore.NoCredentialsError"),
    *("botocore.CredentialRetrievalError", "botocore.SSOError", "botocore.TokenRetrievalError"),
    *("google.DefaultCredentialsError", "google.RefreshError", "google.TransportError"),
    *("anthropic.CredentialsError", "pydantic_ai.ModelConnectionError"),
    "pydantic_ai.ModelInvalidResponseError",
}
_SOCKET_READERS = ("aiohttp", "http", "socket", "ssl")
"""A plain `TimeoutError` from these is a read that timed out. From others it is the agent's own."""
_MODEL_CLIENTS = re.compile(
    r"(openai|anthropic|google\.genai|litellm|groq|mistralai|cohere|ollama)\b"
    r"|langchain_(openai|anthropic|google|aws)|pydantic_ai\.(models|providers)"
    r"|agents\.(models|exceptions)"
).match
_CLOUD_CLIENTS = ("botocore", "google", "grpc")

# Where an error's body says what went wrong. Other keys may only repeat the request.
_ERROR_KEYS = {"error", "errors", "detail", "details", "message", "type", "__type", "reason"}
_STATUS_KEYS = {"code", "status", "status_code", "httpstatuscode"}
_STATUS_IN_TEXT = re.compile(
    r"(?:Error code:|HTTP Error|(?:unexpected|last) status:?|status_code:|(?:Client|Server) error '"
    r"|(?:RateLimit|API|Server|Client|InternalServer|Authentication|ClientResponse|HTTP)Error:"
    r"|returned error:) ?([45]\d\d)\b"
)
_NEW_TRACEBACK = re.compile(r"(?m)(?<!exception:\n\n)(?<!occurred:\n\n)^Traceback ")
_PLAIN_BUGS = ("AttributeError", "ImportError", "KeyError", "NameError")
"""Their messages quote a name in the program, which could be ``rate_limit``."""
_RAISED = re.compile(
    r"(?m)^(?: +\| | +\[cause\]: )?"  # In a Python exception group, or as the cause of Node's.
    r"((?:[\w.]*(?:Error|Exception|Timeout|Read|Disconnected)\b|curl: ).*)"
)


class Staged(NamedTuple):
    """The errors that pins have raised in a turn. No fault that follows from them is real."""

    texts: Sequence[str] = ()
    is_latest: bool = False
    """The latest tool call raised one."""

    def explains(self, said: str) -> bool:
        """Whether a report of a fault quotes or directly follows one, and names no other cause."""
        name, status = said.partition(":")[0], status_in(said)
        signs = [found[0] for words in _BY_WORDS.values() for found in re.finditer(words, said)]
        signs += [*re.findall(r"\[Errno -?\d+\]", said), str(status or "")]
        if "." in name and not name.startswith("agents."):  # That SDK wraps a tool's errors.
            signs += [name] * bool(_MODEL_CLIENTS(name) or _is_listed(name, name.split(".")[-1]))
        if not all(sign in "\n".join(self.texts) for sign in signs):
            return False
        lines = (_letters(line)[:60] for text in self.texts for line in text.splitlines())
        return self.is_latest or any(line and line in _letters(said) for line in lines)


def _letters(text: str) -> str:
    """What stays of a text however it is quoted."""
    return re.sub(r"\\u[0-9a-fA-F]{4}|\\[nrt]|[^A-Za-z0-9]", "", text)


def _kind(status: int | None, words: str, *, fixed_address: bool = False) -> Kind | None:
    """The kind of fault, or None if the request itself was wrong."""
    if status == 403 and "flagged" in words:
        return "temporary"  # A gateway's moderation refused this input. The key is good.
    for kind, pattern in _BY_WORDS.items():
        if re.search(pattern, words):
            return kind
    if fixed_address and status in _WRONG_ADDRESS:
        return "address"
    return next((kind for kind, statuses in _BY_STATUS.items() if status in statuses), None)


def of_response(
    status: int | None,
    body: Any,
    problem: str,
    headers: Any = None,
    key_remedy: str = "",
    *,
    fixed_address: bool = True,
) -> InfrastructureError | None:
    """The fault in an answer from a configured address, which all of the agent's cases use.

    ``body`` is text or data, and ``problem`` describes the response. Gives None if only this
    request was wrong.
    """
    inner, words = read_body(body)
    refused = bool(status and status >= 400)
    kind = _kind(status if refused else inner, words, fixed_address=refused and fixed_address)
    if kind is None:
        return None
    if kind == "temporary":
        return InfrastructureError(problem, retry_after=_retry_after(headers))
    remedy = key_remedy if kind == "key" and key_remedy else _REMEDIES[kind]
    return Outage(f"{problem.rstrip('.')}; {remedy}", permanent=True)


def of_text(text: str) -> InfrastructureError | None:
    """The fault in another process's error message, or None if it is the agent's own."""
    name = text.partition(":")[0]
    if name in _PLAIN_BUGS:
        return None
    kind = _kind(status_in(text), text, fixed_address=bool(_MODEL_CLIENTS(name)))
    if kind or _is_listed(name, name.rpartition(".")[2]):
        return InfrastructureError(text)
    return None


def of_stack_trace(printed: str, staged: Staged | None = None) -> InfrastructureError | None:
    """The fault behind a program's crash, read from its last exception and that one's causes."""
    last = _NEW_TRACEBACK.split(printed)[-1]
    raised = [match[1].strip() for match in _RAISED.finditer(last)]
    raised = [line for line in raised if not (staged and staged.explains(line))]
    return next(filter(None, map(of_text, reversed(raised))), None)


def status_in(text: str) -> int | None:
    found = _STATUS_IN_TEXT.search(text)
    return int(found[1]) if found else None


def as_infrastructure(error: BaseException) -> InfrastructureError | None:
    """The fault of the infrastructure that this exception is or was caused by, if any.

    We never turn it into an `Outage`, as the agent's other cases may not need that service.
    """
    for cause in _causes(error):
        if isinstance(cause, InfrastructureError):
            return cause
        if _is_failed_connection(cause):
            return InfrastructureError(describe(cause))
        if fault := _of_refusal(cause):
            return fault
    return None


def _of_refusal(error: BaseException) -> InfrastructureError | None:
    """The fault in an exception that reports a server's answer or a missing key."""
    module = type(error).__module__
    from_model = bool(_MODEL_CLIENTS(_raised_in(error) if module == "builtins" else module))
    from_client = from_model or _package(module) in _CLOUD_CLIENTS
    response = _attribute(error, "response")
    status = _status(error, from_client) or _status(response, False)
    if not (status or from_client):
        return None
    # botocore's response is a mapping, and LangChain raises ValueError(body).
    bodies = [_attribute(error, "body"), response, *error.args[:1]]
    inner, words = read_body([body for body in bodies if isinstance(body, dict | list)])
    if from_client:
        words += f" {describe(error)}"
    elif isinstance(text := _attribute(response, "text"), str):
        words += f" {read_body(text)[1]}"
    in_stream = status == 200 or (not status and type(error).__name__ == "APIError")
    status = status if status and status >= 400 else inner
    broke_off = from_model and in_stream and not status and not re.search(_WRONG_REQUEST, words)
    if not (broke_off or _kind(status, words, fixed_address=from_model)):
        return None
    headers = _attribute(response, "headers") or _attribute(error, "headers")
    problem = f"HTTP {status}: {describe(error)}" if status else describe(error)
    return InfrastructureError(problem, retry_after=_retry_after(headers))


def _is_failed_connection(error: BaseException) -> bool:
    if isinstance(error, BrokenPipeError):  # Far more often a child process than a socket.
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH):
        return True
    if type(error).__name__ == "TimeoutError" and _package(_raised_in(error)) in _SOCKET_READERS:
        return True
    return any(_is_listed(kind.__module__, kind.__name__) for kind in type(error).__mro__)


def _is_listed(module: str, name: str) -> bool:
    return name in _BY_CLASS or f"{_package(module)}.{name}" in _BY_CLASS


def _package(module: str) -> str:
    return module.partition(".")[0].replace("httpx2", "httpx")


def _raised_in(error: BaseException) -> str:
    """The name of the module whose code raised it."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return str(step.tb_frame.f_globals.get("__name__")) if step else ""


def read_body(body: Any) -> tuple[int | None, str]:
    """The status in an error's body, and the words that say what went wrong."""
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return None, body[:2000]
    status, words, pending = None, [], [body]
    for node in pending:
        if len(pending) > 1000:
            break
        if isinstance(node, list):
            pending += node[:20]
        elif isinstance(node, dict):
            pending += (
                value
                for key, value in node.items()
                if str(key).lower() in (*_ERROR_KEYS, *_STATUS_KEYS, "responsemetadata")
            )
        elif isinstance(node, int | str) and re.fullmatch(r"[45]\d\d", str(node)):
            status = status or int(node)
        elif isinstance(node, str):
            words.append(node[:2000])
    return status, " ".join(words)


def _retry_after(headers: Any) -> float | None:
    """The seconds that a response's ``Retry-After`` asks for, as a number or as a date."""
    from email.utils import parsedate_to_datetime

    value = headers.get("Retry-After") if hasattr(headers, "get") else None
    if not isinstance(value, str):
        return None
    try:
        return max(0.0, float(value))
    except ValueError:
        pass
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        cause = pending.pop()
        if id(cause) not in seen and not _is_staged(cause):
            seen.add(id(cause))
            yield cause
            members = _attribute(cause, "exceptions")
            linked = (cause.__cause__ or cause.__context__, _attribute(cause, "reason"))
            for other in (*linked, *(members if isinstance(members, tuple) else ())):
                if isinstance(other, BaseException):
                    pending.append(other)


def _is_staged(error: BaseException) -> bool:
    """Whether it is a pin's error, or was made of one. A handler may also meet a real fault."""
    chain: list[BaseException] = []
    while not isinstance(error, PinnedError):
        chain.append(error)
        if (earlier := error.__cause__ or error.__context__) is None or earlier in chain:
            return False
        error = earlier
    staged = Staged([str(error)], is_latest=True)
    return all(
        staged.explains(f"{type(e).__module__}.{describe(e)}".removeprefix("builtins."))
        and all(_attribute(e, name) is None for name in ("response", "request_info", "url"))
        for e in chain
        if not e.__cause__
    )


def _status(holder: Any, from_client: bool) -> int | None:
    """The HTTP status. Google's clients keep it in ``code``, which elsewhere is rarely one."""
    for name in ("status_code", "status", "code")[: 3 if from_client else 2]:
        if isinstance(status := _attribute(holder, name), int):
            return int(status)
    return None


def _attribute(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except Exception:  # Some clients' exceptions have properties that raise when unset.
        return None
