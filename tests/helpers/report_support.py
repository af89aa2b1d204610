"""Stored runs for the tests of reports, made by the real gate and store but with no agent."""

import re
from html.parser import HTMLParser

import cmarkgfm

from pytest_agentsuite.cli import main
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Attempt, Brief, Result
from pytest_agentsuite.records.run import Baseline, Entry, Policy, Run, Versions
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row

HOSTILE = (
    "</script><img src=x id=planted> a|b \\| `one` ```three``` @name #12 **bold** :tada: "
    "\x00 \x1b[31mred\x1b[0m ##[error]azure \ud800\n::error file=x::planted\r::stop-commands::x\n"
    "```\n</details> <!-- [link](http://example.invalid) $a$"
)


def result(case, outcome="passed", *, agent="bot", area="all", attempt=(), **brief):
    """``attempt`` and ``brief`` set further fields of each."""
    reason = "" if outcome == "passed" else f"{case} went wrong"
    brief = {"reason": reason, "file": "cases/all.yaml", "line": 3, "duration": 0.25} | brief
    fields = {"output": f"the answer to {case}", "graded": True, "reason": brief["reason"]}
    attempts = [] if outcome == "skipped" else [Attempt(1, 7, outcome, **fields | dict(attempt))]
    tries = {"tries": len(attempts), "passes": int(outcome == "passed")}
    return Result(Brief(case, agent, area, outcome, **tries | brief), f"do {case}", attempts)


def store(root, results, against=None, *, finished=True, **fields):
    """Store a run, gated against the stored run ``against`` as its baseline."""
    folder = layout.new_folder(root)
    fields = {"versions": Versions("0.1.0"), "policy": Policy()} | fields
    run = Run(folder.name, 42, finished=finished, **fields)
    if finished:
        conclude(run, [one.brief for one in results], against and _baseline(against.run))
    rows = runs.RowWriter(folder)
    for one in results:
        rows.append(one.brief.key, encode_row(one))
    rows.close()
    runs.write_run(folder, run)
    return View(run, folder, root)


def _baseline(run):
    entries = {
        s.key: Entry(*s.key, s.area, s.outcome, s.passes, s.tries, s.definition, s.tokens, s.cost)
        for s in run.briefs
    }
    return Baseline(entries, run.versions, run.id, "main", "baselines/main.json")


def report(capsys, *args):
    """What ``agentsuite report`` prints."""
    capsys.readouterr()
    status = main(["report", *map(str, args)])
    printed = capsys.readouterr()
    assert (status, printed.err) == (0, "")
    return printed.out


class Rendered(HTMLParser):
    """Markdown as GitHub's own parser reads it, with raw HTML let through."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.rows, self.code, self.prose = [], [], [], ""
        self.unfolded = ""
        self.open = []
        unsafe = cmarkgfm.Options.CMARK_OPT_UNSAFE
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, unsafe))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "code" in self.open:
            self.code.append(data)
        else:
            self.prose += data
        if "td" in self.open or "th" in self.open:
            self.rows[-1][-1] += data
        if "details" not in self.open:
            self.unfolded += data


OUR_TAGS = {"h2", "h3", "p", "strong", "code", "pre", "ul", "li", "details", "summary"}

OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}

SHOWN = ["</script>", "a|b", "```three```", "@name", r"\x00", r"\x1b[31mred", "::error file=x"]


def assert_inert(text):
    """Nothing that a terminal or a CI runner would obey."""
    assert re.findall(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text) == []
    assert re.findall(r"(?m)^\s*::.*|.*##\w*\[.*", text) == []


def assert_plain_markdown(text):
    assert_inert(text)
    page = Rendered(text)
    assert set(page.tags) <= OUR_TAGS
    assert page.open == []
    assert re.findall(r"[@#$`|<*]|:tada:|http", page.prose.replace("<1", "")) == []
    assert [piece for piece in SHOWN if piece not in "".join(page.code)] == []
    return page
