"""Call the WSGI application of ``wsgi.py`` in this process, without a socket."""

import runpy
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from wsgiref.util import setup_testing_defaults

from repo_checks.evidence import Finding, raised
from repo_checks.observer import Observer

ENTRY = "wsgi.py"


class Crash(Exception):
    """The application raised."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def fault(self) -> str | None:
        """What is wrong with this answer whatever the request was."""
        if self.status >= 500:
            return f"answers {self.status}"
        if self.headers.get("content-length", str(len(self.body))) != str(len(self.body)):
            return "sends a Content-Length that is not the length of the body"
        if self.status in (204, 304) and self.body:
            return f"sends a body with status {self.status}"
        return None


class Client:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.root = observer.root
        self.restart()

    def restart(self) -> None:
        """Run ``wsgi.py`` again, which resets an application that keeps its state in memory."""
        try:
            with self.observer.limit("loading the application"):
                self.application = runpy.run_path(str(self.root / ENTRY))["application"]
        except Exception as error:
            raise Crash(raised(error, self.root, "loading the application fails", ENTRY)) from None

    def send(
        self, method: str, url: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> Answer:
        path, _, query = url.partition("?")
        environ: dict[str, Any] = {
            "REQUEST_METHOD": method,
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote(path, "latin-1"),
            "QUERY_STRING": query,
            "CONTENT_LENGTH": str(len(body)),
            "wsgi.input": BytesIO(body),
        }
        for name, value in (headers or {}).items():
            key = name.upper().replace("-", "_")
            environ[key if key == "CONTENT_TYPE" else f"HTTP_{key}"] = value
        setup_testing_defaults(environ)
        answer = Answer(500, {}, b"")
        written = BytesIO()

        def start_response(status: str, pairs: list[tuple[str, str]], _: object = None) -> object:
            answer.status = int(status[:3])
            answer.headers = {name.lower(): value for name, value in pairs}
            return written.write

        try:
            with self.observer.run(f"{method} {path}"):
                chunks = self.application(environ, start_response)
                written.writelines(chunks)
                getattr(chunks, "close", lambda: None)()
        except Exception as error:
            finding = raised(error, self.root, f"{method} {path} fails", ENTRY)
            self.observer.failed(finding.message)
            raise Crash(finding) from None
        answer.body = written.getvalue()
        return answer
