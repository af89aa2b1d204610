"""``mode: review``: what a bot is given, what counts, and that only content gives the bug away."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from fixture_support import ASSERT, case_in, diff, git, prove, write_fixture

from pytest_agentsuite import Registry, Reply
from pytest_agentsuite.cases.bug_fixture.pull_requests import make_pair
from pytest_agentsuite.cases.bug_fixture.states import make_states
from pytest_agentsuite.errors import AgentFailure, SuiteError
from pytest_agentsuite.runner.attempt import Attempts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.storage.runs import read_run
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.loading import Suite

GOOD = "".join(f"x{n} = {n}\n" for n in range(1, 20)) + "add = lambda a, b: a + b\n"
GOOD += "".join(f"x{n} = {n}\n" for n in range(21, 31))
BAD = GOOD.replace("a + b", "a - b")  # In line 20, and of the same size.
TIDY = GOOD.replace("x5 = 5", "x5 = 2 + 3")


def fixture(root, files=(), name="f", **keys):
    own = {"repo/calc.py": GOOD, "bug.patch": diff(GOOD, BAD), "fix.patch": diff(BAD, GOOD)}
    return case_in(write_fixture(root / name, own | dict(files), verify=ASSERT, **keys))


def run(case, bot, **settings):
    """``bot`` is a function of the task, or an agent's keys."""
    root, registry = case.kind.fixture.root, Registry()
    settings = {"mode": "review", "retries": 0} | settings
    if callable(bot):
        registry.add_agent("bot", bot, **settings)
    agents = {} if callable(bot) else {"bot": bot | settings}
    (root / "agentsuite.yaml").write_text(yaml.safe_dump({"agents": agents}))
    config = find_config(root, root)
    suite = Suite(config, registry)
    caller = Caller(suite.agents["bot"], config.settings)
    return Attempts(suite, case, caller, lambda: None, Ledger(None), 60).make(1, 1)


def at(*lines, file="calc.py"):
    return Reply(findings=[{"file": file, "line": line, "message": "hm"} for line in lines])


def has_bug(task):
    return "+add = lambda a, b: a - b" in task.input


def answering(on_bug, on_control):
    def bot(task):
        answer = on_bug if has_bug(task) else on_control
        if isinstance(answer, Exception):
            raise answer
        return answer

    return bot


NEW = {"findings": {"only_new": True}}


@pytest.mark.parametrize(
    ("on_bug", "on_control", "settings", "located", "alarm", "comments"),
    [
        (at(20, 1), at(1, None), {}, True, False, 3),
        (at(23, file="b/calc.py"), at(24), {}, True, False, 1),
        (at(24, None), at(), {}, False, False, 2),
        (at(22), at(22), {}, True, True, 0),
        (at(21), at(21), {"findings": {"within_lines": 0}}, False, False, 2),
        (at(20, 22), at(22), NEW, True, False, 2),
        (at(20), at(20), NEW, False, False, 2),
    ],
)
def test_what_counts(tmp_path, on_bug, on_control, settings, located, alarm, comments):
    attempt = run(fixture(tmp_path), answering(on_bug, on_control), **settings)
    assert (attempt.detected, attempt.located) == (located, located)
    assert (attempt.false_positive, attempt.comments) == (alarm, comments)
    assert attempt.outcome == ("passed" if located and not alarm else "failed")


@pytest.mark.parametrize(
    ("control", "added_by_it"), [(diff(GOOD, TIDY), 5), (None, 20)], ids=["patch", "reversed"]
)
def test_only_new_does_not_excuse_a_comment_on_every_added_line(tmp_path, control, added_by_it):
    longer = BAD + "y = 0\n"
    files = {"bug.patch": diff(GOOD, longer), "fix.patch": diff(longer, GOOD)}
    case = fixture(tmp_path, files | {"control.patch": control})
    attempt = run(case, answering(at(20, 31), at(added_by_it)), **NEW)
    assert (attempt.outcome, attempt.false_positive) == ("failed", True)


def test_only_new_excuses_another_rule_on_the_changed_line(tmp_path):
    long, wrong = ({"file": "calc.py", "line": 20, "rule": rule} for rule in ("long", "wrong"))
    bot = answering(Reply(findings=[long, wrong]), Reply(findings=[long]))
    assert run(fixture(tmp_path), bot, **NEW).outcome == "passed"


