"""All that users type, import or parse. What is here has been released, and must keep working.

A failure means that the surface has changed. Add a new name here and to the docs, on purpose.
Removing or renaming one breaks users, and in a stored file needs a new format number.
"""

import argparse
import inspect
import json
import re
import typing
from importlib import import_module, metadata
from pathlib import Path

from fixture_support import ASSERT, write_fixture

import pytest_agentsuite
from pytest_agentsuite import cases as marks
from pytest_agentsuite import cli, hookspecs, plugin
from pytest_agentsuite import reports as report_formats
from pytest_agentsuite.agents.command import formats as command_formats
from pytest_agentsuite.records.result import Change, Outcome
from pytest_agentsuite.suite.schemas import SCHEMAS

FIELDS = [
    *("confidence", "cost", "duration", "findings", "input", "output", "seed", "usage"),
]
PYTHON = {
    "AgentSuite": [
        *(f"{name}(agent, input=<none>, *, after=None, **keys)" for name in ("arun", "run")),
        "seed",
    ],
    "Seen": sorted([*FIELDS, "expect(*several, **checks)"]),
    "State": [],
    "Tool": ["description", "name", "schema"],
    "ToolCall": [
        *("args", "denied", "duration", "error", "executed", "maybe_earlier", "pinned"),
        *("received", "result", "start", "tool", "unknown"),
    ],
    "InfrastructureError": [],
    "Observation": sorted(
        [*FIELDS, "state", "text", "tool_calls", "turns", "untouched", "workspace"]
    ),
    "Registry": [
        "add_adapter(name, factory, /)",
        "add_agent(name, function=None, /, **settings)",
        "add_check(name, function, /)",
        "add_report(name, render, /)",
        "add_tool(name, function, /)",
    ],
    "Reply": ["confidence", "cost", "findings", "output", "tool_calls", "usage"],
    "Task": [
        *("async acall(name, /, **args)", "attempt", "call(name, /, **args)", "env", "history"),
        *("input", "options", "seed", "state", "tools", "workspace"),
    ],
    "ToolDenied": [],
    "ToolError": [],
}

OPTIONS = """
    --agentsuite --agentsuite-agent=NAME --agentsuite-baseline=X --agentsuite-concurrency=N
    --agentsuite-confirm --agentsuite-resume=[RUN] --agentsuite-save-baseline=X
    --agentsuite-seed=N --agentsuite-shard=K/N --agentsuite-trials=N --agentsuite-keep-failed
    --agentsuite-blame --agentsuite-replay={only,auto} --baseline=X --save-baseline=X
"""
MARKERS = [
    "agentsuite_case(id, area=None)",
    "agentsuite_critical",
    "agentsuite_flaky(attempts=3)",
    "agentsuite_quarantine(reason, until)",
]
COMMANDS = {
    "accept": "[--run DIR] [--baseline X] [CASE ...]",
    "compare": "A B",
    "fixture checkout": "[--state {buggy,fixed}] [--hidden] FIXTURE DIR",
    "fixture from-commit": "[--output DIR] [--id ID] [--category NAME] [--input TEXT] "
    "[--verify COMMAND] [--python VERSION | --no-environment] REPO SHA [SHA ...]",
    "import": "[--output PATH] [--map COLUMN=NAME] [--no-prompts] [--instance ID] "
    "[--python VERSION | --no-environment] FILE",
    "init": "[--ci {github,gitlab}]",
    "merge": "[--baseline X] [--save-baseline X] DIR [DIR ...]",
    "regrade": "[--run DIR] [--baseline X]",
    "report": "[--run DIR] [--format FORMAT] [--output FILE] [--agent NAME] [--attempt N]",
    "resolve": "",
    "schema": "{case,fixture,config}",
    "validate": "[PATH ...]",
}
CHECKS = """called changed_only command contains contains_json equals file icontains json judge
    max_calls max_cost max_seconds no_new_warnings no_secrets not_called not_contains not_icontains
    order python regex schema state state_changed_only any_turn every_turn"""
