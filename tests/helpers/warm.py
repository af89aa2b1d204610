"""Running ``python -m MODULE`` in a fork of a process that has already imported its libraries.

Imports are two thirds of a small run, and the tests make hundreds of runs. Each run is still a
process of its own, with its own folder, environment, output and exit.
"""

import atexit
import compileall
import functools
import gc
import importlib
import itertools
import json
import os
import re
import runpy
import select
import signal
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import psutil

# No optional library belongs here: some tests check that it is not imported, or hide it.
# Nor does xdist, which notes the workers' sys.path when it is imported.
_PRELOADED = """
    _pytest.config asyncio email.parser execnet pdb pydantic.main pytest pytest_timeout regex
    unittest yaml
    pytest_agentsuite.checks.calls pytest_agentsuite.hookspecs pytest_agentsuite.plugin
    pytest_agentsuite.checks.answer pytest_agentsuite.reports.failure
    pytest_agentsuite.pytest_plugin.controller pytest_agentsuite.pytest_plugin.execution
    pytest_agentsuite.pytest_plugin.startup pytest_agentsuite.pytest_plugin.workers
"""
_READ_AT_START = ("PYTHON", "LC_", "LANG")
_HARMLESS = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
# Two, so that one run and the next have different hash seeds, as they would in real use.
_turns = itertools.cycle([0, 1])


def _start_settings(env):
    return {k: v for k, v in env.items() if k.startswith(_READ_AT_START) and k not in _HARMLESS}


_ENVIRONMENT = dict(os.environ)


def can_run():
    """False if the environment has a setting that only a new interpreter would read."""
    return _start_settings(os.environ) == _start_settings(_ENVIRONMENT)


@functools.cache
def _server(turn):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    server = subprocess.Popen([sys.executable, __file__], env=_ENVIRONMENT, **pipes)
    atexit.register(server.communicate, timeout=60)
    return server


def run(module, args, env, stdout, stderr, timeout):
    """The exit status. ``stdout`` and ``stderr`` are the paths of files to write."""
    server = _server(next(_turns))
    request = [module, list(map(str, args)), env, os.getcwd(), str(stdout), str(stderr)]
    server.stdin.write(f"{json.dumps(request)}\n".encode())
    pid = int(server.stdout.readline())
    ended = False
    try:
        ended = bool(select.select([server.stdout], [], [], timeout)[0])
    finally:
        if not ended:
            os.kill(pid, signal.SIGKILL)
        status = int(server.stdout.readline())
    assert ended, f"{module} did not end in {timeout} s"
    return status


def _build(model):
    for subclass in model.__subclasses__():
        subclass.model_rebuild()
        _build(subclass)


def _warm_up():
    # The runs write no bytecode, so each would compile the modules that it imports itself.
    compileall.compile_dir(find_spec("pytest_agentsuite").submodule_search_locations[0], quiet=2)
    for name in _PRELOADED.split():
        importlib.import_module(name)
    from _pytest.config import default_plugins

    from pytest_agentsuite.parsing.validation import Model

    for name in default_plugins:
        importlib.import_module(f"_pytest.{name}")
    _build(Model)
    # Each "-p" would read the entry points of every installed package again.
    read = metadata.Distribution.entry_points.fget
    known = {found._path: read(found) for found in metadata.distributions()}
    metadata.PathDistribution.entry_points = property(
        lambda self: known[self._path] if self._path in known else read(self)
    )
    sys.modules["_pytest.junitxml"].bin_xml_escape("")  # It compiles a slow pattern.
    gc.freeze()
    gc.set_threshold(50_000)  # Libraries such as mcp then import a third faster.
    # Registered first, so it runs after all other exit handlers. Without it, the interpreter's
    # last garbage collection takes twice as long as a small run.
    atexit.register(gc.freeze)


def _serve():
    """Returns a request in the child that is to run it, and None in the server when it is done."""
    sys.path.pop(0)
    _warm_up()
    for line in sys.stdin:
        if not (pid := os.fork()):
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    return None


def _fork_workers(number):
    """Fork xdist's workers now, while this process is fresh. True in a worker that is needed."""
    from execnet import gateway_io

    spares = []
    for _ in range(number):
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            os.dup2(its_input, 0)
            os.dup2(its_output, 1)
            os.closerange(3, 1024)
            if not (line := sys.stdin.readline()):
                os._exit(0)
            _inherit(*json.loads(line))
            os.write(1, b"+")
            return True
        os.close(its_input)
        os.close(its_output)
        spares.append((psutil.Process(pid), os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")))
    start = gateway_io.Popen2IOMaster.__init__

    def start_a_spare(self, args, execmodel):
        if not spares:
            return start(self, args, execmodel)
        self.popen, to_it, from_it = spares.pop()
        to_it.write(f"{json.dumps([dict(os.environ), os.getcwd()])}\n".encode())
        to_it.flush()
        from_it.read(1)
        return gateway_io.Popen2IO.__init__(self, to_it, from_it, execmodel)

    gateway_io.Popen2IOMaster.__init__ = start_a_spare
    return False


def _inherit(env, cwd):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


def _become(module, args, env, cwd, stdout, stderr):
    for descriptor, path, mode in ((0, os.devnull, "r"), (1, stdout, "w"), (2, stderr, "w")):
        with open(path, mode) as file:
            os.dup2(file.fileno(), descriptor)
    _inherit(env, cwd)
    sys.dont_write_bytecode = bool(env.get("PYTHONDONTWRITEBYTECODE"))
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
    workers = re.search(r" -n(\d)\b", " ".join(["", *args]))
    if workers and _fork_workers(int(workers[1])):
        sys.argv[:] = ["-c"]
        # This is how execnet starts a worker.
        return exec(eval(sys.stdin.readline()), {"__name__": "__main__", "sys": sys})
    sys.argv[1:] = args
    return runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__" and (request := _serve()):
    _become(*request)