def test_findings_with_no_place_are_called_so(tmp_path):
    attempt = run(fixture(tmp_path), answering(at(None, file=None), at()))
    assert attempt.reason.endswith("(calc.py:20); no finding has a file or a line")


def test_a_bug_in_a_deleted_file_is_on_the_other_lines_of_its_change(tmp_path):
    files = {
        "repo/guard.py": "z = 1\n",
        "bug.patch": diff(GOOD, BAD) + removal("z = 1\n", "guard.py"),
        "fix.patch": diff("", "z = 1\n", "guard.py"),
    }
    assert run(fixture(tmp_path, files), answering(at(20), at())).outcome == "passed"


def test_a_regrade_keeps_no_result_of_an_earlier_rule(suite):
    fixture(suite.root, name="fixtures/f")
    suite.write(
        "agentsuite.yaml", {"agents": {"bot": {"builtin": "oracle", "mode": "detect"} | NEW}}
    )
    suite.run("--agentsuite")
    (file,) = suite.root.glob("results/run-*/run.json")
    assert suite.command("regrade").ret == 0
    stored = json.loads(file.read_text()) | {
        "rules": {"bot": "findings that the fixed state lacks"}
    }
    file.write_text(json.dumps(stored))
    again = suite.command("regrade", "--run", file.parent.name)
    assert (again.ret, "it was scored on" in again.text) == (1, True)


def test_bots_that_read_no_code_do_not_pass_both_of_two_opposite_bugs(tmp_path):
    """In the second fixture, the right and the wrong program have changed places."""
    longer = GOOD.replace("add =", "y = 0\nadd =")
    cases = [
        fixture(tmp_path, {"repo/calc.py": a, "bug.patch": diff(a, b), "fix.patch": diff(b, a)}, n)
        for n, a, b in (("one", GOOD, longer), ("two", longer, GOOD))
    ]
    calls = []

    def first(task):
        calls.append(task)
        return len(calls) % 2

    def grows(task):
        added, removed, _ = git(task.workspace, "diff", "--numstat", "HEAD^").split()
        return added > removed

    def by_hash(task):
        return git(task.workspace, "rev-parse", "HEAD") > git(task.workspace, "rev-parse", "HEAD^")

    def passes(suspects):
        def bot(task):
            return at(*range(1, 32) if suspects(task) else ())

        return sum(run(case, bot).outcome == "passed" for case in cases)

    assert [passes(bot) for bot in (lambda task: True, first, grows, by_hash)] == [0, 1, 1, 1]
    assert [run(case, {"builtin": "oracle"}).outcome for case in cases] == ["passed"] * 2
    assert run(cases[0], {"builtin": "oracle"}, mode="detect").located


@pytest.mark.parametrize("has_bug_patch", [True, False])
def test_only_the_programs_content_tells_them_apart(tmp_path, has_bug_patch):
    test = "def test_add():\n    pass\n"
    files = {
        "repo/calc.py": GOOD if has_bug_patch else BAD,
        "repo/CHANGES.md": "old\n",
        "repo/tests/test_add.py": test if has_bug_patch else None,
        "bug.patch": diff(GOOD, BAD) + diff(test, "#\n", "tests/test_add.py")
        if has_bug_patch
        else None,
        "fix.patch": diff(BAD, GOOD)
        + diff("old\n", "old\ntelling\n", "CHANGES.md")
        + diff("", "telling\n", "tests/test_new.py"),
    }
    setup = [["sh", "-c", "echo {input} > built; echo more >> CHANGES.md"]]
    case = fixture(tmp_path, files, "telling", setup=setup, input="telling")
    looks, commits, folders = set(), [], []

    def look(task):
        folder = task.workspace
        assert not any(one.exists() for one in folders)
        folders.append(folder)
        files = [p for p in sorted(folder.rglob("*")) if p.is_file() and ".git" not in p.parts]
        assert "telling" not in "".join([str(folder), *(path.read_text() for path in files)])
        assert task.input == git(folder, "diff", "main...HEAD") + "\n"
        assert git(folder, "diff", "--name-only", "HEAD^") == "calc.py"
        assert (folder / "calc.py").read_text() == (BAD if has_bug(task) else GOOD)
        commits.append(git(folder, "rev-parse", "HEAD^:", "HEAD:").split())
        history = git(folder, "log", "--all", "--reflog", "--format=%an %ae %at %ct %s %D")
        objects = git(folder, "cat-file", "--batch-all-objects", "--batch-check").count("\n")
        names = tuple(str(path.relative_to(folder)) for path in files)
        time = (folder / "calc.py").stat().st_mtime
        looks.add((names, time, history, objects, git(folder, "status", "--porcelain")))
        return at(20) if has_bug(task) else at()

    attempt = run(case, look)
    assert (attempt.outcome, attempt.reason) == ("passed", "")
    assert [status for *_, status in looks] == [""]
    assert commits[0] == commits[1][::-1]


