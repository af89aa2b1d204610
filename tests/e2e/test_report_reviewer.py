"""The HTML report as a reviewer uses it: links, search, a phone, and a CI server's policy."""

import json
import shlex
import shutil

import browsing
import pytest
from browsing import PHONE, expect, opened, overflows, texts
from report_support import HOSTILE, assert_inert, result, store

from pytest_agentsuite.records.result import CheckResult, ToolCall
from pytest_agentsuite.records.run import Blame, Versions
from pytest_agentsuite.reports import html
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row

browser, visit = browsing.browser, browsing.visit

JENKINS = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self'"


def gated(root, before, now, **fields):
    return html.render(store(root, now, store(root, before), **fields))


@pytest.fixture
def shop(tmp_path):
    """Two regressions, of which the first has the id of a passing case in its own."""
    areas = {"refund-twice": "pay", "late order": "ship", "refund": "pay", "track": "ship"}
    broken = ("refund-twice", "late order")
    before = [result(case, area=area) for case, area in areas.items()]
    now = [result(c, "failed" if c in broken else "passed", area=a) for c, a in areas.items()]
    return gated(tmp_path, before, now)


def test_the_address_names_the_open_case(shop, visit):
    page = visit(shop, "#case=track&agent=bot")
    steps = page.evaluate("history.length")

    def at(case):
        opened(page).to_have_text(case)
        assert page.evaluate("location.hash") == f"#case={case.replace(' ', '+')}&agent=bot"

    page.get_by_role("searchbox").fill("twice")
    at("refund-twice")
    page.get_by_role("searchbox").fill("no such thing")
    assert page.evaluate("location.hash") == ""
    page.keyboard.press("Escape")
    page.get_by_label("Area", exact=True).select_option("ship")
    at("late order")
    page.get_by_role("button", name="Passing").click()
    at("track")
    assert page.evaluate("history.length") == steps
    page.locator(".broken a", has_text="refund-twice").click()
    at("refund-twice")
    page.go_back()
    at("track")


def test_an_exact_id_is_the_first_match(shop, visit):
    page = visit(shop)
    for typed in ("refund", " REFUND ", "refund[bot]"):
        page.get_by_role("searchbox").fill("")
        page.get_by_role("searchbox").press_sequentially(typed)
        opened(page).to_have_text("refund")
        assert texts(page, ".entry b")[0] == "refund"


def test_the_counts_follow_the_other_filters(shop, visit):
    page = visit(shop)
    assert texts(page, "#kinds .faint") == ["2", "2"]
    page.get_by_role("button", name="Regressed").click()
    page.get_by_label("Area", exact=True).select_option("pay")
    assert texts(page, "#kinds .faint") == ["1", "1"]
    page.get_by_role("searchbox").fill("twice")
    assert texts(page, "#kinds .faint") == ["1", "0"]


@pytest.mark.parametrize("headers", [None, {"Permissions-Policy": "clipboard-write=()"}])
def test_the_link_can_be_copied(shop, visit, headers):
    page = visit(shop, headers=headers)
    link = f"{page.url}#case=late+order&agent=bot"
    page.get_by_role("button", name="Copy link").click()
    expect(page.locator(".copy")).to_contain_text("Copied")
    page.get_by_role("searchbox").press("ControlOrMeta+v")
    expect(page.get_by_role("searchbox")).to_have_value(link)


def test_a_link_that_cannot_be_copied_is_shown_selected(shop, visit):
    policies = {"Permissions-Policy": "clipboard-write=()"}
    page = visit(shop, headers=policies | {"Content-Security-Policy": "sandbox allow-scripts"})
    page.evaluate("document.execCommand = () => false")
    page.keyboard.press("j")
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_label("Link to this case")).to_be_focused()
    link = page.url.partition("#")[0] + "#case=refund-twice&agent=bot"
    assert page.evaluate("getSelection().toString()") == link


@pytest.mark.parametrize("headers", [None, {"Content-Security-Policy": JENKINS}])
def test_commands_can_be_pasted(tmp_path, visit, headers):
    paths = ["cases/it's  #1 & <2>.yaml", 'cases/"a"&amp;&#x27;']
    now = [result("a"), result("don't", "failed")]
    text = gated(tmp_path, [result("a", "failed"), result("don't")], now, paths=paths)
    page = visit(text, headers=headers)
    assert "don't went wrong" in page.locator(".verdict").inner_text()
    page.get_by_text("What to do next").click()
    save = shlex.split(page.locator(".advice code").last.inner_text())
    assert save[-3:] == ["--save-baseline=main", *paths]


