"""Tables give the same cases however they were saved, and their errors name the row."""

import contextlib
import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inprocess import load as load_project

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.documents import read_documents, read_rows
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.suite.tables import read_table

CHECKS = catalog(Registry()).checks
ROWS = [
    ["id", "input", "allowed_tools", "not_contains", "equals"],
    ["007", 'Café, or "thé"; 5 €?', "menu, pay", "no", ""],
    ["lines", "one\n\ntwo", "", "", "1.10"],
]
CASES = [
    {
        "id": "007",
        "input": 'Café, or "thé"; 5 €?',
        "allowed_tools": ["menu", "pay"],
        "expect": [{"not_contains": "no"}],
    },
    {"id": "lines", "input": "one\n\ntwo", "expect": [{"equals": "1.10"}]},
]


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def write(folder, content, name):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(folder, content, name="t.csv"):
    (cases,) = read_table(write(folder, content, name), name, CHECKS)
    return cases


def load(folder, content, name="t.csv"):
    path = write(folder, content, name)
    is_yaml = name.endswith(".yaml")
    documents = read_documents(path, name) if is_yaml else read_table(path, name, CHECKS)
    return CaseFile(path, name, folder, Registry()).load(documents)


FORMS = {
    "clean": saved(),
    "bom": saved().encode("utf-8-sig"),
    "utf-16 with tabs": saved(delimiter="\t").encode("utf-16"),
    "windows-1252": saved(delimiter=";").encode("cp1252"),
    "crlf": saved().replace("\n", "\r\n"),
    "cr": saved().replace("\n", "\r"),
    "no final newline": saved().rstrip(),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "sep line": "sep=:\n" + saved(delimiter=":"),
    "title": 'Support cases, "draft;,,,\n,,,,\n# by a, b, c\n' + saved(),
    "header case": saved([[" ID", "Input ", "Allowed Tools", "NOT-CONTAINS", "equals"], *ROWS[1:]]),
    "empty rows": saved([[], ROWS[0], [""] * 5, ROWS[1], [" "], ROWS[2], []]),
    "empty columns": saved([["", *row, "", ""] for row in ROWS]),
    "short rows": saved([ROWS[0], ROWS[1][:-1], ROWS[2]]),
    "padded": saved(delimiter="\a").replace("\a", " , ").replace("menu, pay", '"menu, pay"'),
    "joined": saved(ROWS[:2]) + "\ufeff" + saved([ROWS[0], ROWS[2]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cases(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == CASES


def test_white_space_counts_only_inside_quotes_and_the_csv_limit_is_put_back(tmp_path):
    limit, path = csv.field_size_limit(), write(tmp_path, 'h,i\n\t" a " , b\0"c"\xa0\n', "t.csv")
    assert read_rows(path, "t.csv", len)[1] == [(" a ", 2), ('b\0"c"', 2)]
    assert csv.field_size_limit() == limit


def test_a_table_is_the_same_case_as_its_yaml(tmp_path):
    in_yaml = """
        id: a
        input: {city: Oslo, zip: "0150"}
        files: {notes.TXT: " x "}
        tool_results: {weather: cold}
        allowed_tools: [weather]
        timeout: 5
        marks: [slow, {flaky: {attempts: 2}}]
        expect:
          - contains: "a, b"
          - contains: c
          - called: {tool: weather, args: {days: 2}}
          - json: {ok: true}
          - no_secrets: TRUE
    """
    in_csv = (
        "id|input.city|input.zip|files.notes.TXT|tool_results.weather|allowed_tools|timeout|marks|"
        "contains|Contains 2|called|json|no_secrets\n"
        'a|Oslo|0150|" x "|cold|weather|5|[slow, {flaky: {attempts: 2}}]|'
        "a, b|c|{tool: weather, args: {days: 2}}|ok: true|TRUE\n"
    )
    (expected,), (case,) = load(tmp_path, in_yaml, "t.yaml").cases, load(tmp_path, in_csv).cases
    assert case.input == {"city": "Oslo", "zip": "0150"}
    assert case.definition == expected.definition


def test_json_lines_take_checks_as_keys_too(tmp_path):
    lines = [
        {"id": "a", "input": [1], "expect": {"regex": "x"}, "contains": "y\u2028", "equals": None},
        {"id": "b", "input": "b", "equals": 3},
    ]
    text = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    first, second = load(tmp_path, text.encode("utf-16"), "t.JSONL").cases
    assert [(c.name, c.value) for c in first.kind.checks] == [
        ("regex", ["x"]),
        ("contains", ["y\u2028"]),
    ]
    assert (first.input, second.line, second.kind.checks[0].value) == ([1], 3, "3")


def test_problems_name_the_line_of_their_cell(tmp_path):
    text = 'Title\nid,input,called,regex\na,"1\n2\n3",,(\nb,x,{tol: t},\nc,x,,\nd,x,,d\n'
    loaded = load(tmp_path, text)
    assert [problem.split()[0] for problem in loaded.problems] == [
        "t.csv:5:",
        "t.csv:6:",
        "t.csv:7:",
    ]
    assert [(case.id, case.line) for case in loaded.cases] == [("d", 8)]


HEAD = "id,input,contains\n"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("id,input,contians\n", ':1: unknown column "contians"; did you mean "contains"?'),
        ("id,input,Expected\n", ':1: unknown column "Expected"; name the check'),
        ("id,input,contains,Contains\n", 'is repeated; call the second "contains 2"'),
        ("id,input,input.a,equals\n", 'both "input" and its parts'),
        ("input,equals\n", 'there is no column "id"'),
        ("a,b,c\n1,2,3\n", ":1: no header names the columns"),
        ("q,__expected\n", "promptfoo's columns"),
        ("a,x,y\n" + HEAD, ":1: this looks like a row, but stands above the header on line 2"),
        (HEAD + "a,well, then,x\n", ":2: cell 4 has no column"),
        (HEAD + 'a,"open,x\nb,y,z\n', ":2: a cell starts with a quote and does not end"),
        (HEAD + 'a,"open,x\nb,"y",z\n', ":2: a cell starts with a quote and does not end"),
        (HEAD + 'a,"one" "two",x\n', ":2: a cell starts with a quote and does not end"),
        (HEAD + "a,#NAME?,x\n", ":2: input is #NAME?, a spreadsheet's error"),
        ('id;input;not_contains\na;x;["b", "c"]\n', ":2: not_contains could be a list or one text"),
        ("id,input,json\na,x,{a\n", ":2: json cannot be read: not valid YAML"),
        ((HEAD + "a,é,x\n").encode() + b"b,\xe9,x\n", ":3: byte 0xe9 is not UTF-8"),
        (HEAD.encode("utf-8-sig") + b"a,\xe9\xe9\xe9\xe9,x\n", ":2: byte 0xe9 is not UTF-8"),
        (HEAD.encode("utf-16") + b"a", "is not UTF-16"),
        (bytes(range(1, 256)), "is not UTF-8"),
        ("id;input;max_cost\na;x;0,5\n", ":2: max_cost is 0,5, with a comma"),
        ("id,input,Remarks\n", 'notes go under "description"'),
        (f"```csv\n{HEAD}```\n", ":1: is in a Markdown code fence"),
        (b"PK\x03\x04rest", "is a workbook"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, problem):
    with pytest.raises(SuiteError) as raised:
        read(tmp_path, content)
    assert problem in str(raised.value)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    ("encoding", "named", "text"),
    [
        ("cp1252", "Windows-1252", "Größe für die Tür: 5 €"),
        ("cp1251", "Windows-1251", "Де моє замовлення? Він не прийшов"),
        ("koi8-r", "KOI8-R", "Привет! Где мой заказ?"),
        ("cp1253", "Windows-1253", "Ποιος είναι κωδικός μου"),
        ("cp1250", "Windows-1250", "Jakie jest moje hasło? Dziękuję"),
        ("cp932", "CP932", "私のパスワードは何ですか"),
        ("gbk", "GB18030", "我的订单在哪里，请告诉我"),  # noqa: RUF001
        ("utf-16", None, "Привет"),
        ("utf-16-be", None, "東京"),
        ("utf-8-sig", None, "東京"),
    ],
)
def test_a_guessed_encoding_gives_the_same_cases_and_is_named(
    tmp_path, encoding, named, text, rows
):
    content = HEAD + "".join(f"order-{n},{text},shipped\n" for n in range(rows))
    clean, other = (
        load_project(tmp_path, {"cases/t.csv": content.encode(name)})
        for name in ("utf-8", encoding)
    )
    assert [(c.input, c.definition) for c in other.cases] == [
        (text, c.definition) for c in clean.cases
    ]
    assert [warning.partition(", which")[0] for warning in other.warnings] == (
        [f"cases/t.csv:2: is not UTF-8, and was read as {named}"] if named else []
    )


def test_one_late_accent_is_read_and_shown(tmp_path):
    content = HEAD + f"a,{'word ' * 60_000},x\nb,café,x\n"
    suite = load_project(tmp_path, {"cases/t.csv": content.encode("cp1252")})
    assert list(suite.cases)[1].input == "café"
    assert re.match('cases/t.csv:3: .* gives "é" here', suite.warnings[0])


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("t.csv", "id,input,json\n", 'a,x,"[&a [1, 2, 3], *a, *a]"\n'),
        ("t.csv", "id,input,called\n", f"a,x,{'t;' * 12}\n"),
        ("t.csv", "id,input,json\n", f'a,x,"[&a {"я" * 100}, *a, *a]"\n'),
        ("t.jsonl", "", '{"id": "a", "input": [1, 2, 3, 4, 5, 6, 7, 8, 9]}\n'),
    ],
    ids=["aliases", "names", "bytes", "lines"],
)
def test_limits_count_the_whole_table(tmp_path, monkeypatch, name, head, row):
    monkeypatch.setattr(limits, "DOCUMENT_VALUES", 50)
    monkeypatch.setattr(limits, "DOCUMENT_TEXT", 2000)
    assert len(read(tmp_path, head + row * 3, name)) == 3
    with pytest.raises(SuiteError, match="more than 50 values") as raised:
        read(tmp_path, head + row * 6, name)
    assert len(raised.value.problems) == 1


def test_json_lines_list_every_bad_line(tmp_path):
    with pytest.raises(SuiteError) as raised:
        read(tmp_path, '{"id": "a", "contians": 1}\n[1]\n{"id": \n{"id": 1, "id": 2}', "t.jsonl")
    assert [problem[:24] for problem in raised.value.problems] == [
        't.jsonl:1: unknown key "',
        "t.jsonl:2: this is not a",
        "t.jsonl:3: not valid JSO",
        't.jsonl:4: key "id" is r',
    ]
    with pytest.raises(SuiteError, match="put each case on one line"):
        read(tmp_path, json.dumps({"id": "a"}, indent=2), "t.jsonl")


TRICKY = st.text('a1,;"\n\t []{}:#é', max_size=8)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.lists(TRICKY, min_size=1, max_size=3), max_size=4), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    rows = [["h", "i"], *rows]
    text = saved(rows, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    found = read_rows(write(tmp_path_factory.getbasetemp(), text, "w.csv"), "w.csv", len)
    assert [[cell.text for cell in row] for row in found] == [r for r in rows if "".join(r).strip()]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(TRICKY, max_size=6), st.sampled_from(["expect", "turns", "marks", "json", "files"]))
def test_any_cells_give_cases_or_our_error(tmp_path_factory, cells, column):
    with contextlib.suppress(SuiteError):
        text = f"id,input,{column},called\n{','.join(cells)}"
        loaded = load(tmp_path_factory.getbasetemp(), text)
        assert loaded.cases or loaded.problems or not text.partition("\n")[2].strip(',"\n\t ')


def test_the_tables_in_the_docs_load(tmp_path):
    page = (Path(__file__).parents[3] / "docs/guide/importing.md").read_text()
    blocks = re.findall(r"(?s)```(csv|jsonl)\n(.*?)```", page)
    loaded = [load(tmp_path, text, f"t.{kind}") for kind, text in blocks]
    assert [(len(each.cases), each.problems) for each in loaded] == [(2, []), (2, [])]
