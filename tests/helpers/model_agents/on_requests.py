"""The loop with no SDK, on requests."""

import os
from functools import partial

import requests

from . import address
from .by_hand import HEADERS, loop

SESSION = requests.Session()


def post(name, request):
    url, verify = f"{address(name)}/v1/chat/completions", os.environ["AUTHORITY"]
    reply = SESSION.post(
        url, json=request, headers=HEADERS, stream=request["stream"], verify=verify
    )
    return reply.status_code, list(reply.iter_lines())


AGENTS = {
    name: partial(loop, partial(post, name), stream="stream" in name)
    for name in ("requests", "requests-tls-stream")
}
