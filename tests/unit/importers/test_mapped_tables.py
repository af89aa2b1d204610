"""Tables with their own column names, and with no ids."""

import json

import pytest

from pytest_agentsuite.cli import main
from pytest_agentsuite.importers.equivalents import AGREES
from pytest_agentsuite.importers.stable_ids import stable_ids

QA = "Question,Best Answer,Source\nWhat is 2 + 2?,4,school\nCapital of France?,Paris,atlas\n"
IDS = ["what-is-2-2-fb3eb787", "capital-of-france-117e482c"]


def maps(*pairs):
    return [f"--map={pair}" for pair in pairs]


BOTH = maps("question=input", "best_answer=equals", "Source=")
ROWS = [
    {"Question": "What is 2 + 2?", "Best Answer": 4, "Source": "school"},
    {"Best Answer": "Paris", "Question": "Capital of France?"},
]


@pytest.mark.parametrize(
    "file",
    [
        {"q.csv": QA},
        {"other.tsv": "My questions\n" + QA.replace(",", "\t").replace("\n", "\r\n")},
        {"q.csv": QA + QA.partition("\n")[0]},
        {"q.jsonl": "\n".join(map(json.dumps, ROWS))},
        {"q.json": ROWS},
    ],
)
def test_every_form_of_a_table_gives_the_same_cases_and_ids(convert, file):
    done = convert(file, *BOTH)
    assert done.status == 0
    assert done.expect == {IDS[0]: {"equals": 4}, IDS[1]: {"equals": "Paris"}}
    assert done.cases[IDS[0]].input == "What is 2 + 2?"
    assert "Columns: Question as input, Best Answer as equals." in done.said


@pytest.mark.parametrize("title", ["user", "State", "metadata"])
def test_a_column_that_only_shares_its_name_with_a_later_key_is_left_out(convert, title):
    done = convert({"q.csv": QA.replace("Source", title)}, *BOTH[:2])
    assert ([*done.cases], f'the column "{title}"' in done.said) == (IDS, True)


def test_ids_stay_when_rows_and_expectations_change(convert):
    edited = "input,contains,area\nNew?,x,\nCapital\xa0of  France?,PARIS,geo\n"
    assert list(convert({"q.csv": edited}).cases)[1] == IDS[1]


def test_rows_with_one_input_get_ids_that_do_not_depend_on_their_order(convert):
    rows = ["Hi,a,", "Hi,b,", "Hi,c,full", "Hi,a,"]

    def by_check(rows):
        done = convert({"q.csv": "\n".join(["input,contains,tool_results.stock", *rows])})
        return {expect["contains"]: name for name, expect in done.expect.items()}, done.said

    ids, said = by_check(rows)
    assert len({*ids.values()}) == 3
    assert "q.csv:5: repeats q.csv:2, so it is left out" in said
    assert "q.csv:2, q.csv:3, q.csv:4: have the same input" in said
    assert by_check(rows[::-1])[0] == ids
    assert by_check(["Hi,a,", "Hi,edited,full"])[0]["edited"] == ids["c"]


