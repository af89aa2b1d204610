"""No secret reaches anything that we print or store."""

import base64
import json
import os
from urllib.parse import quote, quote_plus

import pytest
from inprocess import play

from pytest_agentsuite.redact import MASK, Redactor, credentials
from pytest_agentsuite.runtime.environment import Environment

SECRET = 'fake "pass/wörd" 0123456789+~'
TOKENS = [
    "sk-proj-" + "Ab1" * 12,
    "sk-ant-api03-" + "Ab1" * 12,
    "ghp_" + "Ab1" * 12,
    "github_pat_" + "Ab1" * 12,
    "glpat-" + "Ab1" * 7,
    "xoxb-" + "12-Ab" * 4,
    "AKIA" + "A1" * 8,
    "AIza" + "Ab1-_" * 7,
    "eyJ" + "hbGc" * 3 + ".eyJ" + "zdWI" * 3 + "." + "Ab1" * 6,
]
ENCODINGS = {
    "plain": lambda text: text,
    "json": json.dumps,
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "repr": repr,
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "url-safe base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("lead", ["", " ", "a\n", "ab:"])
def test_secrets_and_tokens_are_found_in_any_encoding(encode, lead):
    redactor = Redactor([SECRET])
    for secret in (SECRET, *TOKENS):
        text = encode(f"{lead}{secret} and so on")
        assert redactor.finds({"key": [text]}), secret
        assert MASK in redactor.text(text)
        assert not redactor.finds(redactor.text(text))


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("assert 'fake-pass...rd-12345' == 'x'", f"assert '{MASK}...{MASK}' == 'x'"),
        ("value: fake-passw…", f"value: {MASK}…"),
        ("cut: fake-password-1, assword-12345", f"cut: {MASK}, {MASK}"),
        ("postgres://me:hunter2@db/x", f"postgres://{MASK}@db/x"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nMIIE\n", f"a {MASK}"),
    ],
)
def test_parts_of_secrets(text, redacted):
    assert Redactor(["fake-password-12345"]).text(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "commit 2d04399ba9236ec0ba59daa9c24224747d84a7cb",
        "task-with-a-long-name-number-12345678",
        "sk-learn-is-a-library-for-machine-learning",
        "write to me@example.org, or see http://example.org:80/a@b",
        "a fake... or not",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert Redactor(["real-password-12345"]).text(text) == text


def test_which_variables_are_credentials():
    names = [
        "OPENAI_API_KEY",
        "GH_TOKEN",
        "db_password",
        "AWS_SECRET_ACCESS_KEY",
        "APIKEY",
        "PGPASSWORD",
    ]
    harmless = ["PWD", "OLDPWD", "HOME", "TOKEN_FILE", "KEYBOARD", "SSH_AUTH_SOCK", "MAX_TOKENS"]
    environment = {name: f"value of {name}" for name in names + harmless} | {"SHORT_KEY": "true"}
    assert credentials(environment) == [f"value of {name}" for name in names]


PLANTED, FROM_ENV, SHAPED = "planted-7f3a9c1e5b", "ambient-4d8e2b6a0c", "ghp_" + "Zq9" * 12
LEAKS = f"""
import base64, logging, os, sys, urllib.parse, warnings
text = " ".join(["{PLANTED}", os.environ["SOME_TOKEN"], "ghp_" + "Zq9" * 12])
print(text)
if os.environ["DESCRIPTORS_ARE_CAPTURED"]:
    os.write(2, text.encode())
logging.error(text)
warnings.warn(text)
encoded = [base64.b64encode(text.encode()).decode(), urllib.parse.quote(text)]
task.call("note", **{{text: encoded}})
"""


@pytest.mark.parametrize(
    "mode",
    [[], ["-n2"], ["--agentsuite-concurrency=2"], ["-s", "--log-cli-level=INFO"]],
    ids=["serial", "n2", "concurrent", "uncaptured"],
)
def test_nothing_that_a_run_leaves_holds_a_secret(gated, monkeypatch, mode):
    monkeypatch.setenv("SOME_TOKEN", FROM_ENV)
    monkeypatch.setenv("DESCRIPTORS_ARE_CAPTURED", "yes" if mode in ([], ["-n2"]) else "")
    keys = {"secrets": [PLANTED], "allowed_tools": ["note"], "tool_results": {"note": PLANTED}}
    lines = {"expect": {"equals": "one\ntwo\nthree"}}
    gated.cases("a", "b", "cut", a=keys | lines, b=keys, cut=keys)
    gated.script(
        a=LEAKS + "return f'one\\n{text}\\nthree'",
        b=LEAKS + "raise ValueError(text)",
        cut=LEAKS + "return 'x' * 390 + text",
    )
    gated.write(
        "cases/test_marked.py",
        """
        import os, pytest

        @pytest.mark.agentsuite_case("marked")
        def test_marked():
            token = os.environ["SOME_TOKEN"]
            print(token)
            assert token == token[:-1] + "!"
        """,
    )
    ran = gated.run("--showlocals", "-rA", "-o", "junit_logging=all", *mode)
    assert (ran.ret, MASK in ran.text) == (1, True)
    if not mode:
        gated.save()

    outputs = [ran.text, ran.junit]
    if not mode:
        outputs += [
            gated.command("report", f"--format={f}").text
            for f in ("text", "markdown", "html", "json")
        ]
    outputs += [
        p.read_text()
        for top in ("results", "baselines")
        for p in (gated.root / top).rglob("*.json*")
    ]
    for secret in (PLANTED, FROM_ENV, SHAPED):
        for part in (secret[:12], secret[-9:-1], base64.b64encode(secret.encode()).decode()[:16]):
            assert [line for text in outputs for line in text.splitlines() if part in line] == []


def test_no_secrets_names_a_variable_that_was_set_only_during_the_call(root, monkeypatch):
    def agent(task):
        with monkeypatch.context() as patch:
            patch.setenv("LATE_TOKEN", FROM_ENV)
            patch.setenv("SHAPED_KEY", SHAPED)
            patch.setenv("UNUSED_KEY", "never-repeated")
            return {"found": [ENCODINGS["base64"](FROM_ENV), SHAPED]}

    result = play(root, {"secrets": [PLANTED], "expect": {"no_secrets": True}}, agent)
    assert result.score.reason == (
        "no_secrets: a secret is in the answer: the value of LATE_TOKEN, SHAPED_KEY"
    )
    assert result.shown.output == {"found": [MASK, MASK]}


def test_a_variable_that_keeps_changing_does_not_push_out_the_others(monkeypatch):
    redactor = Redactor(variables=(environment := Environment()).variables)
    monkeypatch.setenv("FIRST_KEY", FROM_ENV)
    monkeypatch.setenv("SESSION_TOKEN", "")
    known = len(environment.variables())
    for number in range(1000):
        os.environ["SESSION_TOKEN"] = f"token-{number:04}"
    assert redactor.text(f"{FROM_ENV} token-0999") == f"{MASK} {MASK}"
    assert len(environment.variables()) == known + 32


LATE = {name: f"{name.lower()}-5c1e9a7b3d" for name in ("IMPORT_KEY", "FIXTURE_KEY", "CALL_KEY")}
LOADING_AGENT = """
    import json, logging, os, warnings
    values = json.load(open("values.json"))
    os.environ["IMPORT_KEY"] = values["IMPORT_KEY"]

    def run(task):
        os.environ.update(CALL_KEY=values["CALL_KEY"])
        text = " ".join(values.values())
        warnings.warn(text)
        try:
            raise ValueError(text)
        except ValueError:
            logging.exception("logged %s and %r", text, task.input)
        print(text)
        return text
"""


@pytest.mark.parametrize(
    "mode", [["-n1"], ["--agentsuite-concurrency=2", "-s"]], ids=["n1", "concurrent"]
)
def test_secrets_that_are_loaded_during_the_run_and_logged(suite, mode):
    suite.write("values.json", json.dumps(LATE))
    suite.write("loading.py", LOADING_AGENT)
    suite.configure(agents={"bot": {"python": "loading:run"}})
    suite.write(
        "conftest.py",
        """
        import json, os, pytest

        @pytest.fixture(autouse=True, scope="session")
        def key():
            os.environ["FIXTURE_KEY"] = json.load(open("values.json"))["FIXTURE_KEY"]
        """,
    )
    # With so many secrets in the suite, each is looked for only in its own case.
    many = {"secrets": [f"other-secret-{number}" for number in range(200)]}
    own = {"input": PLANTED, "secrets": [PLANTED], "expect": {"no_secrets": True}}
    suite.cases("a", "b", a=own, b=many)
    suite.write(
        "cases/test_marked.py",
        """
        import logging, os, pytest

        @pytest.mark.agentsuite_case("marked")
        def test_marked(caplog, record_property, request):
            logging.error(key := os.environ["FIXTURE_KEY"])
            assert key in caplog.text
            record_property("key", key)
            if pytest.version_tuple >= (9,):
                with request.getfixturevalue("subtests").test():
                    print(key)
                    assert not key
        """,
    )
    logs = ["--log-cli-level=INFO", "--log-file=run.log", "-o", "junit_logging=all"]
    ran = suite.run("-rA", *logs, *mode)

    assert ran.rows["a"]["reason"].endswith("the value of CALL_KEY, FIXTURE_KEY, IMPORT_KEY")
    assert "caplog" not in ran.rows["marked"]["reason"]
    log = (suite.root / "run.log").read_text()
    assert f"ValueError: {MASK}" in log
    for text in (ran.text, ran.junit, log, json.dumps([ran.all_rows, ran.run])):
        assert [line for line in text.splitlines() if "5c1e9a7b3d" in line or PLANTED in line] == []
