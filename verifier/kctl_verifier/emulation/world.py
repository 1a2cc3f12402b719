"""All that the parts of one emulation share."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

from kctl_verifier.budget import Budget
from kctl_verifier.emulation.group import Group, Registers
from kctl_verifier.emulation.inputs import Inputs
from kctl_verifier.emulation.observers import (
    FingerprintObserver,
    GlobalMemoryObserver,
    ShadowObserver,
    SymbolicObserver,
)
from kctl_verifier.emulation.shared import SharedMemory
from kctl_verifier.errors import UnanalysableError
from kctl_verifier.lanes import chunks
from kctl_verifier.ordering.clocks import Clocks, Track
from kctl_verifier.ordering.lifetimes import Lifetimes
from kctl_verifier.ordering.race_report import RaceLog
from kctl_verifier.ordering.races import Races
from kctl_verifier.program.graph import READS_DONE, Op, Program, Region, Role
from kctl_verifier.report import Notes
from kctl_verifier.subject import Subject
from kctl_verifier.values.compute import NOT
from kctl_verifier.values.pool import Pool
from kctl_verifier.values.value import Rule, Value, explain

MapKey = tuple[int, int] | Op
"""A tensor map: an argument and an offset, or else the instruction that uses it."""


class Box(NamedTuple):
    """The bytes that one copy through a tensor map moves."""

    size: int
    exact: bool = True
    """If not, it moves no more than that."""


class Filling(NamedTuple):
    """Plain inputs, for a run that looks for a certain fault."""

    data: int | None
    """What every load from a buffer that is only read gives. None gives a permutation of the indices."""
    ticket: int | None = None
    """What an atomic on global memory gives."""


@dataclass(frozen=True)
class Setup:
    """What one emulation is asked to do."""

    cluster: int | None
    """The number of the cluster to run, or None for any."""
    max_steps: int
    boxes: Mapping[MapKey, Box] | None = field(default_factory=dict)
    """Those that were worked out. None makes this the run that gathers what they are worked out from."""
    stores: Collection[Op] = ()
    """The stores whose values are compared between threads."""
    period: int | None = None
    """If set, branches on unknown values that threads share are explored, and loops repeat after a multiple
    of this many laps."""
    pins: bool = False
    """Whether a shared value with only a few possibilities is tried as each of them."""
    skips: bool = False
    """Whether, with a `period`, the laps of a pipeline that only repeat earlier ones are skipped."""
    filling: Filling | None = None
    exact_atomics: bool = False
    """Whether atomics on shared memory give what they would in this one order of the threads."""
    moved: dict[Region, Region] = field(default_factory=dict)
    """Other places for shared variables."""
    steps_after_a_fault: int | None = None
    in_global: bool = False
    """Whether it follows global memory, and checks nothing about shared memory."""


@lru_cache(maxsize=1024)
def _divided_warps(lanes: int, side: int | None) -> tuple[int, ...]:
    return tuple(warp for warp in chunks(lanes) if side is None or (warp & side and warp & ~side))


def _tracks(program: Program, blocks: int, in_global: bool) -> set[Track]:
    words = {op.name for op in program.ops}
    words.update(*{op.modifiers for op in program.ops if op.role not in (Role.COMPUTE, Role.MEMORY)})
    needs = {
        Track.CONTROL: {"mbarrier", "cp", "wgmma", "tcgen05", "setmaxnreg", "cluster"},
        Track.READS: {READS_DONE},
        Track.PROXY: {"bulk", "wgmma", "tcgen05", "clusterlaunchcontrol"},
        Track.SET_UP: {"mbarrier_init"},
        Track.FENCED: {"relaxed"},
        Track.COPY: {"ca", "cg", "wait_all", "noinc"},
        Track.BULK: {"bulk_group"},
        Track.MMA: {"wgmma", "tcgen05"},
        Track.TENSOR_LOAD: {"tcgen05"},
        Track.TENSOR_STORE: {"tcgen05"},
    }
    tracks = {Track.PLAIN, *(track for track, signs in needs.items() if signs & words)}
    if any(op.name == "cp" and op.modifiers[:2] == ("async", "mbarrier") for op in program.ops):
        tracks.add(Track.COPY)
    if in_global:
        tracks |= {Track.DEVICE, Track.CONTROL}
    return tracks | {Track.CONTROL} if blocks > 1 else tracks


class World:
    def __init__(self, subject: Subject, setup: Setup) -> None:
        self.subject, self.setup, self.launch, self.geometry = (
            subject,
            setup,
            subject.launch,
            subject.geometry,
        )
        geometry = self.geometry
        self.program = program = subject.slice(setup.in_global, setup.stores, setup.period is not None)
        self.notes = Notes(geometry.stride if geometry.ranks > 1 else 0)
        self.in_step = self.launch.warp_synchronous
        """Whether lanes that run together here are assumed to do so on a device."""
        budget = Budget(setup.max_steps)
        if setup.steps_after_a_fault is not None:
            self.notes.on_fault = partial(budget.end_within, setup.steps_after_a_fault)
        self.pool = Pool(geometry.threads, budget)
        self.memo: dict[Any, Any] = budget.cache()
        has_maps = any("tensor" in op.modifiers for op in program.ops)
        pointers = has_maps or setup.in_global or bool(setup.stores) or setup.filling is not None
        self.inputs = Inputs(subject, setup.cluster, setup.moved, pointers, self.pool, self.notes)
        self.has_mbarriers = any(op.role in (Role.SIGNAL, Role.WAIT) for op in program.ops)
        tracks = _tracks(program, geometry.ranks, setup.in_global)
        self.clocks = Clocks(geometry.launched, tracks, geometry.ranks, self.has_mbarriers, budget)
        regions = [setup.moved.get(each, each) for each in program.regions.values() if each.space == "shared"]
        self.lifetimes = Lifetimes(geometry, self.clocks, self.notes)
        log = RaceLog(regions, self.notes, subject.from_triton)
        self.races = Races(geometry.launched, self.clocks, log, budget, self.lifetimes.note)
        checked = None if setup.in_global or setup.boxes is None else self.races
        self.shared = SharedMemory(regions, program.tracks_shared, geometry, self.pool, checked, self.notes)
        self.counts: Counter[str] = Counter()
        self.unsized: dict[MapKey, set[int]] = {}
        """In a run that gathers them, the places that each tensor map of unknown size copies to or from."""
        self.stored_maps: set[MapKey] = set()
        self.sums: dict[tuple[MapKey, ...], set[int]] = {}
        """Copies through these tensor maps moved this many bytes between them."""
        self.fingerprints: FingerprintObserver | None = None
        self.symbolic: SymbolicObserver | None = None
        self.recorder: GlobalMemoryObserver | None = None

    @property
    def shadows(self) -> list[ShadowObserver]:
        return [each for each in (self.symbolic, self.fingerprints) if each]

    def labels(self, op: Op, group: Group) -> Value | None:
        """Which threads store the same, if that is followed for this store."""
        return self.fingerprints.labels(op, group) if self.fingerprints else None

    def apply(self, rule: Rule, *values: Value) -> Value:
        result: Value | None = self.memo.get((rule, values))
        if result is None:
            result = self.pool.apply(rule, values)
            self.pool.budget.hold(0)
            self.memo[rule, values] = result
        return result

    def guard(self, op: Op, registers: Registers) -> Value:
        value = self.pool.number(1) if op.guard is None else registers[op.guard]
        return self.apply(NOT, value) if op.guard_negated else value

    def together(self, group: Group) -> int:
        return group.lanes if self.in_step else 0

    def keep_in_step(self, lanes: int, side: int | None) -> None:
        """Lanes that part or meet again are in order up to here, if warps are assumed to run in step.

        `side` is the threads on one side of the divide, or None if any lane may be on either.
        """
        if self.in_step:
            self.clocks.meet(_divided_warps(lanes, side))

    def leaves_out(self, group: Group) -> bool:
        """Whether an instruction that only adds order is skipped, since these threads may not be here.

        A proof then still stands, but a race may not be real.
        """
        if group.doubt:
            self.clocks.settle()
            self.races.log.doubt |= group.doubt
        return bool(group.doubt)

    def known(self, op: Op, value: Value, lanes: int, what: str) -> list[tuple[int, int]]:
        """The numbers that an operand holds, with the threads that hold each."""
        value = self.pool.plain(value)
        if value.unknown & lanes:
            raise UnanalysableError(op.where, f"{what} depends on {explain(value.causes)}")
        return self.pool.partition(value, lanes)

    def met_unknown(self, op: Op, value: Value) -> None:
        if op.where not in self.notes.unknowns:
            self.notes.unknowns[op.where] = (
                f"both outcomes were followed, as this depends on {explain(value.causes)}"
            )
