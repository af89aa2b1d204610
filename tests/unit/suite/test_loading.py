"""Case files and configuration: as people save them, and when they are wrong."""

import codecs
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from inprocess import load

from pytest_agentsuite import limits
from pytest_agentsuite.checks import BUILT_IN
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.documents import parse_json, parse_yaml
from pytest_agentsuite.records.values import parsed
from pytest_agentsuite.suite.case_keys import CaseKeys

CLEAN = """\
- id: one
  input: |
    café
    two lines
  expect: {contains: é}
- id: two
  input: x
  expect: {contains: é}
"""
AS_DATA = [
    {"id": "one", "input": "café\ntwo lines\n", "expect": {"contains": "é"}},
    {"id": "two", "input": "x", "expect": {"contains": "é"}},
]
ENCODINGS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}
FORMS = {
    **{f"yaml, {name}": ("a.yaml", save(CLEAN)) for name, save in ENCODINGS.items()},
    **{
        f"json, {name}": ("a.json", save(json.dumps(AS_DATA, indent="\t") + "\n"))
        for name, save in ENCODINGS.items()
    },
    "documents": ("a.yaml", "---\n" + CLEAN.replace("- id: two", "---\n- id: two") + "---\n"),
    "anchors": (
        "a.yaml",
        "x-base: &base {input: x, expect: &e {contains: é}}\ncases:\n"
        '- {id: one, input: "café\\ntwo lines\\n", expect: *e}\n- {<<: *base, id: two}',
    ),
    "yml": ("a.yml", CLEAN),
    "upper case": ("A.YAML", CLEAN),
    "spaces and accents": ("mes cas/été 1.yaml", CLEAN),
}


def essence(project):
    assert project.problems == []
    return [(case.id, case.input, case.definition) for case in project.cases]


@pytest.mark.parametrize(("name", "content"), FORMS.values(), ids=FORMS)
def test_untidy_case_files_read_as_the_clean_one(root, name, content):
    clean = essence(load(root / "clean", {"cases/a.yaml": CLEAN}))
    assert [case[:2] for case in clean] == [("one", "café\ntwo lines\n"), ("two", "x")]
    assert essence(load(root / "untidy", {f"cases/{name}": content})) == clean


