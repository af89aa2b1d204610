"""Opening the HTML report in headless Chromium, from a file or from a server with a policy."""

import importlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import needs
import pytest

needs.library("playwright")
sync_api = importlib.import_module("playwright.sync_api")
expect = sync_api.expect

PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium", "chromium-browser", "google-chrome", "chrome")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


def _serve(text, headers):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for name, value in {"Content-Type": "text/html", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and fails the test if it logs anything or asks for anything but itself.

    With ``headers``, a server sends it, and the browser may log what they forbid.
    """
    path, contexts, servers, trouble = tmp_path / "report.html", [], [], []

    def visit(text, link="", headers=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        if headers is None:
            path.write_text(text, encoding="utf-8")
            url = path.as_uri()
            page.on("console", lambda message: trouble.append(message.text))
        else:
            servers.append(_serve(text, headers))
            url = f"http://127.0.0.1:{servers[-1].server_port}/report.html"
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda r: r.url.startswith(url) or trouble.append(r.url))
        page.goto(url + link)
        return page

    visit.trouble = trouble
    yield visit
    for context in contexts:
        context.close()
    for server in servers:
        server.shutdown()
        server.server_close()
    assert trouble == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def opened(page):
    return expect(page.locator("#detail h3"))


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