SCRIPT = """
import json, os, sys
task = json.load(open(os.environ["AGENTSUITE_TASK"]))
print(json.dumps({"findings": [], "output": [
    sys.argv[1:], [task.get(key) for key in ("base", "head", "diff")],
    os.popen("git log --reverse --format=%H").read().split(),
    "diff" in task and sys.stdin.read() == open(task["diff"]).read() != "",
]}))
"""


def test_a_command_gets_the_commits_and_the_diff_in_this_mode_alone(tmp_path):
    case = fixture(tmp_path)
    (tmp_path / "bot.py").write_text(SCRIPT)
    words = ["{base}", "{head}", "{diff}"]
    bot = {"command": [sys.executable, "-S", "{rootdir}/bot.py", *words], "format": "reply"}
    given, in_file, commits, is_the_input = run(case, bot).output
    assert given == in_file == [*commits, "../change.diff"]
    assert is_the_input
    assert run(case, bot, mode="detect").output[:2] == [words, [None] * 3]
    with pytest.raises(SuiteError, match=r'unknown placeholder "\{heads\}"'):
        run(case, {"command": ["bot", "{heads}"]})


def test_a_case_that_is_no_fixture_has_no_diff(suite):
    suite.write("agentsuite.yaml", 'agents: {bot: {command: [echo, "{diff}"], mode: review}}')
    suite.write("cases/a.yaml", "id: a\ninput: hi\nexpect: {not_contains: x}")
    assert "only a bug fixture fills in" in suite.run("--agentsuite").text


FOUND = json.dumps([{"file": "calc.py", "line": 20, "message": "subtracts"}])


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (FOUND, "passed"),
        (f'See:\n```python\na - b\n```\n```json\n{{"findings": {FOUND}}}\n```\nBye', "passed"),
        ('[{"line": 20}]', "failed"),
        (f"```\n[]\n```\nOr rather:\n```\n{FOUND}\n```", "error"),
        ("Line 20 of calc.py subtracts.", "error"),
    ],
)
def test_findings_in_the_text_of_an_answer(tmp_path, answer, outcome):
    assert run(fixture(tmp_path), answering(answer, '{"findings": []}')).outcome == outcome


def test_a_crash_or_silence_on_either_is_never_a_pass(tmp_path):
    case, crash = fixture(tmp_path), AgentFailure("crashed")
    for bot, which in (
        (answering(crash, at()), "the change with the bug"),
        (answering(at(20), crash), "the harmless change"),
    ):
        attempt = run(case, bot)
        assert (attempt.outcome, attempt.reason) == ("failed", f"on {which}: crashed")
        assert (attempt.located, attempt.false_positive, attempt.comments) == (False, None, None)
    silent = run(case, answering(at(20), "Looks good."))
    assert (silent.outcome, silent.located) == ("error", None)


def test_the_control_takes_the_place_of_the_reversed_change(tmp_path):
    case = fixture(tmp_path, {"control.patch": diff(GOOD, TIDY)})
    assert prove(case, tmp_path).problems == []
    assert case.definition != fixture(tmp_path, name="without").definition
    passed, failed = (run(case, answering(at(20), at(line))) for line in (20, 5))
    assert (passed.outcome, passed.comments, failed.false_positive) == ("passed", 1, True)
    assert sum("+x5 = 2 + 3" in turn.input for turn in passed.turns) == 1


