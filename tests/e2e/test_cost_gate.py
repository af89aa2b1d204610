"""The limits on the increase of cost and tokens, in whole runs."""

import pytest
from git_support import commit
from servers import Says, Server

LIMITS = {"max_cost_increase": 0.2, "max_tokens_increase": 0.2}
BASELINE = "baselines/main.json"
WATCHED = """
import httpx2

def run(task):
    with open(task.options[task.input]) as prompt:
        body = {"model": "m", "messages": [{"role": "user", "content": prompt.read()}]}
    reply = httpx2.post(task.options["url"], json=body, trust_env=False)
    return reply.json()["choices"][0]["message"]["content"]
"""


def spends(cost, tokens=100, answer="'right'"):
    usage = tokens and {"input_tokens": tokens, "output_tokens": 0}
    return f"import pytest_agentsuite as a\nreturn a.Reply({answer}, {usage=}, {cost=})"


@pytest.fixture
def saved(suite):
    """Three cases that cost a cent each, and their baseline."""
    suite.configure(gate=LIMITS)
    suite.cases("a", "b", "c")
    suite.script(a=spends(0.01), b=spends(0.01), c=spends(0.01))
    suite.save()
    return suite


def test_a_prompt_that_costs_33_times_as_much_fails_until_it_is_accepted(any_suite):
    suite = any_suite
    suite.configure(gate=LIMITS)
    suite.cases("a", "b")
    suite.script(a=spends(0.001), b=spends(0.003))
    suite.save("--agentsuite-trials=3")
    before = (suite.root / BASELINE).read_bytes()
    suite.script(a=spends(0.033, 3300), b=spends(0.099, 3300))

    ran = suite.gate("--save-baseline=main")

    assert (ran.ret, ran.trips, ran.shown["gate"]) == (1, ["cost", "tokens"], "failed")
    trip = "cost per attempt rose by 3,200% (max_cost_increase allows 20%), most in b, a"
    assert "$0.002 → $0.066 over 2 cases; b $0.003 → $0.099, a $0.001 → $0.033" in ran.text
    assert (suite.root / BASELINE).read_bytes() == before
    for form in ("text", "markdown", "html", "json"):
        assert trip in suite.command("report", f"--format={form}").text
    advice = next(line for line in ran.text.splitlines() if line.startswith("if the rise"))
    accepted = suite.command(*advice.partition(":  agentsuite ")[2].split())
    assert "ACCEPTED     the cost per attempt rose" in accepted.text
    ran = suite.gate()
    assert (ran.ret, "cost per attempt: $0.066 → $0.066" in ran.text) == (0, True)


def test_small_rises_do_not_add_up_through_gated_saves(saved):
    saved.script(a=spends(0.0115), b=spends(0.0115), c=spends(0.0115))
    assert saved.gate("--save-baseline=main").ret == 0
    before = (saved.root / BASELINE).read_bytes()
    assert saved.gate("--save-baseline=main").ret == 0
    assert (saved.root / BASELINE).read_bytes() == before
    saved.script(a=spends(0.013), b=spends(0.013), c=spends(0.013))
    ran = saved.gate()
    assert "rose by 30% since it was last accepted" in ran.text
    assert saved.command("regrade").ret == 1
    saved.command("accept")
    assert saved.gate().ret == 0


def test_a_merge_judges_all_shards_together(saved):
    def merged(a):
        saved.script(a=spends(a), b=spends(0.01), c=spends(0.01))
        shards = [saved.gate(f"--agentsuite-shard={n}/2") for n in (1, 2)]
        assert sorted(shard.ret for shard in shards) == [0, 1]
        return saved.command("merge", *(shard.folder for shard in shards), "--save-baseline=main")

    before = (saved.root / BASELINE).read_bytes()
    assert "; a $0.01 → $0.02" in merged(0.02).text
    assert (saved.root / BASELINE).read_bytes() == before
    assert merged(0.015).ret == 0


