"""Which files are the program, and which findings are new."""

import itertools

import pytest

from pytest_agentsuite.cases.bug_fixture.places import Patched, among
from pytest_agentsuite.cases.bug_fixture.program import Program
from pytest_agentsuite.cases.bug_fixture.tree import File


def program_of(*names, code=b""):
    buggy = {"main.py": File(code)} | dict.fromkeys(names, File(b"old"))
    program = Program(buggy, buggy | dict.fromkeys(names, File(b"new")))
    return [name for name in names if name in program]


@pytest.mark.parametrize(
    "name",
    """CHANGELOG.md CHANGES changes.rst HISTORY.txt debian/changelog changelog/123.bugfix.rst
    news/77.feature .changeset/red-fox.md releasenotes/notes/a.yaml README README.de.md AUTHORS
    docs/conf.py docs/templates/a.md pkg/doc/usage.txt GUIDE.md tests/data.json test_app.py
    src/app.test.js""".split(),  # noqa: SIM905
)
def test_what_is_not_the_program(name):
    assert program_of("app.py", name) == ["app.py"]


@pytest.mark.parametrize(
    "name",
    """history.py news/models.py changelog.py bin/history bin/license app/docs/views.py
    requirements.txt CMakeLists.txt prompts/security.md app/templates/notice.txt
    system.md""".split(),  # noqa: SIM905
)
def test_what_only_looks_like_docs(name):
    assert program_of("app.py", name, code=b"open('system.md')") == ["app.py", name]


@pytest.mark.parametrize("name", ["rules.md", "django/test/client.py", "docs/build.py"])
def test_a_fix_always_changes_the_program(name):
    assert program_of(name, "CHANGES.md", "tests/test_it.py") == [name]


def tree(**files):
    return {name: File("\n".join(lines).encode()) for name, lines in files.items()}


WORDS = itertools.count()


def everywhere(state, wanted):
    return [
        {"file": name, "line": number, "message": f"thought {next(WORDS)}"}
        for name, file in state.items()
        for number in wanted(file.data.splitlines())
    ]


@pytest.mark.parametrize(
    "wanted",
    [
        lambda lines: range(1, len(lines) + 1),
        lambda lines: [n for n, line in enumerate(lines, 1) if line.strip()],
        lambda lines: [*range(1, len(lines) + 1)] * len(lines),
        lambda lines: range(100),
    ],
    ids=["every line", "every line of code", "several times", "beyond the end"],
)
@pytest.mark.parametrize(
    "other",
    [
        tree(a="ab  X  cd"),
        tree(a="ab    cd"),
        tree(a="ab  xYYYz  cd"),
        tree(a="xyz  cd"),
        tree(a="ab  xyz"),
        tree(a="ab  xyz  cd", b="new"),
        tree(renamed="ab  xy  cd"),
    ],
)
def test_commenting_everywhere_in_new_words_earns_nothing(other, wanted):
    for old, new in itertools.permutations([tree(a="ab  xyz  cd"), other]):
        assert Patched(old, new).only_old(everywhere(old, wanted), everywhere(new, wanted)) == []


def test_another_rule_at_the_same_place_or_in_a_removed_file_is_new():
    old, new = tree(a="abc", b="d"), tree(a="aXc")
    found = [
        {"file": file, "line": line, "message": "same", "rule": rule}
        for file, line, rule in (("a", 2, "S1"), ("a", 2, "S2"), ("b", 1, "S3"))
    ]
    assert Patched(old, new).only_old(found, found[:1]) == found[1:]


def on(file, line, rule="R"):
    return {"file": file, "line": line, "message": "hm", "rule": rule}


def test_a_rule_that_is_invented_each_time_earns_nothing():
    states = [tree(a="ab  xyz  cd", b="ef"), tree(a="ab  X  cd", b="ef")]
    for old, new in itertools.permutations(states):
        found = (everywhere(state, lambda lines: range(1, len(lines) + 1)) for state in (old, new))
        named = ([one | {"rule": one["message"]} for one in own] for own in found)
        assert Patched(old, new).only_old(*named) == []


@pytest.mark.parametrize(
    ("on_old", "on_new", "left"),
    [
        ([on("a", 2)], [on("b", 1, "other")], []),
        ([on("a", 2), on("b", 1)], [on("c", 1)], [on("a", 2)]),
        ([on("a", 2), on("b", 1)], [on("b", 1)], [on("a", 2)]),
        ([on("a", 2)], [on("new_test", 1)], [on("a", 2)]),
        ([on("a", 2)], [on("a", 1, "unused import")], [on("a", 2)]),
    ],
)
def test_only_findings_in_files_that_the_fix_leaves_alone_are_noise(on_old, on_new, left):
    patched = Patched(tree(a="abc", b="d", c="e"), tree(a="aXc", b="d", c="e", new_test="f"))
    assert patched.only_old(on_old, on_new) == left


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("b/src/calc.py", "src/calc.py"),
        ("b/util.py", "b/util.py"),
        ("/src/util.py", "src/util.py"),
        ("file:///app/src/util.py", "src/util.py"),
        ("C:\\app\\util.py", "util.py"),
        ("calc.py", "src/calc.py"),
        ("two.py", "two.py"),
        ("build/util.py", "build/util.py"),
        ("/usr/site-packages/other/util.py", "/usr/site-packages/other/util.py"),
        (None, None),
    ],
)
def test_the_file_that_a_path_stands_for(given, meant):
    files = {"src/calc.py", "util.py", "src/util.py", "b/util.py", "x/two.py", "y/two.py"}
    assert among(files, [on(given, 1)]) == [on(meant, 1)]
