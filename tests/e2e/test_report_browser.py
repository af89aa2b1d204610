"""The HTML report, in headless Chromium."""

import shutil
from pathlib import Path

import browsing
import needs
from browsing import expect, opened, overflows, texts
from report_support import HOSTILE, report, result, store
from talks import CANCEL, LOOK, WRONG, changed, simulated

from pytest_agentsuite.records.result import CheckResult, ModelCall, ToolCall, Turn
from pytest_agentsuite.records.run import Versions
from pytest_agentsuite.reports import html
from pytest_agentsuite.reports.view import KINDS

browser, visit = browsing.browser, browsing.visit

ROOT = Path(__file__).parents[2]
OUR_SUITE = ["agentsuite.yaml", "conftest.py", "examples", "cases", "fixtures/apps/billing"]
OUR_SUITE += ["fixtures/logic/volume-tier-boundary", "fixtures/logic/debtor-listed-twice"]


def copy(suite, *names):
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, suite.root / name)
        else:
            shutil.copy(ROOT / name, suite.root)


def test_a_gain_that_hides_two_regressions(suite, visit, capsys, monkeypatch):
    needs.library("pyslang")
    copy(suite, *OUR_SUITE)
    suite.save("cases")
    monkeypatch.setenv("TRIAGE_PLAYBOOK", "v2")
    assert suite.gate("cases").ret == 1
    text = report(capsys, "--format=html")
    page = visit(text)

    expect(page.get_by_role("heading", level=1)).to_contain_text("Gate failed")
    assert texts(page, ".totals dd")[:3] == ["48/60 → 51/60", "2", "5"]
    assert texts(page, ".score") == ["20/25 → 21/25", "16/20 → 18/20", "12/15 → 12/15"]
    assert len(texts(page, "#grid a")) == 60
    expect(page.locator("#edit-0 .new").first).to_contain_text("no space left")
    opened(page).to_have_text("fifo-overflow")
    assert texts(page, ".diff:visible del mark")[0] == '"test_fifo"'
    assert texts(page, ".diff:visible ins mark")[0] == "null"
    assert 'rerun(test="test_fifo", seed=7)' in texts(page, ".gone .called")
    page.locator(".added summary").first.click()
    expect(page.locator(".added details[open]")).to_contain_text("[test_uart seed=5] PASS")
    assert texts(page, ".history .sign") == ["✓", "✕"]

    page.get_by_role("button", name="Regressed").click()
    assert texts(page, ".entry b") == ["fifo-overflow", "trunc-signed-sample"]
    page.get_by_label("Area", exact=True).select_option("lint")
    expect(page.get_by_role("status")).to_have_text("1 of 60 results")
    opened(page).to_have_text("trunc-signed-sample")

    for key in ("Escape", "Shift+Tab", "/"):
        page.keyboard.press(key)
    page.keyboard.type("DISK-FILLED-BY")
    page.keyboard.press("Enter")
    opened(page).to_have_text("disk-filled-by-retries")
    page.keyboard.press("j")
    opened(page).to_have_text("disk-filled-by-tracing")
    page.keyboard.press("Escape")
    page.locator("#grid a").first.click()
    opened(page).to_have_text("fifo-overflow")
    page.keyboard.press("ArrowDown")
    opened(page).to_have_text("trunc-signed-sample")
    page.keyboard.press("Tab")
    expect(page.locator(".entry:focus")).to_contain_text("trunc-signed-sample")
    assert page.url.endswith("#case=trunc-signed-sample&agent=triage")

    narrow = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = visit(text, "#case=trunc-product", **narrow)
    opened(page).to_have_text("trunc-product")
    opened(page).to_be_in_viewport()
    assert not overflows(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 22)")
    page.get_by_role("button", name="Light theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(248, 248, 246)")
    page.evaluate("location.hash = 'case=nothing'")
    expect(page.locator("#detail")).to_contain_text('This run has no case "nothing".')


