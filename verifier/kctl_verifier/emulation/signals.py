"""Runs the instructions that work on mbarriers, the asynchronous work that completes on them included."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from kctl_verifier.emulation.copies import Copies
from kctl_verifier.emulation.fences import Fences
from kctl_verifier.emulation.group import Group
from kctl_verifier.emulation.shared import Origin, split_address
from kctl_verifier.emulation.world import MapKey, World
from kctl_verifier.errors import UnanalysableError
from kctl_verifier.lanes import chunks, lowest, whole_teams
from kctl_verifier.ordering.accesses import Access, Manner, Mode
from kctl_verifier.ordering.clocks import MAX_MBARRIERS, Track
from kctl_verifier.ordering.mbarrier import MAX_COUNT, TOGETHER, Event, Mbarrier
from kctl_verifier.program.graph import BLOCK_SPAN, RANK_SHIFT, Op, Role
from kctl_verifier.program.opcodes import directions
from kctl_verifier.report import Waiter
from kctl_verifier.values.compute import in_block, windows
from kctl_verifier.values.value import Cause, Value

_BYTES = 8
_RESPONSE_BYTES = 16
_USE = Manner("atomic", "mbarrier operation", signals=True)
REMOTE_SCOPE = "an arrival on another block's mbarrier releases to the cluster, whatever scope it names"


class Scheduler(NamedTuple):
    """What is needed of whoever runs the groups."""

    resume: Callable[[Group], None]
    """Sends a group on to the next block."""
    enqueue: Callable[[Group], None]
    defer: Callable[[Callable[[], None]], None]
    """Calls back when nothing else can run."""
    after_waiting: Callable[[Op, Group], Group | None]


class _Sleeper(NamedTuple):
    op: Op
    group: Group
    parity: int
    after: Group


class _Target(NamedTuple):
    """An mbarrier that an instruction works on."""

    place: int
    rank: int | None = None
    """For a multicast, the block that gets the data."""


class Signals:
    def __init__(self, world: World, copies: Copies, fences: Fences, scheduler: Scheduler) -> None:
        self._world, self._copies, self._fences = world, copies, fences
        self._resume, self._enqueue, self._defer, self._after_waiting = scheduler
        self._barriers: dict[int, Mbarrier] = {}
        self._slots: dict[int, int] = {}
        self._footprint = 0
        self._together: Event | None = None
        self._sleepers: dict[int, list[_Sleeper]] = {}
        self._too_soon: dict[int, list[tuple[Op, Group, tuple[_Target, ...]]]] = {}
        """Threads that found no barrier. If one is made later, they race with that."""
        self._unsized: dict[int, list[tuple[MapKey, Op, int]]] = {}
        """The copies of unknown size that are under way, by their mbarrier."""
        if world.has_mbarriers:
            world.shared.watchers.append(self._overwrite)

    @property
    def parities(self) -> tuple[int, ...]:
        return tuple(barrier.parity for barrier in self._barriers.values())

    @property
    def sleeping(self) -> list[Group]:
        return [
            group for queue in self._sleepers.values() for each in queue for group in (each.group, each.after)
        ]

    def _overwrite(self, access: Access) -> None:
        shape = access.shape
        if access.manner.mode == "write" and not access.doubt and shape.footprint & self._footprint:
            for place in list(self._barriers):
                if ((shape.starts < place + _BYTES) & (shape.starts + shape.size > place)).any():
                    del self._barriers[place]

    def run(self, op: Op, group: Group) -> None:
        world, pointer = self._world, group.registers[op.addresses[-1][0]]
        mask = None
        if "multicast::cluster" in op.modifiers:
            mask = group.registers[op.ins[-1 - ("L2::cache_hint" in op.modifiers)]]
        key = op, pointer, mask, group.lanes
        parts = world.memo.get(key)
        if parts is None:
            parts = list(self._targets(op, pointer, mask, group.lanes))
            world.pool.budget.hold(0)
            world.memo[key] = parts
        if len(parts) == 1:
            self._run_at(op, group, parts[0][1])
        elif op.modifiers[0] == "arrive" and all(targets[0].place in self._barriers for _, targets in parts):
            self._arrive_together(op, group, parts)
        else:
            for lanes, targets in parts:
                self._run_at(op, group.part(lanes), targets)

    def _arrive_together(
        self, op: Op, group: Group, parts: list[tuple[int, tuple[_Target, ...]]], may_defer: bool = True
    ) -> None:
        """As when each of a few lanes tells one block of the cluster."""
        places = [targets[0].place for _, targets in parts]
        if may_defer and any(self._barriers[each].unobserved for each in places):
            self._defer(partial(self._arrive_together, op, group, parts, False))
            return
        world, warps = self._world, [whole_teams(lanes) for lanes, _ in parts]
        if sum(warps) != whole_teams(group.lanes):
            world.notes.assume(TOGETHER)
        world.clocks.settle()
        self._together = Event(op.where, group.lanes, world.clocks.tick())
        try:
            for lanes, targets in parts:
                self._run_at(op, group.part(lanes), targets, False)
        finally:
            self._together = None

    def _targets(
        self, op: Op, pointer: Value, mask: Value | None, lanes: int
    ) -> Iterator[tuple[int, tuple[_Target, ...]]]:
        world, geometry = self._world, self._world.geometry
        addresses = world.known(op, pointer, lanes, "the address of an mbarrier")
        # Triton gives tcgen05.commit a shared address where the manual asks for a generic one.
        is_generic = op.space == "generic" and not (op.name == "tcgen05" and pointer.regions)
        if is_generic and windows(world.pool, pointer, lanes) != [("shared", lanes)]:
            raise UnanalysableError(op.where, "this mbarrier is not in shared memory")
        for address, same in addresses:
            rank, offset = split_address(address + op.addresses[-1][1])
            for own, part in geometry.split(same):
                masks = world.known(op, mask, part, "the mask of a multicast") if mask else [(0, part)]
                if "multicast::cluster::all" in op.modifiers:
                    masks = [((1 << geometry.ranks) - 1, part)]
                for bits, some in masks:
                    ranks = [each for each in range(16) if bits >> each & 1]
                    if (mask and not ranks) or max([rank, *ranks]) >= geometry.ranks:
                        named = f"block {max([rank, *ranks])}" if ranks or not mask else "no block"
                        problem = f"this names {named} of a cluster of {geometry.ranks}"
                        world.notes.fault("out_of_bounds", problem, (op.where, some))
                        raise UnanalysableError(op.where, "nothing after this was followed")
                    if ranks:
                        paired = op.name == "cp" and "cta_group::2" in op.modifiers
                        homes = [each & ~1 | rank & 1 if paired else each for each in ranks]
                        yield (
                            some,
                            tuple(
                                _Target(home * BLOCK_SPAN + offset, each)
                                for home, each in zip(homes, ranks, strict=True)
                            ),
                        )
                    else:
                        yield (
                            some,
                            (_Target((rank if self._reaches_cluster(op) else own) * BLOCK_SPAN + offset),),
                        )

    @staticmethod
    def _reaches_cluster(op: Op) -> bool:
        local = op.role is Role.WAIT or op.modifiers[0] in ("init", "inval")
        return not local and (op.space == "generic" or "shared::cluster" in op.modifiers)

    def _run_at(self, op: Op, group: Group, targets: tuple[_Target, ...], may_defer: bool = True) -> None:
        missing = next((each for each in targets if each.place not in self._barriers), None)
        if op.modifiers[0] == "init":
            self._initialise(op, group, targets[0])
        elif missing:
            self._touch(op, group, missing, _USE)
            self._too_soon.setdefault(missing.place, []).append((op, group, targets))
        elif op.role is Role.WAIT:
            self._wait(op, group, targets[0].place)
        elif may_defer and any(self._barriers[each.place].unobserved for each in targets):
            # Letting the waiters see each phase shows the race behind a fault, and not only the lost phase.
            self._defer(partial(self._run_at, op, group, targets, False))
        else:
            for target in targets:
                self._signal(op, group, target, self._barriers[target.place])
            if op.name == "tcgen05":
                self._copies.committed |= group.lanes
            if op.name == "clusterlaunchcontrol" and self._world.symbolic:
                self._world.symbolic.respond(op, group, [each.place // BLOCK_SPAN for each in targets])
            self._resume(group)

    def _touch(
        self, op: Op, group: Group, target: _Target | None, manner: Manner, stored: Value | None = None
    ) -> None:
        register, offset = op.addresses[-1]
        pointer, reaches = group.registers[register], self._reaches_cluster(op)
        if target and target.rank is not None:
            rank, offset = divmod(target.place, BLOCK_SPAN)
            pointer, reaches = self._world.pool.make(rank << RANK_SHIFT, pointer.regions), True
        origin = Origin(op, manner, self._world.together(group), group.doubt, reaches)
        self._copies.touch(origin, pointer, offset, _BYTES, group.lanes, stored)

    def _set_up(self) -> Manner:
        return Manner("write", "mbarrier set-up", also=self._world.clocks.base(Track.SET_UP), signals=True)

    def _initialise(self, op: Op, group: Group, target: _Target) -> None:
        world, place = self._world, target.place
        count, _ = world.known(op, group.registers[op.ins[0]], group.lanes, "the count of an mbarrier")[0]
        name = world.shared.name(place)
        if not 0 < count <= MAX_COUNT:
            problem = f"mbarrier {name} is given a count of {count}; it must be from 1 to {MAX_COUNT}"
            world.notes.fault("barrier_mismatch", problem, (op.where, group.lanes))
        slot = self._slots.setdefault(place, len(self._slots))
        if slot >= MAX_MBARRIERS:
            raise UnanalysableError(op.where, f"the kernel has more than {MAX_MBARRIERS} mbarriers")
        stored = world.labels(op, group)
        self._touch(op, group, target, self._set_up(), stored)
        actor = world.clocks.first_mbarrier + 2 * slot
        self._barriers[place] = Mbarrier(name, count, actor, world.clocks, world.notes)
        self._footprint |= 3 << place % BLOCK_SPAN // 4
        self._resume(group)
        for early in self._too_soon.pop(place, ()):
            self._run_at(*early)

    def _signal(self, op: Op, group: Group, target: _Target, barrier: Mbarrier) -> None:
        world, place = self._world, target.place
        if "inval" in op.modifiers:
            self._touch(op, group, target, self._set_up()._replace(also=0))
        elif "mbarrier::complete_tx::bytes" in op.modifiers:
            self._transfer(op, group, target, barrier)
        elif op.name in ("cp", "tcgen05"):
            track = Track.COPY if op.name == "cp" else Track.MMA
            # With no work since the last commit, this one is taken to complete together with that.
            at_once = op.name == "tcgen05" and not group.lanes & ~self._copies.committed
            self._touch(op, group, target, _USE._replace(actor=0 if at_once else world.clocks.base(track)))
            if op.name == "cp" and "noinc" not in op.modifiers:
                barrier.extend(op.where, group.lanes)
            else:
                self._arrive(op, group, place, (1, 0, group.lanes), track)
        else:
            self._touch(op, group, target, _USE)
            remote = place // BLOCK_SPAN != lowest(group.lanes) // world.geometry.stride
            if remote and op.outs and "cluster" not in op.modifiers:
                world.notes.assume(REMOTE_SCOPE)
            operand = group.registers[op.ins[0]] if op.ins else world.pool.number(1)
            for amount, lanes in world.known(op, operand, group.lanes, "a count given to an mbarrier"):
                if op.outs:
                    counts = (1, amount) if "expect_tx" in op.modifiers else (amount, 0)
                    self._arrive(op, group, place, (*counts, lanes))
                    continue
                for lane in chunks(lanes, 1):
                    phase = barrier.phase
                    (barrier.expect if "expect_tx" in op.modifiers else barrier.complete)(
                        op.where, lane, amount
                    )
                    self._wake(place, barrier, phase)

    def _arrive(
        self, op: Op, group: Group, place: int, what: tuple[int, int, int], after: Track | None = None
    ) -> None:
        (count, size, lanes), pool, barrier = what, self._world.pool, self._barriers[place]
        for part in [lanes] if count * lanes.bit_count() <= barrier.pending else chunks(lanes, 1):
            phase, threads = barrier.phase, part.bit_count()
            if op.outs and op in self._world.program.carrying:
                # The state is opaque to the kernel, so it may as well be the parity of the phase.
                group.registers[op.outs[0]] = pool.blend(
                    part, pool.number(barrier.parity), group.registers[op.outs[0]]
                )
            if size:
                barrier.expect(op.where, part, size * threads, then_arrives=True)
            barrier.arrive(op.where, part, count * threads, op.modifiers, after, self._together)
            self._wake(place, barrier, phase)

    def _sizes(self, op: Op, group: Group, place: int) -> list[tuple[int, int]]:
        if op.name != "cp":
            return [(_RESPONSE_BYTES if op.name == "clusterlaunchcontrol" else op.size, group.lanes)]
        if directions(op) not in (["shared", "global"], ["shared", "shared"]):
            raise op.unmodelled()
        if "tensor" not in op.modifiers:
            return self._copies.sizes(op, group)
        if box := self._copies.box(op, group, 1):
            return [(box.size, group.lanes)]
        key = self._copies.map_key(op, group, 1)
        self._unsized.setdefault(place, []).extend((key, op, lane) for lane in chunks(group.lanes, 1))
        return []

    def _transfer(self, op: Op, group: Group, target: _Target, barrier: Mbarrier) -> None:
        """A write that counts its bytes on an mbarrier."""
        world, (register, offset) = self._world, op.addresses[0]
        mode: Mode = "atomic" if "reduce" in op.modifiers or op.name == "red" else "write"
        manner = Manner(mode, "asynchronous write", barrier.actor, op.name not in ("st", "red"))
        origin = Origin(op, manner, world.together(group), group.doubt, self._reaches_cluster(op))
        address = group.registers[register]
        if target.rank is not None:
            if (key := ("in block", address, target.rank)) not in world.memo:
                world.pool.budget.hold(0)
                world.memo[key] = in_block(world.pool, address, world.pool.number(target.rank))
            address = world.memo[key]
            origin = origin._replace(any_block=True)
        elif not address.unknown & group.lanes:
            home = (
                int(world.shared.places(address, offset, origin.any_block)[lowest(group.lanes)]) // BLOCK_SPAN
            )
            if home >= 0 and (home ^ target.place // BLOCK_SPAN) > ("cta_group::2" in op.modifiers):
                problem = "the mbarrier of this write is not in the block that it writes to"
                world.notes.fault("barrier_mismatch", problem, (op.where, group.lanes))
        for size, lanes in self._sizes(op, group, target.place):
            self._copies.touch(origin, address, offset, size, lanes)
            if directions(op) == ["shared", "shared"]:
                reader = Origin(op, Manner("read", "asynchronous read", barrier.actor, True))
                self._copies.touch(
                    reader, group.registers[op.addresses[1][0]], op.addresses[1][1], size, lanes
                )
            self._touch(op, group, target, _USE._replace(actor=barrier.actor))
            for lane in chunks(lanes, 1):
                phase = barrier.phase
                barrier.complete(op.where, lane, size)
                self._wake(target.place, barrier, phase)

    def complete_unsized(self) -> bool:
        """Lets the oldest copies of unknown size bring whatever their mbarrier still expects."""
        for place, copies in self._unsized.items():
            barrier = self._barriers.get(place)
            if barrier and not barrier.pending and barrier.bytes > 0:
                keys = tuple(key for key, _, _ in self._unsized.pop(place))
                self._world.sums.setdefault(keys, set()).add(barrier.bytes)
                phase = barrier.phase
                barrier.complete(copies[-1][1].where, copies[-1][2], barrier.bytes)
                self._wake(place, barrier, phase)
                return True
        return False

    def _wait(self, op: Op, group: Group, place: int) -> None:
        world, barrier = self._world, self._barriers[place]
        parts = world.known(op, group.registers[op.ins[0]], group.lanes, "the phase that is awaited")
        for parity, lanes in parts:
            part = group.part(lanes) if len(parts) > 1 else group
            if barrier.surely_passed(parity, lanes):
                part.registers[op.outs[0]] = world.pool.number(1)
                after: Group | None = part.sent(part.block.successors[0], lanes)
            else:
                after = self._after_waiting(op, part)
            if after is None:
                self._try(op, part, place, parity)
            elif barrier.has_passed(parity):
                self._pass(_Sleeper(op, part, parity, after), barrier)
            else:
                self._sleepers.setdefault(place, []).append(_Sleeper(op, part, parity, after))

    def _try(self, op: Op, group: Group, place: int, parity: int) -> None:
        """It may go either way, and acquires nothing. The branch on its result has to make up for that."""
        pool = self._world.pool
        self._touch(op, group, None, _USE)
        self._barriers[place].peek(op.where, group.lanes, parity)
        cause = Cause(f"whether the try at {op.where} succeeds", tried=(place, parity % 2))
        group.registers[op.outs[0]] = pool.either([pool.number(0), pool.number(1)], frozenset({cause}), False)
        self._resume(group)

    def _pass(self, sleeper: _Sleeper, barrier: Mbarrier) -> None:
        op, lanes = sleeper.op, sleeper.group.lanes
        self._touch(op, sleeper.group, None, _USE)
        released = barrier.observe(op.where, lanes, "relaxed" in op.modifiers)
        if "relaxed" in op.modifiers:
            self._fences.saw(lanes, released)
        self._enqueue(sleeper.after)

    def _wake(self, place: int, barrier: Mbarrier, phase_before: int) -> None:
        if barrier.phase != phase_before:
            self._world.counts["mbarrier_phases"] += 1
            for sleeper in self._sleepers.pop(place, ()):
                self._pass(sleeper, barrier)

    def wake_latecomers(self) -> None:
        """After a deadlock, follows the other outcome of a missed phase, to show any race behind it."""
        for place, sleepers in self._sleepers.items():
            barrier = self._barriers.get(place)
            for each in list(sleepers):
                if barrier and barrier.pass_early(each.op.where, each.group.lanes):
                    sleepers.remove(each)
                    self._enqueue(each.after)

    def waiters(self) -> Iterator[Waiter]:
        for place, sleepers in self._sleepers.items():
            barrier = self._barriers.get(place)
            for each in sleepers:
                yield Waiter(
                    each.op.where,
                    each.group.lanes,
                    barrier.state() if barrier else "an mbarrier that is gone",
                )

    def report_missing_barriers(self) -> bool:
        """Reports the uses of barriers that were never set up, and says whether there were any."""
        for place, uses in self._too_soon.items():
            name = self._world.shared.name(place)
            for op, group, _ in uses:
                problem = (
                    f"mbarrier {name} is used, but is not initialised, or was invalidated or overwritten"
                )
                self._world.notes.fault("barrier_mismatch", problem, (op.where, group.lanes))
        return bool(self._too_soon)