def test_compare_takes_runs_and_baselines_with_any_trials(saved):
    same = saved.run("--agentsuite-trials=3", "--save-baseline=baselines/same.json")
    saved.script(a=spends(0.05), b=spends(0.01), c=spends(0.01))
    dear = saved.run("--save-baseline=baselines/dear.json")
    for before, after in (("main", same.folder), ("main", "same"), (dear.folder, "main")):
        assert saved.command("compare", before, after).ret == 0
    for before, after in ((same.folder, dear.folder), ("same", "dear")):
        ran = saved.command("compare", before, after)
        assert (ran.ret, "; a $0.01 → $0.05" in ran.text) == (1, True)


def test_a_git_baseline_is_held_to_the_limit_that_a_variable_can_raise(saved, monkeypatch):
    saved.configure(gate={"max_cost_increase": "${MAX_COST_INCREASE:-0.2}"})
    commit(saved.root)
    saved.script(a=spends(0.02), b=spends(0.01), c=spends(0.01))
    ran = saved.run("--baseline=git:HEAD")
    assert (ran.trips, "raise max_cost_increase for this change" in ran.text) == (["cost"], True)
    monkeypatch.setenv("MAX_COST_INCREASE", "0.5")
    assert saved.run("--baseline=git:HEAD").ret == 0


def test_reruns_and_what_was_spent_before_a_resume_are_no_rise(saved):
    unlucky = spends(0.01, answer="'wrong' if task.attempt == 1 else 'right'")
    saved.script(a=unlucky, b=spends(0.01), c=spends(0.01))
    ran = saved.gate("--agentsuite-confirm")
    assert (ran.ret, ran.rows["a"]["cost"] > 0.015) == (0, True)

    saved.script(a=spends(0.01), b=spends(0.01), c=spends(0.01))
    saved.configure(gate=LIMITS, budget={"max_cost": 0.015})
    assert saved.gate("--agentsuite-trials=3").trips == ["unverified"]
    saved.configure(gate=LIMITS)
    ran = saved.gate("--agentsuite-resume")
    assert (ran.ret, ran.rows["a"]["cost"]) == (0, 0.05)


def test_a_dearer_judge_is_no_rise_even_if_the_limit_is_set_after_the_save(suite):
    def judge(cost):
        usage = {"total_tokens": int(cost * 10_000)}
        verdict = f"a.Reply({{'pass': True}}, usage={usage}, {cost=})"
        suite.write("judge.py", f"import pytest_agentsuite as a\ndef run(task): return {verdict}")

    suite.cases("a", a={"expect": {"judge": "is right"}})
    suite.script(a=spends(0.01))
    suite.configure(judge={"python": "judge:run"})
    judge(0.01)
    suite.save()
    suite.configure(judge={"python": "judge:run"}, gate=LIMITS)
    judge(20)
    assert suite.gate().ret == suite.command("regrade").ret == 0
    suite.script(a=spends(0.02))
    assert suite.gate().trips == ["cost"]


def test_what_spends_nothing_passes_and_what_is_unknown_does_not(suite):
    agents = {"bot": {"python": "agent:run"}, "control": {"builtin": "noop"}}
    suite.configure(gate=LIMITS, agents=agents)
    suite.cases("a", "raises", "skipped", skipped={"marks": ["skip"]})
    suite.script(a=spends(0.01), raises="raise ValueError")
    suite.write(
        "cases/test_plain.py",
        "import pytest\n@pytest.mark.agentsuite_case('t')\ndef test_it(): pass",
    )
    suite.save()
    assert suite.gate().ret == 0
    suite.script(a=spends(0.01), raises=spends(0.01))
    assert suite.gate().ret == 0

    suite.script(a=spends(None), raises="raise ValueError")
    ran = suite.gate()
    assert (ran.trips, "give it a price" in ran.text) == (["cost-unknown"], True)
    suite.script(raises="raise ValueError")
    assert "a gate will fail, as the cost per attempt of bot" in suite.save().text
    assert suite.gate().trips == ["cost-unknown", "tokens-unknown"]
    agents["bot"]["price"] = {"input": 0, "output": 0}
    suite.configure(gate=LIMITS, agents=agents)
    assert suite.gate().ret == 0


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("20%", "must be a fraction; write 0.2 for 20%"),
        (-0.1, "must be greater than or equal to 0"),
        (True, "must be a valid number"),
        ("nan", "must be a finite number"),
    ],
)
def test_a_bad_limit_is_refused(suite, value, problem):
    suite.configure(gate={"max_cost_increase": value})
    suite.cases("a")
    ran = suite.run()
    assert (ran.ret, f"agentsuite.yaml:5: gate.max_cost_increase {problem}" in ran.text) == (
        4,
        True,
    )


