"""Imported cases load, judge answers as their originals did, and name what was lost."""

from unittest.mock import ANY

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_agentsuite.cli import main
from pytest_agentsuite.importers import Converted, Draft, render
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.records.values import parsed

CONFIG = """
    prompts: [file://prompts.txt, {id: "file://chat.json", label: Chat}]
    providers: [echo]
    defaultTest: file://default.yaml
    tests:
      - description: Greets
        vars: {text: file://text.md, who: {name: Ann}}
        assert:
          - {type: contains, value: "{{ who.name | upper }}"}
          - $ref: "#/assertionTemplates/polite"
      - file://more/*.csv
    assertionTemplates:
      polite: {type: llm-rubric, value: "Is polite in {{language}}"}
"""
FILES = {
    "promptfooconfig.yaml": CONFIG,
    "prompts.txt": "To {{language}}: {{text}}\n---\n{{text}}!\n",
    "chat.json": [{"role": "system", "content": "Hi"}, {"role": "user", "content": "{{text}}"}],
    "default.yaml": "{vars: {language: French}, assert: [{type: latency, threshold: 1500}]}",
    "text.md": 'Say "hi"\n',
    "more/a.csv": "text,language,__expected1,__expected2\n012,Dutch,Total: 4,not-contains: x\n",
}


def chat(system, user):
    return {"$messages": [{"role": "system", "content": system}, {"role": "user", "content": user}]}


def test_a_configuration_with_its_files(convert):
    done = convert(FILES)
    assert done.status == 0
    assert {name: case.input for name, case in done.cases.items()} == {
        "t-greets-prompt-1": 'To French: Say "hi"',
        "t-greets-prompt-2": 'Say "hi"!',
        "t-greets-chat": chat("Hi", 'Say "hi"'),
        "t-dutch-012-prompt-1": "To Dutch: 012",
        "t-dutch-012-prompt-2": "012!",
        "t-dutch-012-chat": chat("Hi", "012"),
    }
    assert done.expect["t-greets-chat"] == {
        "max_seconds": 1.5,
        "contains": "ANN",
        "judge": "Is polite in French",
    }
    assert done.expect["t-dutch-012-chat"] == {
        "max_seconds": 1.5,
        "equals": "Total: 4",
        "regex": ANY,
        "not_contains": "x",
    }
    assert 'need "judge:"' in done.said


def test_without_prompts_the_input_is_the_vars(convert):
    done = convert(FILES, "--no-prompts")
    assert list(done.cases) == ["t-greets", "t-dutch-012"]
    assert done.cases["t-dutch-012"].input == {"language": "Dutch", "text": "012"}


def test_lists_and_scenarios_multiply(convert):
    scenario = {
        "config": [{"vars": {"a": "x"}}, {"vars": {"a": "y"}}],
        "tests": [{"vars": {"b": ["1", "2"]}, "assert": [{"type": "equals", "value": "{{a}}"}]}],
    }
    done = convert({"c.json": {"prompts": ["{{a}}{{b}}"], "scenarios": [scenario]}})
    assert [case.input for case in done.cases.values()] == ["x1", "x2", "y1", "y2"]
    assert [expect["equals"] for expect in done.expect.values()] == ["x", "x", "y", "y"]


