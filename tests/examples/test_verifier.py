"""The example verifier, on small repositories made up for each test."""

import json
import os
import subprocess
import sys
from pathlib import Path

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


def verify(folder, files, **env):
    return subprocess.run(
        [sys.executable, VERIFIER / "verify.py"],
        cwd=write(folder, files),
        env=os.environ | env,
        capture_output=True,
        text=True,
    )


def answer(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Run the checks of a WSGI application in this process, which is much cheaper."""
    monkeypatch.syspath_prepend(VERIFIER)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from repo_checks.web import run

    return lambda files: run(write(tmp_path, files), tmp_path)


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
    assert web({"wsgi.py": SITE}) == {"pages": [("wsgi.py", 5, "GET / fails with NameError")]}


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
