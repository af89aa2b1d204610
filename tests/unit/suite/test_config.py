"""Finding the suite's root from one of its subfolders."""

import pytest

from pytest_agentsuite.cli.shared import suite_root
from pytest_agentsuite.suite.config import find_root


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["agentsuite.yaml"], "."),
        (["agentsuite.yaml", "a/agentsuite.yml"], "a"),
        (["a/agentsuite.yaml", "a/.git"], "a"),
        (["agentsuite.yaml", "a/.git"], "a/b"),
        (["agentsuite.yaml", "a/b/pytest.ini"], "a/b"),
        (["agentsuite.yaml", "a/conftest.py", "a/cases/x"], "a"),
    ],
)
def test_the_search_ends_at_the_top_of_the_project(tmp_path, names, found):
    (here := tmp_path / "a/b").mkdir(parents=True)
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("# pytest_agentsuite_register")
    assert find_root(here, here)[0] == tmp_path / found


def test_a_file_in_a_shared_folder_is_a_strangers(tmp_path, monkeypatch):
    (tmp_path / "agentsuite.yaml").touch()
    (here := tmp_path / "mine").mkdir()
    monkeypatch.chdir(here)
    assert suite_root() == tmp_path
    tmp_path.chmod(0o1777)
    assert (suite_root(), find_root(here, here)) == (here, (here, None))
