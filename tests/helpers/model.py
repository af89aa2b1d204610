"""A scripted model on loopback, which speaks four APIs. It shares no code with the product."""

import gzip
import ipaddress
import json
import ssl
import sys
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from model_apis import Refused
from model_apis.chat_completions import ChatCompletions
from model_apis.gemini import Gemini
from model_apis.messages import Messages
from model_apis.responses import Responses


class Model(ThreadingHTTPServer):
    """``script`` takes a `Conversation`, and gives an answer, a list of (tool, args) or a status.

    An agent's address is ``url/NAME``, by which the model tells who is asking.
    """

    request_queue_size = 256

    def __init__(self, script, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.tls = script, tls
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.heard = []
        """The conversation in each request that was not refused."""
        self.refused = []
        """Each (agent, reason)."""
        self.apis = [ChatCompletions(), Responses(), Messages(), Gemini()]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, address):
        if not self.tls:
            return super().finish_request(request, address)
        with self.tls.wrap_socket(request, server_side=True) as secure:
            return super().finish_request(secure, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # Clients may hang up when they like.
            super().handle_error(request, address)

    def respond(self, path, headers, request):
        """The status, and a body or a list of a stream's events."""
        agent, route = path.split("/")[1], path.partition("?")[0]
        api = next((api for api in self.apis if route.endswith(api.PATHS)), None)
        if api is None:
            return 404, {"error": {"message": f"nothing is at {route}"}}
        if not any("dummy" in headers.get(name, "") for name in api.KEY_HEADERS):
            self.refused.append((agent, "no key"))
            return 401, api.error(401, "no key")
        try:
            conversation = api.read(request)
        except (Refused, LookupError, TypeError, ValueError) as error:
            self.refused.append((agent, repr(error)))
            return 400, api.error(400, repr(error))
        conversation.agent = agent
        self.heard.append(conversation)
        step = self.script(conversation)
        if isinstance(step, int):
            return step, api.error(step, "try again later")
        body = api.reply(request, *((step, []) if isinstance(step, str) else ("", step)))
        streamed = request.get("stream") or route.endswith(":streamGenerateContent")
        return 200, list(api.events(request, body)) if streamed else body


class _Handler(BaseHTTPRequestHandler):
    # Like the providers, it keeps connections open, compresses bodies and sends streams in chunks.
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = self.server.respond(self.path, self.headers, request)
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After-Ms", "1")
        if isinstance(body, list):
            self._stream(body)
        else:
            self._send(json.dumps(body).encode())

    def _send(self, body):
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, events):
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in [*map(str.encode, events), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *args):
        pass


def private_authority(file):
    """Write a new authority's certificate. Gives a server's context for 127.0.0.1, signed by it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    root, leaf = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem, now = serialization.Encoding.PEM, datetime.now(timezone.utc)

    def signed(name, key, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (file.stem, name))
        valid = now - timedelta(days=1), now + timedelta(days=1)
        made = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *valid
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(root.public_key()),
            *extensions,
        ):
            made = made.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return made.sign(root, hashes.SHA256()).public_bytes(pem)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    file.write_bytes(signed(file.stem, root, x509.BasicConstraints(True, 0), signs_certificates))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    key = leaf.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    server = file.with_suffix(".server")
    server.write_bytes(signed("model", leaf, address) + key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server)
    return context
