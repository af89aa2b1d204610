"""Finding the suite from one of its subfolders."""


def test_a_subfolder_has_the_roots_conftest_and_cached_baselines(suite, monkeypatch):
    (suite.root / "pytest.ini").unlink()
    suite.configure(agents={})
    hook = "def pytest_agentsuite_register(registry): registry.add_agent('bot', agent.run)"
    suite.write("conftest.py", f"import agent\n{hook}")
    suite.cases("a", "b")
    assert suite.run("--save-baseline=main").ret == 0
    suite.script(a="return 'wrong'")
    monkeypatch.chdir(suite.root / "cases")
    assert suite.gate("-n2").changes == {"a": "regressed", "b": "passing"}
    assert "ACCEPTED     a[bot]" in suite.command("accept").text
    assert not (suite.root / "cases/.pytest_cache").exists()