SEEN = """(row) => {
  const box = row.getBoundingClientRect();
  return row.scrollWidth <= row.clientWidth && row.scrollHeight <= row.clientHeight + 1
    && box.right <= innerWidth ? row.innerText : "cut off";
}"""


@pytest.mark.parametrize("screen", [{}, PHONE])
def test_calls_that_differ_never_look_the_same(tmp_path, visit, screen):
    def long(*words):
        return ("x" * 9000).join(["", *words, ""])

    def run(outcome, word, number):
        calls = [ToolCall("wait", {"n": n}) for n in range(300)] + [
            ToolCall("send", {"text": long(word, "first")}),
            ToolCall("send", {"text": long(word, "second")}),
            ToolCall("read", {"path": "a"}, long(f"{word} result")),
            ToolCall("count", {}, number),
        ]
        return [result("a", outcome, attempt={"tool_calls": calls})]

    page = visit(gated(tmp_path, run("passed", "old", 7), run("failed", "new", "7")), **screen)
    rows = [row.evaluate(SEEN) for row in page.locator(".pair :is(.gone, .added) .called").all()]
    assert len(set(rows)) == len(rows) == 8
    wanted = ["first", "second", "old result", "→ 7", "first", "second", "new result", '→ "7"']
    assert [word for word, row in zip(wanted, rows, strict=True) if word not in row] == []
    assert not overflows(page)


def test_on_a_phone_the_broken_cases_and_the_dates_show(tmp_path, visit):
    names = [f"a-case-with-a-long-name-{n}" for n in range(40)]
    before = store(tmp_path, [result(name, area=name) for name in names])
    now = [result(name, "failed", area=name, reason="wrong " * 60) for name in names]
    page = visit(html.render(store(tmp_path, now, before, warnings=["long " * 40] * 5)), **PHONE)
    for number in range(3):
        expect(page.locator(".broken a").nth(number)).to_be_in_viewport(ratio=1)
    page.locator(".broken a").nth(1).tap()
    opened(page).to_be_in_viewport()
    day, time, _ = html.listing.started(before.run.id).split()
    assert all(part in page.locator(".history").inner_text() for part in (day, time, "baseline"))
    assert not overflows(page)


@pytest.mark.parametrize("policy", ["script-src 'none'", JENKINS])
def test_where_a_server_forbids_scripts_the_cases_are_listed(tmp_path, visit, policy):
    def attempt(word):
        check = CheckResult("json", "failed", "$.state is wrong", "sent", "lost")
        return {
            "output": f"It is {word}. " + "And so on. " * 40,
            "tool_calls": [ToolCall("look", {"order": 7}, word)],
            "checks": [check] if word == "late" else [],
        }

    before = [result("fine"), result("a ~*é", attempt=attempt("here"))]
    now = [result("fine"), result("a ~*é", "failed", attempt=attempt("late"))]
    text = gated(tmp_path, before, now)
    page = visit(text, headers={"Content-Security-Policy": policy}, **PHONE)
    shown = " ".join(page.locator("main").inner_text().split())
    wanted = ["Gate failed", "do a ~*é", "Expected sent", "Actual lost", "fine"]
    wanted += ["- It is here.", "+ It is late.", "look(order=7) → here", "look(order=7) → late"]
    assert [words for words in wanted if words not in shown] == []
    assert page.locator("button:visible, input:visible").count() == 0
    assert page.locator("#plain").evaluate("(all) => all.scrollWidth <= 390")

    # A link that was copied where scripts run leads to the same case.
    link = visit(text).locator("#detail h3 a").get_attribute("href")
    assert page.locator(".broken a").get_attribute("href") == link
    page.locator(".broken a").click()
    expect(page.locator(":target")).to_contain_text("It is late.")


