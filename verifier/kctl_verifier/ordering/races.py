"""Finds accesses that touch the same byte, one of them writing, with nothing to order them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from kctl_verifier.budget import Budget
from kctl_verifier.lanes import WARP, Ints, from_members, index, unpack
from kctl_verifier.ordering.accesses import Access, Pairs, Segment, Shape, TooManyPairsError, overlaps
from kctl_verifier.ordering.clocks import Clocks, Time, Track
from kctl_verifier.ordering.race_report import RaceLog

_FEW_SEGMENTS = 16
UNFENCED_SET_UP = (
    "an mbarrier.init that misses the kernel's fence.mbarrier_init is still seen after a barrier"
)
READS_BEFORE_MATRICES = "a lane's reads are over once its warp has run a matrix instruction, such as wgmma"


@dataclass(slots=True)
class _Conflict:
    later: Access
    earlier: Access
    pairs: Pairs
    tracks: tuple[int, ...]
    """The first actors of the tracks, any of which puts the two in order."""
    reported: bool = False


@dataclass(eq=False, slots=True)
class _Relation:
    """Between a segment and an earlier one that it may clash with. Conflicts are found when needed."""

    conflicts: list[_Conflict] | None = None
    within_warps: bool = False
    enough: set[tuple[int, int]] | None = None
    """Threads, and actors. If each such thread knows of those actors, every conflict is in order."""


_APART = _Relation([])


class Races:
    def __init__(
        self,
        launched: int,
        clocks: Clocks,
        log: RaceLog,
        budget: Budget,
        note: Callable[[Segment, Time], None],
    ) -> None:
        """`note` is told of each segment that is asynchronous or reaches another block."""
        self._clocks, self.log, self._budget, self._note = clocks, log, budget, note
        self._uses_proxy = clocks.has(Track.PROXY)
        self.running = launched
        self._pending: dict[Access, None] = {}
        self._actor = 0
        self._live: dict[Segment, Time] = {}
        """When each segment last happened. Whatever is ordered after that is after the earlier times too."""
        self._crowded = _FEW_SEGMENTS
        self._segments: dict[tuple[Access, ...], Segment] = budget.cache()
        self._relations: dict[Segment, dict[Segment, _Relation]] = budget.cache()
        self._pairs: dict[Any, Pairs | None] = budget.cache()
        self._by_pages: dict[int, tuple[dict[Segment, Time] | None, int, list[Segment]]] = budget.cache()
        """`_live` only grows until it is replaced: which it was, how far it was searched, and the finds."""
        self._known_in_warps: dict[Segment, int] = {}
        """The latest of a segment's times that the warps which made it are known to be past."""
        self._ordered: dict[_Relation, int] = {}
        """The time of the earlier segment that was found to be in order. Threads never know less later."""
        clocks.settle = self.settle

    def record(self, access: Access) -> None:
        actor = access.manner.actor
        # A repeat can race with the first time if it is asynchronous, or if it stores other values.
        if actor != self._actor or (
            ((actor and not access.manner.pipelined) or access.stored) and access in self._pending
        ):
            self.settle()
            self._actor = actor
        self._pending[access] = None

    def settle(self) -> None:
        """Checks the accesses that were made since the clocks last changed."""
        if not self._pending:
            return
        accesses, self._pending = tuple(self._pending), {}
        if self.log.is_full:
            return
        segment = self._segments.get(accesses)
        if segment is None:
            segment = Segment(accesses)
            self._budget.hold(
                100 * len(accesses) + sum(each.bit_length() for each in segment.footprints.values()) // 8
            )
            self._segments[accesses] = segment
            for conflict in self._find(segment, segment, inner=True):
                self.log.add(conflict.later, conflict.earlier, conflict.pairs)
        relations = self._relations.setdefault(segment, {})
        for earlier in self._live_on(segment.threatens):
            relation, time = relations.get(earlier), self._live[earlier]
            if relation is None:
                self._budget.hold(0)
                relation = relations[earlier] = _Relation() if segment.may_clash(earlier) else _APART
            if relation is _APART or self._ordered.get(relation) == time:
                continue
            if not (relation.within_warps and self._warps_know(earlier, time)):
                self._check(relation, segment, earlier, time)
                self._ordered[relation] = time
        now = self._live[segment] = self._clocks.tick()
        if segment.actor or segment.remote:
            self._note(segment, now)
        if len(self._live) > self._crowded:
            self.forget()

    def _live_on(self, pages: int) -> list[Segment]:
        live, seen, found = self._by_pages.get(pages, (None, 0, []))
        if live is not self._live:
            seen, found = 0, []
        if seen < len(self._live):
            found += [each for each in islice(self._live, seen, None) if each.pages & pages]
            self._by_pages[pages] = self._live, len(self._live), found
        self._budget.steps += 6 + (len(self._live) - seen + len(found)) // 40
        return found

    def forget(self) -> None:
        """Drops the segments that every running thread is ordered after."""
        self.settle()
        self._by_pages.clear()
        self._known_in_warps.clear()
        self._ordered.clear()
        if self._live and self.running:
            common = self._clocks.common(self.running)
            self._live = {
                segment: time
                for segment, time in self._live.items()
                if common[self._actors(segment, self._uses_proxy)].min() < time
            }
        self._crowded = _FEW_SEGMENTS + len(self._live) * 3 // 2

    def _actors(self, segment: Segment, for_proxy: bool) -> Ints | slice:
        base = self._clocks.base(Track.PROXY) if for_proxy and segment.needs_fence else segment.actor
        return index(1 << base if base >= self._clocks.first_mbarrier else segment.lanes << base)

    def _warps_know(self, segment: Segment, time: int) -> bool:
        if self._known_in_warps.get(segment, 0) >= time:
            return True
        if known := self._clocks.warps_know(segment.lanes, time):
            self._known_in_warps[segment] = time
        return known

    def _check(self, relation: _Relation, segment: Segment, earlier: Segment, time: int) -> None:
        clocks, conflicts = self._clocks, relation.conflicts
        self._budget.steps += 1
        if conflicts == [] or clocks.all_know(
            segment.lanes, self._actors(earlier, segment.async_proxy), time
        ):
            return
        if conflicts is None:
            conflicts = relation.conflicts = list(self._find(segment, earlier, inner=False))
            relation.within_warps = all(each.tracks[0] == 0 and each.pairs.within_warps for each in conflicts)
            self._budget.hold(100 * len(conflicts))
        elif self._is_enough(relation, conflicts, time):
            return
        for conflict in conflicts:
            if not conflict.reported and not self.log.has_enough(conflict.later, conflict.earlier):
                self._judge(conflict, time)

    def _is_enough(self, relation: _Relation, conflicts: list[_Conflict], time: int) -> bool:
        """A quick test for a relation that comes again, as between the blocks of a cluster in each lap."""
        clocks = self._clocks
        if relation.enough is None:
            relation.enough = set()
            for pairs, base in ((each.pairs, each.tracks[0]) for each in conflicts):
                owners = from_members(pairs.earlier) if base < clocks.first_named else 1
                relation.enough.add((from_members(pairs.later), owners << base))
            self._budget.steps += 4 * len(conflicts)
        self._budget.steps += len(relation.enough)
        if not all(clocks.all_know(lanes, index(actors), time) for lanes, actors in relation.enough):
            relation.enough = set()  # it is not tried again
        return bool(relation.enough)

    def _judge(self, conflict: _Conflict, time: int) -> None:
        clocks, pairs = self._clocks, conflict.pairs
        for track in conflict.tracks:
            self._budget.steps += 8 + len(pairs.later) // 200
            unordered = clocks.known(pairs.later, track, pairs.earlier, conflict.later.shape.lanes) < time
            if not unordered.any():
                if track and track == clocks.base(Track.READS):
                    self.log.notes.assume(READS_BEFORE_MATRICES)
                elif track == clocks.base(Track.CONTROL) and conflict.earlier.manner.signals:
                    self.log.notes.assume(UNFENCED_SET_UP)
                    self.log.notes.warn(conflict.earlier.where, "no fence.mbarrier_init comes after this")
                return
            pairs = pairs.where(unordered)
        only_fence = conflict.tracks[0] == clocks.base(Track.PROXY) != 0 and bool(
            ((clocks.known(pairs.later, 0, pairs.earlier) >= time) | (pairs.later == pairs.earlier)).all()
        )
        conflict.reported = True
        self.log.add(conflict.later, conflict.earlier, pairs, only_fence)

    def _find(self, segment: Segment, earlier: Segment, inner: bool) -> Iterator[_Conflict]:
        for ones, others in segment.clashes(earlier):
            if self.log.is_full:
                return
            if not earlier.actor and not segment.async_proxy and not self._cross_threads(ones[0], others[0]):
                continue
            for one, other in product(ones, others):
                self._budget.steps += 1
                if not self.log.has_enough(one, other) and (conflict := self._conflict(one, other, inner)):
                    yield conflict

    def _conflict(self, one: Access, other: Access, inner: bool) -> _Conflict | None:
        later, earlier, base = one.manner, other.manner, self._clocks.base
        if later.async_proxy and earlier.needs_fence and later.mode != "atomic":
            in_order, tracks = False, [base(Track.PROXY)]
        elif later.pipelined and earlier.pipelined:
            in_order, tracks = True, [base(Track.CONTROL), earlier.actor]
        else:
            in_order, tracks = not earlier.actor, [earlier.actor] + [earlier.also] * bool(earlier.also)
            tracks += [base(Track.CONTROL)] * (later.signals and earlier.signals and bool(earlier.also))
        pairs = self._unordered_pairs(one, other, inner, in_order)
        if pairs and one.stored and other.stored and in_order | (inner and one is other):
            pairs = self.log.of_other_values(one, other, pairs, inner and one is other)
        return _Conflict(one, other, pairs, tuple(tracks)) if pairs else None

    def _overlaps(self, one: Access, other: Shape) -> Pairs:
        try:
            return overlaps(one.shape, other)
        except TooManyPairsError as error:
            self.log.notes.not_analysed(one.where, "this can touch too many places for all to be compared")
            return error.some

    def _cross_threads(self, one: Access, other: Access) -> Pairs | None:
        key = one.shape, other.shape
        if key not in self._pairs:
            pairs = self._overlaps(one, other.shape)
            self._keep(key, pairs.where(pairs.later != pairs.earlier))
        return self._pairs[key]

    def _keep(self, key: Any, pairs: Pairs) -> None:
        self._budget.steps += 10 + len(pairs.later) // 100
        self._budget.hold(8 * len(pairs.later))
        self._pairs[key] = pairs if len(pairs.later) else None

    def _unordered_pairs(self, one: Access, other: Access, inner: bool, in_order: bool) -> Pairs | None:
        """Leaves out the pairs that program order, or running in step, puts in order."""
        itself = inner and one is other
        as_warps = in_order and one.manner.collective and other.manner.collective
        as_warps = as_warps and (one.manner.any_lane or not itself)
        in_step = (one.together, other.together) if in_order and not itself else (0, 0)
        if (in_order or itself) and not as_warps and not any(in_step):
            return self._cross_threads(one, other)
        key = one.shape, other.shape, in_order, as_warps, in_step
        if key not in self._pairs:
            pairs = self._overlaps(one, other.shape)
            if in_order:
                converged = unpack(in_step[0], self._clocks.threads)[pairs.earlier]
                converged = converged | unpack(in_step[1], self._clocks.threads)[pairs.later]
                same_warp = pairs.later // WARP == pairs.earlier // WARP
                pairs = pairs.where(~(same_warp & (converged | as_warps)) & (pairs.later != pairs.earlier))
            self._keep(key, pairs)
        return self._pairs[key]
