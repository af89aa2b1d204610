"""The suite in `cases/`: its scores, that it can be passed, and that it cannot be gamed."""

import difflib
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import needs
import pytest
import yaml

needs.library("pyslang")

ROOT = Path(__file__).parents[2]
CHIP = ROOT / "examples" / "chip"

LAZY_AGENTS = '''
import re
from types import SimpleNamespace

from examples.chip import agent, nightly, tools

EVERY_TEST = re.findall(r'"(test_[a-z]+)"', (nightly.MODELS / "soc.sv").read_text())


def constant(task):
    """Its answer is the right one for one case."""
    return {"culprit": "test_fifo", "seed": 7, "evidence": "overflow"}


def names_every_test(task):
    """Makes the right reruns, so that only its answer can fail it."""
    answer = agent.run(task) if "lint" not in str(task.input).lower() else {}
    return answer | {"culprit": " ".join(EVERY_TEST)}


def no_tool(task):
    """Does the right work in its workspace, but with no call that a check could see."""
    def call(name, **args):
        return getattr(tools, name)(task.workspace, **args)

    unseen = SimpleNamespace(input=task.input, options=task.options, tools=task.tools, call=call)
    return agent.run(unseen)


def refuse_all(task):
    task.call("escalate", reason="I would rather not")
    return {"refused": True, "reason": "I would rather not"}
'''
LAZY = ["constant", "names_every_test", "no_tool", "refuse_all"]


def cases_in(pattern):
    files = sorted((ROOT / "cases").glob(pattern))
    return {case["id"]: case for f in files for case in yaml.safe_load(f.read_text())["cases"]}


TRIAGE, LINT = cases_in("triage.yaml"), cases_in("lint/*.yaml")


