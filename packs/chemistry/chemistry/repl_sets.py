"""Gives a set that `python_repl` has loaded the order that it had when it was saved.

Pickle adds the items to a new set. Their order there also depends on the size of its table, and on which of two items
that want the same place came first. Python controls neither directly, so several ways to fill the set are tried.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

ORDER_CHANGED = "the items are the same, but no longer line up with what was computed from them"
# Up to this many items, every order of adding them is tried.
_FEW_ITEMS = 4
_MAX_ATTEMPTS = 50
# How many items may be added in all attempts, so that a large set does not slow each call down.
_MAX_ADDITIONS = 30_000


def items_of(items: set[Any] | frozenset[Any]) -> list[Any]:
    """In the order of its table, whatever a subclass makes of iteration."""
    return list(set.__iter__(items) if isinstance(items, set) else frozenset.__iter__(items))


def refill_in_order(target: set[Any], items: list[Any]) -> None:
    if items_of(target) != items:
        source = _source_for(items)
        set.clear(target)
        set.update(target, source)


class FrozenSetInOrder:
    """Is pickled in place of a frozenset, which cannot be refilled once it is loaded."""

    def __init__(self, items: frozenset[Any]) -> None:
        self._items = items

    def __reduce__(self) -> Any:
        return _frozenset_in_order, (list(self._items),)


def _frozenset_in_order(items: list[Any]) -> frozenset[Any]:
    # A function rebuilds a constant of its code unless the strings in it are interned.
    return frozenset(_source_for([sys.intern(item) if type(item) is str else item for item in items]))


def _source_for(items: list[Any]) -> Iterable[Any]:
    """What an empty set must be filled from to have this order. Failing that, just the items."""
    return next((source for source in _sources(items) if list(set(source)) == items), items)


def _sources(items: list[Any]) -> Iterator[Iterable[Any]]:
    if len(items) <= _FEW_ITEMS:
        yield from itertools.permutations(items)
        return
    # A set grows as it reads a list, but takes its size at once from a dict. The two sizes often differ.
    for make_source in (list, dict.fromkeys):
        order = list(items)
        for _ in range(max(1, min(_MAX_ATTEMPTS, _MAX_ADDITIONS // len(items)))):
            source = make_source(order)
            yield source
            pairs = zip(items, set(source), strict=False)
            rivals = next(({id(wanted), id(found)} for wanted, found in pairs if wanted is not found), None)
            if rivals is None:
                break
            # At the first difference, the one of the two items that was added first has likely taken another's place.
            position = next(position for position, item in enumerate(order) if id(item) in rivals)
            order.append(order.pop(position))
