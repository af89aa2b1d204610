"""The environment that is proposed for a Python project."""

from datetime import date

import pytest

from pytest_agentsuite.cases.bug_fixture.tree import File
from pytest_agentsuite.importers.fixtures import interpreters, python
from pytest_agentsuite.importers.fixtures.proposal import Snapshot, Wishes

NAMED = '[project]\nname = "shop"\n'


@pytest.fixture
def propose(monkeypatch):
    def propose(files, day="2024-06-01", present=(9, 11), test="tests/test_a.py", encoding="utf-8"):
        monkeypatch.setattr(interpreters, "installed", lambda: frozenset(present))
        tree = {name: File(text.encode(encoding)) for name, text in ({test: ""} | files).items()}
        snapshot = Snapshot(tree, date.fromisoformat(day), [test])
        return python.propose(snapshot, [*python.PYTEST, test], Wishes())

    return propose


FORMS = {
    "PEP 621": {
        "pyproject.toml": f"""{NAMED}dependencies = ["six>=1"]
        [project.optional-dependencies]
        Tests = ["shop[base]", "mypy"]
        base = ["mock"]
        docs = ["alabaster"]"""
    },
    "groups": {
        "pyproject.toml": f"""{NAMED}dependencies = ["six>=1"]
        [dependency-groups]
        test = [{{include-group = "base"}}, "pytest"]
        base = ["mock", {{include-group = "test"}}]
        dev = ["rich"]"""
    },
    "poetry": {
        "pyproject.toml": """[tool.poetry]
        name = "shop"
        [tool.poetry.dependencies]
        python = "~2.7 || ^3.5"
        six = ">=1"
        lxml = {version = "^4", optional = true}
        enum34 = {version = "^1.1", python = "~2.7"}
        [tool.poetry.group.dev.dependencies]
        mock = "*"
        Sphinx = "^4"
        """
    },
    "flit": {
        "pyproject.toml": """[tool.flit.metadata]
        module = "shop"
        requires = ["six (>=1)"]
        requires-extra = {test = ["mock"], doc = ["alabaster"]}"""
    },
    "setup.cfg": {
        "setup.cfg": "[metadata]\nname = shop\n[options]\ninstall_requires =\n  six>=1  # why\n"
        "[options.extras_require]\ntesting =\n  mock\n  flake8-bugbear\n"
    },
    "setup.py": {
        "setup.py": "raise SystemExit\nbase = []\nbase += ['six>=1']\nextras = {}\n"
        "extras['test'] = ['mock>=%s' % low()] + ['black']\nif old:\n    base = ['enum34']\n"
        "keys = dict(install_requires=base)\nsetuptools.setup(extras_require=extras, **keys)"
    },
    "setup.py with a file": {
        "setup.py": "with open('requirements.txt') as f:\n    base = f.read().splitlines()\n"
        "setup(name='shop', install_requires=base, tests_require='mock')",
        "requirements.txt": "\ufeffsix>=1 \\\r\n  --hash=sha256:00\r\n",
    },
    "tox": {
        "pyproject.toml": f'{NAMED}dependencies = ["six>=1"]',
        "tox.ini": "[testenv]\ndeps =\n  -r{toxinidir}/ci/a.txt\n  lowest: six==1.0\n",
        "ci/a.txt": "-r b.txt\n-e .\n--index-url https://example.com",
        "ci/b.txt": "mock\n-r a.txt",
    },
    "requirements": {"requirements.txt": "six>=1", "requirements-dev.txt": "mock\ntox"},
    "imported by the tests": {
        "pyproject.toml": f'{NAMED}dependencies = ["six>=1"]',
        "noxfile.py": "def tests(session):\n    session.install('mock', 'rich')",
        "tests/conftest.py": "import mock, undeclared",
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_tests_need_and_no_tools(propose, form):
    proposal = propose(FORMS[form])
    assert proposal.environment["install"] == ["mock", "pytest", "six>=1"]
    assert ["--index-url" in note for note in proposal.notes] == [True] * (form == "tox")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("^1.2", "<2,>=1.2"),
        ("^0.2.3", "<0.3,>=0.2.3"),
        ("~1.2.3", "<1.3,>=1.2.3"),
        ("1.*", "==1.*"),
    ],
)
def test_poetry_constraints(propose, theirs, ours):
    proposal = propose({"pyproject.toml": f'[tool.poetry.dependencies]\nsix = "{theirs}"'})
    assert f"six{ours}" in proposal.environment["install"]


