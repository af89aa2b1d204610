"""An attempt's state acts as a plain deep copy, and its changes rebuild it."""

import copy
import json
import pickle
import random
import threading
from datetime import date
from decimal import Decimal

import pydantic
import pytest
import yaml

from pytest_agentsuite.records import state as module
from pytest_agentsuite.records.state import Store, frozen
from pytest_agentsuite.records.state_changes import rebuilt, stored_changes, worded


def shop():
    return {
        "orders": {str(n): {"status": "open", "items": [n]} for n in range(400)},
        "log": [{"n": n} for n in range(400)],
        "small": {"tags": ["a"]},
    }


READS = {
    "key": lambda s: s["orders"]["7"],
    "get": lambda s: s.get("orders").get("7"),
    "setdefault": lambda s: s["orders"].setdefault("7", {}),
    "values": lambda s: next(iter(s["orders"].values())),
    "items": lambda s: next(iter(s["orders"].items()))[1],
    "reversed values": lambda s: next(reversed(s["orders"].values())),
    "reversed items": lambda s: next(reversed(s["orders"].items()))[1],
    "pop": lambda s: s["orders"].pop("7"),
    "popitem": lambda s: s["orders"].popitem()[1],
    "dict": lambda s: dict(s["orders"])["7"],
    "stars": lambda s: {**s["orders"]}["7"],
    "or": lambda s: (s["orders"] | {})["7"],
    "or from the left": lambda s: ({} | s["orders"])["7"],
    "copy": lambda s: s["orders"].copy()["7"],
    "copy.copy": lambda s: copy.copy(s["orders"])["7"],
    "deepcopy": lambda s: copy.deepcopy(s)["orders"]["7"],
    "pickle": lambda s: pickle.loads(pickle.dumps(s))["log"][3],
    "index": lambda s: s["log"][-1],
    "slice": lambda s: s["log"][2:9:3][1],
    "loop": lambda s: next(item for item in s["log"] if item["n"] == 5),
    "reversed": lambda s: next(reversed(s["log"])),
    "list": lambda s: list(s["log"])[3],
    "times": lambda s: (s["log"] * 2)[403],
    "times from the left": lambda s: (2 * s["log"])[3],
    "unpacked": lambda s: [*s["log"]][3],
    "tuple": lambda s: tuple(s["log"])[3],
    "sorted": lambda s: sorted(s["log"], key=lambda item: -item["n"])[0],
    "plus": lambda s: (s["log"] + [1])[3],
    "plus from the left": lambda s: ([1] + s["log"])[3],
    "list copy": lambda s: s["log"].copy()[3],
    "list pop": lambda s: s["log"].pop(0),
    "model": lambda s: pydantic.TypeAdapter(dict).validate_python(s["orders"]["7"]),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_change_shows_as_in_a_plain_copy_and_reaches_no_other_attempt(read):
    start, plain = frozen(shop()), shop()
    state = Store(start).state
    for one in (state, plain):
        read(one)["mark"] = 1
    assert state == plain
    assert json.dumps(state) == json.dumps(plain)
    assert Store(start).state == shop()


def test_a_value_that_was_read_past_the_copy_refuses_to_change():
    start = frozen(shop())
    shared = dict.__getitem__(Store(start).state["orders"], "7")
    for change in (shared.clear, shared["items"].pop, lambda: shared.update(a=1)):
        with pytest.raises(TypeError, match="all attempts start from"):
            change()
    copy.deepcopy(shared)["items"].append(1)
    assert start == shop()


def test_only_what_is_read_is_copied(monkeypatch):
    store, copied, thaw = Store(frozen(shop())), [], module._thawed
    monkeypatch.setattr(module, "_thawed", lambda value: copied.append(1) or thaw(value))
    store.state["orders"]["7"]["status"] = "cancelled"
    store.state["log"].append({"n": -1})
    assert len(stored_changes(store)) == 2
    assert len(copied) < 10


def test_threads_that_read_a_value_first_get_the_same_copy(monkeypatch):
    state, thaw, meet = Store(frozen(shop())).state, module._thawed, threading.Barrier(8)

    def slowly(value):
        threading.Event().wait(0.002)
        return thaw(value)

    def add():
        meet.wait()
        state["small"]["tags"].append("b")

    monkeypatch.setattr(module, "_thawed", slowly)
    threads = [threading.Thread(target=add) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        [*map(step, threads)]
    assert state["small"]["tags"] == ["a", *"b" * 8]


def changed(change, start=None):
    store = Store(frozen(start or shop()))
    change(store.state)
    return [worded(one) for one in stored_changes(store)]


def test_changes_name_only_what_differs():
    def change(state):
        state["orders"]["7"]["status"] = "cancelled"
        state["orders"]["8"] = {"items": (8,), "status": "open"}
        del state["orders"]["9"], state["log"][300], state["log"][3]
        state["small"]["tags"].insert(0, None)
        state["_session"] = ["hello"]

    assert changed(change) == [
        'orders.7.status: "open" → "cancelled"',
        'orders.9: removed {"status": "open", "items": [9]}',
        'log.3: removed {"n": 3}',
        'log.300: removed {"n": 300}',
        "small.tags.0: added null",
    ]


def test_a_number_is_not_a_boolean_and_a_key_of_the_start_always_counts():
    start = {"a": 1, "b": 1, "_c": 0, "d": 1.5}
    found = changed(lambda state: state.update(a=True, b=1.0, _c=1, d=Decimal("1.50")), start)
    assert found == ["a: 1 → true", "_c: 0 → 1"]


def test_a_decimal_loses_no_digit():
    start, long = {"a": 10**16, "b": 10**16 + 1, "c": 0.1}, "0.10000000000000000001"
    new = {"a": Decimal(10**16 + 1), "b": Decimal(10**16 + 1), "c": Decimal(long)}
    found = changed(lambda state: state.update(new), start)
    assert found == [f"a: {10**16} → {10**16 + 1}", f'c: 0.1 → "{long}"']


def test_the_key_of_a_sort_may_change_the_items():
    def mark(state):
        state["log"].sort(key=lambda item: item.setdefault("seen", 0))

    assert changed(mark)[0] == "log.0.seen: added 0"


@pytest.mark.parametrize("dump", [yaml.dump, yaml.safe_dump])
def test_yaml_writes_it_as_plain_data(dump):
    assert dump(Store(frozen(shop())).state) == dump(shop())


def test_a_live_object_is_never_stored():
    class Client(pydantic.BaseModel):
        key: str = "hunter2"

        def __eq__(self, other):
            return True

    def change(state):
        state["small"] = Client()
        state["new"] = [date(2027, 1, 2), {"by": Client()}]
        state["loop"] = state

    assert changed(change) == [
        'small: {"tags": ["a"]} → "⟨a live Client⟩"',
        'new: added ["2027-01-02", {"by": "⟨a live Client⟩"}]',
        'loop: added "⟨a mapping of 5 keys⟩"',
    ]


def test_many_changes_are_counted_and_do_not_rebuild():
    store = Store(frozen(shop()))
    store.state["orders"].clear()
    stored = stored_changes(store)
    assert (len(stored), worded(stored[-1])) == (201, "⟨and 200 more changes⟩")
    assert rebuilt(store.start, stored) is None


def random_value(chance, depth):
    kind = chance.randrange(3 if depth else 1)
    if not kind:
        return chance.choice([0, 1, True, None, "a", "b"])
    items = [random_value(chance, depth - 1) for _ in range(chance.randrange(6))]
    return items if kind == 1 else dict(zip("vwxyz", items, strict=False))


def edit(chance, holder):
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    key, step = chance.choice(keys) if keys else None, chance.random()
    if keys and step < 0.6 and isinstance(holder[key], dict | list):
        edit(chance, holder[key])
    elif keys and step < 0.75:
        del holder[key]
    elif isinstance(holder, dict):
        holder[chance.choice("uvwxyz")] = random_value(chance, 2)
    else:
        holder.insert(key or 0, random_value(chance, 2))


@pytest.mark.parametrize("large", [2, 500])
def test_stored_changes_rebuild_the_state(large, monkeypatch):
    monkeypatch.setattr(module, "_LARGE", large)
    for seed in range(300):
        chance = random.Random(seed)
        plain = {key: random_value(chance, 3) for key in "vwx"}
        store = Store(frozen(plain))
        for state in (store.state, plain):
            chance = random.Random(seed)
            for _ in range(8):
                edit(chance, state)
        again = rebuilt(store.start, json.loads(json.dumps(stored_changes(store))))
        texts = {json.dumps(one, sort_keys=True) for one in (again.state, store.state, plain)}
        assert len(texts) == 1, seed