KEPT = {"type": "contains", "value": "kept"}


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"type": "javascript", "value": "a\nb"}, "javascript a b (it has no equivalent check)"),
        ({"type": "contains", "value": "file://x.py"}, "x.py is code"),
        ({"type": "contains", "value": "file://x.txt"}, "there is no file x.txt"),
        ({"type": "not-contains", "value": "{{env.HOME}}"}, "is not among the test's vars"),
        ({"type": "contains", "value": "{% if a %}b{% endif %}"}, "has logic"),
        ({"type": "contains", "value": "x", "transform": "output.a"}, "after a transform"),
        ({"type": "contains", "value": "x", "weight": 0}, "cannot fail"),
        ({"type": "contains"}, "not a text"),
        ({"type": "regex", "value": r"\p{L}"}, r"read \p differently"),
        ({"type": "regex", "value": r"\Aa"}, r"read \A differently"),
        ({"type": "regex", "value": "(?i)a"}, "read (?i differently"),
        ({"type": "regex", "value": "a++"}, "read ++ differently"),
        ({"type": "regex", "value": r"(?:(a)|b)+\1"}, r"read \1 differently"),
        ({"type": "not-regex", "value": r"[\uD83C-\uDBFF]"}, r"read \uD83C differently"),
        ({"type": "not-regex", "value": "[😀😁]"}, "read [😀] differently"),
        ({"type": "not-regex", "value": "a)(b"}, "not a regular expression"),
        ({"type": "regex", "value": r"[^\s"}, "is not closed"),
        ({"type": "contains-any", "value": '"a" b'}, "do not enclose a whole item"),
        ({"type": "contains", "value": "a", "normalizeUnicode": "NFKC"}, "look-alike"),
        ({"type": "is-json", "value": {"formatMinimum": "2020"}}, "not part of JSON Schema"),
        ({"type": "is-json", "value": {"items": {"$ref": "a.json"}}}, "another file"),
        ({"type": "contains-json", "value": {"type": "array"}}, "JSON objects only"),
        ({"type": "not-is-json"}, "its opposite"),
        ({"type": "assert-set", "threshold": 0.5, "assert": []}, "threshold of assert-set"),
        ({"$ref": "#/nowhere"}, "it has no type"),
    ],
)
def test_an_assertion_with_no_equal_is_named_twice(convert, extra, named):
    done = convert({"c.json": [{"description": "d", "vars": {}, "assert": [KEPT, extra]}]})
    assert (done.status, done.expect) == (1, {"t-d": {"contains": "kept"}})
    assert named in done.said
    assert named in done.text.split("- id")[0]


def test_other_losses_are_named_and_a_case_with_no_check_is_commented_out(convert):
    rubric = {"type": "llm-rubric", "value": "good", "threshold": 4}
    config = {
        "prompts": ["{% for a in b %}{% endfor %}", "file://p.py:make"],
        "redteam": {},
        "tests": [
            {"description": "a", "assert": [KEPT], "options": {"transform": "output.a"}},
            {"description": "b", "assert": [KEPT], "vars": {"v": "file://v.js"}},
            {"description": "c", "assert": [rubric], "threshold": 0.5},
            "file://make.js",
        ],
    }
    done = convert({"c.json": config})
    assert (done.status, list(done.cases)) == (1, ["t-c"])
    assert "COMMENTED OUT  2 cases with no check: t-a, t-b" in done.said
    for lost in (
        "redteam",
        "p.py:make is code",
        "tests (make.js is code)",
        "transform output.a",
        "v.js is code",
        "so the input is the vars",
        "threshold (every check",
        "part of llm-rubric (its threshold 4 is not above 0 and at most 1)",
    ):
        assert lost in done.said
        assert lost in done.text


AWKWARD = 'say "hi": #1\n- role: system\n\\'
PARTS = [{"type": "text", "text": "{{q}}"}, {"type": "image_url", "image_url": {"url": "{{i}}"}}]
SENT = [
    {"type": "text", "text": AWKWARD},
    {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}},
]


