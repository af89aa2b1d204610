"""The HTML report: one file that loads nothing, and runs no script but its own."""

import base64
import hashlib
from importlib.resources import files
from string import Template

from pytest_agentsuite.reports import view
from pytest_agentsuite.reports.html import cases, sections
from pytest_agentsuite.reports.html.evidence import evidence_of
from pytest_agentsuite.reports.html.sections import join
from pytest_agentsuite.reports.json_report import inert_json
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.storage import encode

_STYLES = ("page.css", "cases.css")
_SCRIPTS = ("dom.js", "diff.js", "detail.js", "explorer.js")


def render(stored: Stored) -> str:
    """The verdict and the tables are plain HTML, as a CI server may forbid scripts."""
    run, ordered = stored.run, cases.worst_first(stored)
    style = "".join(map(_asset, _STYLES))
    script = '"use strict";\n' + "".join(map(_asset, _SCRIPTS))
    agents, compared = sections.agents(stored), len(stored.agents) > 1
    return Template(_asset("page.html")).substitute(
        policy=(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        ),
        title=join(view.headline(run).partition(":")[0], " · ", stored.title),
        style=style,
        verdict=sections.verdict(stored),
        above=agents if compared else "",
        fallback=sections.without_scripts(stored),
        below=join(sections.areas(stored), None if compared else agents, sections.versions(stored)),
        index=inert_json(encode(cases.index(stored, ordered))),
        evidence=f"[{','.join(evidence_of(stored, ordered))}]",
        script=script,
    )


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
