"""Points the agent at the scripted model, so that it needs no key. Your suite can omit this."""

import os

import pytest
import scripted_model


@pytest.fixture(scope="session", autouse=True)
def model(pytestconfig):
    if pytestconfig.getoption("--agentsuite-replay") == "only":
        yield  # No model is started and no key is set: the baseline has every reply.
        return
    with scripted_model.serving() as url:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none", no_proxy="127.0.0.1")
        yield