NAMES = {
    "checks": CHECKS,
    "adapters": "builtin chat command http python",
    "formats of a command": "claude codex exit-code json jsonl reply sarif text",
    "formats of a report": "html json markdown text",
    "marks": "critical flaky quarantine",
    "outcomes": "error failed passed skipped",
    "changes": """failing fixed missing new-failing new-passing passing quarantined regressed
        skipped unverified""",
}

# In the tables below, a place maps to its keys. "*" is any name, and lists are seen through.
CONFIGURATION = {
    ".": """acceptance agents budget confirm gate judge keep_runs paths purity retired retries
        timeout tools transcripts user environments""",
    ".environments.*": "as_of install python",
    ".agents.*": """builtin chat command concurrency env exit_codes fields finding_text findings
        format headers http mcp mode options paths price python request requires_env response
        retries sandbox timeout versions watch conversation resume""",
    ".agents.*.conversation": "body header",
    ".agents.*.resume": "http request",
    ".agents.*.watch": "ignore_tools scrub",
    ".agents.*.versions.*": "file value",
    ".agents.*.price": "input output",
    ".agents.*.findings": "only_new within_lines",
    ".agents.*.chat": "api api_key_env base_url headers max_steps model parameters prompt_file",
    ".agents.*.fields": "confidence errors file findings line message rule",
    ".agents.*.sandbox": "hide show",
    ".agents.*.response": "confidence cost findings input_tokens output output_tokens tool_calls",
    ".tools.*": "mcp python",
    ".tools.*.mcp": "command env headers timeout url",
    ".gate": """allowed_regressions max_cost_increase max_tokens_increase new_failures
        unsaved_passes""",
    ".confirm": "false_reds max_attempts",
    ".budget": "max_cost max_tokens",
    ".acceptance.*": "allow_skipped max_false_positives max_p95_seconds min_detected min_located",
    ".purity": "forbid paths",
}
CASE = {
    ".": """allowed_tools area cases defaults description expect files id input marks secrets
        timeout tool_results tools turns workspace metadata state state_file user""",
    ".cases": """allowed_tools area description expect files id input marks secrets timeout
        tool_results tools turns workspace metadata state state_file user""",
    ".defaults": """allowed_tools area description expect files input marks secrets timeout
        tool_results tools turns workspace metadata state state_file user""",
    ".user": "goal max_turns",
    ".turns": "expect input",
    ".expect": CHECKS,
    ".expect.called": "args result times tool",
    ".expect.command": "contains exit_code run",
    ".expect.file": "contains equals exists not_contains path regex",
    ".expect.no_new_warnings": "pattern run",
    ".expect.not_called": "args result tool",
    ".expect.order": "args result tool",
    ".expect.judge": "min_score reference rubric sees",
    ".expect.python": "args call min_score",
    ".tools.*": "description schema",
    "$is": """any_order at_least at_most contains exactly ignore_case literal near one_of optional
        regex within""",
    ".tool_results.*": "$raises $sequence args result",
    ".tool_results.*.result": "$raises $sequence",
    ".marks": """agentsuite_critical agentsuite_flaky agentsuite_quarantine critical flaky
        quarantine""",
    ".marks.flaky": "attempts",
    ".marks.quarantine": "reason until",
}
FIXTURE = {
    ".": """allowed_tools category description env id input marks must_pass repo skipped timeout
        verify environment junit setup""",
    ".environment": "as_of install python",
    ".repo": "commit git",
    ".marks": """agentsuite_critical agentsuite_flaky agentsuite_quarantine critical flaky
        quarantine""",
    ".marks.flaky": "attempts",
    ".marks.quarantine": "reason until",
}
STORED = {
    "baseline": "cases format per_attempt recorded run scores spend texts transcripts versions",
    "baseline.per_attempt": "accepted agent case cost tokens",
    "baseline.scores": "agent case score",
    "baseline.texts": "file version",
    "baseline.transcripts": "agent case fingerprint",
    "baseline.cases": "agent area attempts case definition outcome passes",
    "baseline.recorded": "agent attempts case passes",
    "baseline.spend": "agent case cost spent_on tokens",
    "run": """baseline blame changes code confirm coverage finished format id long_options metrics
        other_cost other_failures other_tokens paths policy remarks replay rules save_as seed shard
        suite transcripts trials verdict versions warnings""",
    "run.versions": "agents commit dirty plugin",
    "run.versions.agents.*": "permissions tools",
    "run.policy": """acceptance allowed_regressions confirm max_cost_increase
        max_tokens_increase new_failures retired unsaved_passes""",
    "run.policy.confirm": "false_reds max_attempts",
    "run.policy.acceptance.*": """allow_skipped max_false_positives max_p95_seconds min_detected
        min_located""",
    "run.baseline": "census name run source versions",
    "run.baseline.census": "held recorded tallies",
    "run.coverage": "faults filters left_out unloaded unrun",
    "run.coverage.unrun": "agent area case reason",
    "run.verdict": "notes partial passed trips",
    "run.verdict.trips": "kind message",
    "run.metrics.*": """cases cost detection_rate errors false_negatives false_positive_rate
        false_positives mean_confidence p50_seconds p95_seconds pass_rate passed skipped tokens
        comments_per_review located_rate""",
    "run.changes": "agent area before case change edited reason",
    "run.changes.before": """accepted area attempts cost definition outcome passes per_attempt
        recorded score spent_on tokens""",
    "run.changes.before.recorded": "attempts passes",
    "row": """absent_env agent area attempts case change checks confidence cost definition detected
        duration false_positive file given input line mark outcome output passes quarantine reason
        per_attempt score tokens tool_calls xfail located""",
    "row.per_attempt": "cost tokens",
    "row.tool_calls": """args denied duration error executed maybe_earlier received result start
        tool unknown""",
    "row.checks": "actual definition detail expected message name outcome score turn unforgivable",
    "row.attempts": """answer_cost checks confidence cost decimals detail detected duration
        false_positive findings graded number outcome output reason retries seed thinking tool_calls
        turns usage answer_tokens""",
    "row.attempts.turns": "calls cost duration findings input output thinking usage",
    "row.attempts.turns.findings": "file line message",
    "row.attempts.turns.usage": "input_tokens output_tokens",
    "row.attempts.findings": "file line message",
    "row.attempts.usage": "input_tokens output_tokens",
    "report": "areas headline protection scores totals",
    "report.protection.*": "cases caught protected weak",
    "report.scores.*": "before cases now",
    "report.totals": """cases cases_before cost cost_before fixed passed passed_before regressed
        replayed tokens tokens_before""",
    "report.areas": "agent area metrics scores totals",
    "report.changes": "result scores",
}
STORED_IF_WATCHED = {
    "baseline": "setups",
    "baseline.setups": "agent cases model prompt replaced tools",
    "baseline.versions": "watched",
    "baseline.versions.agents.*": "model prompt",
    "run.versions": "watched",
    "run.versions.agents.*": "model prompt",
    "run.baseline.versions": "watched",
    "run.baseline.versions.agents.*": "model prompt",
    "run.changes.before": "setups",
    "run.changes.before.setups": "model prompt replaced tools",
    "row.tool_calls": "pinned",
    "row.attempts": "model_calls tapes versions",
    "row.attempts.versions": "model prompt tools",
    "row.attempts.model_calls": """api calls_before duration error messages model prompt text turn
        usage""",
    "row.attempts.model_calls.messages": "content role",
    "row.attempts.model_calls.usage": "input_tokens output_tokens",
}