def explained(root, word="shipped", **fields):
    """Regressions with a transcript, with a damaged one and with none, after a prompt's edit."""

    def attempt(found, *checks):
        calls = [ToolCall("status", {"order": 7}, found, start=0.0)]
        return {"output": f"It is {found}.", "tool_calls": calls, "checks": list(checks)}

    def versions(prompt):
        return Versions(agents={"bot": {"prompt": prompt}})

    names = ("kept", "damaged", "none")
    before = store(root, [result(name) for name in names], versions=versions("v1"))
    shutil.rmtree(before.folder)
    wrong = CheckResult("json", "failed", "$.late is null", {"late": 1}, {"late": None, "b": 2})
    now = [result(name, "failed", attempt=attempt("lost", wrong)) for name in names]
    view = store(root, now, before, versions=versions("v2"), **fields)
    damage = {"case": "damaged", "agent": "bot", "problem": f"its file is cut short at {word}"}
    rows = [encode_row(result("kept", attempt=attempt(word))), json.dumps(damage)]
    (view.folder / layout.BEFORE).write_text("".join(f"{row.strip()}\n" for row in rows))
    runs.write_texts(view.folder, {"v1": "Be kind.", "v2": f"Be kind.\nRefund if {word}."})
    return html.render(view)


def test_a_regression_shows_why_it_broke(tmp_path, visit):
    blame = [Blame("kept", "bot", "+ Refund it.", "the prompt, line 2", "passes 6/6 without it")]
    blame += [Blame("none", "bot", None, evidence="it fails with all undone")]
    text = explained(tmp_path, blame=blame)
    assert (text.count("Refund if shipped."), text.count("Refund it.")) == (1, 1)
    page = visit(text, "#case=kept")
    detail = page.locator("#detail")
    assert texts(page, "#cause-0 .new") == texts(page, ".cause .new") == ["+ Refund it.\n"]
    expect(detail.locator(".cause")).to_contain_text("passes 6/6 without it")
    assert texts(page, ".values dd") == ['{"late": 1}', '{"late": null}']
    assert texts(page, ".parting p") == ["Tool call 1, status(order=7), has another result."]
    assert texts(page, ".diff mark") == ["shipped", "lost"]
    assert page.locator(".gone .took").count() == 0
    detail.locator(".card summary").press("Enter")
    expect(detail.get_by_text("Refund if shipped.")).to_be_visible()

    page.locator(".entry", has_text="damaged").click()
    expect(detail).to_contain_text("Its file is cut short")
    page.locator(".entry", has_text="none").click()
    expect(detail).to_contain_text("The baseline has no transcript of this case")
    expect(detail).to_contain_text("no cause foundit fails with all undone")

    shown = visit(text, headers={"Content-Security-Policy": JENKINS}).inner_text("main")
    wanted = ["+ Refund it.", "6/6 without it", "has another result", "cut short", "no transcript"]
    assert [words for words in wanted if words not in shown] == []


def test_hostile_text_in_a_diff_or_a_cause_stays_text(tmp_path, visit):
    text = explained(tmp_path, HOSTILE, blame=[Blame("kept", "bot", *[HOSTILE] * 3)])
    assert_inert(text)
    for scripts in (True, False):
        page = visit(text, "#case=kept&agent=bot", java_script_enabled=scripts)
        assert page.locator("img, #planted").count() == 0
        for part in ("#cause-0", "#edit-0", "#detail" if scripts else ":target"):
            expect(page.locator(part)).to_contain_text("</script><img src=x id=planted>")


def test_replayed_cases_and_a_miss(tmp_path, visit):
    miss = "in model call 2, the result of status was `shipped` and is now `lost`"
    before = [result(name, tokens=100) for name in "ab"]
    now = [result("a", tokens=0, replayed=True, if_live=(100, None))]
    now += [result("b", tokens=120, miss=miss, attempt={"miss": miss})]
    text = gated(tmp_path, before, now, replay="auto")
    page = visit(text)
    assert (texts(page, ".totals dt")[-1], texts(page, ".totals dd")[-1]) == (
        "Tokens if live",
        "200 → 220",
    )
    page.get_by_role("button", name="Not replayed").click()
    expect(page.locator("#detail")).to_contain_text(miss)
    page.get_by_role("button", name="Replayed 1", exact=True).click()
    assert texts(page, ".entry b") == ["a"]
    expect(page.locator("#detail")).to_contain_text("100 → 100 tokens if live")
    shown = visit(text, java_script_enabled=False).inner_text("#plain")
    assert "a (replayed)" in shown
    assert miss in shown