@pytest.mark.parametrize(
    ("keys", "day", "present", "chosen", "note"),
    [
        ("", "2024-06-01", (9, 11, 13), "3.11 2024-06-01", ""),
        ("", "2021-06-01", (9, 11), "3.9 2021-06-01", ""),
        ("", "2017-06-01", (9, 11), "3.9 2021-01-01", "again with --python 3.8"),
        ("", "2017-06-01", (7,), "3.8 2020-04-01", "3.8 is not installed"),
        ('requires-python = ">=3.12"', "2025-06-01", (9, 11), "3.13 2025-06-01", "not installed"),
        ('requires-python = "<3.11"', "2024-06-01", (9, 11), "3.9 2024-06-01", ""),
        ('classifiers = ["A :: Python :: 3.10"]', "2024-06-01", (9, 11), "3.9 2024-06-01", ""),
    ],
)
def test_the_python_fits_the_project_its_day_and_the_machine(
    propose, keys, day, present, chosen, note
):
    proposal = propose({"pyproject.toml": NAMED + keys}, day, present)
    assert "{python} {as_of}".format(**proposal.environment) == chosen
    assert [note in said for said in proposal.notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("pin", "day", "kept"),
    [
        ("==7.1.0", "2024-06-01", True),
        ("==5.4.1", "2020-06-01", False),
        ("<5", "2024-06-01", False),
    ],
)
def test_a_pin_is_kept_unless_it_is_too_old_for_the_python_or_for_us(propose, pin, day, kept):
    proposal = propose({"requirements/tests.txt": f"pytest{pin}"}, day)
    assert proposal.environment["install"] == [f"pytest{pin}" if kept else "pytest"]


def test_a_released_copy_is_removed_and_the_workspace_comes_first(propose):
    proposal = propose({"pyproject.toml": NAMED, "src/shop/__init__.py": ""})
    assert [command[-3:] for command in proposal.setup] == [["uninstall", "--yes", "shop"]]
    assert proposal.env == {"PYTHONPATH": "{workspace}/src"}


def test_a_project_whose_build_writes_its_version_is_installed_where_it_lies(propose):
    build = '[build-system]\nrequires = ["hatch-vcs"]\nbuild-backend = "hatchling.build"'
    proposal = propose({"lib/a/pyproject.toml": NAMED + build}, test="lib/a/tests/test_a.py")
    assert proposal.environment["install"] == ["editables", "hatch-vcs", "pytest"]
    assert proposal.setup[0][-2:] == ["--editable", "./lib/a"]
    assert proposal.env == {
        "SETUPTOOLS_SCM_PRETEND_VERSION": "999.0.0",
        "PYTHONPATH": "{workspace}/lib/a",
    }


@pytest.mark.parametrize(("day", "ignored"), [("2019-01-01", 2), ("2024-01-01", 0)])
def test_warnings_that_a_commit_could_not_know_of_are_no_errors(propose, day, ignored):
    proposal = propose({"setup.py": "", "pytest.ini": "[pytest]\nfilterwarnings =\n  error"}, day)
    assert sum(word.startswith("-Wignore") for word in proposal.verify) == ignored


def test_a_minimum_of_coverage_does_not_fail_a_few_tests(propose):
    proposal = propose({"setup.py": "", "tox.ini": "[pytest]\naddopts = -v\n  --cov=shop"})
    assert "--no-cov" in proposal.verify
    assert "pytest-cov" in proposal.environment["install"]


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({}, "no file says what its tests need"),
        ({"pyproject.toml": "[project"}, "pyproject.toml cannot be read"),
        ({"pyproject.toml": "project = 1\ntool = {poetry = {dependencies = []}}"}, "no file says"),
        ({"setup.cfg": "name"}, "setup.cfg cannot be read"),
        ({"setup.py": "print 'a'"}, "not valid Python 3"),
        ({"setup.py": "setup(install_requires=find())"}, "computes install_requires"),
        ({"requirements.txt": "a @ https://me:pw@example.com/a"}, ": a @ https://example.com/a"),
        ({"requirements.txt": "--extra-index-url https://a\nb"}, ": --extra-index-url; check"),
        ({"requirements.txt": "-r gone.txt"}, ": -r gone.txt; check"),
    ],
)
def test_what_cannot_be_worked_out_is_said(propose, files, note):
    assert note in propose(files).notes[0]


def test_a_released_copy_is_removed_though_the_script_computes_its_name(propose):
    files = {"setup.py": "setup(name=about['title'])", "src/my_shop/__init__.py": ""}
    assert [command[-2:] for command in propose(files).setup] == [["--yes", "my-shop"]]


def test_requirements_as_powershell_writes_them(propose):
    proposal = propose({"requirements.txt": "six==1.16\r\n"}, encoding="utf-16")
    assert proposal.environment["install"] == ["pytest", "six==1.16"]


def test_a_marker_that_cannot_be_evaluated_is_left_to_the_installer(propose):
    proposal = propose({"requirements.txt": "six; python_version ~= '3'"})
    assert proposal.environment["install"] == ["pytest", 'six; python_version ~= "3"']
