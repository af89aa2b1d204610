"""The example verifier, on small repositories made up for each test."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

VERIFIER = Path(__file__).parents[2] / "examples" / "verifier"

LIBRARY = {
    "sums.py": "def double(n: int) -> int:\n    return n * 2\n",
    "tests/test_sums.py": "from sums import double\n\ndef test_it():\n    assert double(3) == 6\n",
}

PAGE = """<!doctype html><html lang="en"><head><title>Notes</title></head><body>
<a href="#top">Top</a> <a href="/about">About</a> <a href="https://elsewhere.example/">Away</a>
<h1>Notes</h1><ul><li>one<li>two</ul><img src="/about" alt=""><pre>{{ sample }}</pre>
<form method="post" action="/about"><label for="n">Note</label><input id="n" name="n"></form>
</body></html>"""

SITE = """
def application(environ, start_response):
    known = environ["PATH_INFO"] in ("/", "/about")
    start_response("200 OK" if known else "404 Not Found", [("Content-Type", "text/html")])
    return [PAGE.encode()]
"""

DOCUMENT = """\
openapi: 3.0.3
paths:
  /pets:
    post:
      parameters: [{name: litter, in: query, schema: {type: integer, maximum: 9}}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Pet"}
            example: {name: Rex}
      responses:
        201:
          headers: {Location: {required: true}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}
        4XX: {description: Refused}
components:
  schemas:
    Pet:
      type: object
      required: [name]
      properties:
        name: {type: string, maxLength: 5}
        owner: {type: string, nullable: true}
"""

API = """
import json

def application(environ, start_response):
    try:
        litter = int(environ["QUERY_STRING"].partition("=")[2] or 1)
        pet = json.load(environ["wsgi.input"])
        name, owner = pet["name"], pet.get("owner")
        good = isinstance(name, str) and len(name) <= 5 and isinstance(owner, str | None)
    except (ValueError, KeyError, TypeError):
        good = False
    if not good or litter > 9:
        start_response("400 Bad Request", [])
        return []
    start_response("201 Created", [("Content-Type", "application/json"), ("Location", "/pets/1")])
    return [json.dumps({"name": name, "owner": owner}).encode()]
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def verify(folder, files, *options, **env):
    return subprocess.run(
        [sys.executable, VERIFIER / "verify.py", *options],
        cwd=write(folder, files),
        env=os.environ | env,
        capture_output=True,
        text=True,
    )


def answer(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def places(reply):
    return [(finding["file"], finding["line"]) for finding in reply["findings"]]


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Run the checks of a WSGI application in this process, which is much cheaper."""
    monkeypatch.syspath_prepend(VERIFIER)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from repo_checks.observer import Observer
    from repo_checks.web import run

    def faults(files):
        with Observer(write(tmp_path, files), 60, on_hang=pytest.fail) as observer:
            run(observer, tmp_path)
        report = observer.report().items()
        return {check: [f for f in found if not f.suspect_until] for check, found in report}

    return faults


def test_sound_repository_has_no_findings_and_is_left_as_it_was(tmp_path):
    files = LIBRARY | {"wsgi.py": f"PAGE = {PAGE!r}\n{SITE}"}
    assert answer(verify(tmp_path, files, PYTEST_ADDOPTS="--no-such-option")) == {
        "output": "tests: 0, contract: not applicable, pages: 0, types: 0, security: 0, lint: 0",
        "findings": [],
        "confidence": 0,
    }
    left = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}
    assert left == {*files, "tests"}


def test_each_tool_reports_its_place_and_the_answer_is_the_same_anywhere(tmp_path):
    files = LIBRARY | {
        "sums.py": "def double(n: int) -> int:\n    raise ValueError(object(), __file__)\n",
        "typed.py": "\ncount: int = 'three'\n",
        "hashes.py": "import hashlib\n\nhashlib.md5(b'')\n",
        "lists.py": "def grow(items=[]):\n    return items\n",
        "tests/test_dice.py": "import random\n\ndef test_it():\n    assert random.random() < 1\n",
    }
    first = answer(verify(tmp_path / "one", files))
    assert [(f["message"].split(":")[0], f["file"], f["line"]) for f in first["findings"]] == [
        ("tests", "sums.py", 2),
        ("types", "typed.py", 2),
        ("security", "hashes.py", 3),
        ("lint", "lists.py", 1),
    ]
    assert first["confidence"] == pytest.approx(1 - 0.1 * 0.4 * 0.5 * 0.6)
    assert answer(verify(tmp_path / "two", files)) == first


@pytest.mark.parametrize("importer", ["tests/conftest.py", "tests/test_more.py"])
def test_code_that_cannot_be_imported_is_a_finding(tmp_path, importer):
    files = {"sums.py": "\nLIMIT = int('x')\n", importer: "import sums\n\nprint(sums)\n"}
    reply = answer(verify(tmp_path, files))
    assert [(f["file"], f["line"]) for f in reply["findings"]] == [("sums.py", 2)]
    assert reply["confidence"] == 0.9


FEES = """\
def fee(weight):
    total = 1
    if weight > 10:
        heavy = weight - 10
        extra = heavy * 3
        total += extra
    return total

def label():
    return "parcel"
"""

FEE_TESTS = """\
from fees import fee, label

def test_light():
    assert fee(1) == 1

def test_heavy():
    assert fee(11) == 3

def test_label():
    assert label() == "parcel"
"""


def test_code_that_only_the_failing_test_runs_comes_first(tmp_path):
    files = {"fees.py": FEES, "tests/test_fees.py": FEE_TESTS, "lists.py": "def f(a=[]): ...\n"}
    reply = answer(verify(tmp_path, files))
    assert places(reply) == [
        ("fees.py", 5),
        ("fees.py", 2),
        ("fees.py", 7),
        ("lists.py", 1),
        ("tests/test_fees.py", 7),
    ]
    assert reply["findings"][0]["message"] == (
        "tests: lines 4 to 6 are executed by 1 of 1 failing runs and 0 passing; "
        "tests/test_fees.py::test_heavy fails with AssertionError"
    )
    assert reply["output"].startswith("tests: 1,")


def test_five_findings_are_reported_and_the_text_has_every_fault(tmp_path):
    files = {f"m{n}.py": "def grow(items=[]):\n    return items\n" for n in range(7)}
    # Two checks agree on this line.
    files["z.py"] = "def grow(items: int = []):\n    return items\n"
    reply = answer(verify(tmp_path, files))
    assert [file for file, _ in places(reply)] == ["z.py", "m0.py", "m1.py", "m2.py", "m3.py"]
    assert {line.partition(":")[0] for line in reply["output"].splitlines()[1:]} == set(files)


def test_a_broken_contract_points_at_the_code_that_only_those_requests_run(tmp_path):
    code = API.replace("400 Bad Request", "302 Found")
    reply = answer(verify(tmp_path, {"wsgi.py": code, "openapi.yaml": DOCUMENT}))
    assert "302 Found" in code.splitlines()[12]
    assert places(reply)[0] == ("wsgi.py", 13)
    assert "openapi.yaml:4: contract: POST /pets" in reply["output"]


def test_a_faulty_page_points_at_the_code_that_only_its_request_runs(tmp_path):
    broken = '    if environ["REQUEST_METHOD"] == "POST":\n        return [b"</p>"]\n    return ['
    code = SITE.replace("    return [", broken) + f"PAGE = {PAGE!r}\n"
    assert places(answer(verify(tmp_path, {"wsgi.py": code})))[0] == ("wsgi.py", 6)


SPINS = """\
def step(n):
    return n

def work():
    n = 1
    while n:
        for _ in range(1000):
            try:
                n = step(n)
            except BaseException:
                n = 1
"""
WAITS = "import threading\n\ndef work():\n    threading.Event().wait()\n"
RECURS = "\ndef work(n=99):\n    return n and work(n - 1) + work(n - 1)\n"
CALLER = "import slow\n\ndef test_it():\n    slow.work()\n"
AT_IMPORT = "import slow\n\nslow.work()\n"
IN_REQUEST = "import slow\n\ndef application(environ, start_response):\n    slow.work()\n"


@pytest.mark.parametrize(
    ("code", "caller", "line", "message"),
    [
        (SPINS, {"test_a.py": CALLER}, 6, "tests: test_a.py::test_it hangs in a loop of work"),
        (WAITS, {"test_a.py": CALLER}, 4, "tests: test_a.py::test_it hangs in work"),
        (RECURS, {"test_a.py": CALLER}, 2, "test_it hangs in the recursion of work"),
        (WAITS, {"test_a.py": AT_IMPORT}, 4, "tests: collecting the tests hangs in work"),
        (WAITS, {"conftest.py": AT_IMPORT}, 4, "tests: loading hangs in work"),
        (WAITS, {"wsgi.py": AT_IMPORT}, 4, "pages: loading the application hangs in work"),
        (SPINS, {"wsgi.py": IN_REQUEST}, 6, "pages: GET / hangs in a loop of work"),
    ],
    ids=["loop", "wait", "recursion", "collection", "conftest", "application", "request"],
)
def test_a_hang_is_a_finding_at_its_place(tmp_path, code, caller, line, message):
    reply = answer(verify(tmp_path, {"slow.py": code} | caller, "--hang-seconds=2"))
    assert places(reply)[0] == ("slow.py", line)
    assert message in reply["findings"][0]["message"]


def test_a_hang_keeps_earlier_failures_and_leaves_no_process(tmp_path):
    tests = """\
import pathlib, subprocess

def test_first():
    assert not pathlib.Path().exists()

def test_second():
    child = subprocess.Popen(["sleep", "100"])
    pathlib.Path("pid").write_text(str(child.pid))
    child.wait()
"""
    output = answer(verify(tmp_path, {"test_a.py": tests}, "--hang-seconds=2"))["output"]
    assert "test_a.py:4: tests: test_a.py::test_first fails" in output
    assert "test_a.py:9: tests: test_a.py::test_second hangs" in output
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE


def test_a_limit_that_could_never_be_reached_is_refused(tmp_path):
    done = verify(tmp_path, {}, "--hang-seconds=100")
    assert done.returncode == 2
    assert "less than 100" in done.stderr


def test_repository_without_tests_says_so(tmp_path):
    reply = answer(verify(tmp_path, {"sums.py": LIBRARY["sums.py"]}))
    assert reply["output"].startswith("tests: not applicable")


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"ruff.py": "raise SystemExit('no binary')"}, "ruff exited with status 1"),
        ({"ty.py": "print('hello')"}, "ty printed no list"),
        ({"pytest.ini": "[pytest]\naddopts = --no-such-option"}, "pytest exited with status 4"),
        ({"conftest.py": "import os\nos._exit(0)"}, "ended before it had a result"),
    ],
)
def test_broken_tool_is_neither_clean_nor_a_finding(tmp_path, files, complaint):
    done = verify(tmp_path, LIBRARY | files)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (' lang="en"', "", "<html> has no lang"),
        ("<title>Notes", "<title>", "has no title"),
        ("</ul>", "", "<ul> is never closed"),
        ("</ul>", "</ul></div>", "</div> closes nothing"),
        ("<h1>Notes</h1>", "<h2>Notes</h2>", "skips a heading level"),
        ("<h1>", '<h1 id="n">', "id 'n' is used twice"),
        ("<h1>", '<h1 class="a" class="b">', "repeats an attribute"),
        ("#top", "#end", "refers to id 'end'"),
        (' for="n"', "", "<input> 'n' has no label"),
        (' alt=""', "", "<img> has no alt"),
        (">About<", "><", "<a> has no text"),
        (">About<", '><a href="/">About</a><', "<a> stands inside another"),
        ('href="/about"', 'href="/gone"', "GET /gone: is linked to but answers 404"),
        ('action="/about"', 'action="/gone"', "POST /gone: is linked to but answers 404"),
        ("<li>two", "<li>{{ note }}", "unrendered template syntax"),
        ("<li>two", "<li>this &amp;amp; that", "escaped twice"),
        ("<li>two", "<li>&lt;Note object at 0x1&gt;", "repr of a Python object"),
    ],
)
def test_page_faults(web, old, new, fault):
    (finding,) = web({"wsgi.py": f"PAGE = {PAGE.replace(old, new)!r}\n{SITE}"})["pages"]
    assert fault in finding.message


def test_application_that_raises_is_a_finding_at_that_line(web):
    (finding,) = web({"wsgi.py": SITE})["pages"]
    assert finding[:3] == ("wsgi.py", 5, "GET / fails with NameError")


def test_api_that_keeps_its_contract(web):
    assert web({"wsgi.py": API, "openapi.yaml": DOCUMENT}) == {"contract": []}


@pytest.mark.parametrize(
    ("old", "new", "breach"),
    [
        ("201 Created", "200 OK", "answers 200, which is not documented"),
        ('"Location"', '"Place"', "without the header Location"),
        ("application/json", "text/plain", "as text/plain"),
        ('"owner": owner}', '"owner": 7}', "$.owner breaking type"),
        ("json.dumps", "str", "body that is not JSON"),
        ("<= 5", "<= 6", 'name = "xxxxxx", accepts input that the document forbids'),
        ("litter > 9", "litter > 10", "litter = 10, accepts input"),
        ("litter > 9", "litter > 8", "litter = 9, answers 400 to input that the document allows"),
        ('("Location"', '("Content-Length", "1"), ("Location"', "Content-Length"),
    ],
)
def test_contract_breaches(web, old, new, breach):
    findings = web({"wsgi.py": API.replace(old, new), "openapi.yaml": DOCUMENT})["contract"]
    assert [finding[:2] for finding in findings if breach in finding.message] == [
        ("openapi.yaml", 4)
    ]
