"""The state of a conversation: a private copy of the case's, which is made as it is read.

All attempts share one frozen start. A large mapping or list gives each of its values a copy on
first use, and a small one is copied whole. So an attempt pays for what it reads.
"""

import threading
from collections.abc import ItemsView, Iterator, ValuesView
from typing import Any, NoReturn, SupportsIndex

import yaml

from pytest_agentsuite.errors import Unverifiable

_LARGE = 500
"""With more values than this, at any depth, a mapping or list is copied as it is read."""
_lock = threading.RLock()


class _Shared(Unverifiable, TypeError):
    """The agent is not at fault, and the state lacks a change that it has made."""


def _refuse(*_: object, **__: object) -> NoReturn:
    # Code in C can read a dict or list past its methods, and so get a value that has no copy yet.
    raise _Shared(
        "this is part of the state that all attempts start from, and cannot be changed; "
        "read it from the state by its key, or change a copy.deepcopy of it"
    )


class _Frozen:
    is_large = False

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _plain_form(_thawed(self))


class _FrozenMapping(_Frozen, dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


class _FrozenList(_Frozen, list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse


def frozen(data: dict[str, Any]) -> dict[str, Any]:
    """Plain data in a form that attempts can share."""
    start: dict[str, Any] = _frozen(data)[0]
    return start


def _frozen(value: Any) -> tuple[Any, int]:
    """With the number of values in it."""
    is_mapping, size = isinstance(value, dict), len(value)
    copy = dict(value) if is_mapping else list(value)
    for key, item in value.items() if is_mapping else enumerate(value):
        if isinstance(item, dict | list):
            copy[key], inside = _frozen(item)
            size += inside
    made = _FrozenMapping(copy) if is_mapping else _FrozenList(copy)
    if size > _LARGE:
        made.is_large = True
    return made, size


def _thawed(value: Any) -> Any:
    if isinstance(value, _FrozenMapping):
        return State(value) if value.is_large else {k: _thawed(v) for k, v in value.items()}
    if isinstance(value, _FrozenList):
        return _List(value) if value.is_large else list(map(_thawed, value))
    return value


def _plain_form(value: Any) -> tuple[Any, ...]:
    """Tells ``copy`` and ``pickle`` to make a plain dict or list."""
    if isinstance(value, dict):
        return dict, (), None, None, iter(value.items())
    return list, (), None, iter(value)


def _own(kind: Any, holder: Any, key: Any) -> Any:
    value = kind.__getitem__(holder, key)
    if isinstance(value, _Frozen):
        with _lock:  # Or two threads would each get a copy, and the changes of one be lost.
            value = _thawed(kind.__getitem__(holder, key))
            kind.__setitem__(holder, key, value)
    return value


class State(dict[str, Any]):
    """The state of one attempt, shared by its turns. Use it as any `dict`.

    A tool gets it through a parameter with this annotation.
    """

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        return _own(dict, self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        with _lock:
            super().__setitem__(key, value)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Having this makes dict(state) and ** go through __getitem__.

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _plain_form(self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        super().setdefault(key, default)
        return self[key]

    def pop(self, key: str, *default: Any) -> Any:
        return _thawed(super().pop(key, *default))

    def popitem(self) -> tuple[str, Any]:
        key, value = super().popitem()
        return key, _thawed(value)

    def items(self) -> Any:
        return _Items(self)

    def values(self) -> Any:
        return _Values(self)

    def copy(self) -> dict[str, Any]:
        return dict(self)


class _Items(ItemsView[str, Any]):
    _mapping: State

    def __reversed__(self) -> Iterator[tuple[str, Any]]:
        return ((key, self._mapping[key]) for key in reversed(self._mapping))


class _Values(ValuesView[Any]):
    _mapping: State

    def __reversed__(self) -> Iterator[Any]:
        return (self._mapping[key] for key in reversed(self._mapping))


class _List(list[Any]):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(*index.indices(len(self)))]
        return _own(list, self, index)

    def __iter__(self) -> Iterator[Any]:
        for at, item in enumerate(super().__iter__()):
            yield self[at] if isinstance(item, _Frozen) else item

    def __reversed__(self) -> Iterator[Any]:
        return (self[at] for at in reversed(range(len(self))))

    def __add__(self, other: Any) -> Any:
        return self.copy() + other

    def __radd__(self, other: Any) -> Any:
        self.copy()  # The other list's own + and += then find no frozen item.
        return NotImplemented

    def __mul__(self, times: SupportsIndex) -> Any:
        return self.copy() * times

    __rmul__ = __mul__

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _plain_form(self)

    def sort(self, **how: Any) -> None:
        self.copy()  # Its key then gets no frozen item.
        super().sort(**how)

    def pop(self, index: SupportsIndex = -1) -> Any:
        return _thawed(super().pop(index))

    def copy(self) -> list[Any]:
        return [*iter(self)]


# PyYAML goes by the exact type, and an agent may well put its state into a prompt.
for _dumper in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
    _dumper.add_representer(State, _dumper.represent_dict)
    _dumper.add_representer(_List, _dumper.represent_list)


class Store:
    """Holds one conversation's state, which is made on first use."""

    __slots__ = ("_state", "start")

    def __init__(self, start: dict[str, Any] | None = None) -> None:
        """``start`` comes from `frozen`."""
        self.start = start or {}
        self._state: State | None = None

    @property
    def state(self) -> State:
        if self._state is None:
            with _lock:
                self._state = State(self.start) if self._state is None else self._state
        return self._state

    def is_agents_own(self, key: object) -> bool:
        """Whether the agent keeps its session under this key, which then is no change."""
        return isinstance(key, str) and key.startswith("_") and key not in self.start
