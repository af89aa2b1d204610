"""The checks that talk to the repository's WSGI application."""

from pathlib import Path

from repo_checks import pages
from repo_checks.client import Client, Crash
from repo_checks.observer import Observer

DOCUMENTS = ("openapi.yaml", "openapi.yml", "openapi.json")


def run(observer: Observer, scratch: Path) -> None:
    paths = [observer.root / name for name in DOCUMENTS]
    document = next((path for path in paths if path.is_file()), None)
    try:
        observer.check = "contract" if document else "pages"
        client = Client(observer)
        observer.check = "pages"
        pages.check(client, observer)
        if document:
            # Its libraries take longer to import than all the page checks take to run.
            from repo_checks import contract

            observer.check = "contract"
            contract.check(Client(observer), observer, document)
    except Crash as crash:
        observer.found(crash.finding)
