"""One attempt's connections to providers, made with the command's own proxy and TLS settings."""

import base64
import functools
import ipaddress
import os
import ssl
from collections.abc import Mapping, Sequence

import httpx2

from pytest_agentsuite import limits
from pytest_agentsuite.errors import InfrastructureError, Unverifiable
from pytest_agentsuite.system.endpoint import Endpoint, is_local
from pytest_agentsuite.traffic import owner
from pytest_agentsuite.traffic.exchange import Response

MOST_BYTES = 4 * limits.OUTPUT_BYTES
_CONNECT_SECONDS = 10.0
_AUTHORITIES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)
_IDENTITY = (
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
)
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
    | {"proxy-authorization", "proxy-authenticate", "proxy-connection", "host", "content-length"}
)


class Upstream:
    def __init__(self, env: Mapping[str, str], folder: str, seconds: float | None) -> None:
        """``folder`` is where the command runs, and ``seconds`` is the time that it has."""
        self._env, self._folder = env, folder
        # A host that never accepts must show as dead before the agent is blamed for being slow.
        self._connect = min(_CONNECT_SECONDS, (seconds or _CONNECT_SECONDS * 2) / 2)
        self._transports: dict[tuple[str, str | None], httpx2.AsyncHTTPTransport] = {}

    async def send(
        self, method: str, url: httpx2.URL, headers: httpx2.Headers, body: bytes
    ) -> Response:
        """Make one request. A bare transport keeps no cookie, and follows no redirect."""
        headers = end_to_end(headers)
        headers["accept-encoding"] = "gzip"
        if url.userinfo:
            pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            headers["authorization"] = f"Basic {pair}"
        timeout = {"timeout": {"connect": self._connect}}
        request = httpx2.Request(method, url, headers=headers, content=body, extensions=timeout)
        try:
            with owner.unwatched():
                return await _whole(await self._transport(url).handle_async_request(request))
        except (httpx2.RequestError, ssl.SSLError) as error:
            endpoint = Endpoint(str(url), headers)
            reason = endpoint.redactor.text(str(error) or type(error).__name__).rstrip(".")
            if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                problem = f"the connection to {endpoint.shown} broke: {reason}"
            elif "CERTIFICATE_VERIFY_FAILED" in reason:
                problem = (
                    f"cannot connect to {endpoint.shown}: {reason}; "
                    "name its authority's certificate in SSL_CERT_FILE, in the agent's env"
                )
            else:
                problem = (
                    f"cannot connect to {endpoint.shown}: {reason}; "
                    "check the address, and that the server is running"
                )
            raise InfrastructureError(problem) from None

    async def close(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    def _transport(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        proxy = proxy_for(url, self._env)
        if (key := (url.scheme, proxy)) not in self._transports:
            try:
                via = httpx2.Proxy(proxy) if proxy else None
                if via and via.url.scheme == "https":
                    via.ssl_context = self._trust()
                self._transports[key] = httpx2.AsyncHTTPTransport(
                    verify=self._trust() if url.scheme == "https" else _trusting_nobody(),
                    proxy=via,
                    limits=httpx2.Limits(max_connections=None),
                )
            except (ValueError, ImportError, httpx2.InvalidURL):
                raise Unverifiable(
                    f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY cannot be used; correct "
                    'its address, or for SOCKS run: pip install "httpx2[socks]"'
                ) from None
        return self._transports[key]

    def _trust(self) -> ssl.SSLContext:
        def path(name: str) -> str:
            return os.path.join(self._folder, self._env[name]) if self._env.get(name) else ""

        paths = tuple((name, path(name)) for name in _AUTHORITIES if path(name))
        certificate, key, phrase = _IDENTITY
        return _context(paths, path(certificate), path(key), self._env.get(phrase, ""))


@functools.lru_cache(maxsize=8)
def _context(
    authorities: Sequence[tuple[str, str]], certificate: str, key: str, phrase: str
) -> ssl.SSLContext:
    """We cannot know which variable the command's runtime reads, so each adds to the system's."""
    context = httpx2.create_ssl_context(trust_env=False)
    try:
        for name, path in authorities:
            for part in path.split(os.pathsep) if name == "SSL_CERT_DIR" else [path]:
                if os.path.isdir(part):
                    context.load_verify_locations(capath=part)
                elif os.path.exists(part):  # A stale variable may be for another runtime.
                    context.load_verify_locations(part)
        if certificate:
            name = _IDENTITY[0]
            context.load_cert_chain(certificate, key or None, phrase)
    except OSError as error:
        raise Unverifiable(
            f"cannot load the certificates in {name}: {error}; give it a PEM file, or unset it"
        ) from None
    return context


@functools.cache
def _trusting_nobody() -> ssl.SSLContext:
    """For plain HTTP, as loading the system's certificates is slow."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def proxy_for(url: httpx2.URL, env: Mapping[str, str]) -> str | None:
    """The proxy that these variables name for an address. The libraries read only our own."""

    def setting(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    proxy = setting(f"{url.scheme}_proxy") or setting("all_proxy")
    exempt = setting("no_proxy").lower().replace(",", " ").split()
    if not proxy or is_local(url.host) or any(_names(entry, url) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _names(entry: str, url: httpx2.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), False)
    except ValueError:
        port = url.port or (443 if url.scheme == "https" else 80)
        domain = entry.removesuffix(f":{port}").lstrip("*.")
        return entry == "*" or f".{url.host}".endswith(f".{domain}")


def end_to_end(headers: httpx2.Headers) -> httpx2.Headers:
    """Without those that are about one connection."""
    own = _OF_ONE_HOP | {name.lower() for name in headers.get_list("connection", True)}
    return httpx2.Headers([pair for pair in headers.raw if pair[0].decode().lower() not in own])


async def _whole(response: httpx2.Response) -> Response:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MOST_BYTES:
                raise Unverifiable(
                    f"a response to the agent is larger than {MOST_BYTES // limits.MB} MB, which "
                    "is too much to watch; ask for less, or turn watch off"
                )
    finally:
        await response.aclose()
    headers = end_to_end(response.headers)
    headers.pop("content-encoding", None)
    return Response(response.status_code, headers, bytes(body))