@pytest.mark.parametrize(
    ("control", "problem", "outcome"),
    [
        (diff(BAD, GOOD), "does not apply", "error"),
        (diff(GOOD, BAD), "brings the bug in", "error"),
        (diff("", "Hello\n", "README.md"), "leaves no line of the program", "error"),
        (diff(GOOD, GOOD.replace("a + b", "a * b")), "verify fails after it", "passed"),
    ],
)
def test_validate_checks_the_control(tmp_path, control, problem, outcome):
    case = fixture(tmp_path, {"control.patch": control})
    (found,) = prove(case, tmp_path).problems
    assert found.startswith(f"f/control.patch: {problem}")
    assert run(case, answering(at(20), at())).outcome == outcome


def removal(text, name):
    return diff(text, "", name).replace(f"+++ b/{name}", "+++ /dev/null")


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (
            {"bug.patch": diff("", BAD, "new.py"), "fix.patch": removal(BAD, "new.py")},
            "f/fixture.yaml: the bug's change reversed leaves no line of the program to comment on",
        ),
        (
            {"bug.patch": None, "fix.patch": diff("", GOOD, "new.py")},
            "f/fix.patch: the bug is on no line of text",
        ),
        (
            {"repo/a": "\0\n", "bug.patch": None, "fix.patch": "\n\n" + diff("\0\n", "\0!\n", "a")},
            "f/fix.patch: the bug is on no line of text",
        ),
    ],
)
def test_what_cannot_be_reviewed_is_an_error(tmp_path, files, problem):
    attempt = run(fixture(tmp_path, files), lambda task: pytest.fail("it was asked"))
    assert (attempt.outcome, attempt.located) == ("error", None)
    assert attempt.reason.startswith(problem)


def test_in_a_large_change_the_fix_says_where_the_bug_is(tmp_path):
    both, moved = BAD.replace("x5 = 5", "x5 = 2 + 3"), diff("", "z = 1\n", "lib/néw.py")
    files = {"bug.patch": diff(GOOD, both) + moved, "fix.patch": diff(both, TIDY)}
    case = fixture(tmp_path, files)
    pair = make_pair(case.kind.fixture, make_states(case.kind.fixture))
    assert (pair.place, pair.control.lines["calc.py"]) == (
        {"calc.py": [(20, 20)]},
        [(5, 5), (20, 20)],
    )
    attempt = run(case, answering(at(5), at()))
    assert attempt.reason == "detected: no finding at the bug (calc.py:20); 1 finding elsewhere"
    assert all("/lib/néw.py" in turn.input for turn in attempt.turns)


def test_a_bug_in_a_prompt_can_be_found(tmp_path):
    files = {
        "repo/rules.md": "Be rude.\n",
        "bug.patch": None,
        "fix.patch": diff("Be rude.\n", "Be kind.\n", "rules.md") + diff("", "x\n", "NEWS"),
    }

    def bot(task):
        assert not Path(task.workspace, "NEWS").exists()
        return at(1, file="rules.md") if "+Be rude." in task.input else at()

    assert run(fixture(tmp_path, files), bot).outcome == "passed"


def test_git_settings_in_the_repo_do_not_change_the_diff(tmp_path):
    files = {"repo/.gitattributes": "*.py -diff text eol=crlf\n", "repo/.gitignore": "*.py\n"}
    attempt = run(fixture(tmp_path, files), answering(at(20), at()))
    assert attempt.outcome == "passed"
    assert [turn.input.count("\n+") for turn in attempt.turns] == [2, 2]


def test_a_run_stores_and_shows_the_figures(suite):
    fixture(suite.root, name="fixtures/f")
    found = json.dumps([{"file": "calc.py", "line": line} for line in (1, 2, 20)])
    script = f"grep -q '^+.*a - b' && echo '{found}' || echo '[{{\"file\": \"calc.py\"}}]'"
    agents = {"bot": {"command": ["sh", "-c", script], "mode": "review"}}
    settings = {"agents": agents, "acceptance": {"bot": {"min_located": 1}}}
    suite.write("agentsuite.yaml", yaml.safe_dump(settings))
    assert "is met: located 1 (min_located is 1)" in suite.run("--agentsuite").text
    (folder,) = suite.root.glob("results/run-*")
    stored = read_run(folder)
    assert [(brief.located, brief.comments) for brief in stored.briefs] == [(True, 3)]
    assert (stored.metrics["bot"].located_rate, stored.metrics["bot"].comments_per_review) == (
        1,
        1.5,
    )
