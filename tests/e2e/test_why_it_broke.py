"""With only the committed baseline, each place that shows a regression says why it broke."""

import shutil

from support import WRONG

REPLY = """
from pytest_agentsuite import Reply
return Reply("{}", [dict(tool="look", args=dict(order={}))])
"""


def test_a_fresh_clone_under_xdist_with_a_save_in_the_same_session(suite):
    versions = {"prompt": {"file": "prompt.md"}}
    gate = {"allowed_regressions": 2}
    suite.configure(agents={"bot": {"python": "agent:run", "versions": versions}})
    suite.write("prompt.md", "Be kind.\nBe brief.")
    suite.cases("a", "b", a={"allowed_tools": "*"}, b={"allowed_tools": "*"})
    suite.script(**dict.fromkeys("ab", REPLY.format("right", 7)))
    suite.save()
    shutil.rmtree(suite.root / "results")
    suite.write("prompt.md", "Be rude.\nBe brief.")
    suite.script(a=REPLY.format("wrong", 8), b=WRONG)

    ran = suite.gate("-n2")
    for text in (ran.text, ran.junit, suite.command("report").text):
        assert (text.count("- Be kind."), text.count("+ Be rude.")) == (1, 1)
        assert text.count("answer      right") == 2
        assert "tool call 1 has other arguments" in text
        assert "+ look(order=8)" in text
    assert "the diff is under" in ran.junit
    assert ran.text.count("the diff is in the summary") == 2

    suite.configure(agents={"bot": {"python": "agent:run", "versions": versions}}, gate=gate)
    saved = suite.gate("--save-baseline=baselines/main.json")
    assert (saved.ret, saved.text.count("- Be kind.")) == (0, 1)
    assert suite.command("report", "--format=markdown").text.count("answer      right") == 2
