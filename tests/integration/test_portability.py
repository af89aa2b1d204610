"""Every module imports without what Windows or macOS lack. Running there is not tested here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest_agentsuite

# Libraries make their own choices by platform, and on this one they need what it has. So only
# the package under test is given the poorer system, through its own ``__import__``.
IMPORT_ALL = """
import builtins, importlib, json, pathlib, sys, types

folder = pathlib.Path(sys.argv[1])
sys.path.insert(0, str(folder.parent))

MODULES = "crypt curses fcntl grp posix pty pwd readline resource syslog termios tty"
ATTRIBUTES = {
    "os": '''
        O_CLOEXEC O_DIRECTORY O_NOCTTY O_NOFOLLOW O_NONBLOCK O_PATH O_SYNC O_TMPFILE WEXITSTATUS
        WIFEXITED WIFSIGNALED WNOHANG WNOWAIT WTERMSIG chown chroot fchmod fchown fdatasync fork
        forkpty fwalk get_blocking getegid geteuid getgid getloadavg getpgid getpgrp getsid getuid
        killpg lchown lockf memfd_create mkfifo mknod nice openpty pathconf pidfd_open pipe2
        posix_spawn pread pwrite register_at_fork sched_getaffinity sched_setaffinity set_blocking
        setpgid setsid setuid statvfs sync sysconf uname wait wait3 wait4 waitid''',
    "signal": '''
        ITIMER_REAL SIGALRM SIGBUS SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP
        SIGUSR1 SIGUSR2 SIGWINCH SIGXCPU SIGXFSZ alarm pause pthread_kill pthread_sigmask setitimer
        siginterrupt sigwait''',
    "select": "PIPE_BUF POLLIN epoll poll",
    "selectors": "EpollSelector PollSelector",
    "socket": "AF_UNIX MSG_DONTWAIT SO_PEERCRED SO_REUSEPORT",
    "socketserver": "ForkingMixIn ThreadingUnixStreamServer UnixStreamServer",
    "time": "CLOCK_MONOTONIC clock_gettime tzset",
}


class Poorer(types.ModuleType):
    def __getattr__(self, name):
        if name in ATTRIBUTES.get(self.__name__, "").split():
            raise AttributeError(f"{self.__name__}.{name} is not on every system")
        return getattr(sys.modules[self.__name__], name)


def poorer_import(name, globals=None, locals=None, fromlist=(), level=0):
    if level or (globals or {}).get("__name__", "").partition(".")[0] != folder.name:
        return real_import(name, globals, locals, fromlist, level)
    if name.partition(".")[0] in MODULES.split():
        raise ModuleNotFoundError(f"{name} is not on every system", name=name)
    module = real_import(name, globals, locals, fromlist, level)
    if module.__name__ not in (*ATTRIBUTES, "sys"):
        return module
    poorer = Poorer(module.__name__)
    # Otherwise "from os import fork" would look for a submodule.
    for wanted in fromlist or ():
        if not hasattr(poorer, wanted):
            raise ImportError(f"{name}.{wanted} is not on every system")
    if module is sys:
        poorer.platform = "win32"
    elif module.__name__ == "os":
        poorer.name = "nt"
    return poorer


real_import, builtins.__import__ = builtins.__import__, poorer_import
results = {}
for name in json.load(sys.stdin):
    try:
        importlib.import_module(name)
        results[name] = "ok"
    except Exception as error:
        results[name] = str(error)
print(json.dumps(results))
"""


def import_all(folder):
    """Module name → "ok", or why it did not import."""
    names = [
        ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")
        for file in sorted(folder.rglob("*.py"))
        # Importing __main__ would run it, and files outside a package are data.
        if file.stem != "__main__" and file.with_name("__init__.py").exists()
    ]
    command = [sys.executable, "-c", IMPORT_ALL, folder]
    done = subprocess.run(command, input=json.dumps(names), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_module_imports():
    results = import_all(Path(pytest_agentsuite.__file__).parent)
    assert results["pytest_agentsuite.system.process"] == "ok"
    if sys.version_info < (3, 11):  # These import the mcp extra, which does not exist there.
        for name in ("client", "server"):
            del results[f"pytest_agentsuite.tools.mcp_{name}"]
    assert {name: why for name, why in results.items() if why != "ok"} == {}


def test_the_poorer_system_refuses_what_it_should_and_no_more(tmp_path):
    refused = {
        "fcntl": "import fcntl",
        "pwd": "from pwd import getpwuid",
        "os.fork": "from os import fork",
        "os.register_at_fork": "import os.path\nos.register_at_fork(before=print)",
        "signal.SIGKILL": "import signal\ndef end(how=signal.SIGKILL): pass",
    }
    allowed = [
        "import os\nif hasattr(os, 'killpg'): raise ValueError",
        "import sys\nif sys.platform != 'win32': import fcntl",
        "import subprocess, signal\nsignal.SIGTERM\ndef later(): import resource",
    ]
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/__init__.py").touch()
    for number, source in enumerate([*refused.values(), *allowed]):
        (tmp_path / f"sample/m{number}.py").write_text(source)
    expected = ["ok", *(f"{name} is not on every system" for name in refused), *["ok"] * 3]
    assert list(import_all(tmp_path / "sample").values()) == expected