@pytest.mark.parametrize(
    ("name", "prompt", "sent"),
    [
        ("p.json", chat("file://s.txt", PARTS)["$messages"], chat("Be C\n", SENT)),
        ("p.json", '[{"role": "user", "content": {{ q | dump }}}]', AWKWARD),
        ("p.jsonl", chat("s", "{{q}}")["$messages"], chat("s", AWKWARD)),
        ("p.yaml", yaml.safe_dump(chat("s", PARTS)["$messages"]), chat("s", SENT)),
        (
            "p.txt",
            "- role: system\n  content: s\n- role: user\n  content: A {{q}}",
            chat("s", f"A {AWKWARD}"),
        ),
        ("p.txt", "- role: system\n  content: {{c}}\n- role: user\n  content: u", chat("C", "u")),
        ("p.txt", "{{ history | dump }}", chat("s", "u")),
        ("p.md", "{{a}} {{low}} {{unknown}}\n", "C c {{nobody}}\n"),
        ("p.txt", "{{json}} {{yaml}}", '{ "a": 1.0 } {"a":1}'),
    ],
)
def test_a_prompt_becomes_what_promptfoo_sends(convert, name, prompt, sent):
    given = {"q": AWKWARD, "i": "file://i.png", "history": chat("s", "u")["$messages"]}
    given |= {"a": "{{b}}", "b": "{{c}}", "c": "C", "low": "{{c | lower}}", "unknown": "{{nobody}}"}
    given |= {"json": "file://v.json", "yaml": "file://v.yaml"}
    config = {"prompts": [f"file://{name}"], "tests": [{"vars": given, "assert": [KEPT]}]}
    files = {
        "s.txt": "Be {{c}}\n",
        "i.png": "GIF89a",
        "v.json": '{ "a": 1.0 }\n',
        "v.yaml": "a: 1.0",
    }
    done = convert({"c.json": config, name: prompt, **files})
    assert (done.status, [case.input for case in done.cases.values()]) == (0, [sent])


@pytest.mark.parametrize(
    ("prompt", "test", "named"),
    [
        ('[{"role": "user", "parts": []}]', {}, "a message has no content"),
        ('[{"role": "user", "content": {{q}}}]', {"vars": {"q": "a"}}, "not valid JSON or YAML"),
        ("file://p.json", {}, "gone.txt in p.json is not one file of text"),
        ("{{q}}", {"vars": {"q": {"a": 1}}}, "[object Object]"),
        ("{{q}}", {"vars": {"q": "{{env.HOME}}"}}, "{{env.HOME}} is not among"),
        ("{{q}}", {"vars": {"q": "{% if a %}b{% endif %}"}}, "has logic"),
        ("hi", {"prompts": ["other"]}, "none has that name"),
        ("hi", {"options": {"repeat": 3}}, "repeat (use --agentsuite-trials)"),
        ("hi", {"assert": [{"type": "not-equals", "value": {}}]}, "the answer must be JSON"),
    ],
)
def test_a_changed_input_or_meaning_is_named(convert, prompt, test, named):
    config = {"prompts": [prompt], "tests": [{"assert": [KEPT]} | test]}
    done = convert({"c.json": config, "p.json": chat("file://gone.txt", "u")["$messages"]})
    assert (done.status, len(done.cases)) == (1, 1)
    assert named in done.said


def test_a_test_gets_the_prompts_and_assertions_that_promptfoo_gives_it(convert):
    def has(text):
        return [{"type": "contains", "value": text}]

    alone = {"options": {"disableDefaultAsserts": True}}
    weightless = {"type": "assert-set", "weight": 0, "assert": has("set")}
    config = {
        "prompts": [{"id": "sum", "label": "math:add", "raw": "[1]"}, "other"],
        "defaultTest": {"prompts": ["math"], "assert": has("default"), "vars": {"v": "a,b"}},
        "tests": [
            {
                "prompts": ["sum"],
                "options": {"prefix": "P ", "disableDefaultAsserts": True},
                "assert": [weightless],
            },
            {"assert": has("file://v.txt")} | alone,
            "file://more.yaml",
            "file://t.csv",
        ],
        "scenarios": [{"config": [{"assert": has("shared")}], "tests": [alone]}],
    }
    more = yaml.safe_dump([{"assert": has("file://v.txt")} | alone])
    table = "__expected1,__expected2\nnot-contains-any: {{v}},rouge-l: a\n"
    done = convert({"c.json": config, "more.yaml": more, "v.txt": "{{v}}\n", "t.csv": table})
    assert [case.input for case in done.cases.values()] == ["P [1]", [1], [1], [1], [1]]
    assert list(done.expect.values()) == [
        {"contains": "set"},
        {"contains": "{{v}}"},
        {"contains": "a,b\n"},
        {"contains": "default", "not_contains": ["a,b"]},
        {"contains": "shared"},
    ]
    assert "rouge-l a (it has no equivalent check" in done.said