STORED_OF_FIXTURES = {
    "row": "comments diff verify_log",
    "row.attempts": "comments kept_workspaces located",
}

STORED_OF_CONVERSATIONS = {
    "row.attempts": "conversations ended_by last_words state_changes",
    "row.attempts.state_changes": "after before path",
    "row.attempts.conversations": "check_count ended_by last_words state_changes turn_count",
}


def words(table):
    return {place: sorted(text.split()) for place, text in table.items()}


def test_the_manual_names_all_of_it():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join(page.read_text() for page in docs.glob("*/*.md"))
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", manual))
    name = re.compile(r"(?:--)?[A-Za-z][\w-]*")
    tables = (NAMES, CONFIGURATION, CASE, FIXTURE, STORED, STORED_IF_WATCHED)
    tables += (STORED_OF_CONVERSATIONS, STORED_OF_FIXTURES)
    public = {word for table in tables for word in name.findall(" ".join(table.values()))}
    public |= {*PYTHON, *name.findall(" ".join([*COMMANDS, *MARKERS]))}
    public |= {m.removeprefix("async ").partition("(")[0] for ms in PYTHON.values() for m in ms}
    public |= set(re.findall(r"--[\w-]+", " ".join([OPTIONS, *COMMANDS.values()])))
    assert public - set(name.findall(code)) == set()


