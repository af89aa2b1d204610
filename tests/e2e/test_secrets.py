"""No secret reaches anything that we print or store."""

import base64
import json

import pytest

from pytest_agentsuite.redact import MASK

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


@pytest.mark.parametrize("capture", ["no", "tee-sys"])
def test_a_secret_that_is_printed_in_pieces_or_as_bytes_or_names_a_subtest(
    suite, monkeypatch, capture
):
    monkeypatch.setenv("SOME_TOKEN", FROM_ENV)
    suite.configure()
    suite.cases("a")
    suite.script(
        a="import os, sys\n"
        "key = os.environ['SOME_TOKEN']\n"
        "for letter in f'<{key}>': print(letter, end='', flush=True)\n"
        "print(key)\n"
        "sys.stdout.buffer.write(key.encode())"
    )
    suite.write(
        "cases/test_marked.py",
        """
        import os, pytest

        @pytest.mark.skipif(pytest.version_tuple < (9,), reason="no subtests")
        @pytest.mark.agentsuite_case("marked")
        def test_marked(subtests):
            with subtests.test(os.environ["SOME_TOKEN"], key=os.environ["SOME_TOKEN"]):
                assert False
        """,
    )
    ran = suite.run(f"--capture={capture}")
    assert f"<ambie{'*' * 13}>{MASK}" in ran.text
    assert FROM_ENV[6:] not in ran.text + ran.junit
    assert pytest.version_tuple < (9,) or f"[{MASK}] (key='{MASK}')" in ran.text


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