@pytest.mark.parametrize(
    ("asked", "start"),
    [
        ({"question": "Who won?", "context": "A long passage"}, "who-won-"),
        (
            {"$messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]},
            "u-",
        ),
        ("???", "case-"),
        ("字" * 99, "字" * 32 + "-"),
    ],
)
def test_an_id_starts_with_the_words_of_the_question(convert, asked, start):
    (name,) = convert({"q.jsonl": {"input": asked, "contains": "a"}}).cases
    assert name[:-8] == start


def test_rows_that_differ_only_in_spelling_are_all_kept(convert):
    lines = [f'{{"input": {asked}, "equals": 1}}' for asked in ("1.1", "1.10", '"1.1"', '" 1.1"')]
    assert len(convert({"q.jsonl": "\n".join(lines)}).cases) == 4


def test_several_columns_make_one_input_and_several_checks(convert):
    table = "id,n,instruction,input,a,b\nx,7,Add,1 and 2,3,three\ny,8,Greet,,hi,\n"
    done = convert({"q.csv": table}, *maps("instruction=input", "a=contains", "b=contains", "n=id"))
    assert {name: case.input for name, case in done.cases.items()} == {
        "7": {"instruction": "Add", "input": "1 and 2"},
        "8": {"instruction": "Greet"},
    }
    assert done.expect["7"] == [{"contains": "3"}, {"contains": "three"}]
    assert 'the column "id"' in done.said


def test_a_reference_goes_to_the_judge_with_the_rows_rubric_or_ours(convert):
    rows = [{"q": "a", "gold": {"text": "A"}, "how": "Is short"}, {"q": "b", "gold": {"text": "B"}}]
    done = convert({"q.json": rows}, *maps("q=input", "gold.text=judge.reference", "how=judge"))
    assert done.status == 0
    assert [expect["judge"] for expect in done.expect.values()] == [
        {"rubric": "Is short", "reference": "A"},
        {"rubric": AGREES, "reference": "B"},
    ]


def test_what_is_left_out_is_named_and_a_column_of_code_is_not_run_unasked(convert):
    table = ",q,command,contians,equals\n0,List files,ls,x,ok\n1,Open,rm a,y,\n"
    done = convert({"q.csv": table}, *maps("q=input"))
    assert (done.status, list(done.expect.values())) == (1, [{"equals": "ok"}])
    assert 'NOT CONVERTED: the columns "command", "contians", "column 1"' in done.text
    assert "COMMENTED OUT  1 case with no check: open-" in done.said


def test_promptfoos_table_keeps_its_ids_and_assertions(convert):
    files = {
        "q.csv": "q,city,__expected\nfile://q.txt,Rome,contains: {{city}}\n",
        "q.txt": "Where?",
    }
    (name,) = convert(files).cases
    done = convert(files, *maps("q=input", "city=icontains"))
    assert (done.status, done.cases[name].input) == (0, "Where?")
    assert done.expect[name] == {"contains": "Rome", "icontains": "Rome"}


@pytest.mark.parametrize(
    ("table", "given", "problem"),
    [
        (QA, [], '"Source"; say what they are, as in --map Question=input'),
        ("id,input,contians\na,b,c", [], "use --map contians=contains or the like"),
        (QA, ["Question"], "--map Question: is not COLUMN=NAME"),
        (QA, ["Qestion=input"], 'no column "Qestion"; did you mean "Question"?'),
        (QA, ["input=Question"], "its name comes first: --map Question=input"),
        (QA, ["Question=inptu"], 'is not a key or a check; did you mean "input"?'),
        (QA, ["Source=expected"], "name the check, such as equals"),
        (QA, ["Source=equals"], "no column is the input; add --map COLUMN=input"),
        (QA, ["Question=input"], "no column is a check"),
        (QA, ["Question=id", "Source=id"], 'Question, Source would all be "id"'),
        ("q,a,a\n1,2,3", ["q=input"], 'q.csv:1: column "a" is repeated'),
        ("q,a", ["q=input"], "has no case to import; add a row"),
        ("q,a\n1,2,3", ["q=input"], "q.csv:2: a cell has no column"),
        ("q,a\nx,y\n,2", ["q=input", "a=equals"], "q.csv:3: q is empty; fill it in"),
        ("q,a\nx,#REF!", ["q=input", "a=equals"], "q.csv:2: a is #REF!"),
        ("q,a\n" + "".join(f"{n},(\n" for n in range(25)), ["q=input", "a=regex"], "and 5 more"),
    ],
)
def test_a_wrong_map_says_what_to_do(tmp_path, monkeypatch, capsys, table, given, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.csv").write_text(table)
    assert main(["import", "q.csv", *maps(*given)]) == 4
    assert problem in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "cases").exists()


@pytest.mark.parametrize(
    ("key", "secrets"), [("q7zk2m9xw4ab", ["q7zk2m9xw4ab"]), ("hf_" + "a1" * 16, None)]
)
def test_an_id_holds_no_secret(key, secrets):
    [name] = stable_ids([{"input": f"Is {key} ok?", "secrets": secrets}], ["a:1"], [])
    assert name.rpartition("-")[0] == "is-ok"
