"""The checks. Each is a function of an `Observation` and the value that the case gave it.

The annotation of that value validates it at collection, and ``@reads`` declares the evidence that
the check needs. To add a check, write such a function and give it a line here.
"""

BUILT_IN = {
    name: f"pytest_agentsuite.checks.{home}"
    for name, home in {
        "any_turn": "turns:any_turn",
        "called": "calls:called",
        "changed_only": "files:changed_only",
        "command": "code:command",
        "contains": "answer:contains",
        "contains_json": "schema:contains_json",
        "equals": "answer:equals",
        "every_turn": "turns:every_turn",
        "file": "files:file",
        "icontains": "answer:icontains",
        "json": "answer:json_subset",
        "judge": "judge:judge",
        "max_calls": "calls:max_calls",
        "max_cost": "bounds:max_cost",
        "max_seconds": "bounds:max_seconds",
        "no_new_warnings": "code:no_new_warnings",
        "no_secrets": "bounds:no_secrets",
        "not_called": "calls:not_called",
        "not_contains": "answer:not_contains",
        "not_icontains": "answer:not_icontains",
        "order": "calls:order",
        "python": "code:python",
        "regex": "answer:regex",
        "schema": "schema:schema",
        "state": "state:state",
        "state_changed_only": "state:state_changed_only",
    }.items()
}
"""By name, so that each is imported only if a case uses it."""

GIVE_WAY = frozenset(
    {"contains_json", "icontains", "not_icontains"}
    | {"any_turn", "every_turn", "state", "state_changed_only"}
)
"""Checks that came after the first release. A user's own check of that name replaces ours."""
