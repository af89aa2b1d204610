"""How a pinned error is put to the tools of the Responses API that have a form of their own."""

from pytest_agentsuite.traffic.apis import Call, Outcome, response_items

FAILED = Outcome(Call("c1", "tool", {}), "disk full", is_error=True)


def test_a_shell_call_exits_with_the_error():
    [output] = response_items.result({"type": "shell_call"}, FAILED)["output"]
    assert (output["stdout"], output["stderr"]) == ("", "disk full")
    assert output["outcome"] == {"type": "exit", "exit_code": 1}


def test_a_patch_has_failed():
    result = response_items.result({"type": "apply_patch_call"}, FAILED)
    assert (result["status"], result["output"]) == ("failed", "Error: disk full")
