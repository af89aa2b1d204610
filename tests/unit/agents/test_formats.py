"""Reading a command's answer, and never taking a crash for one."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from pytest_agentsuite.agents.command.formats import CommandSettings, reader
from pytest_agentsuite.errors import AgentFailure
from pytest_agentsuite.system.process import Completed

WORKSPACE = Path("/w/my work")
TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1, in f\n    x\nKeyError: 1\n'
NODE_TRACE = "boom\n    at main (/t/index.js:3:9)\n"
UNITTEST = f"FAIL: test_a\n{TRACEBACK}\nRan 1 test\n\nFAILED (failures=1)\n"


def read(format, stdout="", code=0, stderr="", **keys):
    settings = CommandSettings.model_validate({"command": ["tool"], "format": format, **keys})
    printed = stdout if isinstance(stdout, str) else json.dumps(stdout)
    return reader(format)(Completed(code, printed, stderr), settings, WORKSPACE)


def log(*results, **run):
    run = {"tool": {"driver": {"name": "t"}}, "results": list(results), **run}
    return {"version": "2.1.0", "runs": [run]}


def result(artifact=None, **keys):
    place = {"artifactLocation": artifact or {"uri": "a.py"}, "region": {"startLine": 3}}
    return {"message": {"text": "bad"}, "locations": [{"physicalLocation": place}], **keys}


FOUND = {"findings": [{"file": "a.py", "line": 3, "message": "bad"}]}
WITH_FINDINGS = {"exit-code": "a.py: bad", "json": FOUND, "reply": FOUND, "sarif": log(result())}


@pytest.mark.parametrize("format", WITH_FINDINGS)
class TestEveryFormat:
    @pytest.mark.parametrize(
        ("code", "stderr"), [(1, TRACEBACK), (1, NODE_TRACE), (2, ""), (127, ""), (-11, "")]
    )
    def test_a_crash_after_the_answer_is_no_finding(self, format, code, stderr):
        with pytest.raises(AgentFailure, match=r"exited with|killed by signal 11"):
            read(format, WITH_FINDINGS[format], code, stderr, exit_codes=[0, 1])

    def test_exit_codes_replace_the_usual_ones(self, format):
        assert len(read(format, WITH_FINDINGS[format], 3, exit_codes=[0, 3]).findings) == 1
        with pytest.raises(AgentFailure, match="exited with 1"):
            read(format, WITH_FINDINGS[format], 1, exit_codes=[0, 3])


@pytest.mark.parametrize("format", ["json", "reply", "sarif"])
@pytest.mark.parametrize(
    "stdout", ["", "All clean!", '{"findings": [', "{}\n{}", pytest.param("[" * 100_000, id="deep")]
)
def test_unreadable_output_is_not_a_clean_scan(format, stdout):
    with pytest.raises(AgentFailure, match="did not print JSON"):
        read(format, stdout)


@pytest.mark.parametrize(
    ("code", "stdout", "stderr", "keys", "findings"),
    [
        (0, "fine", "warning: cannot cache", {}, 0),
        (0, "", "", {"finding_text": "FAILED ("}, 0),
        (1, "", "", {}, 1),
        (1, "a.py:3: error: bad", "[main] INFO running", {}, 1),
        (1, f"{TRACEBACK}=== 1 failed ===\n", "", {}, 1),
        (1, "", UNITTEST, {"finding_text": "FAILED ("}, 1),
        (3, "", "a.c:3: error: bad", {"exit_codes": [0, 3]}, 1),
    ],
)
def test_exit_code_is_the_verdict(code, stdout, stderr, keys, findings):
    reply = read("exit-code", stdout, code, stderr, **keys)

    expected = {"file": None, "line": None, "message": f"exited with {code}"}
    assert reply.findings == [expected] * findings
    assert reply.output == stdout.rstrip("\n")


@pytest.mark.parametrize(
    ("code", "stdout", "stderr", "keys", "reason"),
    [
        (1, "", "python: No module named scanner", {}, "set finding_text"),
        (1, "", "the licence has run out", {}, "set finding_text"),
        (1, "scanning", "cp: cannot stat 'rules'", {}, "set finding_text"),
        (1, f"scanning\n{TRACEBACK}", "", {}, "stack trace"),
        (0, "", TRACEBACK, {}, "stack trace"),
        (1, "", UNITTEST, {}, "stack trace"),
        (1, "", UNITTEST + TRACEBACK, {"finding_text": "FAILED ("}, "stack trace"),
        (1, "", "", {"finding_text": "FAILED ("}, "without printing"),
        (2, "", "panic: x\n\ngoroutine 1 [running]:", {"exit_codes": [0, 2]}, "stack trace"),
    ],
)
def test_exit_code_does_not_take_a_crash_at_its_word(code, stdout, stderr, keys, reason):
    with pytest.raises(AgentFailure, match=reason):
        read("exit-code", stdout, code, stderr, **keys)


@pytest.mark.parametrize("data", [[1, 2], None, {"a": 1}, {"findings": 3}, {"findings": [{}]}])
def test_any_json_is_an_answer_whose_findings_are_unknown(data):
    reply = read("json", json.dumps(data))

    assert (reply.output, reply.findings) == (data, None)


def test_json_with_our_own_names_needs_no_fields():
    reply = read("json", FOUND | {"confidence": 0.5, "took": 3}, 1)

    assert (reply.findings, reply.confidence) == (FOUND["findings"], 0.5)


def test_json_with_no_finding_needs_status_0_or_a_listed_one():
    assert read("json", {"a": 1}, 4, exit_codes=[4]).output == {"a": 1}
    for data, keys in [({"error": "no key"}, {}), ({"findings": []}, {"exit_codes": [0, 1]})]:
        with pytest.raises(AgentFailure, match="exited with 1 and gave no finding"):
            read("json", data, 1, **keys)


FIELDS = {
    "findings": "scan.bugs",
    "file": "spans.0.path",
    "line": "spans.0.row",
    "message": "title",
    "rule": "code",
    "confidence": "scan.score",
    "errors": "errors",
}


def test_fields_pick_findings_from_a_shape_of_the_tools_own():
    span = {"path": f"{WORKSPACE}/src/../a.py", "row": "7"}
    bugs = [{"spans": [span], "title": f"see {WORKSPACE}/b.py", "code": 12}, {"title": "t"}, "text"]
    data = {"scan": {"bugs": bugs, "score": 0.25}, "errors": []}

    reply = read("json", data, 1, fields=FIELDS)

    assert (reply.output, reply.confidence) == (data, 0.25)
    assert reply.findings == [
        {"file": "a.py", "line": 7, "message": "see b.py", "rule": "12"},
        {"file": None, "line": None, "message": "t"},
        {"file": None, "line": None, "message": "text"},
    ]
    assert read("json", [], fields={"findings": "."}).findings == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"bugs": []}, 'no list at "scan.bugs"'),
        ({"scan": {"bugs": None}}, 'no list at "scan.bugs"'),
        ({"scan": {"bugs": []}, "errors": ["quota"]}, "reported errors.*quota"),
        ({"scan": {"bugs": [{"text": "t"}]}}, "check fields.file and fields.message"),
        ({"scan": {"bugs": [{"title": {"en": "t"}}]}}, "check fields.message"),
        ({"scan": {"bugs": [{"title": "t", "spans": [{"row": "3-4"}]}]}}, "check fields.line"),
    ],
)
def test_json_that_does_not_fit_its_fields_fails(data, reason):
    with pytest.raises(AgentFailure, match=reason):
        read("json", data, fields=FIELDS)


BASES = {
    "ROOT": {"uri": "file:///w/my%20work/"},
    "SRC": {"uri": "src/", "uriBaseId": "ROOT"},
    "OPEN": {},
    "LOOP": {"uri": "x/", "uriBaseId": "LOOP"},
}


@pytest.mark.parametrize(
    ("artifact", "file"),
    [
        ({"uri": "./a%20b/%C3%A9%2541.py"}, "a b/é%41.py"),
        ({"uri": "file:///w/my%20work/a.py"}, "a.py"),
        ({"uri": "file://localhost/w/my%20work/a.py"}, "a.py"),
        ({"uri": "file:/w/my%20work/a.py"}, "a.py"),
        ({"uri": "/w/my work/a#1.py"}, "a#1.py"),
        ({"uri": "file:///w/my%20work2/a.py"}, "/w/my work2/a.py"),
        ({"uri": "file://host/w/a.py"}, "file://host/w/a.py"),
        ({"uri": "a.py", "uriBaseId": "SRC"}, "src/a.py"),
        ({"uri": "a.py", "uriBaseId": "%SRCROOT%"}, "a.py"),
        ({"uri": "a.py", "uriBaseId": "OPEN"}, "a.py"),
        ({"uri": "a.py", "uriBaseId": "LOOP"}, "x/a.py"),
        ({"index": 0}, "src/listed.py"),
        ({"index": 1}, None),
    ],
)
def test_sarif_paths_are_relative_to_the_workspace(artifact, file):
    artifacts = [{"location": {"uri": "listed.py", "uriBaseId": "SRC"}}]
    printed = log(result(artifact), originalUriBaseIds=BASES, artifacts=artifacts)

    assert [found["file"] for found in read("sarif", printed).findings] == [file]


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ({"level": "note"}, True),
        ({"level": "none"}, False),
        ({"kind": "fail", "locations": []}, True),
        *(({"kind": k}, False) for k in ["pass", "open", "review", "informational"]),
        ({"baselineState": "absent"}, False),
        ({"baselineState": "unchanged"}, True),
        ({"suppressions": None}, True),
        ({"suppressions": []}, True),
        ({"suppressions": [{"kind": "inSource"}]}, False),
        ({"suppressions": [{"status": "accepted"}]}, False),
        ({"suppressions": [{"status": "underReview"}]}, True),
        ({"suppressions": [{"status": "accepted"}, {"status": "rejected"}]}, True),
    ],
)
def test_which_sarif_results_are_findings(keys, counts):
    assert len(read("sarif", log(result(**keys)), 1).findings) == counts


@pytest.mark.parametrize(
    ("keys", "output"),
    [
        ({"message": {"text": "f'{0}' {{"}}, "f'{0}' {{"),
        ({"message": {"text": "{0} {{0}} {1}", "arguments": ["{1}"]}}, "{1} {0} {1}"),
        ({"ruleIndex": 0, "message": {"id": "m", "arguments": ["x"]}}, "R1 x is unused"),
        ({"ruleId": "R1/sub", "message": {"id": "m", "arguments": ["x"]}}, "R1/sub x is unused"),
        ({"ruleId": "R12", "message": {"id": "m"}}, "R12 general"),
        ({"rule": {"index": 0, "toolComponent": {"index": 0}}, "message": {"id": "m"}}, "E1 added"),
        ({"message": {"id": "lost", "arguments": ["x"]}}, "lost x"),
    ],
)
def test_sarif_messages_are_looked_up_and_filled_in(keys, output):
    def rules(name, text):
        return {"rules": [{"id": name, "messageStrings": {"m": {"text": text}}}]}

    driver = rules("R1", "{0} is unused") | {"globalMessageStrings": {"m": {"text": "general"}}}
    tool = {"driver": driver, "extensions": [rules("E1", "added")]}

    assert read("sarif", log(result(**keys), tool=tool)).output == f"a.py:3: {output}"


def joined(*logs):
    return {"version": "2.1.0", "runs": [run for one in logs for run in one["runs"]]}


def notifying(key, **note):
    return log(
        invocations=[{"executionSuccessful": True, key: [{"message": {"text": "x"}, **note}]}]
    )


def test_every_sarif_run_counts_and_a_warning_spoils_none():
    runs = joined(log(result()), notifying("toolExecutionNotifications"), log(result(ruleId="R")))

    assert read("sarif", runs).output == "a.py:3: bad\na.py:3: R bad"
    assert read("sarif", log()).findings == []


@pytest.mark.parametrize(
    ("printed", "reason"),
    [
        ([], "the log: must be an object"),
        ({"version": "2.0.0", "runs": []}, "version"),
        ({"version": "2.1.0"}, "runs"),
        ({"version": "2.1.0", "runs": None}, "no run"),
        (joined(), "no run"),
        (log(results=None), "no list of results"),
        ({"version": "2.1.0", "runs": [{"tool": {"driver": {}}}]}, "no list of results"),
        (joined(log(result()), log(results=None)), "no list of results"),
        (log(result(), invocations=[{"executionSuccessful": False}]), "executionSuccessful"),
        (notifying("toolExecutionNotifications", level="error"), "did not finish its scan: x"),
        (notifying("toolConfigurationNotifications", level="error"), "did not finish its scan: x"),
        (log(externalPropertyFileReferences={"results": [{}]}), "external files"),
        (log(result(kind="failure")), r"runs\.0\.results\.0\.kind"),
    ],
)
def test_an_incomplete_sarif_log_fails(printed, reason):
    with pytest.raises(AgentFailure, match=reason):
        read("sarif", printed)


def test_an_empty_sarif_log_needs_status_0():
    with pytest.raises(AgentFailure, match="exited with 1 and gave no result"):
        read("sarif", log(), 1)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"format": "sarif", "fields": {}}, "use format json"),
        ({"finding_text": "x"}, "use format exit-code"),
        ({"format": "claude", "exit_codes": [0]}, "means nothing to format claude"),
        ({"exit_codes": []}, "at least 1"),
        ({"exit_codes": [256]}, "255"),
        ({"format": "exitcode"}, 'did you mean "exit-code"'),
    ],
)
def test_settings_that_would_do_nothing_are_refused(keys, reason):
    with pytest.raises(ValidationError, match=reason):
        CommandSettings.model_validate({"command": ["tool"], **keys})


def test_fields_take_the_paths_that_http_takes():
    fields = {"findings": "runs[-1].found", "errors": "runs[0].errors"}
    runs = [{"errors": []}, {"found": ["bad"]}]
    assert len(read("json", {"runs": runs}, fields=fields).findings) == 1
    runs[0]["errors"] = ["a.py was not read"]
    with pytest.raises(AgentFailure, match="reported errors"):
        read("json", {"runs": runs}, fields=fields)


MYPY = {"file": "a.py", "line": 3, "message": "bad", "code": "arg-type", "severity": "error"}
NOTE = MYPY | {"code": "annotation-unchecked", "severity": "note"}


def lines(*items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\r\n" for item in items)


@pytest.mark.parametrize(
    ("stdout", "code", "found"),
    [
        ("", 0, []),
        ("\n", 0, []),
        (lines(NOTE), 0, []),
        (lines(NOTE), 1, []),
        (lines(MYPY, NOTE, MYPY | {"line": -1, "message": "a\u2028b"}), 1, [3, None]),
    ],
)
def test_json_lines_as_mypy_prints_them(stdout, code, found):
    findings = read("jsonl", stdout, code).findings
    assert [(one["line"], one["rule"]) for one in findings] == [(n, "arg-type") for n in found]


@pytest.mark.parametrize(
    ("stdout", "code", "problem"),
    [
        ("\n", 1, "exited with 1 and gave no finding"),
        (lines(MYPY), 2, "exited with 2"),
        (lines(MYPY) + '{"file": "a', 1, "line 2 of the command's output is not JSON"),
        ("[]", 0, "line 1 of the command's output is not an object"),
        ('{"done": true}', 0, 'has a finding with neither "file" nor "message"'),
    ],
)
def test_json_lines_that_are_no_scan(stdout, code, problem):
    with pytest.raises(AgentFailure, match=problem):
        read("jsonl", stdout, code)


def test_the_fields_of_json_lines():
    stdout = lines({"filename": "/w/my work/a.py", "at": {"row": 2}, "id": "S1", "code": "x = 1"})
    fields = {"file": "filename", "line": "at.row", "rule": "id"}
    (found,) = read("jsonl", stdout, 1, fields=fields).findings
    assert found == {"file": "a.py", "line": 2, "message": "", "rule": "S1"}
    with pytest.raises(ValidationError, match="each line is a finding"):
        read("jsonl", fields={"errors": "errors"})
    with pytest.raises(AgentFailure, match="use format: jsonl"):
        read("json", lines(MYPY, MYPY), 1)
