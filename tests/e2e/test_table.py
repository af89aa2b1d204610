"""Every row of the gate's table, end to end."""

from support import WRONG

DOWN = "import pytest_agentsuite; raise pytest_agentsuite.InfrastructureError('down')"
SKIP = {"marks": [{"skip": "later"}]}
QUARANTINE = {"marks": [{"quarantine": {"reason": "unstable", "until": "2999-01-01"}}]}


def test_rows_that_do_not_trip(any_suite):
    suite = any_suite
    suite.configure(retries=0)
    suite.cases("a", "fixed", "known", "shelved", "woken", "q1", "q2", woken=SKIP)
    suite.script(fixed=WRONG, known=WRONG, shelved=WRONG)
    suite.save()
    suite.cases(
        *("a", "fixed", "known", "shelved", "woken", "q1", "q2", "new", "bad", "draft"),
        shelved=SKIP,
        draft=SKIP,
        q1=QUARANTINE,
        q2=QUARANTINE,
    )
    suite.script(known=WRONG, bad=WRONG, q1=WRONG, q2=DOWN)

    ran = suite.gate()

    assert ran.ret == 0
    assert {case: (ran.changes[case], ran.shown[f"{case}[bot]"]) for case in ran.rows} == {
        "a": ("passing", "passed"),
        "fixed": ("fixed", "passed"),
        "known": ("failing", "xfailed"),
        "new": ("new-passing", "passed"),
        "woken": ("new-passing", "passed"),
        "bad": ("new-failing", "xfailed"),
        "q1": ("quarantined", "xfailed"),
        "q2": ("quarantined", "xfailed"),
        "shelved": ("skipped", "skipped"),
        "draft": ("skipped", "skipped"),
    }
    assert {case: row["change"] for case, row in ran.rows.items()} == ran.changes
    ran.result.stdout.fnmatch_lines(
        [
            "new-failing*bad*",
            "quarantined*q1*unstable (until 2999-01-01)",
            "GATE PASSED*",
            "3 new passes are unprotected until saved:  "
            "pytest --agentsuite --baseline=main --save-baseline=main",
        ]
    )


def test_rows_that_trip(any_suite):
    suite = any_suite
    suite.configure(retries=0)
    suite.cases("a", "broken", "down", "known", "skipped", "gone")
    suite.script(known=WRONG)
    suite.save()
    suite.cases("a", "broken", "down", "known", "skipped", "new", skipped=SKIP)
    suite.script(broken=WRONG, down=DOWN, known=DOWN, new=DOWN)

    ran = suite.gate()

    assert ran.ret == 1
    assert ran.trips == ["regressed", "unverified", "missing"]
    assert {case: (ran.changes[case], ran.shown.get(f"{case}[bot]")) for case in ran.changes} == {
        "a": ("passing", "passed"),
        "broken": ("regressed", "failed"),
        "down": ("unverified", "error"),
        "known": ("unverified", "error"),
        "new": ("unverified", "error"),
        "skipped": ("unverified", "skipped"),
        "gone": ("missing", None),
    }
    assert ran.shown["gate"] == "failed"
    assert "gone" not in ran.rows
