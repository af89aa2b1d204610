"""A repair in the HTML report, with and without its script."""

import browsing
import pytest
from browsing import texts
from report_support import result, store

from pytest_agentsuite.records.result import Attempt
from pytest_agentsuite.reports import html

browser, visit = browsing.browser, browsing.visit


def patch(line):
    return f"diff --git a/c.py b/c.py\n--- a/c.py\n+++ b/c.py\n@@ -7 +7 @@\n-old\n+{line}\n"


@pytest.mark.parametrize("scripts", [True, False])
def test_each_attempt_and_the_baseline_have_a_diff(tmp_path, visit, scripts):
    before = store(tmp_path, [result("a", attempt={"output": None, "diff": patch("good")})])
    now = result("a", "failed", attempt={"output": None, "diff": patch("<b>")})
    now.attempts.append(Attempt(2, 8, "failed", graded=True, diff=patch("bad"), verify_log="red"))
    page = visit(html.render(store(tmp_path, [now], before)), java_script_enabled=scripts)
    place = "#detail" if scripts else "#plain"
    assert texts(page, f"{place} .repair .new") == ["+ bad\n", "+ good\n", "+ <b>\n"]
    assert texts(page, f"{place} .repair .log") == ["red"]
    assert "Answer" not in texts(page, f"{place} h4")
