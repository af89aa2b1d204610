"""What loading and running cases costs, measured in a process of its own."""

import subprocess
import sys
from pathlib import Path

import inprocess
import pytest

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))

CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))

UNDER_A_CAP = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
sys.path.insert(0, sys.argv[2])
from inprocess import load, play
root = pathlib.Path(sys.argv[1])
print(*load(root / "files", {}).problems, sep="\\n")
loop = []
loop.append(loop)
wide = ["x"]
for _ in range(60):
    wide = [wide, wide]
def calls(task):
    while True:
        task.call("t")
for agent in (lambda task: "x" * 2**25, lambda task: loop, lambda task: wide, calls):
    case = {"allowed_tools": "t", "tool_results": {"t": 1}, "expect": {"equals": "x"}}
    print(play(root / "run", case, agent).brief.reason)
flood = lambda registry: registry.add_agent("bot", command=["yes"])
print(play(root / "run", "expect: {equals: x}", None, register=flood).brief.reason)
"""


def test_limits_give_a_refusal_under_a_memory_cap(tmp_path):
    folder = tmp_path / "files/cases"
    folder.mkdir(parents=True)
    for name, text in {
        "bomb.yaml": BOMB,
        "chain.yaml": CHAIN,
        "deep.json": "[" * 50_000 + "]" * 50_000,
        "deep.yaml": "[" * 50_000,
        "long.yaml": f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 300}]",
    }.items():
        (folder / name).write_text(text)
    with (folder / "size.yaml").open("wb") as file:
        file.truncate(2**31)
    command = [sys.executable, "-c", UNDER_A_CAP, tmp_path, Path(inprocess.__file__).parent]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    pytest.LineMatcher(printed.stdout.splitlines()).fnmatch_lines(
        [
            "cases/bomb.yaml:*: more than 2,000,000 values or 256 MB once aliases are expanded; *",
            "cases/chain.yaml:100: nested more than 100 deep; *",
            "cases/deep.json:1: nested more than 100 deep; *",
            "cases/deep.yaml:1: nested more than 100 deep; *",
            "cases/long.yaml:2: more than * 256 MB *",
            "cases/size.yaml: is larger than 32 MB; split it",
            "the answer is larger than 16 MB",
            "the answer is circular or nested more than 100 deep",
            "the answer holds more than 1,000,000 values",
            "made more than 10,000 tool calls",
            "printed more than 16 MB",
        ],
        consecutive=True,
    )


def test_a_unicode_table_does_not_import_chardet(tmp_path):
    code = (
        "import pathlib, sys; from pytest_agentsuite.suite.tables import read_table;"
        "from pytest_agentsuite.suite.registry import Registry, catalog;"
        "read_table(pathlib.Path(sys.argv[1]), '', catalog(Registry()).checks);"
        "print('chardet' in sys.modules)"
    )
    (path := tmp_path / "t.csv").write_text("id,input,contains\na,é,x", encoding="utf-8")
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "False\n"