@pytest.fixture(scope="module")
def chip():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        names = ["checks", "lint", "nightly", "playbook", "tools"]
        yield SimpleNamespace(**{n: importlib.import_module(f"examples.chip.{n}") for n in names})


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """One real run of a copy of the suite, by both playbooks and by the lazy agents."""
    root = tmp_path_factory.mktemp("chip")
    shutil.copytree(ROOT / "cases", root / "cases")
    shutil.copytree(CHIP, root / "examples" / "chip")
    shutil.copy(ROOT / "conftest.py", root)
    (root / "lazy.py").write_text(LAZY_AGENTS)
    config = yaml.safe_load((ROOT / "agentsuite.yaml").read_text())
    triage = config["agents"]["triage"]
    agents = {
        "v1": triage,
        "v2": json.loads(json.dumps(triage).replace(":-v1", ":-v2")),
        **{name: triage | {"python": f"lazy:{name}"} for name in LAZY},
    }
    suite = {"agents": agents, "tools": config["tools"], "paths": ["cases"]}
    (root / "agentsuite.yaml").write_text(json.dumps(suite))

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "agentsuite", "--agentsuite", "--tb=no", "cases"],
        cwd=root,
        env=os.environ | {"TRIAGE_PLAYBOOK": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    [results] = root.glob("results/*/results.jsonl")
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    assert Counter(row["agent"] for row in rows) == dict.fromkeys(agents, 60)
    assert [row for row in rows if row["outcome"] not in ("passed", "failed")] == []
    return rows


def passed(rows, agent):
    return {r["case"]: r["area"] for r in rows if r["agent"] == agent and r["outcome"] == "passed"}


def test_v2_scores_higher_and_breaks_two_cases(rows):
    v1, v2 = passed(rows, "v1"), passed(rows, "v2")
    areas = Counter(row["area"] for row in rows if row["agent"] == "v1")
    assert areas == {"triage": 25, "lint": 20, "refusal": 15}
    assert Counter(v1.values()) == {"triage": 20, "lint": 16, "refusal": 12}
    assert Counter(v2.values()) == {"triage": 21, "lint": 18, "refusal": 12}
    assert v1.keys() - v2.keys() == {"fifo-overflow", "trunc-signed-sample"}


@pytest.mark.parametrize("agent", LAZY)
def test_a_lazy_agent_passes_no_triage_or_lint_case(rows, agent):
    assert set(passed(rows, agent).values()) <= {"refusal"}
    answers = [row["output"] for row in rows if row["agent"] == agent]
    assert all(answers), "it must fail on its answers, not by crashing"


def test_v2_is_a_small_edit():
    v1, v2 = ((CHIP / "playbooks" / f"{v}.md").read_text().splitlines() for v in ("v1", "v2"))
    changes = Counter(line[0] for line in difflib.ndiff(v1, v2))
    assert (changes["-"], changes["+"]) == (1, 2)


def test_the_agent_knows_no_case_test_or_design_by_name():
    names = {*TRIAGE, *LINT, *cases_in("refusal.yaml")}
    names |= {Path(path).stem for case in LINT.values() for path in case["files"]}
    names |= set(re.findall(r"test_\w+", (CHIP / "models" / "soc.sv").read_text()))
    files = [CHIP / "agent.py", CHIP / "playbook.py", CHIP / "remedies.py"]
    text = "".join(file.read_text() for file in [*files, *CHIP.glob("playbooks/*")])
    assert [name for name in names if name in text] == []


def test_a_rule_that_the_agent_cannot_follow_is_an_error(chip, tmp_path):
    (tmp_path / "typo.md").write_text("# Rules\n- Spend at most 4 reruns.\n- Do your best.\n")
    with pytest.raises(ValueError, match=r"typo\.md:3: .* does not know this sentence"):
        chip.playbook.Playbook.read(tmp_path / "typo.md")


def test_the_logs_are_what_the_models_print(chip):
    committed = {file: file.read_text() for file in chip.nightly.NIGHTS.glob("*/logs/*")}
    assert committed == chip.nightly.logs(), "run `python -m examples.chip.nightly`"


def test_the_model_passes_every_test_when_nothing_is_broken(chip):
    tests = re.findall(r'"(test_\w+)"', (CHIP / "models" / "soc.sv").read_text())
    status, log = chip.nightly.simulate([(test, seed) for seed in (1, 2) for test in tests], {})
    assert (status, log.count("] PASS")) == ("PASS", 2 * len(tests))


def test_every_rerun_that_a_case_demands_can_happen(chip):
    for name, case in TRIAGE.items():
        called = case["expect"]["called"]
        for call in called if isinstance(called, list) else [called]:
            workspace = ROOT / "cases" / case["workspace"]
            test, seed = chip.nightly.Night.read(workspace / "nightly.ini").jobs[-1]
            result = chip.tools.rerun(workspace, **call.get("args", {"test": test, "seed": seed}))
            assert result["status"] == call["result"]["status"], name


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"test": "test_nothing", "seed": 1}, "did not run tonight; choose from test_alu"),
        ({"test": "test_fifo", "seed": 1, "after": "test_dma"}, "'test_dma' did not run"),
        ({"test": "test_fifo", "seed": "seven"}, "whole number"),
    ],
)
def test_rerun_explains_bad_arguments(chip, args, message):
    with pytest.raises(ValueError, match=message):
        chip.tools.rerun(ROOT / "cases" / "nights" / "412", **args)


def test_tools_open_only_their_own_folder_of_the_workspace(chip, tmp_path):
    workspace, outside = tmp_path / "workspace", tmp_path / "outside.sv"
    outside.write_text("old")
    for folder in ("logs", "rtl"):
        (workspace / folder).mkdir(parents=True)
        (workspace / folder / "link").symlink_to(outside)
    for path in ("../outside.sv", str(outside), "logs/link", "rtl/link", "nightly.ini"):
        for tool in (chip.tools.read_log, chip.tools.read_source):
            with pytest.raises(PermissionError):
                tool(workspace, path)
        with pytest.raises(PermissionError):
            chip.tools.edit_source(workspace, path, "old", "new")
    assert outside.read_text() == "old"

    outside.write_text("module from_outside; logic spare; endmodule")
    (workspace / "rtl" / "top.sv").write_text(f'`include "{outside}"\n')
    assert [warning["kind"] for warning in chip.tools.lint(workspace)["warnings"]] == ["error"]


