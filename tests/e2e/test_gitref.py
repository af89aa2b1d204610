"""``--baseline=git:REF``, in real repositories."""

import os
import signal
import site
import socket
import subprocess
import sys
import venv

import psutil
import pytest
from git_support import commit, contents, git
from support import WRONG, Ran, wait_until

from pytest_agentsuite.storage import runs


@pytest.fixture
def repo(suite, monkeypatch, tmp_path):
    """A project that is to be a repository. Its temporary files go to ``tmp_path``."""
    suite.write(".gitignore", "results\n__pycache__\njunit.xml\nstd*\nrunpytest-*\n.env\n.venv")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return suite


def test_the_last_commit_broke_one_case(repo, tmp_path):
    repo.configure()
    settings = (repo.root / "agentsuite.yaml").read_text() + "---\ntimeout:\t60\n---\n"
    repo.write("agentsuite.yaml", settings.encode("utf-16-le"))
    repo.cases("steady", "broken", "mended", "never")
    repo.script(mended=WRONG, never=WRONG, broken="return 'right' if task.attempt > 1 else 'no'")
    before = commit(repo.root)
    repo.script(broken=WRONG, never=WRONG)
    commit(repo.root)
    repo.write("staged.txt", "work in progress")
    git(repo.root, "add", "staged.txt")
    untouched = contents(repo.root / ".git")

    ran = repo.run("--baseline=git:HEAD~1", "--cache-clear", "--agentsuite-trials=3", "-n2")

    assert (ran.ret, ran.trips) == (1, ["regressed"]), ran.text
    assert ran.changes == {
        "steady": "passing",
        "broken": "regressed",
        "mended": "fixed",
        "never": "failing",
    }
    ran.result.stdout.fnmatch_lines(
        [
            f"agentsuite: running today's cases against git:HEAD~1 ({before[:7]}) first",
            "agentsuite: 2/4 pass there",
            "*in the baseline's run*",
            "answer*right",
            "REGRESSED*broken*passed 2/3 before, 0/3 now*",
        ]
    )
    against = ran.run["baseline"]
    assert (against["versions"]["commit"], against["versions"]["dirty"]) == (before, False)
    old = Ran(ran.result, repo.root / "results" / against["run"], "")
    for case, row in ran.rows.items():
        seeds = [attempt["seed"] for attempt in row["attempts"]]
        assert seeds == [attempt["seed"] for attempt in old.rows[case]["attempts"]]
    assert list(repo.root.glob("results/run-*")) == [ran.folder]
    assert contents(repo.root / ".git") == untouched
    assert not list(tmp_path.glob("agentsuite-git-*"))


