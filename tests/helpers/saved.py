"""Results with transcripts, and saving them without pytest."""

import json

from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Attempt, Brief, ModelCall, Result, ToolCall
from pytest_agentsuite.records.run import Policy, Run, Versions
from pytest_agentsuite.records.setup import setups_of
from pytest_agentsuite.records.tape import AGENT, Head, Tape, Taped
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage.baselines import save_run

PROMPT = "\n".join(f"Rule {n}: be kind to the customer, and brief." for n in range(6))
TOOLS = [{"name": "look", "parameters": {"properties": {"b": {}, "a": {}}}, "about": "x" * 60}]


def plain(case, answer="right", outcome="passed", definition="d", **more):
    brief = Brief(case, "bot", "area", outcome, definition=definition, tries=1)
    brief.passes = int(outcome == "passed")
    return Result(brief, case, [Attempt(1, 7, outcome, output=answer, **more)])


def watched(case, said="Let me see.", found="in stock", prompts=(PROMPT, PROMPT), **settings):
    """The model says something and calls ``look``, and then it answers."""
    call = {"id": "c1", "function": {"name": "look", "arguments": "{}"}}
    first = {"role": "assistant", "content": said, "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "c1", "content": settings.pop("sent", found)}
    heads = [Head("chat", "m", [text], TOOLS, {}) for text in prompts]
    heads[1].parameters = settings
    calls = [
        Taped(0, [{"role": "user", "content": case}], {"message": first}, gist=digest(said)),
        Taped(1, [first, result], {"message": {"content": "right"}}, kept=1, gist="end"),
    ]
    made = plain(
        case,
        tool_calls=[ToolCall("look", result=found)],
        model_calls=[ModelCall("chat", "m", 0, 0.0, prompts[0], [], said)],
        versions=[{"prompt": digest(text), "model": "m", "tools": "t"} for text in prompts],
        tapes=[Tape(AGENT, 7, ["2026-01-02"], heads, calls)],
    )
    made.brief.setups = setups_of([made.shown.versions])
    return made


class Answers:
    def __init__(self, results, texts):
        self.get = {result.brief.key: result for result in results}.get
        self.text = texts.get


def save(shelf, *results, name="baselines/main.json", gated=None, playbook="be kind", **options):
    """Save a run of these results. ``partial`` says that it left the other cases out."""
    own = {"prompt": digest(playbook), **options.pop("versions", {})}
    versions = Versions("1", options.pop("commit", "abc"), False, {"bot": own})
    if any(result.shown.versions for result in results):
        versions.agents, versions.watched = {"bot": {}}, {"bot": ["prompt", "model", "tools"]}
    partial = options.pop("partial", False)
    texts = {digest(playbook): playbook} | options.pop("texts", {})
    run = Run(options.pop("id", "run-1"), 0, versions, Policy(), True, **options)
    conclude(run, [result.brief for result in results], None)
    run.verdict.partial = partial
    return save_run(shelf, name, run, gated, answers=Answers(results, texts))[0]


def files(folder):
    """Each file's content, and what shows that it was written again."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return {p.relative_to(folder).as_posix(): (p.read_bytes(), p.stat().st_ino) for p in found}


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | values))
