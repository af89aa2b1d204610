"""The JSON Schemas agree with the loader, on a file as an editor parses it."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.suite.schemas import SCHEMAS

ROOT = Path(__file__).parents[3]
TEMPLATES = ROOT / "src/pytest_agentsuite/cli/templates"


class Editor(yaml.CSafeLoader):
    """YAML 1.2 has no dates."""


Editor.add_constructor("tag:yaml.org,2002:timestamp", Editor.construct_scalar)


@pytest.fixture(scope="module")
def errors():
    validators = {}
    for kind, derive in SCHEMAS.items():
        schema = json.loads(json.dumps(derive(Registry())))
        Draft202012Validator.check_schema(schema)
        validators[kind] = Draft202012Validator(schema)
    return lambda kind, text: [e.message for e in validators[kind].iter_errors(parse(text))]


def parse(text):
    return yaml.load(text, Editor)


GOOD = [
    "tool_results: {t: {$sequence: [{$raises: 503}, a]}, u: [1, {a: 2}]}, expect: {called: t}",
    "tool_results: {t: [{args: {a: {$is: {regex: b}}}, result: {$raises: c}}]}, expect: {regex: t}",
    "expect: {json: {$ref: a, b: [{$is: {near: 1, within: 1e-3}}]}, icontains: [a, 1]}",
    "expect: {called: {tool: t, args: {$is: {exactly: {a: {$is: {regex: b, optional: true}}}}}}}",
    "expect: {file: {path: a, equals: {$is: {one_of: [a]}}}, equals: {$is: {literal: {$is: 1}}}}",
    "expect: {contains: 42, equals: no, not_contains: [a, 1.10, true], regex: x}",
    "expect: [{contains: a}, {contains: b}]",
    "expect: {called: t, not_called: [u, {tool: v, args: {a: 1}}], order: [t, u]}",
    "expect: {called: {tool: t, times: 2}, max_calls: 3}",
    "expect: {max_calls: {t: 1}, max_seconds: '2.5', no_secrets: 'yes'}",
    "expect: {file: [a.txt, {path: b.txt, contains: x}], changed_only: []}",
    "expect: {command: [make, 1], no_new_warnings: {run: [lint]}, python: 'm:f'}",
    "expect: {json: {a: 1}, schema: {type: object}}, area: ",
    "expect: {equals: a}, allowed_tools: t, secrets: 1234, marks: slow",
    "expect: {equals: a}, tool_results: {a: 1, b: [x], c: {d: e}, f: [{args: {}, result: g}]}",
    "expect: {equals: a}, marks: [{flaky: 2}, {quarantine: {reason: r, until: 2030-01-31}}]",
]
BAD = [
    "tool_results: {t: [{args: {a: {$is: {foo: 1}}}, result: x}]}, expect: {called: t}",
    "tool_results: {t: [{args: {a: 1}, $raises: x}]}, expect: {called: t}",
    "tool_results: {t: {$raises: [a]}}, expect: {called: t}",
    "tool_results: {t: {$raises: a, b: 1}}, expect: {called: t}",
    "tool_results: {t: {$sequence: a}}, expect: {called: t}",
    "tool_results: {t: {$sequence: [{$sequence: [a]}]}}, expect: {called: t}",
    "expect: {json: {a: [{$is: {oneof: [1]}}]}}",
    "expect: {equals: {$is: {any_order: [{$is: {near: 1}}]}}}",
    "expect: {equals: {$is: {one_of: [1]}, a: 1}}",
    "expect: {called: {tool: t, args: {a: {$is: {optional: true}}}}}",
    "expect: {file: {path: a, equals: {a: 1}}}",
    "expect: {contians: a}",
    "expect: [{contains: a}, {equal: b}]",
    "expect: {contains: []}",
    "expect: {contains: {a: b}}",
    "expect: {called: {tol: t}}",
    "expect: {called: [{tool: t, arg: {}}]}",
    "expect: {max_calls: -1}",
    "expect: {max_calls: '${N}'}",
    "expect: {command: make test}",
    "expect: {file: {path: a, contain: x}}",
    "expect: contains",
    "expect: {equals: a}, allowed_tool: t",
    "expect: {equals: a}, timeout: soon",
    "expect: {equals: a}, marks: [{flaky: {attempt: 2}}]",
]


@pytest.mark.parametrize("keys", GOOD + BAD)
def test_the_case_schema_agrees_with_the_loader(errors, tmp_path, keys):
    case = f"{{id: 7, input: x, {keys}}}"
    loaded = CaseFile(tmp_path / "c.yaml", "c", tmp_path, Registry()).load(parse_yaml(case, "c"))
    assert (not loaded.problems) == (keys in GOOD)
    for form in (case, f"[{case}]", f"{{x-note: 1, area: a, cases: [{case}]}}"):
        assert (not errors("case", form)) == (keys in GOOD)


@pytest.mark.parametrize(
    ("kind", "text", "valid"),
    [
        ("case", "{id: a, turns: [{input: x, expect: {contians: a}}]}", False),
        ("case", "{defaults: {expect: {contians: a}}, cases: []}", False),
        ("case", "{default: {}, cases: []}", False),
        ("config", "{timeout: '${T:-5}', gate: {new_failures: '${N}'}, retired: a, tools: }", True),
        ("config", "tools: {a: 'm:f', b: {mcp: {command: [x]}}}", True),
        ("config", "agents: {a: {python: 'm:f', versions: {m: 4, p: {file: f}}}}", True),
        ("config", "agents: {a: {command: [x], format: reply, retries: '${R}'}}", True),
        ("config", "agents: {a: {http: 'http://127.0.0.1/run'}}", True),
        ("config", "judge: {chat: {api: openai, model: m}}", True),
        ("config", "judge: {chat: {api: openai, modle: m}}", False),
        ("config", "agents: {a: {python: 'm:f', timout: 5}}", False),
        ("config", "agents: {a: {python: 'm:f', format: reply}}", False),
        ("config", "agents: {a: {python: 'm:f', builtin: noop}}", False),
        ("config", "agents: {a: {paths: cases}}", False),
        ("config", "gate: {new_failures: deny}", False),
        ("config", "agent: {}", False),
        ("config", "agents: {a: {python: 'm:f', watch: true}}", True),
        ("config", "agents: {a: {command: [x], watch: {ignore_tools: t, scrub: [x]}}}", True),
        ("config", "agents: {a: {python: 'm:f', watch: {ignore_tool: t}}}", False),
        ("config", "agents: {a: {python: 'm:f', watch: closely}}", False),
        ("config", "agents: {a: {http: 'http://127.0.0.1/run', watch: true}}", False),
        ("config", "agents: {a: {command: [x], sandbox: true}}", True),
        ("config", "agents: {a: {command: [x], sandbox: tight}}", False),
        ("fixture", "{input: x, verify: [make], skipped: not yet, marks: slow, x-a: 1}", True),
        ("fixture", "{input: x, verify: [make], repo: {git: u, commit: c}}", True),
        ("fixture", "{input: x, verify: [make], repo: {git: u}}", False),
        ("fixture", "{input: x, verfy: [make]}", False),
    ],
)
def test_shorthands_are_valid_and_typos_are_not(errors, kind, text, valid):
    assert (not errors(kind, text)) == valid


def test_the_shipped_files_are_valid(errors):
    registry = Registry()
    registry.add_check("same_logic", lambda seen, value: True)
    cases = Draft202012Validator(SCHEMAS["case"](registry))
    shipped = [*ROOT.glob("cases/*.yaml"), TEMPLATES / "support.yaml"]
    for path in shipped:
        cases.validate(parse(path.read_text()))
    fixtures = list(ROOT.glob("fixtures/*/*/fixture.yaml"))
    assert len(shipped) > 1
    assert fixtures
    for path in fixtures:
        assert errors("fixture", path.read_text()) == [], path
    for folder in (ROOT, TEMPLATES):
        assert errors("config", (folder / "agentsuite.yaml").read_text()) == []
