import os
import socket
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_process_and_no_server(monkeypatch):
    """Fail a unit test that starts either. It fails afterwards, as our code catches exceptions."""
    started = []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*args, **keywords):
            started.append(f"{owner.__name__}.{name}{args[1:]}")
            return original(*args, **keywords)

        monkeypatch.setattr(owner, name, watched)

    watch(subprocess.Popen, "__init__")
    watch(os, "fork")
    watch(socket.socket, "listen")
    yield
    assert not started, "move this test to tests/integration or tests/e2e"