def test_tools_side_by_side(suite, visit, capsys, monkeypatch):
    copy(suite, *OUR_SUITE)
    monkeypatch.delenv("CURSOR_BUGBOT_TOKEN", raising=False)
    ran = suite.run("fixtures", "--agentsuite-concurrency=2")
    page = visit(report(capsys, "--format=html"))

    rows = page.get_by_role("group", name="Figures by agent").locator("tr").all()
    head, bugbot, control, vanilla, verifier = (texts(row, "th, td") for row in rows)
    assert bugbot == ["bugbot", "skipped: CURSOR_BUGBOT_TOKEN is not set"]
    assert [vanilla[head.index(name)] for name in ("detected", "false neg.")] == ["0%", "2"]
    assert (control[0], control[head.index("located")]) == ("tests-only", "0%")
    metrics = ran.run["metrics"]["verifier"]
    assert verifier[head.index("detected")] == f"{metrics['detection_rate']:.0%}"
    assert verifier[head.index("confidence")] == f"{metrics['mean_confidence']:.2f}"
    expect(page.locator("main")).to_contain_text("scored on all findings")
    assert texts(page, ".totals dt") == ["tests-only", "vanilla", "verifier"]

    page.get_by_label("Agent", exact=True).select_option("verifier")
    expect(page.get_by_role("status")).to_have_text("2 of 8 results")
    page.locator(".entry", has_text="volume-tier-boundary").click()
    expect(page.locator("#detail")).to_contain_text("bug detected")
    expect(page.locator("#detail")).to_contain_text("tests/test_pricing.py")


def test_a_watched_case_shows_its_transcript(tmp_path, visit):
    prompt, question = "Be kind. " * 100, [{"role": "user", "content": "Refund order 7"}]
    attempt = {
        "model_calls": [
            ModelCall("api", "small", 0, 0.1, prompt, question, error="HTTP 429"),
            ModelCall("api", "small", 0, 0.1, None, []),
            ModelCall("api", "small", 1, 0.1, None, [], "At once."),
        ],
        "tool_calls": [
            ToolCall("look", {"order": 7}, "shipped", pinned=True),
            ToolCall("refund", denied=True, executed=False),
        ],
    }
    page = visit(html.render(store(tmp_path, [result("a", "failed", attempt=attempt)])))
    assert texts(page, ".transcript .who") == [
        "system",
        "user",
        "model",
        "model",
        "tool",
        "model",
        "tool",
    ]
    assert texts(page, ".transcript .state") == ["error", "pinned", "denied"]
    page.locator(".transcript summary").first.click()
    expect(page.locator(".transcript pre").first).to_be_visible()
    assert not overflows(page)


def test_hostile_text_stays_text(tmp_path, visit):
    def run(outcome, text, against=None):
        attempt = {
            "output": text,
            "detail": text,
            "tool_calls": [ToolCall(text, {text: text}, text, start=0.0, duration=0.1)],
            "checks": [CheckResult(text, outcome, text, "right", {text: text}, text)],
            "findings": [{"file": text, "line": 1, "message": text}],
            "turns": [Turn(text, text, 0)] * 2,
            "model_calls": [
                ModelCall("", text, 0, 0, text, [{"role": "user", "content": text}], text)
            ],
        }
        names = {"agent": HOSTILE, "area": HOSTILE, "reason": HOSTILE, "file": HOSTILE}
        results = [result("first", outcome), result(HOSTILE, outcome, **names, attempt=attempt)]
        return store(tmp_path, results, against, versions=Versions(agents={HOSTILE: {text: text}}))

    text = html.render(run("failed", HOSTILE, run("passed", "harmless")))
    page = visit(text)
    page.locator(".entry", has_text="@name").click()
    page.reload()

    opened(page).to_contain_text("@name")
    answer = texts(page, ".later .agent .words")[-1]
    assert answer == HOSTILE.translate({0: r"\x00", 13: r"\r", 27: r"\x1b", 0xD800: r"\ud800"})
    assert page.locator("img, #planted").count() == 0

    # Were anything ever to get into the page, the policy would neither run it nor fetch it.
    page = visit(text.replace("</main>", "</main><script>document.title = 'ran'</script>"))
    assert page.title() != "ran"
    assert "Content Security Policy" in visit.trouble.pop()