@pytest.mark.parametrize("save", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("name", ["agentsuite.yaml", "agentsuite.yml", "agentsuite.YAML"])
def test_untidy_configuration(root, name, save):
    text = "timeout: 12\n---\nagents:\n  é: {command: [sleep, 1.10], versions: {model: 1.10}}\n"
    project = load(root, {name: save(text)}, agent=None)
    assert project.config.settings.timeout == 12
    assert project.agents["é"].settings.versions["model"].value == "1.10"


def test_only_jsons_scalars_are_more_than_text():
    [values] = parse_yaml(
        "[no, 012, 1:30, 0123456, 2024-13-45, 1_0, 1.5, -3, true, null, '1']", "f"
    )
    assert parsed(values) == [
        *("no", "012", "1:30", "0123456", "2024-13-45", "1_0"),
        1.5,
        -3,
        True,
        None,
        "1",
    ]


CASE = "id: a\ninput: x\n"
WRONG_CASES = {
    CASE + "expect:\n  contians: x": '4: unknown check "contians"; did you mean "contains"?',
    CASE + "expect: {equals: x}\nalowed_tools: []": '4: unknown key "alowed_tools"; did you mean',
    CASE + "expect:\n  called: {tol: x}": '4: unknown key "tol" in called; did you mean "tool"?',
    CASE: '1: case "a" has no check; add one',
    CASE + "expect: {}": '1: case "a" has no check',
    CASE + "expect: text": "3: expect must name its checks",
    CASE + "expect:\n  contains:": "4: contains has no value",
    CASE + "expect: {contains: []}": "3: contains is empty",
    CASE + "expect: {contains: ''}": "3: contains is empty",
    CASE + "expect: {no_secrets: false}": "3: no_secrets checks nothing when false",
    CASE + "expect: {regex: '('}": "3: regex is not a regular expression",
    CASE + "expect: {regex: '(a{9999}){9999}'}": "3: regex repeats more than 100,000 times",
    CASE + "expect: {schema: {type: text}}": "3: schema is not a JSON Schema",
    CASE + "expect: {schema: ../../x.json}": "3: schema ../../x.json is outside the suite",
    CASE + "expect: {command: make test}": "3: command.run must be a list of arguments",
    CASE + "expect: {python: checks.py}": '3: python.call must read "module:function"',
    CASE + "expect: {file: ../x}": '3: file.path "../x" leads out of the workspace',
    CASE + "expect: {judge: polite}": "1: the judge check needs a judge",
    CASE + "expect: {equals: x}\nfiles: {/etc/x: y}": "leads out of the workspace",
    CASE + "expect: {equals: x}\nworkspace: ../..": '4: workspace "../.." is outside the suite',
    CASE + "expect: {equals: x}\nworkspace: .": '4: workspace "." holds this file',
    CASE + "expect: {equals: x}\nworkspace: absent": '4: workspace "absent" is not a folder',
    CASE + "expect: {equals: x}\ntimeout: soon": "4: timeout must be a valid number",
    CASE + "expect: {equals: x}\nmarks: [quarantine]": '4: key "reason" is missing in quarantine',
    CASE + "expect: {equals: x}\nmarks: [{flaky: {tries: 2}}]": '4: unknown key "tries" in flaky',
    CASE + "expect:\n  equals: x\n  equals: y": '5: key "equals" is repeated from line 4',
    "input: x\nexpect: {equals: x}": '1: key "id" is missing',
    "id: a\nexpect: {equals: x}": '1: case "a" has no input',
    "case: []": '1: unknown key "case"; did you mean "cases"?',
    "area: Oslo": '1: key "cases" is missing; add it, or move the file out of the suite',
    "- text": "1: this is not a case",
    "id: a\n\tinput: x": "indent with spaces, not tabs",
    "id: *absent": "1: *absent names no finished anchor",
    "id: &a [*a]": "1: *a names no finished anchor",
    "id: !!python/object:os.system x": "is not supported",
    "id: a\ninput: \x1b": "2: not valid YAML",
    "id: a\ninput: {{name}}": "2: a key must be text",
}


@pytest.mark.parametrize(("text", "message"), WRONG_CASES.items(), ids=list(WRONG_CASES.values()))
def test_a_wrong_case_gets_one_message_with_place_and_remedy(root, text, message):
    problems = load(root, {"cases/a.yaml": text}).problems
    assert problems[0].startswith("cases/a.yaml:")
    assert message in problems[0]
    assert len(problems) == 1 + ("quarantine" in text)


GOOD = CASE + "expect: {equals: x}"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.yaml": GOOD, "b.yaml": GOOD},
            'cases/b.yaml:1: id "a" is already used at cases/a.yaml:1',
        ),
        (
            {"a.json": '{"id": "a",\n "id": "b"}'},
            'cases/a.json:2: key "id" is repeated from line 1',
        ),
        ({"a.json": '{"id": "a",\n}'}, "remove the last comma"),
        ({"a.yaml": "id: a\ninput: é".encode("cp1252")}, "cases/a.yaml:2: byte 0xe9 is not UTF-8"),
        ({"a.yaml.txt": GOOD}, "cases/a.yaml.txt: looks like a case file, but is not collected"),
        ({"a.yam": GOOD}, "cases/a.yam: looks like a case file"),
        ({"a.yaml": "```yaml\n" + GOOD}, "remove the Markdown code fence"),
        ({"a.yaml": "id:\xa0a\ninput: x"}, "one is a no-break space"),
        ({"a.json": "// note\n{}"}, "JSON has no comments"),
        ({"a.xlsx": "PK"}, "cases/a.xlsx: a spreadsheet is not collected"),
    ],
)
def test_wrong_files(root, files, message):
    [problem] = load(root, {f"cases/{name}": text for name, text in files.items()}).problems
    assert message in problem


CASSETTE = """\
interactions:
- request:
    body: '{"id": 1, "input": "x", "expect": 2}'
  response:
    body: {string: !!binary /w==}
version: 1
"""
TOOL_DATA = {
    "cassettes/test_x/test_a.yaml": CASSETTE,
    "anywhere/a.yaml": CASSETTE,
    "anywhere/vcr.json": '{\n  "version": 1,\n  "interactions": []}',
    "anywhere/betamax.json": '{"http_interactions": [], "recorded_with": "betamax/0.9.0"}',
    "__snapshots__/test_x/test_a.json": '{"id": 1, "answer": "x"}',
    "test_x/test_a.yml": "total: 3",
    "test_x/test_a.csv": ",id,total\n0,1,2",
    "data/rows.jsonl": "[1]",
    "test_x.test_a.approved.json": "[1]",
}


