"""A program that prints which files and servers of the test it can reach."""

PROBE = """
import json, socket, sys
from pathlib import Path

def works(action, target):
    try:
        if action == "read":
            return bool(Path(target).read_text())
        if action == "write":
            return bool(Path(target).write_text("x"))
        with socket.socket(socket.AF_INET if action == "tcp" else socket.AF_UNIX) as client:
            client.connect(("127.0.0.1", target) if action == "tcp" else target)
        return True
    except OSError:
        return False

print(json.dumps([name for name, probe in json.load(sys.stdin).items() if works(*probe)]))
"""
