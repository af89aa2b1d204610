"""Crawl the application from ``/``: follow its own links, send its forms, and check each page."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urldefrag, urlencode, urljoin, urlsplit

from repo_checks.client import ENTRY, Answer, Client, Crash
from repo_checks.evidence import Finding
from repo_checks.markup import Page
from repo_checks.observer import Observer

MAX_REQUESTS = 150
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class Visit(NamedTuple):
    method: str
    url: str
    body: str = ""


def _onward(visit: Visit, answer: Answer, page: Page) -> Iterator[Visit]:
    redirect = [answer.headers["location"]] if "location" in answer.headers else []
    for link in redirect + page.links():
        yield Visit("GET", urldefrag(urljoin(visit.url, link)).url)
    for form in page.all("form"):
        action = urldefrag(urljoin(visit.url, form.attrs.get("action", ""))).url
        data = urlencode(page.fields(form))
        if form.attrs.get("method", "").lower() == "post":
            yield Visit("POST", action, data)
        else:
            yield Visit("GET", f"{action.partition('?')[0]}?{data}")


def check(client: Client, observer: Observer) -> None:
    start = Visit("GET", "/")
    queue, seen = deque([start]), {start}
    while queue:
        visit = queue.popleft()
        try:
            answer = client.send(visit.method, visit.url, visit.body.encode(), FORM)
        except Crash as crash:
            observer.found(crash.finding, same=crash.finding[:2])
            continue
        is_html = answer.media_type == "text/html" and bool(answer.body) and answer.status != 404
        if is_html:
            observer.applies()
        page = Page(answer.body.decode(errors="replace") if is_html else "")
        faults = page.faults() if is_html and answer.status // 100 != 3 else []
        if fault := answer.fault():
            faults.append(fault)
        if answer.status in (404, 405) and visit != start:
            faults.append(f"is linked to but answers {answer.status}")
        for fault in faults:
            message = f"{visit.method} {urlsplit(visit.url).path}: {fault}"
            observer.failed(message)
            # A fault in a shared template is on every page, and is reported for the first.
            observer.found(Finding(ENTRY, 1, message, 0), same=fault)
        for onward in _onward(visit, answer, page):
            address = urlsplit(onward.url)
            ours = not address.scheme and not address.netloc
            if ours and onward not in seen and len(seen) < MAX_REQUESTS:
                seen.add(onward)
                queue.append(onward)