def test_a_replayed_case_counts_at_its_recorded_cost(suite):
    costs = iter([0.01, 0.01, 0.04, 0.01, 0.01, 0.04, 0.05])
    prompts = {case: str(suite.write(f"{case}.txt", "Be brief.")) for case in "ab"}
    suite.write("mine.py", WATCHED)
    suite.cases("a", "b")
    with Server(lambda request: Says("right", cost=next(costs))) as model:
        options = prompts | {"url": f"{model.url}/v1/chat/completions"}
        bot = {"python": "mine:run", "watch": True, "options": options}
        suite.configure(agents={"bot": bot}, gate=LIMITS)
        suite.save("--agentsuite-trials=3")
        before = (suite.root / BASELINE).read_bytes()
        # The attempts that were recorded cost twice the mean.
        ran = suite.gate("--agentsuite-replay=only", "--save-baseline=main")
        assert (ran.ret, "$0.02 → $0.02 over 2 cases" in ran.text) == (0, True)
        assert (suite.root / BASELINE).read_bytes() == before
        suite.write("b.txt", "Say more.")
        ran = suite.gate("--agentsuite-replay=auto")
    assert (ran.trips, "$0.020 → $0.035 over 2 cases" in ran.text) == (["cost"], True)
    assert "most in b." in ran.text


def test_a_case_in_python_is_held_to_the_limit(suite):
    suite.configure(gate=LIMITS)
    mark = "import pytest\n@pytest.mark.agentsuite_case('t')\n"
    suite.write("cases/test_it.py", f"{mark}def test_it(agentsuite): agentsuite.run('bot', 'a')")
    suite.script(a=spends(0.01))
    suite.save()
    assert suite.gate("--agentsuite-trials=2").ret == 0
    suite.script(a=spends(0.33))
    assert suite.gate().trips == ["cost"]
    suite.script()
    assert suite.gate().trips == ["cost-unknown", "tokens-unknown"]
    suite.configure(
        gate=LIMITS, agents={"bot": {"python": "agent:run", "price": {"input": 0, "output": 0}}}
    )
    assert suite.gate().ret == 0


def test_a_turn_or_a_conversation_that_reports_nothing_is_unknown(suite):
    suite.configure(gate=LIMITS)
    turns = [{"input": "a"}, {"input": "b"}]
    suite.write("cases/all.yaml", {"id": "turns", "turns": turns, "expect": {"equals": "right"}})
    body = "def test_it(agentsuite): [agentsuite.run('bot', input) for input in 'ab']"
    suite.write("cases/test_it.py", f"import pytest\n@pytest.mark.agentsuite_case('t')\n{body}")
    suite.script(a=spends(0.01), b=spends(0.01))
    suite.save()
    suite.script(a=spends(0.01))
    assert suite.gate().trips == ["cost-unknown"] * 2 + ["tokens-unknown"] * 2


@pytest.mark.parametrize(
    ("price", "trips"), [(3, ["cost-unknown", "tokens-unknown"]), (0, ["tokens-unknown"])]
)
def test_a_model_call_with_no_usage_is_unknown(suite, monkeypatch, price, trips):
    def reply(request):
        if len(request.body["messages"]) > 1:
            return Says("right")
        return Says(calls=[("look", {})], tokens=(100, 10) if counts else None)

    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    suite.cases("a", a={"tools": {"look": {}}})
    with Server(reply) as model:
        bot = {"chat": {"api": "openai", "model": "m", "base_url": f"{model.url}/v1"}}
        suite.configure(gate=LIMITS, agents={"bot": bot | {"price": {"input": price, "output": 0}}})
        counts = True
        suite.save()
        counts = False
        assert suite.gate().trips == trips


def test_a_save_of_no_tokens_changes_no_byte(suite):
    suite.configure(gate=LIMITS)
    suite.cases("a")
    suite.script(a="from pytest_agentsuite import Reply; return Reply('right', cost=0)")
    suite.save()
    before = (suite.root / BASELINE).read_bytes()
    suite.save()
    assert (suite.root / BASELINE).read_bytes() == before
