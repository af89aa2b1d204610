"""The examples in the README and the docs work, and their links lead somewhere."""

import argparse
import re
import shlex
import shutil
import subprocess
import textwrap
from importlib import import_module
from pathlib import Path

import needs
import pytest
import yaml
from inprocess import load

from pytest_agentsuite import cli
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger

REPOSITORY = Path(__file__).parents[2]
MANUAL = sorted(REPOSITORY.glob("docs/**/*.md"))
PAGES = [
    *(REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted(REPOSITORY.glob("examples/*/README.md")),
    *MANUAL,
]
WORKFLOWS = [
    *sorted(REPOSITORY.glob("src/pytest_agentsuite/cli/templates/*.yml")),
    *sorted(REPOSITORY.glob(".github/workflows/*.yml")),
]
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def blocks(page, language):
    return [
        text for kind, text in FENCE.findall((REPOSITORY / page).read_text()) if kind == language
    ]


def named(page, name):
    """The examples that start with a comment naming their file."""
    return [
        t for kind in ("yaml", "python") for t in blocks(page, kind) if t.startswith(f"# {name}")
    ]


def short(page):
    return page.relative_to(REPOSITORY).as_posix()


def links(page):
    """Each relative link or image of a page, as the file and the anchor that it names."""
    prose = FENCE.sub("", page.read_text())
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken_links(page):
    return [
        (file.name, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# A `b.c`\n[1](#a-bc) [2](a.md#no) ![3](no.png) [4](#x)\n```\n# x\n```")
    assert broken_links(page) == [("a.md", "no"), ("no.png", ""), ("a.md", "x")]


def test_the_index_links_to_every_page():
    index = REPOSITORY / "docs/README.md"
    assert set(MANUAL) - {file for file, _ in links(index)} == {index}


@pytest.fixture
def shop(suite):
    """The README's example, without what running it in the clone leaves behind."""
    needs.library("openai", "httpx2", "genai_prices")
    left = shutil.ignore_patterns("results", "baselines", "refunds.log", ".*", "__pycache__")
    shutil.copytree(REPOSITORY / "examples/shop", suite.root, ignore=left, dirs_exist_ok=True)
    prompt = (suite.root / "prompt.md").read_text()
    suite.write("prompt.md", prompt.partition("Refund an order if the customer")[0])
    return suite


def test_the_readme_word_for_word(shop):
    for name in ("agentsuite.yaml", "cases/orders.yaml"):
        [shown] = named("README.md", name)
        assert (shop.root / name).read_text().startswith(shown.partition("\n")[2])
    assert "pytest_agentsuite" not in (shop.root / "support.py").read_text()

    [block, _], [output] = blocks("README.md", "console"), blocks("README.md", "text")
    install, enter, save, edit, gate = block.splitlines()
    assert (install, enter) == ('pip install ".[watch]" openai', "cd examples/shop")
    assert shop.run(*shlex.split(save)[1:]).ret == 0
    assert list(shop.baseline().values()) == ["passed"] * 3
    subprocess.run(edit, shell=True, check=True, cwd=shop.root)
    ran = shop.run(*shlex.split(gate)[1:])

    assert (ran.ret, ran.changes["late-order"]) == (1, "regressed")
    printed = [line.strip("- ") for line in ran.result.outlines]
    assert [line for line in output.splitlines() if line.strip("- ") not in printed] == ["..."]
    # One case pins the tool and the other forbids it.
    assert not (shop.root / "refunds.log").exists()


def test_the_guide_to_conversations_word_for_word(suite):
    page, left = "docs/guide/conversations.md", shutil.ignore_patterns("results", "baselines")
    shutil.copytree(REPOSITORY / "examples/support", suite.root, ignore=left, dirs_exist_ok=True)
    for name in ("agentsuite.yaml", "cases/cancel.yaml"):
        assert (suite.root / name).read_text().startswith(named(page, name)[0].partition("\n")[2])
    assert blocks(page, "python")[0] in (suite.root / "shop.py").read_text()

    _, save, edit, gate = blocks(page, "console")[0].splitlines()
    assert suite.run(*shlex.split(save)[1:]).ret == 0
    assert list(suite.baseline().values()) == ["passed"] * 2
    subprocess.run(edit, shell=True, check=True, cwd=suite.root)
    ran = suite.run(*shlex.split(gate)[1:])
    assert (ran.ret, ran.changes) == (1, {"cancel-order": "regressed", "too-late": "passing"})
    shown = blocks(page, "text")[0].splitlines()
    assert [line for line in shown if line not in ran.result.outlines] == []


def test_the_readme_and_the_guide_give_one_way_for_random_agents(shop):
    block = blocks("README.md", "console")[1]
    assert block == blocks("docs/guide/random-agents.md", "console")[0]
    record, gate = (shlex.split(line)[1:] for line in block.splitlines())
    assert shop.run(*record, "-k", "late-order").ret == 0
    ran = shop.run(*gate)
    assert (ran.ret, "protected: 1 of 1 passing case" in ran.text) == (0, True), ran.text


def test_the_scripted_model_obeys_each_sentence_of_the_prompt(shop):
    shop.write("prompt.md", "Items can be returned within 14 days. Refund an order if it is late.")
    ran = shop.run()
    assert set(ran.shown.values()) == {"failed"}
    assert ran.rows["return-window"]["output"] == "You can return it within 14 days."
    assert ran.rows["lost-order"]["tool_calls"] == []


@pytest.mark.parametrize(
    "page",
    [
        *("guide/agents.md", "guide/bug-fixtures.md", "guide/cases.md", "guide/large-suites.md"),
        *("guide/scanners.md", "guide/watching.md", "reference/cost.md", "reference/gate.md"),
    ],
)
def test_configurations_load(root, page, monkeypatch):
    monkeypatch.setenv("SUPPORT_TOKEN", "dummy")
    (root / "fixtures").mkdir()
    examples = named(f"docs/{page}", "agentsuite.yaml")
    for text in examples:
        project = load(root, {"agentsuite.yaml": text}, agent=None)
        assert set(project.agents) == set(yaml.safe_load(text).get("agents", ()))
    assert examples


def test_the_cases_can_be_passed(root):
    def agent(task):
        if "Nightly" in task.input:
            return task.call("rerun", test="test_fifo")
        if "weather" in task.input:
            return task.call("weather", city="Oslo")
        return task.call("refund", order=1142) if task.history else "Your order number, please."

    def register(registry):
        registry.add_tool("rerun", lambda test: f"{test} fails again")

    shown = blocks("docs/guide/cases.md", "yaml") + blocks("docs/guide/conversations.md", "yaml")
    cases = [text for text in shown if "expect:" in text and not text.startswith("#")]
    files = {f"cases/{n}.yaml": text for n, text in enumerate(cases)}
    project = load(root, files, agent, register)
    runner = Runner(project, Ledger(None), seed=0, trials=1, confirm=False, baseline=None)
    outcomes = [runner.run(case, "bot", Marks(), 20).brief.outcome for case in project.cases]
    assert (project.problems, outcomes) == ([], ["passed"] * 3)


def test_the_code_runs(suite):
    suite.write("agentsuite.yaml", named("docs/guide/agents.md", "agentsuite.yaml")[0])
    suite.write("my_agent.py", *named("docs/guide/agents.md", "my_agent.py"))
    suite.write("conftest.py", *named("docs/guide/extending.md", "conftest.py"))
    suite.write("cases/conftest.py", blocks("docs/guide/extending.md", "python")[0])
    suite.write("cases/test_marked.py", *named("docs/guide/python-cases.md", "cases/test_maths"))
    keys = {"files": {"notes.txt": "there"}, "allowed_tools": ["read_file"]}
    suite.cases("hi", hi=keys | {"expect": {"max_words": 1}})
    rows = suite.run().all_rows
    assert {(row["case"], row["agent"]): (row["output"], row["outcome"]) for row in rows} == {
        ("hi", "support"): ("hi there", "failed"),
        ("hi", "shout"): ("HI", "passed"),
        ("hi", "twice"): ("hihi", "passed"),
        ("rounding[0.5]", "pytest"): (None, "passed"),
        ("rounding[-0.5]", "pytest"): (None, "passed"),
    }


def test_the_cases_in_python_can_be_passed_and_failed(suite):
    suite.configure(agents={"support": {"python": "agent:run"}})
    suite.write("cases/test_refund.py", *named("docs/guide/python-cases.md", "cases/test_refund"))
    pay = "task.call('refund', order=task.input.split()[-1]); return 'sorry'"
    suite.script(**{"Pay me back for 1142": pay, "It is 1142": pay})
    outcomes = {name: row["outcome"] for name, row in suite.run().rows.items()}
    assert outcomes == {"refund[1142]": "passed", "refund[7]": "failed", "asks-first": "passed"}


def scripts(node, is_script=False):
    """The shell text in a CI file."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from scripts(value, key in ("run", "script", "before_script", "after_script"))
    elif isinstance(node, list):
        for item in node:
            yield from scripts(item, is_script)
    elif is_script:
        yield str(node)


def commands(page):
    """The words of each pytest or agentsuite command in a page's blocks and inline code."""
    fence = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
    shell = [code.replace("\n", " ") for code in re.findall(r"`([^`]+)`", fence.sub("", page))]
    for kind, text in fence.findall(page):
        if kind == "yaml" and re.search("(pytest|agentsuite) ", text):
            shell += scripts(list(yaml.safe_load_all(textwrap.dedent(text))))
        elif kind in ("console", "sh", "bash", "shell", "text"):
            text = text.replace("\\\n", " ")
            # Where commands have a prompt, the other lines are their output.
            shell += re.findall(r"(?m)^ *\$ (.*)", text) or [text]
    start = r"(?m)(?:^|[|;&]|:  ) *(?:\w+=\S* +)*(?:\S*/|python3? -m |uv run )?"
    for line in re.findall(start + r"((?:pytest|agentsuite) [^|;&>\n]*)", "\n".join(shell)):
        yield shlex.split(re.sub(r"\$\{\{.*?\}\}", "1", line), comments=True)


@pytest.fixture
def refusals(suite, monkeypatch):
    """What the real parsers say against a page's commands. None of them is run."""
    suite.configure()
    parser = suite.pytester.parseconfig("--agentsuite")._parser
    for module, _ in cli.COMMANDS.values():
        monkeypatch.setattr(import_module(f"{cli.__name__}.{module}"), "run", lambda args: 0)
    monkeypatch.setattr(f"{cli.__name__}.checkout.run", lambda args: 0)

    def refusal(program, *arguments):
        try:
            if program == "pytest":
                parser.parse(arguments)
            else:
                cli._run(list(arguments))
        except (pytest.UsageError, argparse.ArgumentError, SuiteError) as error:
            # A sentence may name a command alone, without the arguments that it needs.
            is_name = program == "agentsuite" and set(arguments) < {*cli.COMMANDS, "checkout"}
            return None if is_name else str(error)
        except SystemExit as done:  # --help and --version
            return done.code
        return None

    return lambda page: [(words, said) for words in commands(page) if (said := refusal(*words))]


def as_page(path):
    return path.read_text() if path.suffix == ".md" else f"```yaml\n{path.read_text()}```\n"


def test_every_command_parses(refusals):
    assert {p: found for p in PAGES + WORKFLOWS if (found := refusals(as_page(p)))} == {}


def test_a_wrong_option_in_any_command_is_found(refusals):
    command = re.compile(
        rf"\b(pytest --agentsuite|agentsuite ({'|'.join(cli.COMMANDS)}))(?=[ `\n])"
    )
    for path in [REPOSITORY / "README.md", REPOSITORY / "docs/guide/ci.md", *WORKFLOWS]:
        page, changed = command.subn(r"\1 --no-such-option", as_page(path))
        assert len(refusals(page)) == changed, path
        assert changed or ".github" in path.parts


@pytest.mark.parametrize(
    "page",
    [
        "Run `agentsuite reprot`.",
        "Run `agentsuite init\n--ci jenkins`.",
        "`pytest --agentsuite --agentsuite-trials=many`",
        "```console\nA=1 pytest --agentsuite \\\n  --baselines=main  # why\n```",
        "- A step:\n  ```console\n  $ cd a && .venv/bin/agentsuite report --no | jq\n  ```",
        "```yaml\njob: {after_script: [agentsuite merge --no-such-option results]}\n```",
    ],
)
def test_other_wrong_commands_are_found(refusals, page):
    assert len(refusals(page)) == 1


def test_every_action_runs_on_node_24():
    """The first major versions whose action.yml says ``using: node24``."""
    first = {"checkout": 5, "setup-python": 6, "cache": 5}
    first |= {"upload-artifact": 6, "download-artifact": 7}
    text = "".join(path.read_text() for path in PAGES + WORKFLOWS)
    used = set(re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", text))
    assert {name for name, _ in used} == set(first)
    assert [(name, major) for name, major in used if int(major) < first[name]] == []


def test_a_job_that_is_run_again_saves_under_a_new_cache_key():
    [recipe] = named("docs/guide/ci.md", ".github/workflows/cached.yml")
    steps = yaml.safe_load(recipe)["jobs"]["gate"]["steps"]
    [key] = {step["with"]["key"] for step in steps if "actions/cache" in step.get("uses", "")}
    assert re.findall(r"github\.(\w+)", key) == ["run_id", "run_attempt"]


@pytest.mark.parametrize(("target", "baseline"), [("tip", "git:tip"), ("", "git:base")])
def test_gitlab_compares_with_the_commit_that_the_pipeline_builds_on(target, baseline):
    [recipe] = [text for text in named("docs/guide/ci.md", ".gitlab-ci.yml") if "=git:" in text]
    script = "\n".join(
        ["pip() { :; }", 'pytest() { echo "$2"; }', *scripts(yaml.safe_load(recipe))]
    )
    env = {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target, "CI_MERGE_REQUEST_DIFF_BASE_SHA": "base"}
    said = subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True)
    assert said == f"--baseline={baseline}\n"
