"""``agentsuite validate`` lists every problem at once, and calls no agent."""

import difflib

NEVER_CALLED = "def run(task):\n    open(__file__ + '.called', 'w')"


def problems(ran):
    return [line for line in ran.text.splitlines()[:-1] if not line.startswith("note: ")]


def assert_lists(ran, *expected):
    assert ran.ret == 1, ran.text
    for start, words in expected:
        assert any(p.startswith(start) and words in p for p in problems(ran)), (start, ran.text)
    assert len(problems(ran)) == len(expected), ran.text
    assert ran.text.splitlines()[-1].startswith(f"{len(expected)} problem")


def test_one_mistake_hides_no_other(suite):
    suite.write("agent.py", NEVER_CALLED + "\ndef two(a, b): ...")
    suite.write(
        "agentsuite.yaml",
        """
        timout: 5
        agents:
          gone: {python: "nowhere:run"}
          odd: {python: "agent:two"}
          secret:
            command: [x, "${ABSENT_TOKEN}"]
            timeout: ${ABSENT_TIME}
            fromat: reply
          later: {python: "absent_module:run", requires_env: ABSENT_TOKEN}
          old: {python: "agent:run", versions: {prompt: {file: lost.md}}}
        tools:
          search: agent:serach
        retries: ${ABSENT_RETRIES}
        """,
    )
    suite.write(
        "cases/a.yaml",
        """
        - {id: a, input: x, expect: {contians: y}}
        - {id: b, input: x, expect: {python: "agent:check"}}
        - {id: c, input: x, expect: {python: "agent:two"}}
        - {id: d, input: x, expect: {called: [search, {tool: pay, times: 0}]}}
        """,
    )
    suite.write("cases/b.csv", "id,input,equals\nd,x,y")
    assert_lists(
        suite.command("validate"),
        ("agentsuite.yaml:1:", 'did you mean "timeout"'),
        ("agentsuite.yaml:3:", "cannot import nowhere:run"),
        ("agentsuite.yaml:4:", "takes one argument"),
        ("agentsuite.yaml:8:", 'did you mean "format"'),
        ("agentsuite.yaml:9:", 'no module "absent_module"'),
        ("agentsuite.yaml:10:", '"lost.md" does not exist'),
        ("agentsuite.yaml:12:", "cannot import agent:serach"),
        ("agentsuite.yaml:13:", "ABSENT_RETRIES is not set"),
        ("cases/a.yaml:1:", 'did you mean "contains"'),
        ("cases/a.yaml:2:", "cannot import agent:check"),
        ("cases/a.yaml:3:", "must take (seen"),
        ("cases/a.yaml:4:", '"search", which it does not allow'),
        ("cases/b.csv:2:", "already used"),
    )


def fixture(suite, name, fixed):
    def patch(old, new):
        return "".join(difflib.unified_diff([f"{old}\n"], [f"{new}\n"], "a/n.txt", "b/n.txt"))

    verify = ["grep", "-q", "right", "n.txt"]
    suite.write(f"fixtures/{name}/fixture.yaml", {"input": "It is wrong.", "verify": verify})
    suite.write(f"fixtures/{name}/repo/n.txt", "right")
    suite.write(f"fixtures/{name}/bug.patch", patch("right", "wrong"))
    suite.write(f"fixtures/{name}/fix.patch", patch("wrong", fixed))


def test_fixtures_are_proved_and_paths_narrow_it(suite):
    suite.configure(
        agents={
            "bot": {"python": "agent:run"},
            "keyed": {"python": "needs_key:run", "requires_env": ["ABSENT_TOKEN"]},
            "remote": {"http": "${ABSENT_URL}"},
        }
    )
    suite.write("agent.py", NEVER_CALLED)
    suite.write("needs_key.py", "import os; os.environ['ABSENT_TOKEN']")
    suite.cases("a", "b")
    fixture(suite, "sound", "right")
    fixture(suite, "unfixed", "still wrong")

    assert_lists(suite.command("validate"), ("fixtures/unfixed/", "fixed state"))
    ran = suite.command("validate", "cases", "fixtures/sound/fix.patch")
    assert (ran.ret, problems(ran)) == (0, [])
    assert ran.text.endswith("No problems in 2 cases and 1 fixture.")
    assert "exit code alone decides" in ran.text
    assert 'agent "remote" is checked only in part without ABSENT_URL' in ran.text
    assert not (suite.root / "agent.py.called").exists()
    assert not (suite.root / "results").exists()

    ran = suite.command("validate", "agent.py")
    assert (ran.ret, len(ran.text.splitlines())) == (4, 1)


def test_an_empty_suite_is_not_clean(suite):
    assert_lists(suite.command("validate"), ("there is no case", "agentsuite init"))


def test_a_hook_that_breaks_is_a_problem_and_no_traceback(suite):
    suite.write("conftest.py", "def pytest_agentsuite_register(registry): 1 / 0")
    ran = suite.command("validate")
    assert ran.ret == 1
    assert ran.text == (
        "pytest_agentsuite_register: ZeroDivisionError: division by zero; correct the hook"
    )