def test_other_tools_data_is_passed_over(root):
    files = {f"cases/{name}": text for name, text in (TOOL_DATA | {"test_x.py": ""}).items()}
    suite = load(root, files)
    assert (suite.files, len(suite.modules)) == ({}, 1)


@pytest.mark.parametrize("folder", ["cassettes", "__snapshots__", "test_x", "data"])
def test_a_case_among_other_tools_data_is_never_passed_over_in_silence(root, folder):
    files = {
        "good.yaml": GOOD,
        "good.csv": "id,input,equals\nb,x,y",
        "syntax.yaml": "id: c\ninput: [x\nexpect: {equals: y}",
        "column.csv": "ID;Input;Not Contains 2;colour\nd;x;y;z",
        "pasted.yaml": f"{CASSETTE}cases: [{{id: e, input: x, expect: {{equals: y}}}}]",
        "typo.yaml": "id: f\ninput: x\nexpcet: {equals: y}",
    }
    files = {f"cases/{folder}/{name}": text for name, text in files.items()}
    suite = load(root, files | {"cases/test_x.py": ""})

    def named(messages):
        return [message.split(":")[0].split("/")[-1] for message in messages]

    assert len(list(suite.cases)) == 2
    assert named(suite.problems) == ["column.csv", "pasted.yaml", "syntax.yaml"]
    assert named(suite.warnings) == ["typo.yaml"]


@pytest.mark.parametrize("name", ["snapshots/a.yaml", "cases/data/a.yaml", "cases/test_y/a.yaml"])
def test_a_folder_is_not_a_tools_by_its_name_alone(root, name):
    files = {"agentsuite.yaml": f"paths: [{name.split('/')[0]}]", name: "total: 3"}
    assert load(root, files).problems[0].startswith(f"{name}:1: ")


