"""What all reports show: no statistic that says nothing, and no rate over several agents."""

import html
import re
from importlib import import_module

import pytest
from report_support import Rendered, result, store

from pytest_agentsuite.gate.statistics import paired_p, wilson
from pytest_agentsuite.reports import BUILT_IN
from pytest_agentsuite.reports.summary import summarise


@pytest.fixture(params=["summary", "text", "markdown", "html"])
def shown(request):
    """Gives the words that a reader sees, separated by single spaces."""

    def words(view):
        if request.param == "summary":
            text = "\n".join(line.text for line in summarise(view))
        else:
            text = import_module(BUILT_IN[request.param].module).render(view)
        if request.param == "markdown":
            text = Rendered(text).unfolded
        elif request.param == "html":
            main = text.partition("<main>")[2].partition("</main>")[0]
            text = html.unescape(re.sub("<[^>]*>", " ", main))
        return " ".join(text.split())

    return words


def results(passed, failed, **fields):
    outcomes = ["passed"] * passed + ["failed"] * failed
    return [result(f"c{number}", outcome, **fields) for number, outcome in enumerate(outcomes)]


def rows(view):
    return [line.text.split() for line in summarise(view)]


def test_an_interval_needs_twelve_cases(tmp_path, shown):
    assert "interval" not in shown(store(tmp_path, results(6, 5)))
    assert "pass rate 50% (95% interval 25% to 75%)" in shown(store(tmp_path, results(6, 6)))


def test_a_p_value_needs_six_changed_cases(tmp_path, shown):
    before = store(tmp_path, results(8, 0))
    assert "broken against" not in shown(store(tmp_path, results(3, 5), before))
    assert "6 broken against 0 fixed: p = 0.03" in shown(store(tmp_path, results(2, 6), before))


def test_the_thresholds_are_where_the_statistics_begin_to_say_something():
    def widest(cases):
        return max(high - low for low, high in (wilson(n, cases) for n in range(cases + 1)))

    assert widest(11) > 0.5 > widest(12)
    assert paired_p(5, 0) > 0.05 > paired_p(6, 0)


def test_each_agent_has_its_own_rate(tmp_path, shown):
    def rivals():
        return results(12, 0, agent="good") + results(3, 9, agent="poor")

    text = shown(store(tmp_path, rivals(), store(tmp_path, rivals())))
    assert "good: pass rate 100% (95% interval 76% to 100%)" in text
    assert "poor: pass rate 25% (95% interval 9% to 53%)" in text
    assert "ood 12/12, poor 3/12 pass, and nothing regressed." in text
    assert "15/24" not in text


def test_one_agents_fixes_are_not_set_against_anothers_regressions(tmp_path, shown):
    before = store(tmp_path, results(6, 0, agent="down") + results(0, 7, agent="up"))
    text = shown(store(tmp_path, results(0, 6, agent="down") + results(7, 0, agent="up"), before))
    assert "down: 6 broken against 0 fixed: p = 0.03" in text
    assert "up: 0 broken against 7 fixed: p = 0.02" in text
    assert "net gain" not in text


def test_each_agent_has_its_own_pass_power(tmp_path, shown):
    both = results(1, 0, agent="good", tries=2, passes=2) + results(0, 1, agent="poor")
    text = shown(store(tmp_path, both, trials=2))
    assert "good: pass^1 100%; pass^2 100% poor: pass^1 0%; pass^2 0%" in text


def test_pass_one_counts_attempts_where_the_pass_rate_counts_cases(tmp_path, shown):
    assert "pass^1 75%; pass^4 0%" in shown(
        store(tmp_path, results(2, 0, tries=4, passes=3), trials=4)
    )


def test_the_table_adds_up_each_agents_passes_and_all_agents_spending(tmp_path):
    paid = {"tokens": 10, "cost": 1}
    both = [result(a, agent=agent, area=a, **paid) for agent in ("one", "two") for a in "xy"]
    assert rows(store(tmp_path, both))[5:8] == [
        ["one", "total", "2/2", "20", "$2.00"],
        ["two", "total", "2/2", "20", "$2.00"],
        ["total", "40", "$4.00"],
    ]


def test_agents_that_do_not_fit_the_table_are_not_pooled(tmp_path):
    many = [result("a", agent=f"bot{number}") for number in range(10)]
    assert rows(store(tmp_path, many))[7:9] == [["bot6", "1/1"], ["3", "more"]]


def test_an_agent_that_was_skipped_is_no_rival(tmp_path):
    some = [result("a", area="x"), result("b", area="y"), result("a", "skipped", agent="off")]
    view = store(tmp_path, some)
    assert ["total", "2/2"] in rows(view)
    assert str(view.headline) == "PASSED: 2/2 pass."


def test_a_rerun_is_advised_only_with_pytests_cache(tmp_path):
    red = store(tmp_path, results(0, 1), store(tmp_path, results(1, 0)))
    [rerun] = [line for line in summarise(red) if line not in summarise(red, has_cache=False)]
    assert rerun.text.endswith(" --lf")
