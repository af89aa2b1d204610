"""Where a cost comes from, how it is shown, and the budget."""

import needs
import pytest
from servers import Says, Server, chat, question

from pytest_agentsuite.storage import layout, runs

PRICE = {"input": 1000, "output": 10_000}


def test_the_summary_shows_before_and_after_and_never_calls_unknown_zero(suite):
    def spends(tokens, cost):
        usage = {"input_tokens": tokens, "output_tokens": 100}
        return f"import pytest_agentsuite as a; return a.Reply('right', {usage=}, {cost=})"

    suite.configure()
    suite.cases("a", "b", "c", a={"area": "paid"}, b={"area": "paid"}, c={"area": "local"})
    suite.script(a=spends(900, 0.25), b=spends(900, 0.25), c=spends(400, 0.125))
    suite.save()
    suite.script(a=spends(900, 0.25), b=spends(2900, 1.25), c=spends(400, None))

    ran = suite.gate()

    ran.result.stdout.fnmatch_lines(
        [
            "area * tokens * cost",
            "paid * 2,000 → 4,000 * $0.50* → $1.50",
            "local * 500 → 500 * $0.1* → unknown",
            "total * 2,500 → 4,500 * $0.6* → unknown",
        ]
    )
    spent = {case: (row["tokens"], row["cost"]) for case, row in ran.rows.items()}
    assert spent == {"a": (1000, 0.25), "b": (3000, 1.25), "c": (500, None)}
    metrics = ran.run["metrics"]["bot"]
    assert (metrics["tokens"], metrics["cost"]) == (4500, None)


def test_a_budget_stops_the_spending_and_leaves_the_rest_unverified(any_suite):
    suite = any_suite
    reply = {"output": "right", "usage": {"input_tokens": 100, "output_tokens": 10}}
    with Server(lambda request: reply) as server:
        suite.configure(agents={"it": {"http": server.url, "price": PRICE}}, budget={"max_cost": 1})
        suite.cases(*(f"c{n}" for n in range(14)))
        ran = suite.run("--save-baseline=baselines/main.json")

    # Five calls use it up. Under xdist the other worker may have begun one more.
    asked = {question(request) for request in server.requests}
    assert len(asked) in ((5, 6) if suite.mode else (5,))
    assert {case for case, row in ran.rows.items() if row["outcome"] == "passed"} == asked
    rest = {(row["outcome"], row["reason"]) for case, row in ran.rows.items() if case not in asked}
    assert rest == {("error", "not run: the budget of $1 is spent")}
    assert (ran.ret, ran.trips, len(ran.rows)) == (1, ["unverified"], 14)
    assert not (suite.root / "baselines/main.json").exists()


def test_a_model_that_reports_no_usage_cannot_spend_past_a_budget(suite):
    needs.library("genai_prices")
    with Server(lambda request: Says("right", tokens=None)) as server:
        suite.configure(agents={"it": chat("openai", server.url)}, budget={"max_tokens": 10**6})
        suite.cases("a", "b")
        ran = suite.run()

    assert len(server.requests) == 1
    assert "the budget cannot be kept" in ran.rows["b"]["reason"]


PAID = "import pytest_agentsuite as a\nopen('calls', 'a').write('x')\n"
ANSWER = "return a.Reply('right', usage={'input_tokens': 10}, cost=1)"


def test_what_errors_spent_counts_after_any_number_of_resumes(any_suite):
    suite = any_suite
    suite.configure(budget={"max_cost": 2})
    suite.cases("a")
    suite.script(a=PAID + ANSWER)
    suite.run("--agentsuite-trials=3")
    ran = suite.run("--agentsuite-resume")
    assert (ran.trips, ran.rows["a"]["cost"]) == (["unverified"], 2)
    suite.configure(budget={"max_cost": 5})
    ran = suite.run("--agentsuite-resume")
    assert (ran.ret, (suite.root / "calls").read_text()) == (0, "x" * 5)
    metrics = ran.run["metrics"]["bot"]
    assert (metrics["tokens"], metrics["cost"], ran.run["other_cost"]) == (50, 5, 0)


def test_what_a_case_spent_before_a_kill_counts(suite):
    suite.configure(budget={"max_cost": 3})
    suite.cases("a")
    suite.script(a=f"import os\nif task.attempt == 3: os._exit(1)\n{PAID}{ANSWER}")
    suite.run("--agentsuite-trials=3")
    ran = suite.run("--agentsuite-resume")
    assert (ran.trips, (suite.root / "calls").read_text()) == (["unverified"], "xxx")
    assert "also spent, on attempts that left no result: 20 tokens and $2" in ran.text


def test_the_judge_of_a_regrade_is_counted_and_keeps_to_the_budget(suite):
    verdict = "a.Reply({'pass': True}, cost=1)"
    suite.write("judge.py", f"import pytest_agentsuite as a\ndef run(task): return {verdict}")
    suite.configure(judge={"python": "judge:run"})
    suite.cases("a", "b", **{case: {"expect": {"judge": "is right"}} for case in "ab"})
    suite.run()
    suite.configure(judge={"python": "judge:run"}, budget={"max_cost": 1})
    assert "the judge was not asked: the budget of $1 is spent" in suite.command("regrade").text
    assert runs.read_run(layout.runs_in(suite.root / layout.RESULTS)[-1]).metrics["bot"].cost == 3


@pytest.mark.parametrize(
    ("blocked", "option"), [("results", "--baseline=git:HEAD"), ("x", "--save-baseline=x/y/z.json")]
)
def test_a_run_that_could_not_be_stored_makes_no_call(suite, blocked, option):
    suite.configure()
    suite.cases("a")
    suite.script(a=PAID + ANSWER)
    suite.write(blocked, "a file, where a folder is needed")
    ran = suite.run(option)
    assert (ran.ret, "cannot write" in ran.text) == (4, True)
    assert not (suite.root / "calls").exists()
