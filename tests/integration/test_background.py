"""What outlives a case has one owner, which closes it quickly and silently."""

import sys

import needs

SCRIPT = """
import socket, threading, time
import httpx2
from pytest_agentsuite.agents.task import tool_server
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import from_function
from pytest_agentsuite.tools.broker import Broker, Permit

def stuck():
    called.set()
    time.sleep(600)

called, server = threading.Event(), tool_server()
address = ("127.0.0.1", httpx2.URL(server.url).port)
broker = Broker(Permit(["stuck"]), {"stuck": from_function("stuck", stuck)}, Workspace())
with server.serve(broker) as access:
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "stuck"}}
    headers = {"Authorization": f"Bearer {access.token}", "Accept": "application/json"}
    deadline.start(lambda: httpx2.post(access.url, json=call, headers=headers, trust_env=False), id)
    assert called.wait(30)
idle = deadline.within(30, threading.current_thread)
[loop] = [thread for thread in threading.enumerate() if thread.name == "agentsuite-loop"]

deadline.background.close()
for thread in (idle, loop):
    thread.join(30)
    assert not thread.is_alive()
assert socket.socket().connect_ex(address) != 0
assert tool_server() is not server
"""


def test_closing_ends_threads_the_mcp_loop_and_the_server(pytester):
    needs.library("mcp")
    ran = pytester.run(sys.executable, pytester.makepyfile(SCRIPT), timeout=120)
    assert (ran.ret, ran.errlines) == (0, [])
