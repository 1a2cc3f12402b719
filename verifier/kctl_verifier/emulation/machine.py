"""Runs a cluster, always advancing the threads that are furthest back, so that they meet again."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from kctl_verifier.emulation.group import Group, Registers
from kctl_verifier.emulation.interpreter import Interpreter, SpinningError, loop_location
from kctl_verifier.emulation.meetings import Meetings
from kctl_verifier.emulation.register_pool import RegisterPool
from kctl_verifier.emulation.retries import after_waiting, spares_a_wait
from kctl_verifier.emulation.signals import Scheduler, Signals
from kctl_verifier.emulation.speculation import Speculation
from kctl_verifier.emulation.world import World
from kctl_verifier.errors import StepLimitError, UnanalysableError
from kctl_verifier.lanes import members, whole_teams
from kctl_verifier.ordering.cluster import ClusterBarrier
from kctl_verifier.ordering.named import Arrival, NamedBarriers
from kctl_verifier.program.graph import Block, Op, Role
from kctl_verifier.report import Finding, Location, Waiter
from kctl_verifier.values.value import Value, combine, explain

_SYNC_STEPS = 20
_MAX_FAILED_TRIES = 64


class Machine:
    def __init__(self, world: World) -> None:
        self._world, self._pool, geometry = world, world.pool, world.geometry
        self._ready: dict[int, Group] = {}
        self._deferred: deque[Callable[[], None]] = deque()
        self.undecided: list[Group] = []
        """At branches on an unknown value that they share."""
        self.pauses: frozenset[Block] = frozenset()
        self.paused: list[Group] = []
        """At those latches, until the next `advance`."""
        self._spinning: list[tuple[Group, int]] = []
        """With the version of shared memory that keeps them so."""
        self._interpreter = interpreter = Interpreter(world, self._resume)
        self._meetings = Meetings(world, self._resume)
        self._parts = world, interpreter, self._meetings
        self._named: list[NamedBarriers[Group]] = [
            NamedBarriers(rank, geometry.lanes_of(rank), world.clocks, world.notes, self._release)
            for rank in range(geometry.ranks)
        ]
        self._cluster = ClusterBarrier(geometry.launched, world.clocks, world.notes, self._resume)
        scheduler = Scheduler(self._resume, self._enqueue, self._defer, partial(after_waiting, self._parts))
        self.copies = interpreter.copies
        self.signals = Signals(world, interpreter.copies, interpreter.fences, scheduler)
        self._registers = RegisterPool(world, self._resume)
        self.obstacles: list[UnanalysableError] = []
        """Why some threads were followed no further."""
        self.has_moved = True
        """Whether any thread has run since this was last cleared."""
        self.trace: Callable[[Op, int], None] | None = None
        registers = Registers()
        registers.preset = world.inputs.preset
        self._enqueue(Group(world.program.blocks[0], geometry.launched, registers, {}))

    @property
    def components(self) -> list[object]:
        """The objects that hold, between them, all that decides what happens next."""
        world, interpreter = self._world, self._interpreter
        shared = world.clocks, world.races, world.lifetimes, self._meetings, self._cluster, *self._named
        own = self.signals, self._registers, interpreter.copies, interpreter.fences, interpreter.tensor_memory
        return [self, *shared, *own]

    @property
    def waiting(self) -> list[Group]:
        """The groups that have paused, or wait for an mbarrier."""
        return [*self.paused, *self.signals.sleeping]

    def run(self) -> None:
        self.advance()
        self.conclude()

    def advance(self) -> None:
        """Until every thread has exited, is stuck, is undecided, or has paused."""
        paused, self.paused = self.paused, []
        for group in paused:
            self._resume(group)
        undecided, self.undecided = self.undecided, []
        for group in undecided:
            self._defer(partial(self._branch, group))
        self._drain()
        world = self._world
        if self.undecided or self.paused or self.obstacles or self.signals.report_missing_barriers():
            return
        if world.races.running:
            world.notes.add(self._deadlock())
            self.signals.wake_latecomers()
            self._drain()
            self.undecided, self.paused = [], []

    def _defer(self, action: Callable[[], None]) -> None:
        self._deferred.append(action)

    def _drain(self) -> None:
        while self._ready or self._deferred or self._nudge():
            try:
                if self._ready:
                    self._advance(self._next())
                elif self._deferred:
                    self._deferred.popleft()()
            except UnanalysableError as error:
                self.give_up(error)
                if isinstance(error, StepLimitError):
                    self.undecided, self.paused = [], []
                    return

    def give_up(self, error: UnanalysableError) -> None:
        self._world.notes.not_analysed(error.where, error.problem)
        self.obstacles.append(error)

    def _nudge(self) -> bool:
        """When nothing can run, whether something can be made to."""
        version = self._world.shared.version
        if woken := [group for group, seen in self._spinning if seen != version]:
            self._spinning = [each for each in self._spinning if each[1] == version]
            for group in woken:
                self._resume(group)
        if woken or self.undecided or self.paused:
            return bool(woken)
        return self.signals.complete_unsized() or self._registers.overdraw()

    def _next(self) -> Group:
        ready = self._ready
        if self._world.launch.warp_synchronous:
            # Lanes do not run ahead of the rest of their warp while anything else can run.
            blocked = self._world.races.running & ~sum(group.lanes for group in ready.values())
            if blocked and (free := [i for i, g in ready.items() if not g.lanes & whole_teams(blocked)]):
                return ready.pop(min(free))
        return ready.pop(min(ready))

    def _enqueue(self, group: Group) -> None:
        there = self._ready.setdefault(group.block.index, group)
        if there is not group:
            self._pool.budget.steps += 2 + len(group.block.live) // 8
            self._world.keep_in_step(there.lanes | group.lanes, group.lanes)
            there.absorb(group, self._pool, partial(self._pool.blend, there.lanes))

    def _resume(self, group: Group) -> None:
        group.block = group.block.successors[0]
        self._enqueue(group)

    def _advance(self, group: Group) -> None:
        self.has_moved = True
        try:
            self._interpreter.run(group)
        except SpinningError:
            if not self._world.setup.exact_atomics:
                raise
            self._spinning.append((group, self._world.shared.version))
            return
        op = group.block.end
        if group.block in self.pauses:
            self.paused.append(group)
        elif op is None:
            self._resume(group)
        elif op.role is Role.BRANCH:
            self._branch(group)
        else:
            self._synchronise(op, group)

    def _synchronise(self, op: Op, group: Group) -> None:
        world, role = self._world, op.role
        if self.trace:
            self.trace(op, group.lanes)
        if role is Role.MEETING:
            self._meetings.arrive(op, group)
            return
        self._pool.budget.steps += _SYNC_STEPS
        for shadow in world.shadows if op.outs else ():
            shadow.clear(op, group)
        if role is Role.BARRIER:
            self._barrier(op, group)
        elif role in (Role.SIGNAL, Role.WAIT):
            self.signals.run(op, group)
        elif role is Role.ALLOCATION:
            (self._registers.run if op.name == "setmaxnreg" else self._interpreter.tensor_memory.manage)(
                op, group
            )
        elif role is Role.EXIT:
            self._exit(group.lanes)
        elif role is Role.TRAP:
            problem = f"a trap or a failed assertion ends the kernel here, in {world.notes.name(group.lanes)}"
            raise UnanalysableError(op.where, problem)
        else:
            raise op.unmodelled()

    def _exit(self, lanes: int) -> None:
        world = self._world
        world.races.settle()
        world.lifetimes.exit(lanes)
        world.races.running &= ~lanes
        for rank, part in world.geometry.split(lanes):
            self._named[rank].exit(part)
        self._cluster.exit(lanes)
        self._meetings.after_exit()

    def _branch(self, group: Group) -> None:
        world, block, lanes = self._world, group.block, group.lanes
        op = block.end
        assert op is not None
        guard = world.guard(op, group.registers)
        if lanes & guard.unknown and guard.options and all(each.tried for each in guard.causes):
            guard = self._as_if_failed(op, group, guard)
        elif lanes & guard.unknown and world.symbolic:
            if world.symbolic.question_at(group):
                self.undecided.append(group)
                return
            guard = world.guard(op, group.registers)
        unsure, taken = lanes & guard.unknown, lanes & self._pool.true_in(guard)
        if not unsure and taken in (0, lanes):
            group.block = block.successors[not taken]
            self._enqueue(group)
            return
        world.keep_in_step(lanes, None if unsure else taken)
        for successor, side in zip(block.successors, (taken, lanes & ~taken & ~unsure), strict=True):
            if side:
                self._enqueue(group.sent(successor, side))
        if unsure:
            group.lanes = unsure
            self._speculate(op, group, block.join)

    def _as_if_failed(self, op: Op, group: Group, guard: Value) -> Value:
        world = self._world
        if not spares_a_wait(self._parts, op, group.part(group.lanes & guard.unknown), guard):
            problem = "a try may fail, and this does more about it than try again; only failure was followed"
            world.counts["failed_tries"] += 1
            if world.counts["failed_tries"] > _MAX_FAILED_TRIES:
                raise UnanalysableError(op.where, problem)
            world.notes.not_analysed(op.where, problem)
        return guard.options[0]

    def _speculate(self, op: Op, group: Group, join: Block | None) -> None:
        world, lanes = self._world, group.lanes
        speculation = Speculation(*self._parts, join)
        speculation.branch(op, group)
        speculation.run()
        world.keep_in_step(lanes, None)
        joined = speculation.joined
        if joined:
            joined.doubt = frozenset()
            self._enqueue(joined)
        if lost := lanes & ~(joined.lanes if joined else 0):
            raise UnanalysableError(
                op.where, f"after this branch, {world.notes.name(lost)} trap or loop for ever"
            )

    def _barrier(self, op: Op, group: Group) -> None:
        world, registers = self._world, group.registers
        if "cluster" in op.modifiers:
            if "wait" in op.modifiers:
                self._cluster.wait(op, group.lanes, group)
            else:
                self._cluster.arrive(op, group.lanes)
                self._resume(group)
            return
        counted = len(op.ins) > 1 + ("red" in op.modifiers)
        arrivals = []
        for rank, own in world.geometry.split(group.lanes):
            for number, lanes in world.known(op, registers[op.ins[0]], own, "the number of a barrier"):
                counts = (
                    world.known(op, registers[op.ins[1]], lanes, "the count of a barrier")
                    if counted
                    else [(None, lanes)]
                )
                arrivals += [(rank, number, Arrival(part, op, count, group)) for count, part in counts]
        for rank, number, arrival in arrivals:
            self._named[rank].arrive(number, arrival)

    def _release(self, arrivals: list[Arrival[Group]]) -> None:
        world = self._world
        reduced = self._reduce(arrivals) if arrivals[0].op.outs else None
        name = world.symbolic.fresh_name(reduced) if reduced and world.symbolic else None
        lanes_of: dict[Group, int] = {}
        for arrival in arrivals:
            lanes_of[arrival.token] = lanes_of.get(arrival.token, 0) | arrival.lanes
        for whole, lanes in lanes_of.items():
            group = whole if lanes == whole.lanes else whole.part(lanes)
            if reduced and group.block.end:
                group.registers.update(dict.fromkeys(group.block.end.outs, reduced))
                if name and world.symbolic:
                    group.registers[group.block.end.outs[0] + world.symbolic.shift] = name
            self._resume(group)
        world.counts["barrier_generations"] += "arrive" not in arrivals[0].op.modifiers
        if sum(lanes_of.values()) == world.races.running:
            world.races.forget()

    def _reduce(self, arrivals: list[Arrival[Group]]) -> Value:
        pool, modifiers = self._pool, arrivals[0].op.modifiers
        votes = [(each.token.registers[each.op.ins[-1]], each.lanes) for each in arrivals]
        true = sum((pool.true_in(vote) & lanes).bit_count() for vote, lanes in votes)
        unsure = sum((vote.unknown & lanes).bit_count() for vote, lanes in votes)
        total = sum(lanes.bit_count() for _, lanes in votes)
        least, most = (
            count if "popc" in modifiers else int(count == total if "and" in modifiers else count > 0)
            for count in (true, true + unsure)
        )
        if least == most:
            return pool.number(least)
        return pool.opaque(combine(vote.causes for vote, _ in votes), uniform=True)

    def conclude(self) -> None:
        world, notes = self._world, self._world.notes
        world.races.settle()
        for finding in world.races.log.findings():
            notes.add(finding, finding.message)
        for where, causes in world.shared.loaded_pointers.items() if world.shared.escaped else ():
            notes.not_analysed(
                where, f"this may touch shared memory, through a pointer that depends on {explain(causes)}"
            )
        if not world.races.running:
            for named in self._named:
                named.warn_of_unfinished()
            world.lifetimes.conclude(world.races.log.doubt)
            self._interpreter.tensor_memory.conclude()
            self._registers.conclude()

    def _waiters(self) -> Iterator[Waiter]:
        for named in self._named:
            yield from named.waiters()
        for part in (
            self._cluster,
            self.signals,
            self._meetings,
            self._registers,
            self._interpreter.tensor_memory,
        ):
            yield from part.waiters()
        for group, _ in self._spinning:
            yield Waiter(loop_location(group.block), group.lanes, "another thread to change shared memory")

    def _deadlock(self) -> Finding:
        waiting: dict[tuple[Location, str], int] = {}
        notes = self._world.notes
        for where, lanes, awaited in self._waiters():
            waiting[where, awaited] = waiting.get((where, awaited), 0) | lanes
        lines = [
            f"at {where}, {notes.name(lanes)} wait{'s' * (lanes.bit_count() == 1)} for {awaited}"
            for (where, awaited), lanes in waiting.items()
        ]
        gone = self._world.geometry.launched & ~self._world.races.running
        details = [
            f"{notes.name(1 << int(thread))} is blocked at {where}"
            for (where, _), lanes in waiting.items()
            for thread in members(lanes)
        ]
        more = [f"{len(lines) - 8} more groups wait too"] * (len(lines) > 8)
        message = "; ".join(lines[:8] + more + [f"{notes.name(gone)} exited"] * bool(gone))
        places, threads = tuple(where for where, _ in waiting), tuple(map(notes.ranges, waiting.values()))
        return Finding("deadlock", message, places, threads=threads, details=details)