def signature(function):
    """Without annotations, whose spelling is ours to change, and without ``self``."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub("<object .*?>", "<none>", str(inspect.Signature(bare)))


def members(cls):
    names = {*vars(cls), *getattr(cls, "__dataclass_fields__", ())} - {*vars(dict)}
    for name in sorted(name for name in names if not name.startswith("_")):
        if inspect.isfunction(member := getattr(cls, name, None)):
            yield "async " * inspect.iscoroutinefunction(member) + name + signature(member)
        else:
            yield name


def test_python_names():
    exported = {name: getattr(pytest_agentsuite, name) for name in pytest_agentsuite.__all__}
    assert {name: list(members(cls)) for name, cls in exported.items()} == PYTHON


def test_what_users_construct_and_catch():
    assert signature(pytest_agentsuite.Reply) == (
        "(output=None, tool_calls=None, findings=None, confidence=None, usage=None, cost=None)"
    )
    assert signature(pytest_agentsuite.InfrastructureError) == "(*args, retry_after=None)"
    assert pytest_agentsuite.InfrastructureError(retry_after=2).retry_after == 2
    assert pytest_agentsuite.InfrastructureError.__bases__ == (Exception,)
    assert pytest_agentsuite.ToolError.__bases__ == (Exception,)
    assert pytest_agentsuite.ToolDenied.__bases__ == (pytest_agentsuite.ToolError,)


def test_the_hook_and_the_entry_points():
    hooks = inspect.getmembers(hookspecs, inspect.isfunction)
    assert [name + signature(hook) for name, hook in hooks] == [
        "pytest_agentsuite_register(registry)"
    ]
    points = metadata.distribution("pytest-agentsuite").entry_points
    assert sorted((point.group, point.name) for point in points) == [
        ("console_scripts", "agentsuite"),
        ("pytest11", "agentsuite"),
    ]


def test_options_of_pytest(suite):
    ran = suite.run("--help")
    section = ran.text.partition("regression gate for AI agents:\n")[2].partition("\n\n")[0]
    found = [line.split()[0] for line in section.splitlines() if line.startswith("  --")]
    assert sorted(found) == sorted(OPTIONS.split())


def test_markers():
    assert sorted(line.partition(":")[0] for line in plugin._MARKERS) == MARKERS


def usages(name, parser):
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    for group in groups:
        for action, child in group.choices.items():
            yield from usages(f"{name} {action}", child)
    if not groups:
        yield name, " ".join(parser.format_usage().partition("[-h]")[2].split())


def test_commands(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    found = {}
    for name, (module, _) in cli.COMMANDS.items():
        parser = argparse.ArgumentParser(name)
        import_module(f"{cli.__name__}.{module}").configure(parser)
        found.update(usages(name, parser))
    assert found == COMMANDS
    assert cli.USAGE_ERROR == 4


def test_names():
    registry = pytest_agentsuite.Registry()
    found = {
        "checks": registry._checks,
        "adapters": registry._adapters,
        "formats of a command": command_formats._READERS,
        "formats of a report": report_formats.BUILT_IN,
        "marks": marks.OURS,
        "outcomes": typing.get_args(Outcome),
        "changes": typing.get_args(Change),
    }
    assert {kind: sorted(names) for kind, names in found.items()} == words(NAMES)


def schema_keys(kind, same):
    """Place → keys, by the JSON Schema, which is derived from what loads the file.

    ``same`` maps a place to another that must have the same schema, and is listed in its stead.
    """
    document, found = SCHEMAS[kind](pytest_agentsuite.Registry()), {}

    def walk(schema, place, within=()):
        if not isinstance(schema, dict):
            return
        if (name := schema.get("$ref")) and name not in within:
            walk(document["$defs"][name.rpartition("/")[2]], place, (*within, name))
        for how in ("anyOf", "oneOf", "allOf"):
            for part in schema.get(how, ()):
                walk(part, place, within)
        for how in ("items", "then", "else"):
            walk(schema.get(how), place, within)
        walk(schema.get("additionalProperties"), f"{place}.*", within)
        for key, inner in schema.get("properties", {}).items():
            if key != "$is":  # A matcher is listed once, wherever it may stand.
                found.setdefault(place, set()).add(key)
            walk(inner, key if key == "$is" else f"{place}.{key}", within)

    walk(document, "")
    return folded(found, same)


def folded(found, same):
    """Sorted, and without each place in ``same``, once it is seen to be like its twin."""

    def under(top):
        return {p[len(top) :]: keys for p, keys in found.items() if f"{p}.".startswith(f"{top}.")}

    for place, twin in same.items():
        assert under(place) == under(twin) != {}, place
        found = {p: keys for p, keys in found.items() if not f"{p}.".startswith(f"{place}.")}
    return {place or ".": sorted(keys) for place, keys in found.items()}


def long_marks(place):
    return {f"{place}.agentsuite_{name}": f"{place}.{name}" for name in ("flaky", "quarantine")}


def test_keys_of_the_configuration():
    assert schema_keys("config", {".judge": ".agents.*", ".user": ".agents.*"}) == words(
        CONFIGURATION
    )


def test_keys_of_a_case_file():
    # The file may be one case, so the keys of a case also stand at the top.
    same = {
        f"{place}.{key}": f".{key}"
        for place in (".cases", ".defaults")
        for key in ("expect", "marks", "tool_results", "tools", "turns", "user")
    }
    same |= {".turns.expect": ".expect"} | long_marks(".marks")
    assert schema_keys("case", same) == words(CASE)


def test_keys_of_a_fixture():
    assert schema_keys("fixture", long_marks(".marks")) == words(FIXTURE)


def data_keys(data, place, found):
    if isinstance(data, list):
        for item in data:
            data_keys(item, place, found)
    elif isinstance(data, dict):
        for key, value in data.items():
            if key == "bot":
                data_keys(value, f"{place}.*", found)
            else:
                found.setdefault(place, set()).add(key)
                data_keys(value, f"{place}.{key}", found)
    return found


def test_stored_keys_of_conversations(suite):
    suite.configure(user={"python": "agent:user"})
    suite.write(
        "agent.py",
        """
        def run(task): task.state["n"] = 1; return "right"
        def user(task): return "Bye [done]" if task.history else "Hi"
        """,
    )
    suite.write(
        "cases/test_two.py",
        """
        import pytest

        @pytest.mark.agentsuite_case("two")
        def test_two(agentsuite):
            for _ in "12":
                agentsuite.run("bot", user="Greet.", state={"n": 0})
        """,
    )
    found = data_keys(suite.run().all_rows, "row", {})
    found["row.attempts"] -= set(STORED["row.attempts"].split())
    listed = words(STORED_OF_CONVERSATIONS)
    assert {place: sorted(found[place]) for place in listed} == listed


def test_stored_keys_of_fixtures(suite, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    agents = {mode: {"builtin": "noop", "mode": mode} for mode in ("repair", "review")}
    suite.configure(agents=agents)
    write_fixture(suite.root / "fixtures/sums", verify=ASSERT)
    found = data_keys(suite.run("--agentsuite-keep-failed").all_rows, "row", {})
    listed = words(STORED_OF_FIXTURES)
    assert {p: sorted(found[p] - set(STORED[p].split())) for p in listed} == listed


def test_keys_and_formats_of_stored_files(suite):
    """Read from a real run that fills every list, so that no key is out of sight."""
    limits = {"acceptance": {"bot": {"max_p95_seconds": 300}}}
    limits["gate"] = {"max_cost_increase": 9, "max_tokens_increase": 9}
    suite.configure(tools={"look": "shop:look"}, **limits)
    suite.write("shop.py", "def look(): return 'seen'\ndef score(seen): return 0.7")
    expect = {"python": {"call": "shop:score", "min_score": 0.5}}
    talk = {"id": "talk", "turns": [{"input": "a"}, {"input": "a"}], "expect": expect}
    suite.write("cases/talk.yaml", talk | {"allowed_tools": ["look"], "marks": ["critical"]})
    suite.cases("left")
    suite.cases("unrun", file="cases/ignored/unrun.yaml")
    reply = """
        from pytest_agentsuite import Reply
        task.call("look")
        finding = {"file": "a.py", "line": 1, "message": "bad"}
        usage = {"input_tokens": 1, "output_tokens": 2}
        return Reply("right", findings=[finding], usage=usage, cost=0.5)
    """
    free = "from pytest_agentsuite import Reply; return Reply('right', cost=0)"
    suite.script(a=reply, left=free, unrun=free)
    suite.save()
    suite.script(a=reply.replace("0.5", "0.6"), left=free, unrun=free)
    suite.gate("--agentsuite-confirm", "--save-baseline=main")
    suite.write("conftest.py", "collect_ignore = ['cases/ignored']")
    ran = suite.gate("-k", "not left", "--agentsuite-trials=2", "--agentsuite-confirm")
    files = {
        "baseline": json.loads((suite.root / "baselines/main.json").read_text()),
        "run": ran.run,
        "row": ran.all_rows,
        "report": json.loads(suite.command("report", "--format=json").text),
    }
    formats = {name: files[name]["format"] for name in ("baseline", "run", "report")}
    assert formats == {"baseline": 1, "run": 1, "report": 1}

    found = {}
    for name, data in files.items():
        data_keys(data, name, found)
    # The report is run.json with more in it, and is listed by what it adds.
    for place in [place for place in found if place.startswith("run")]:
        wider = place.replace("run", "report", 1)
        assert found[wider] >= found[place]
        found[wider] -= found[place]
    same = {
        "report.changes.result": "row",
        "report.areas.metrics": "run.metrics.*",
        "report.areas.totals": "report.totals",
        "row.attempts.checks": "row.checks",
        "row.attempts.tool_calls": "row.tool_calls",
        "run.baseline.versions": "run.versions",
        "baseline.versions": "run.versions",
        "baseline.per_attempt.accepted": "row.per_attempt",
        "run.changes.before.accepted": "row.per_attempt",
        "run.changes.before.per_attempt": "row.per_attempt",
        "report.areas.scores": "report.scores.*",
        "report.changes.scores": "report.scores.*",
    }
    assert folded({place: keys for place, keys in found.items() if keys}, same) == words(STORED)