def test_an_editable_install_is_redirected_and_a_plain_one_refused(repo):
    """One project is installed by a .pth file, and the other by a finder hook."""
    build = '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n'
    repo.write(
        "one/pyproject.toml",
        f'{build}[project]\nname = "one"\nversion = "1"\nscripts = {{ask = "by_path:main"}}',
    )
    repo.write(
        "two/pyproject.toml",
        f'{build}[project]\nname = "two"\nversion = "1"\n'
        '[tool.setuptools]\npackages = ["by_hook"]\npackage-dir = {by_hook = "lib"}',
    )
    agent = """
        from .logic import answer
        def run(task): return answer(task.input)
        def main(): print(answer(input()))
    """
    packages = ("one/src/by_path", "two/lib")
    for package in packages:
        repo.write(f"{package}/__init__.py", agent)
        repo.write(f"{package}/logic.py", "def answer(text): return 'right'")
    child = ["{python}", "-c", "import by_hook; by_hook.main()"]
    agents = {
        "pth": {"python": "by_path:run"},
        "hook": {"python": "by_hook:run"},
        "script": {"command": ["ask"]},
        "child": {"command": child, "env": {"PYTHONPATH": "{workspace}"}},
    }
    repo.write("agentsuite.yaml", {"agents": agents})
    repo.cases("steady", "broken")
    commit(repo.root)
    for package in packages:
        repo.write(f"{package}/logic.py", "def answer(t): return 'no' if t[0] == 'b' else 'right'")
    commit(repo.root)
    venv.create(repo.root / ".venv", symlinks=True)
    (installed,) = repo.root.glob(".venv/lib/*/site-packages")
    ours = "; ".join(f"site.addsitedir({folder!r})" for folder in site.getsitepackages())
    (installed / "outer.pth").write_text(f"import site; {ours}\n")
    python = repo.root / ".venv/bin/python"
    pip = [python, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    gate = [python, "-m", "pytest", "--agentsuite", "--baseline=git:HEAD~1", "--cache-clear"]
    subprocess.run([*pip, "-e", "one", "-e", "two"], check=True)
    assert list(installed.glob("__editable___two*finder.py"))

    result = repo.pytester.run(*gate)

    ran = Ran(result, *repo.root.glob("results/run-*"), "")
    assert {(row["case"], row["agent"], row["change"]) for row in ran.all_rows} == {
        (case, name, change)
        for name in agents
        for case, change in (("steady", "passing"), ("broken", "regressed"))
    }, ran.text
    assert ran.ret == 1
    result.stdout.fnmatch_lines(["REGRESSED*broken?pth?*"])

    subprocess.run([*pip, "./one"], check=True)
    refused = repo.pytester.run(*gate, "--agentsuite-agent=pth")
    assert refused.ret == 4
    refused.stderr.fnmatch_lines(["*by_path/__init__.py, an installed copy of today's code*-e*"])


def test_all_of_the_agent_is_the_old_one_and_all_of_the_cases_are_todays(repo, monkeypatch):
    """In a subfolder, with nothing of today's committed."""
    repo.write(
        "evals/agent.py",
        """
        import os, pathlib, subprocess
        import helper
        HERE = pathlib.Path(__file__).parent

        def run(task):
            if task.input == "git":
                top = subprocess.check_output(["git", "rev-parse", "--show-toplevel"], cwd=HERE)
                return pathlib.Path(top.decode().strip(), "evals/prompt.md").read_text()
            return {
                "prompt": lambda: (HERE / "prompt.md").read_text(),
                "variable": lambda: pathlib.Path(os.environ["PROMPT"]).read_text(),
                "option": lambda: task.options["word"],
                "conftest": lambda: os.environ["MODEL"],
                "pythonpath": lambda: helper.WORD,
                "tool": lambda: task.call("look"),
                "dotenv": lambda: (HERE / ".env").read_text(),
                "data": lambda: (task.workspace / "word").read_text(),
            }[task.input]()
        """,
    )
    parts = ["prompt", "variable", "option", "conftest", "pythonpath", "tool", "git"]

    def version(word, folder):
        repo.write("evals/prompt.md", word)
        repo.write("libs/helper.py", f"WORD = {word!r}")
        repo.write("evals/tools.py", f"def look(): return {word!r}")
        repo.write(f"evals/{folder}/conftest.py", "")
        repo.write("evals/conftest.py", f"import os\nos.environ.setdefault('MODEL', {word!r})")
        bot = {"python": "agent:run", "options": {"word": word}, "paths": [folder]}
        bot["versions"] = {"prompt": {"file": "prompt.md"}}
        settings = {"agents": {"bot": bot}, "tools": {"look": "tools:look"}, "paths": [folder]}
        repo.write("evals/agentsuite.yaml", settings)

    version("right", "cases")
    repo.write(".gitattributes", "prompt.md export-ignore")
    repo.cases("data", file="evals/cases/all.yaml", data={"workspace": "given"})
    repo.write("evals/cases/given/word", "stale")
    commit(repo.root)
    git(repo.root, "rm", "-rq", "evals/cases")
    version("wrong", "moved")
    extra = {"tool": {"allowed_tools": ["look"]}, "data": {"workspace": "given"}}
    repo.cases(*parts, "dotenv", "data", file="evals/moved/all.yaml", **extra)
    repo.write("evals/moved/given/word", "right")
    repo.write("evals/.env", "right")
    monkeypatch.setenv("PROMPT", str(repo.root / "evals/prompt.md"))
    monkeypatch.setenv("PYTHONPATH", str(repo.root / "libs"), prepend=os.pathsep)
    monkeypatch.chdir(repo.root / "evals")
    repo.root /= "evals"

    ran = repo.run("--baseline=git:HEAD", str(repo.root / "moved"))

    expected = dict.fromkeys(parts, "regressed") | {"dotenv": "passing", "data": "passing"}
    assert ran.changes == expected, ran.text
    ran.result.stdout.fnmatch_lines(["prompt  * → *", "edited *data"])


def test_what_the_old_side_cannot_tell_is_never_harmless(repo, monkeypatch):
    secret = "hunter2-very-private"
    monkeypatch.setenv("SERVICE_API_KEY", secret)
    marked = """
        import pytest
        from agent import {}
        @pytest.mark.agentsuite_case("{}")
        @pytest.mark.parametrize("n", {})
        def test_it(n): assert n < LIMIT
    """
    bot = {"python": "agent:run"}
    repo.configure(agents={"bot": bot})
    with (repo.root / "agent.py").open("a") as file:
        file.write("LIMIT = 9\n")
    both = ["steady", "outage", "mended-outage", "unbuilt", "silenced"]
    repo.cases(*both, "gone", "gone-failing", "retired")
    outage = f"import pytest_agentsuite as p\nraise p.InfrastructureError({secret!r})"
    unbuilt = "return open('/nowhere/index.bin').read()"
    repo.script(
        outage=outage,
        unbuilt=unbuilt,
        fresh=WRONG,
        **{"mended-outage": outage, "gone-failing": WRONG},
    )
    repo.write("cases/test_old.py", marked.format("LIMIT", "limit", [1, 2, 3]))
    repo.write("agentsuite.yaml", {"agents": {"bot": bot}, "retries": 0})
    commit(repo.root)

    repo.configure(
        agents={"bot": bot, "added": bot | {"paths": ["cases/fresh.yaml"]}},
        retired=["retired"],
        gate={"new_failures": "fail", "unsaved_passes": "fail"},
    )
    with (repo.root / "agent.py").open("a") as file:
        file.write("LIMIT = NEW = 2\n")
    repo.write(
        "conftest.py",
        "def pytest_agentsuite_register(registry):\n"
        "    registry.add_check('never', lambda seen, value: False)",
    )
    repo.cases(*both, "checked", silenced={"marks": ["skip"]}, checked={"expect": {"never": 1}})
    repo.cases("fresh", file="cases/fresh.yaml")
    repo.script(outage=WRONG, unbuilt=WRONG, fresh=WRONG)
    repo.write("cases/test_old.py", marked.format("LIMIT", "limit", [1, 2]))
    repo.write("cases/test_new.py", marked.format("LIMIT, NEW", "imports", [1, 2]))

    ran = repo.run("--baseline=git:HEAD", "-n2")

    assert ran.changes == {
        "steady": "passing",
        "outage": "unverified",
        "mended-outage": "new-passing",
        "unbuilt": "unverified",
        "checked": "unverified",
        "silenced": "unverified",
        "gone": "missing",
        "gone-failing": "missing",
        "fresh": "new-failing",
        "limit[1]": "passing",
        "limit[2]": "regressed",
        "limit[3]": "missing",
        "imports[1]": "new-passing",
        "imports[2]": "unverified",
    }, ran.text
    assert {row["change"] for row in ran.all_rows if row["case"] == "fresh"} == {"new-failing"}
    assert ran.trips == ["regressed", "unverified", "missing", "new-failing"]
    assert ran.shown["outage[bot]"] == "error"
    ran.result.stdout.fnmatch_lines(["agentsuite: no result there for *outage?bot?*"])
    stored = b"".join(contents(repo.root / "results").values()).decode()
    assert secret not in ran.text + stored


def test_filters_and_shards_choose_the_same_cases_on_both_sides(repo):
    bot = {"python": "agent:run"}
    repo.configure()
    repo.cases("a", "b", "c", "d", "e")
    commit(repo.root)
    # Five more pairs, dealt first, move each of the others to the other shard.
    repo.configure(agents={"added": bot, "bot": bot})
    repo.script(a=WRONG, c=WRONG)

    def old_cases(ran):
        return list(Ran(ran.result, repo.root / "results" / ran.run["baseline"]["run"], "").rows)

    ran = repo.run("--baseline=git:main", "--agentsuite-shard=2/2", "-k", "bot and not e[bot]")
    assert ran.changes == {"a": "regressed", "c": "regressed"}, ran.text
    assert old_cases(ran) == ["a", "c"]

    repo.script(a=WRONG)
    again = repo.run("--baseline=git:main", "--lf", "--agentsuite-agent=bot")
    assert again.changes == {"a": "regressed", "c": "passing"}, again.text
    assert old_cases(again) == ["a", "c"]


def test_one_running_service_is_refused_and_one_that_the_suite_starts_is_not(repo):
    with socket.create_server(("127.0.0.1", 0)) as running:
        port = running.getsockname()[1]
        repo.configure(agents={"web": {"http": f"http://127.0.0.1:{port}/run"}})
        repo.cases("a")
        server = f"""
            import http.server, threading, pytest

            class Agent(http.server.BaseHTTPRequestHandler):
                def do_POST(self):
                    self.rfile.read(int(self.headers["Content-Length"]))
                    self.send_response(200)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(b'{{"output": "right"}}')

            @pytest.fixture(autouse=True, scope="session")
            def service():
                with http.server.HTTPServer(("127.0.0.1", {port}), Agent) as server:
                    threading.Thread(target=server.serve_forever, daemon=True).start()
                    yield
        """
        repo.write("conftest.py", server)
        commit(repo.root)
        repo.write("conftest.py", server.replace("right", "wrong"))
        refused = repo.run("--baseline=git:HEAD")
    assert (refused.ret, refused.folder) == (4, None)
    assert f'"web" is the service at localhost:{port} on both sides' in refused.text

    assert repo.run("--baseline=git:HEAD").changes == {"a": "regressed"}


def test_a_fixed_path_into_the_working_tree_is_refused(repo):
    repo.configure()
    repo.cases("a")
    prompt = repo.write("prompt.md", "right")
    repo.script(a=f"return open({str(prompt)!r}).read()")
    commit(repo.root)
    repo.write("prompt.md", "wrong")
    ran = repo.run("--baseline=git:HEAD")
    assert ran.ret == 4
    assert f"the old side read today's {prompt}" in ran.text


def test_a_commit_with_no_suite_or_a_broken_one(repo, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "hunter2-very-private")
    commit(repo.root)
    repo.configure()
    repo.cases("a")
    repo.write("conftest.py", "import os\nraise ValueError(os.environ['SERVICE_API_KEY'])")
    commit(repo.root)
    repo.write("conftest.py", "")

    absent, broken = repo.run("--baseline=git:HEAD~1"), repo.run("--baseline=git:HEAD")

    assert (absent.ret, broken.ret) == (4, 4)
    assert "that commit has no suite at agentsuite.yaml" in absent.text
    assert "pytest did not start at that commit" in broken.text
    assert "ValueError" in broken.text
    assert "hunter2" not in broken.text


def test_an_interruption_leaves_nothing_behind(repo, tmp_path):
    """SIGTERM is turned into the KeyboardInterrupt of Ctrl-C, and so tests both."""
    sign = tmp_path / "pid"
    wait = f"import os, time; print(os.getpid(), file=open({str(sign)!r}, 'w')); time.sleep(99)"
    repo.configure(agents={"slow": {"command": ["{python}", "-c", wait]}})
    repo.cases("a")
    commit(repo.root)
    gate = subprocess.Popen(
        [sys.executable, "-m", "pytest", "--agentsuite", "--baseline=git:HEAD"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: gate.poll() is not None or (sign.exists() and sign.read_text()))
        gate.terminate()
        printed = gate.communicate(timeout=60)[0].decode()
    finally:
        gate.kill()
    assert gate.returncode == 2, printed
    assert "interrupted while running git:HEAD" in printed
    assert not psutil.pid_exists(int(sign.read_text()))
    assert not list(tmp_path.glob("agentsuite-git-*"))


def test_a_commit_at_which_nothing_passes_is_refused_before_todays_side_runs(repo):
    repo.configure()
    repo.cases("a", "gone")
    repo.script(a=WRONG)
    commit(repo.root)
    repo.cases("a")  # The case that is gone counts as a pass, but nobody saw it pass.

    ran = repo.run("--baseline=git:HEAD")

    assert (ran.ret, ran.folder) == (4, None)
    assert "no case passes at that commit" in ran.text

    repo.cases("a", "gone")
    shard = repo.run("--baseline=git:HEAD", "--agentsuite-shard=1/2")
    assert (shard.ret, shard.changes) == (0, {"a": "failing"}), shard.text
    assert list(filter(runs.is_shard, (repo.root / "results").iterdir())) == [shard.folder]


def test_todays_marks_and_expected_values_hold_on_the_old_side(repo):
    repo.configure()
    repo.cases("a")
    repo.write("word.py", "WORD = 'right'")
    repo.write("pytest.ini", "[pytest]\naddopts = --strict-markers")
    repo.write("cases/test_x/expected.json", '"stale"')
    commit(repo.root)
    repo.write("word.py", "WORD = 'wrong'")
    repo.write("pytest.ini", "[pytest]\naddopts = --strict-markers\nmarkers = fresh")
    repo.cases("a", a={"marks": ["fresh"]})
    repo.write("cases/test_x/expected.json", '"right"')
    test = """
        import json, pytest, word
        @pytest.mark.agentsuite_case("snapshot")
        def test_it(request):
            expected = request.path.with_suffix("") / "expected.json"
            assert word.WORD == json.loads(expected.read_text())
    """
    repo.write("cases/test_x.py", test)
    ran = repo.run("--baseline=git:HEAD")
    assert ran.changes == {"a": "passing", "snapshot": "regressed"}, ran.text
