"""Copies the state of an emulation, and tells when two states are the same but for the passing of time.

Both walk every attribute of the machine's components, so that new state cannot be left out by oversight.
"""

from collections import deque
from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np

from kctl_verifier.budget import Cache
from kctl_verifier.emulation.group import Group
from kctl_verifier.ordering.clocks import Time, Vector
from kctl_verifier.ordering.mbarrier import Mbarrier, Phase, Tally
from kctl_verifier.ordering.named import Generation

_RECORDS = (Mbarrier, Phase, Generation)
"""The objects that change, other than components, groups and containers."""


def save(components: Sequence[object]) -> list[dict[str, Any]]:
    copies: dict[int, Any] = {}

    def duplicate(item: Any) -> Any:
        kind = type(item)
        if isinstance(item, tuple):
            parts = map(duplicate, item)
            return tuple(parts) if kind is tuple else kind(*parts)
        if kind in (list, deque, set):
            return kind(map(duplicate, item))
        if kind is dict:
            # Only the vectors that are kept in dictionaries are changed in place.
            return {
                key: each.copy() if isinstance(each, np.ndarray) else duplicate(each)
                for key, each in item.items()
            }
        if (kind is Group or kind in _RECORDS) and id(item) not in copies:
            copies[id(item)] = item.part(item.lanes) if kind is Group else copy(item)
            if kind is not Group:
                vars(copies[id(item)]).update({name: duplicate(each) for name, each in vars(item).items()})
        return copies.get(id(item), item)

    return [{name: duplicate(each) for name, each in vars(component).items()} for component in components]


def restore(components: Sequence[object], saved: list[dict[str, Any]]) -> None:
    for component, attributes in zip(components, saved, strict=True):
        vars(component).update(attributes)


def _ranked(vector: Vector, order: Vector) -> int:
    """A hash of its ranks. Neighbouring threads mostly hold one time, which is looked up once."""
    starts = np.flatnonzero(np.diff(vector, prepend=np.int32(-1)))
    ranks = order.searchsorted(vector[starts], "right")
    changes = np.flatnonzero(np.diff(ranks, prepend=-1))
    return hash((starts[changes].tobytes(), ranks[changes].tobytes()))


def outline(components: Sequence[object]) -> tuple[Hashable, list[Group], int]:
    """All but what the groups hold; those groups; and a measure of the work.

    A time matters only by how it compares with those of the events that are still remembered, so each is
    replaced by its rank among them.
    """
    tokens: list[Any] = []
    times: list[int] = []
    vectors: list[Any] = []
    seen: dict[int, int] = {}
    groups: list[Group] = []

    def visit(item: Any) -> None:
        kind = type(item)
        if kind is Time:
            times.append(item)
            tokens.append(Time)
        elif kind is dict or kind in (list, deque, set) or isinstance(item, tuple):
            tokens.append(len(item))
            for each in item.items() if kind is dict else item:
                visit(each)
        elif kind is np.ndarray:
            vectors.append(item)
            tokens.append(np.ndarray)
        elif kind is Group or kind in _RECORDS:
            if id(item) not in seen:
                seen[id(item)] = len(seen)
                groups.extend([item] * (kind is Group))
                visit((item.block, item.lanes, item.doubt) if kind is Group else list(vars(item).values()))
            tokens.append(seen[id(item)])
        elif kind not in (Cache, Tally) and not callable(item):
            tokens.append(item)

    for component in components:
        visit(list(vars(component).values()))
    order = np.unique(np.array(times, np.int32))
    ranks = {id(each): _ranked(each, order) for each in {id(v): v for v in vectors}.values()}
    key = tuple(tokens), order.searchsorted(times).tobytes(), tuple(ranks[id(each)] for each in vectors)
    return key, groups, len(tokens) + sum(len(each) for each in vectors[:1]) * len(ranks) // 100