def test_every_kind_has_a_sign_of_its_own(tmp_path, visit):
    page = visit(html.render(store(tmp_path, [])))
    expect(page.locator("#detail")).to_have_text("This run holds no results.")
    signs = page.evaluate("SIGNS")
    assert len({signs[kind] for kind in KINDS if kind != "passed"}) == len(KINDS) - 1


def test_without_scripts_the_verdict_and_the_failures_show(tmp_path, visit):
    stored = store(tmp_path, [result("a", "failed")], store(tmp_path, [result("a")]))
    shown = visit(html.render(stored), java_script_enabled=False).locator("main").inner_text()
    assert "Gate failed" in shown
    assert "Regressed a a went wrong" in " ".join(shown.split())
    assert "the answer to a" in shown


def test_ten_thousand_cases_and_huge_answers(tmp_path, visit):
    def run(outcome, word, against=None):
        huge = {"output": "the same line\n" * 40_000 + word + "\nand another" * 40_000}
        results = [result(f"huge-{n}", outcome, attempt=huge) for n in range(3)]
        wordy = {"output": "words " * 300}
        many = range(9_997 if against else 0)
        results += [result(f"case-{n}", area=f"area-{n % 7}", attempt=wordy) for n in many]
        return store(tmp_path, results, against)

    text = html.render(run("failed", "wrong", run("passed", "right")))
    page = visit(text, "#case=case-9996")

    assert len(text) < 16_000_000
    opened(page).to_have_text("case-9996")
    expect(page.locator("#detail")).to_contain_text("words words")
    expect(page.locator(".entry[aria-current]")).to_contain_text("case-9996")
    assert page.locator("main *").count() < 3000
    drawn = page.locator("#grid a").count()
    page.locator("#grid .more").first.click()
    expect(page.locator("#grid a")).to_have_count(drawn + 500)
    page.get_by_role("searchbox").fill("huge-2")
    expect(page.get_by_role("status")).to_have_text("1 of 10,000 results")
    assert (texts(page, "del"), texts(page, "ins")) == (["right"], ["wrong"])


def test_history_is_bounded_and_ends_at_the_reported_run(tmp_path, visit):
    for number in range(25):
        last = store(tmp_path, [result("a", "failed" if number == 23 else "passed")])
    (last.folder / "results.jsonl").write_text("corrupt\n")
    store(tmp_path, [result("another suite's")])
    stored = store(tmp_path, [result("a", "error")])
    store(tmp_path, [result("a")])
    assert "".join(texts(visit(html.render(stored)), ".history .sign")) == "✓" * 19 + "✕?"


def test_a_conversation_stands_beside_the_baselines(tmp_path, visit):
    chatter = [(f"ask {n}", f"say {n}") for n in range(100)]
    before = simulated(*chatter, ("7", LOOK, CANCEL, "Done."), state_changes=[changed("7")])
    now = simulated(
        *(*chatter, (HOSTILE, LOOK, "Eh?"), ("7", WRONG, "Done.")),
        ended_by="max_turns",
        state_changes=[changed("8")],
        checks=[CheckResult("every_turn", "failed", "turn 101: regex: no", failed_turn=101)],
    )
    earlier = store(tmp_path, [result("a", attempt=before)])
    text = html.render(store(tmp_path, [result("a", "failed", attempt=now)], earlier))
    page = visit(text)

    assert texts(page, ".fork .turn") == ["Turn 101They part here"]
    assert texts(page, ".fork .later .who") == ["user", "tool", "agent", "failed"]
    assert texts(page, ".differs .called") == ["2. cancel(order=7) → ok", "2. cancel(order=8) → ok"]
    assert texts(page, ".later .ending") == ["It reached max_turns, and was graded as it stood."]
    assert texts(page, "section:has(> h4:text-is('Changes of state')) mark") == ["7", "8"]
    page.get_by_role("button", name="Show 98 more turns").click()
    assert len(texts(page, ".round > .turn")) == 103
    assert page.locator("img, #planted").count() == 0
    assert not overflows(visit(text, **browsing.PHONE))

    page = visit(text, java_script_enabled=False)
    row = page.get_by_role("row", name="they part here").inner_text()
    assert [p for p in ("cancel(order=7)", "</script>", "101: regex: no") if p not in row] == []
    assert page.locator("img, #planted").count() == 0
