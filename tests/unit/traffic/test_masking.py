"""What is kept out of a taped request."""

from model_requests import RESPONSES
from model_tapes import Session


def test_a_hosted_tools_login_is_neither_taped_nor_compared():
    def asked(token, url="https://tools.example", about="A key."):
        server = {"type": "mcp", "server_label": "shop", "server_url": url, "authorization": token}
        own = {"type": "function", "name": "f", "parameters": {"properties": {"api_key": about}}}
        return {"model": "m", "input": "a", "tools": [server | {"headers": {"X": token}}, own]}

    def missed(request):
        (replay := Session(recorded)).ask(request, path=RESPONSES)
        return replay.taping.miss

    (recorded := Session()).ask(asked("tulip"), {"output": []}, path=RESPONSES)
    assert recorded.sent == [asked("tulip")]
    assert "tulip" not in repr(recorded.taping.finished())
    assert not missed(asked("rose"))
    assert "server_url of the tool shop" in missed(asked("tulip", "https://other.example"))
    assert "the schema of the tool f" in missed(asked("tulip", about="Any key."))
