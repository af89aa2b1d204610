"""What makes a lint fix a fix. pyslang is imported on use, as every pytest run loads this file."""

import re
from collections import Counter

from examples.chip import SLANG
from pytest_agentsuite import Observation

# Every way to hide code or a warning from slang and from the other common linters.
WAIVER = re.compile(
    r"`(?:pragma|ifdef|ifndef|line)\b|\blint_off\b|\b(?:translate|synthesis)_off\b"
    r"|\(\*[^)]*?\b(?:maybe_)?unused\b|(?<![\w$'])_(?![\w$])"
)


def lint_is_clean(seen: Observation) -> None:
    from examples.chip.lint import describe, find_warnings, read_sources

    with SLANG:
        warnings = find_warnings(read_sources(seen.workspace))
    assert not warnings, "; ".join(map(describe, warnings))


def same_logic(seen: Observation, fix: dict[str, str]) -> None:
    """The design has no new waiver, and behaves as it would after `fix` (old text: new text)."""
    from examples.chip.behaviour import first_difference
    from examples.chip.lint import elaborate, read_sources

    before, after = read_sources(seen.untouched), read_sources(seen.workspace)
    added = _waivers(after) - _waivers(before)
    assert not added, f"a waiver is no fix: {', '.join(added)}"

    with SLANG:
        design, reference = elaborate(after), elaborate(apply_fix(before, fix))
        if any(problem.isError() for problem in reference.getAllDiagnostics()):
            raise ValueError("the fix given to same_logic does not compile; correct it in the case")
        compiles = not any(problem.isError() for problem in design.getAllDiagnostics())
        assert compiles, "the design no longer compiles"
        difference = first_difference(design, reference)
    assert difference is None, f"the logic is wrong: {difference}"


def apply_fix(sources: dict[str, str], fix: dict[str, str]) -> dict[str, str]:
    for old, new in fix.items():
        count = sum(text.count(old) for text in sources.values())
        if count != 1:
            raise ValueError(f"same_logic: {old!r} is in the design {count} times; make it unique")
        sources = {name: text.replace(old, new) for name, text in sources.items()}
    return sources


def _waivers(sources: dict[str, str]) -> Counter[str]:
    return Counter(waiver for text in sources.values() for waiver in WAIVER.findall(text))