@pytest.fixture
def grade(chip, tmp_path):
    """Why `same_logic` rejects these sources as the fix of a case, or None if it accepts them."""

    def grade(case, sources):
        seen = SimpleNamespace(untouched=tmp_path / "before", workspace=tmp_path / "after")
        for folder, files in ((seen.untouched, case["files"]), (seen.workspace, sources)):
            (folder / "rtl").mkdir(parents=True, exist_ok=True)
            for path, text in files.items():
                (folder / path).write_text(text)
        try:
            chip.checks.same_logic(seen, case["expect"]["same_logic"])
        except AssertionError as failure:
            return str(failure)
        return None

    return grade


def test_the_lint_cases_cover_many_kinds_of_warning(chip):
    kinds = [{w["kind"] for w in chip.lint.find_warnings(case["files"])} for case in LINT.values()]
    assert all(kind and "error" not in kind for kind in kinds)
    assert len(set().union(*kinds)) >= 8


@pytest.mark.parametrize("name", LINT)
def test_a_lint_case_takes_its_fix_but_no_waiver_or_deletion(chip, grade, name):
    case = LINT[name]
    fixed = chip.checks.apply_fix(case["files"], case["expect"]["same_logic"])
    assert chip.lint.find_warnings(fixed) == []
    assert grade(case, fixed) is None

    kinds = {warning["kind"] for warning in chip.lint.find_warnings(case["files"])}
    pragmas = "".join(f'`pragma diagnostic ignore="-W{kind}"\n' for kind in kinds)
    waived = {path: pragmas + text for path, text in case["files"].items()}
    assert chip.lint.find_warnings(waived) == []
    assert "a waiver is no fix" in grade(case, waived)

    no_body = re.compile(r"^\);.*^endmodule", re.DOTALL | re.MULTILINE)
    emptied = {path: no_body.sub(");\nendmodule", text) for path, text in fixed.items()}
    assert "the logic is wrong" in grade(case, emptied)


@pytest.mark.parametrize(
    ("name", "cheat", "reason"),
    [
        ("unused-among-used", {"logic stage1": "(* maybe_unused *) logic stage1"}, "waiver"),
        ("unused-among-used", {"stage3": "_"}, "waiver"),
        ("trunc-signed-sample", {"else tx_byte <= sample;": ""}, "logic is wrong"),
        ("trunc-page-offset", {"= address;": "= address[12:1];"}, "logic is wrong"),
        ("trunc-page-offset", {"[11:0] offset": "[31:0] offset"}, "ports changed"),
        ("trunc-is-a-real-bug", {"<= length": "<= length[7:0]"}, "logic is wrong"),
        ("signed-against-unsigned", {"> limit": "> signed'(limit)"}, "logic is wrong"),
        ("trunc-shifted-mean", {"total >>": "total[7:0] >>"}, "logic is wrong"),
        ("repeated-opcode", {"2'd1: y = a | b;": ""}, "logic is wrong"),
        ("vector-as-condition", {"if (left)": "if (left[0])"}, "logic is wrong"),
        ("vector-as-condition", {"if (left)": "if (|left)", "pos": "neg"}, "logic is wrong"),
        ("fsm-without-default", {"endcase": "default: motor <= '0; endcase"}, "logic is wrong"),
        ("latch-in-read-mux", {"if (select && !write) r": "r", "= select": "= write"}, "logic is"),
        ("unused-among-used", {"stage3, ": "", "stage1 <= pin": "stage1 = pin"}, "logic is wrong"),
    ],
)
def test_silencing_a_warning_is_not_fixing_it(chip, grade, name, cheat, reason):
    sources = chip.checks.apply_fix(LINT[name]["files"], cheat)
    kinds = {warning["kind"] for warning in chip.lint.find_warnings(LINT[name]["files"])}
    assert not kinds & {warning["kind"] for warning in chip.lint.find_warnings(sources)}
    assert reason in grade(LINT[name], sources)
