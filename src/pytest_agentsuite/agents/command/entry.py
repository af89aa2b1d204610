"""The first program in a sandbox that has ports. It opens them, and then becomes the command.

Run as ``python -I -S entry.py SOCKET PORT,PORT PROGRAM ARGUMENT...``. It imports nothing of ours.
`ports` is the other end of the socket.
"""

import errno
import os
import signal
import socket
import sys


def main(address: str, ports: str, *argv: str) -> None:
    # All of these sockets close when the command starts.
    listeners = [
        socket.create_server(("127.0.0.1", int(p)), backlog=1024) for p in ports.split(",")
    ]
    outside = socket.socket(socket.AF_UNIX)
    outside.connect(address)
    socket.send_fds(outside, [b"."], [listener.fileno() for listener in listeners])
    outside.recv(1)
    try:
        _become(*argv)
    except OSError as error:
        outside.send(b"!")
        outside.recv(1)
        sys.exit(f"execvp {argv[0]}: {error.strerror}")


def _become(*argv: str) -> None:
    """Start the command as bubblewrap would have, with nothing that Python has changed."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as given:  # Python may have set LC_CTYPE since.
        env = dict(entry.split(b"=", 1) for entry in given.read().split(b"\0") if b"=" in entry)
    try:
        os.execve(argv[0], argv, env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["/bin/sh", *argv], env)  # A script with no "#!" line.


if __name__ == "__main__":
    main(*sys.argv[1:])
