"""Hold the application's answers to its OpenAPI document."""

import json
from collections.abc import Iterator
from pathlib import Path

from repo_checks.client import Answer, Client, Crash
from repo_checks.evidence import Finding
from repo_checks.observer import Observer
from repo_checks.openapi import JSON, Call, Document, Operation


def _breaches(
    document: Document, operation: Operation, call: Call, answer: Answer
) -> Iterator[str]:
    status = answer.status
    if fault := answer.fault():
        yield fault
    if call.expect == "refused" and status < 400:
        yield "accepts input that the document forbids"
    if call.expect == "accepted" and status >= 400 and status not in (401, 403):
        yield f"answers {status} to input that the document allows"
    keys = [k for k in (str(status), f"{status // 100}XX", "default") if k in operation.responses]
    if not keys:
        yield f"answers {status}, which is not documented"
        return
    response = document.resolve(operation.responses[keys[0]])
    for name, header in response.get("headers", {}).items():
        if document.resolve(header).get("required") and name.lower() not in answer.headers:
            yield f"answers {status} without the header {name}"
    content = response.get("content", {})
    ranges = (answer.media_type, answer.media_type.partition("/")[0] + "/*", "*/*")
    media = next((content[name] for name in ranges if name in content), None)
    if media is None:
        if content:
            yield f"answers {status} as {answer.media_type or 'nothing'}, which is not documented"
    elif answer.media_type.endswith("json"):
        try:
            data = json.loads(answer.body)
        except ValueError:
            yield f"answers {status} with a body that is not JSON"
            return
        for error in document.errors(media.get("schema", {}), data):
            # The value is left out, as it may differ from run to run.
            rule = f"{error.validator}: {json.dumps(error.validator_value)}"
            yield f"answers {status} with {error.json_path} breaking {rule}"


def check(client: Client, observer: Observer, path: Path) -> None:
    document = Document(path)
    observer.applies()
    for operation in document.operations():
        for call in document.calls(operation):
            headers = call.located("header") | ({"Content-Type": JSON} if call.body else {})
            try:
                answer = client.send(operation.method, call.url(operation.path), call.body, headers)
            except Crash as crash:
                observer.found(crash.finding, same=crash.finding[:2])
                continue
            for breach in _breaches(document, operation, call, answer):
                message = f"{operation.method} {operation.path}, given {call.label}, {breach}"
                observer.failed(message)
                finding = Finding(path.name, operation.line, message, 0)
                observer.found(finding, same=(operation.method, operation.path, breach))
            # Otherwise a conflict with this change would hide how the next input is treated.
            if operation.method != "GET" and answer.status < 400:
                client.restart()
