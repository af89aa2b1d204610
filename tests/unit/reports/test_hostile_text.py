"""An agent's text stays text in every report."""

import re

import pytest
from report_support import (
    HOSTILE,
    SHOWN,
    assert_inert,
    assert_plain_markdown,
    report,
    result,
    store,
)

from pytest_agentsuite.records.run import Coverage, Versions
from pytest_agentsuite.reports import BUILT_IN
from pytest_agentsuite.reports.github import publish


@pytest.fixture
def named(tmp_path):
    """A run in which every name that a user or an agent chooses is hostile."""

    def run(outcome, version, against=None):
        names = {"agent": HOSTILE, "area": HOSTILE, "file": HOSTILE, "reason": HOSTILE}
        results = [
            result(HOSTILE, outcome, **names, attempt={"output": HOSTILE}),
            result("a", "skipped", reason=HOSTILE),
            result("b", "failed", agent=HOSTILE, quarantine=HOSTILE),
        ]
        return store(
            tmp_path,
            results,
            against,
            versions=Versions(agents={HOSTILE: {HOSTILE: version + HOSTILE}}),
            rules={HOSTILE: HOSTILE},
            coverage=Coverage([results[0].brief.key], [HOSTILE], faults=[HOSTILE]),
        )

    return run("failed", "new", run("passed", "old"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_in_every_name(named, capsys, name):
    text = report(capsys, "--run", named.folder, "--format", name)
    assert_inert(text)
    if name == "markdown":
        case, area, why, where = assert_plain_markdown(text).rows[1]
        assert all(piece in cell for cell in (case, why, where) for piece in SHOWN)
        assert area.startswith("</script><img src=x id=planted> a|b \\| `one`")
    elif name == "html":
        assert text.count("</script>") == 3
        assert "<img" not in text
    elif name == "text":
        assert [piece for piece in SHOWN if piece not in text] == []


def test_in_annotations(named, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(named.root))
    named.run.briefs[0].file = "cases/\n::error::,.yaml"
    regression, verdict = publish(named)
    for line in (regression, verdict):
        assert re.fullmatch(r"::error (\w+=[^,:\n]+,?)+::.*", line)
        assert_inert(line.removeprefix("::"))
