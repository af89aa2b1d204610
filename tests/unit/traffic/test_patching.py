"""Wrapping other libraries' methods, beside other wrappers, and leaving nothing behind."""

import importlib
import sys
import threading
from importlib.machinery import SourceFileLoader
from unittest import mock

import httpx2
import pytest

from pytest_agentsuite.traffic import clients, patching


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "a_client.py").write_text("class Client:\n    def send(self): return 'sent'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(patching, "_wanted", {})
    patching.want(
        patching.Patch("a_client", method, lambda original, _: f"ours {original()}")
        for method in ("Client.send", "Client.renamed", "Renamed.send")
    )
    yield lambda: importlib.import_module("a_client")
    patching.remove()
    sys.modules.pop("a_client", None)


def test_a_library_is_patched_when_it_is_imported_and_not_imported_for_that(load):
    patching.apply()
    assert "a_client" not in sys.modules
    module = load()
    assert module.Client().send() == "ours sent"
    assert type(module.__loader__) is type(module.__spec__.loader) is SourceFileLoader


def test_applying_twice_wraps_once(load):
    client = load().Client()
    patching.apply()
    patching.apply()
    assert client.send() == "ours sent"


def test_a_mock_that_covers_ours_is_wrapped_too(load):
    kind = load().Client
    original = kind.send
    patching.apply()
    with mock.patch.object(kind, "send", return_value="mocked"):
        patching.apply()
        assert kind().send() == "ours mocked"
    assert kind().send() == "ours sent"
    patching.remove()
    assert kind.send is original


def test_between_attempts_a_wrapper_over_ours_is_on_top_again(load):
    kind = load().Client
    patching.apply()
    ours = kind.send
    kind.send = theirs = lambda self: ours(self)
    patching.apply()
    patching.uncover()
    assert kind.send is theirs
    assert kind().send() == "ours sent"


def test_ours_comes_back_after_a_patch_under_it_is_undone(load):
    kind = load().Client
    with mock.patch.object(kind, "send", return_value="mocked"):
        patching.apply()
    patching.apply()
    assert kind().send() == "ours sent"


def test_removing_keeps_a_wrapper_over_ours(load):
    kind = load().Client
    patching.apply()
    ours = kind.send
    kind.send = lambda self: f"theirs {ours(self)}"
    patching.remove()
    assert kind().send() == "theirs sent"


def test_uninstall_leaves_nothing():
    def state():
        return [dict(vars(kind)) for kind in (threading.Thread, httpx2.Client)], sys.meta_path[:]

    before = state()
    clients.install()
    assert state() != before
    clients.uninstall()
    assert state() == before
