"""The ``purity`` test."""

import pytest

from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.purity import impurities


def places(suite, forbid="acme", paths=("tool",)):
    suite.write("agentsuite.yaml", {"purity": {"paths": list(paths), "forbid": forbid}})
    found = impurities(find_config(suite.root, suite.root))
    return [problem.removesuffix(f": matches /{forbid}/") for problem in found]


@pytest.mark.parametrize(
    ("content", "forbid", "lines"),
    [
        (b"a\nimport ACME, Acme\nb\nacme", "acme", [2, 4]),
        (b"a\r\nacme\r\nacme b\r\n", "^acme$", [2]),
        (b"a\nb\nimport (\n  acme)", r"import \(\s*acme", [3]),
        ("a\nacme".encode("utf-16"), "acme", [2]),
        (b"caf\xe9\nacme", "acme", [2]),
        (b"\0\0\1\0acme", "acme", [1]),
        (b"\0\0\1\0\xd8\0\xff", "acme", []),
    ],
)
def test_lines_are_found_in_any_kind_of_file(suite, content, forbid, lines):
    suite.write("tool/.deep/file", content)

    assert places(suite, forbid) == [f"tool/.deep/file:{line}" for line in lines]


def test_symlinks_are_followed_and_caches_are_not_searched(suite):
    suite.write("elsewhere/a.py", "acme")
    suite.write("tool/__pycache__/a.pyc", "acme")
    (suite.root / "tool/linked").symlink_to("../elsewhere")
    (suite.root / "tool/circle").symlink_to(".")

    assert places(suite) == ["tool/linked/a.py:1"]


def test_a_path_with_nothing_to_search_is_not_pure(suite):
    (suite.root / "empty").mkdir()

    empty, mistyped = places(suite, paths=["empty", "tol"])

    assert '"empty" holds no file' in empty
    assert mistyped.startswith("tol: cannot be read")


def test_it_is_an_item_that_no_baseline_excuses(suite):
    suite.configure(purity={"paths": ["tool"], "forbid": "acme|umbrella"})
    suite.cases("a")
    suite.write("tool/scan.py", "import ast")
    assert suite.save().shown["purity"] == "passed"
    suite.write("tool/scan.py", "import ast\nimport Umbrella")

    for ran in suite.gate("-n2"), suite.run("--save-baseline=main"):
        assert (ran.ret, ran.shown["purity"], ran.shown["a[bot]"]) == (1, "failed", "passed")
        assert "tool/scan.py:2: matches /acme|umbrella/" in ran.text
        assert "1 other test failed" in ran.text