def test_a_files_text_is_counted_in_bytes(monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_TEXT", 100)
    assert parse_yaml(f"[&a {'x' * 20}, *a]", "f") == [["x" * 20] * 2]
    with pytest.raises(SuiteError, match="once aliases are expanded"):
        parse_yaml(f"[&a {'語' * 20}, *a]", "f")


def test_a_flat_list_is_refused_where_it_passes_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_VALUES", 10)
    with pytest.raises(SuiteError, match="f:10: more than 10 values"):
        parse_yaml("- x\n" * 99, "f")


def test_data_is_never_collected_and_counts_in_the_definition(root):
    files = {
        "cases/deep/a.yaml": CASE + "workspace: ../data\nexpect: {schema: ../shape.json}",
        "cases/data/settings.yaml": "not: [a case",
        "cases/data/test_it.py": "",
        "cases/shape.json": '{"type": "object"}',
    }
    project = load(root, files)
    assert project.modules == []
    definitions = {essence(project)[0][2]}
    for change in (
        {"cases/data/settings.yaml": "other"},
        {"cases/shape.json": '{"type": "array"}'},
    ):
        definitions.add(essence(load(root, files | change))[0][2])
    assert len(definitions) == 3


def test_defaults_are_replaced_but_safeguards_add_up(root):
    text = """
        area: support
        defaults: {allowed_tools: [a], expect: {no_secrets: true}, marks: [critical], secrets: s1}
        cases:
          - {id: a, input: x, allowed_tools: [b], expect: {equals: x}, marks: slow, secrets: [s2]}
    """
    [case] = load(root, {"cases/a.yaml": text}).cases
    assert (case.area, case.permit.allowed, case.secrets) == ("support", ["b"], ["s1", "s2"])
    assert [check.name for check in case.kind.checks] == ["no_secrets", "equals"]
    assert [marker.name for marker in case.markers] == ["agentsuite_critical", "slow"]


AGENT = "agents:\n  a:\n    python: m:f\n"
WRONG_SETTINGS = {
    "agent: {}": '1: unknown key "agent"; did you mean "agents"?',
    "agents:\n  a:\n    pyton: m:f": '3: agent "a" has no adapter; did you mean "python"?',
    AGENT + "    command: [x]": '2: agent "a" has both python and command',
    AGENT + "    timout: 3": '4: unknown key "timout" for a python agent; did you mean "timeout"?',
    AGENT + "    paths: [absent]": '4: "absent" does not exist',
    AGENT + "    options: {k: '${NEVER_SET}'}": "4: the variable NEVER_SET is not set",
    "agents:\n  all: {builtin: noop}": '2: an agent cannot be called "all"',
    "paths: [absent]": '1: "absent" does not exist',
    "gate:\n  new_failures: never": "2: gate.new_failures must be 'allow' or 'fail'",
    AGENT + "acceptance:\n  a: {min_detected: 80}": "5: acceptance.a.min_detected must be less",
    AGENT + "acceptance:\n  b: {}": '5: there is no agent "b"',
    "timeout: 1\n---\ntimeout: 2": '3: key "timeout" is repeated from line 1',
    "- a": "1: is not a mapping",
}


@pytest.mark.parametrize(
    ("text", "message"), WRONG_SETTINGS.items(), ids=list(WRONG_SETTINGS.values())
)
def test_wrong_settings(root, text, message):
    with pytest.raises(SuiteError) as raised:
        load(root, {"agentsuite.yaml": text}, agent=None)
    assert str(raised.value).startswith(f"agentsuite.yaml:{message}")


def test_variables_are_expanded_in_the_configuration_alone(root, monkeypatch):
    monkeypatch.setenv("SET", "0042")
    monkeypatch.setenv("EMPTY", "")
    options = "{a: '${SET}', b: '${EMPTY:-x}y', c: '$${SET}', d: '${EMPTY:-3}'}"
    files = {
        "agentsuite.yaml": f"{AGENT}    options: {options}\n"
        "  idle: {python: '${NEVER_SET}', requires_env: NEVER_SET}",
        "cases/a.yaml": "id: a\ninput: ${SET}\nexpect: {equals: x}",
    }
    project = load(root, files, agent=None)
    assert project.agents["a"].settings.options == {"a": "0042", "b": "xy", "c": "${SET}", "d": 3}
    assert project.agents["idle"].absent_env == "NEVER_SET"
    assert essence(project)[0][1] == "${SET}"


QUICK = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
KEYS = [
    *CaseKeys.model_fields,
    *BUILT_IN,
    "cases",
    "defaults",
    "args",
    "result",
    "path",
    "flaky",
    "<<",
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | st.sampled_from(KEYS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=12,
)
NEARLY_CASES = st.builds(
    lambda extra, expect: {"id": "a", "input": "x", "expect": expect} | extra,
    st.dictionaries(st.sampled_from(list(CaseKeys.model_fields)), VALUES, max_size=2),
    st.dictionaries(st.sampled_from(list(BUILT_IN)), VALUES, max_size=2),
)


@QUICK
@given(
    content=st.binary(max_size=40)
    | st.text("ab:-[]{}&*!|>'\"#,;?<\n \t", max_size=40).map(str.encode)
    | (VALUES | NEARLY_CASES).map(lambda data: json.dumps(data).encode())
)
@pytest.mark.parametrize(
    "name",
    [
        "cases/a.yaml",
        "cases/a.json",
        "cases/a.csv",
        "cases/a.jsonl",
        "cases/f/fixture.yaml",
        "agentsuite.yaml",
    ],
)
def test_any_input_gives_cases_or_our_error(root, name, content):
    try:
        problems = load(root, {name: content}).problems
    except SuiteError as error:
        problems = error.problems
    assert all(problem.startswith(name.rpartition(".")[0]) for problem in problems)


def test_only_an_unquoted_key_merges():
    text = """[&a {x: 1}, {<<: *a, y: <<}, {"<<": *a}, {'<<': 2, y: {<<: *a}}, {y: <<, "<<": 3}]"""
    assert parsed(parse_yaml(text, "f")[0][1:]) == [
        {"x": 1, "y": "<<"},
        {"<<": {"x": 1}},
        {"<<": 2, "y": {"x": 1}},
        {"y": "<<", "<<": 3},
    ]


@QUICK
@given(VALUES)
def test_json_reads_as_the_standard_library_reads_it(data):
    assert parsed(parse_json(json.dumps(data, indent=1), "f")) == [data]