@pytest.mark.parametrize(
    ("evaluator", "named"),
    [
        ({"ToolCorrectness": ["pay"]}, "a call that raised counts too"),
        ({"MaxToolCalls": {"max_calls": 1, "include_failed": False}}, "a call that raised"),
        (
            {"ArgumentCorrectness": {"tool_name": "a", "expected_arguments": {}}},
            "any call may match",
        ),
        ({"Contains": {"value": "'a'", "as_strings": True}}, "Python's spelling"),
    ],
)
def test_an_evaluator_that_means_something_else_is_named(convert, evaluator, named):
    case = {"inputs": "q", "expected_output": ["a"], "evaluators": [evaluator, "EqualsExpected"]}
    done = convert({"d.json": {"cases": [case]}})
    assert done.status == 1
    assert named in done.said


def test_a_datasets_yaml_is_read_as_pydantic_evals_wrote_it(convert):
    done = convert({"d.yaml": "cases: [{inputs: [12e3, yes, 1.5], evaluators: [{Equals: [1e5]}]}]"})
    assert (done.cases["t-1"].input, done.expect["t-1"]) == (
        ["12e3", True, 1.5],
        {"equals": ["1e5"]},
    )


def test_a_dataset(convert):
    done = convert(
        {
            "d.yaml": """
            name: d
            cases:
            - name: "::First"
              inputs: {q: '012'}
              metadata: {level: easy}
              expected_output: Paris
              evaluators:
              - LLMJudge: {rubric: Is short, include_expected_output: true, model: m}
              - MaxDuration: PT1M
            - {name: null, inputs: 2, expected_output: null, evaluators: [Mine]}
            evaluators: [EqualsExpected, {IsInstance: str}]
            report_evaluators: [ConfusionMatrixEvaluator]
            """
        }
    )
    assert done.cases["first"].input == {"q": "012"}
    assert done.expect == {
        "first": {
            "equals": "Paris",
            "regex": ANY,
            "judge": {"rubric": "Is short", "reference": "Paris"},
            "max_seconds": 60,
        }
    }
    assert done.status == 1
    assert done.said.splitlines()[:4] == [
        "NOT CONVERTED  ConfusionMatrixEvaluator (it judges a whole report)",
        "NOT CONVERTED  IsInstance str (it has no equivalent check): first, t-2",
        "NOT CONVERTED  Mine (it has no equivalent check): t-2",
        "COMMENTED OUT  1 case with no check: t-2",
    ]


@pytest.mark.parametrize(
    ("content", "args", "problem"),
    [
        ("tests: [{assert: []}]", ["--output", "in.yaml"], "in.yaml: already exists"),
        ("tests: [{assert: []}]", ["--output", "a.csv"], "end its name in .yaml"),
        ("a: b", [], "is in no format that can be imported"),
        ("tests: file://gone.csv", [], "has no case to import; tests (there is no file gone.csv)"),
        ("tests: [{$ref: '#/tests'}]", [], "go round in a circle"),
    ],
)
def test_a_wrong_call_gets_one_line(tmp_path, monkeypatch, capsys, content, args, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.yaml").write_text(content)
    assert main(["import", "in.yaml", *args]) == 4
    (line,) = capsys.readouterr().err.splitlines()
    assert problem in line
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("in.yaml", content)]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.text("1e.:#-~'\" \n\r\t\x85\u2028é\0"))
@example("1e5")
@example("<<")
@example(" a\nb\n")
def test_any_text_is_written_so_that_it_is_read_back(text):
    drafts = [Draft({"id": n, "input": [text]}, [("equals", text)], [text]) for n in "ab"]
    drafts.insert(1, Draft({"id": "idle", "input": text}))
    written = render(Converted({}, drafts), text)
    cases = [{"id": n, "input": [text], "expect": {"equals": text}} for n in "ab"]
    assert parsed(parse_yaml(written, "t")) == [yaml.safe_load(written)] == [{"cases": cases}]
