"""Gives a form to each unknown value that threads share, so that all of them decide alike about it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from kctl_verifier.emulation.group import Group
from kctl_verifier.emulation.inputs import BLOCK_IDS, block_id
from kctl_verifier.emulation.shadows import Pair, Shadow
from kctl_verifier.emulation.speculation import check_for_spinning, loops_decided_by
from kctl_verifier.emulation.world import World
from kctl_verifier.exploration.algebra import Algebra, range_of, register_type
from kctl_verifier.exploration.symbols import LOAD, ROOT, Form, Question, number
from kctl_verifier.lanes import chunks, index, lowest, pack, whole_teams
from kctl_verifier.ordering.accesses import Access
from kctl_verifier.program.flow import postorder
from kctl_verifier.program.graph import BLOCK_SPAN, READS_DONE, Block, Op, Role
from kctl_verifier.program.loops import expects_change
from kctl_verifier.values.integer import Integer, integer_type
from kctl_verifier.values.pool import Pool
from kctl_verifier.values.value import ONES, Cause, Value

_LARGEST_TABLE = 1 << 16
_FEW_CLUSTERS = 16
_FORM_STEPS = 30
_COUNTER = frozenset({Cause("how many laps a loop has made")})
_WORD, _LONG = Integer(32, True), Integer(64, True)
Part = tuple[int, Form]
NO_OVERFLOW = "sums of the unknown values that decide branches do not overflow"


def _orders(op: Op) -> bool:
    if op.role is Role.MEETING:
        return op.name == "bar" or op.modifiers[0] == "wgmma"
    if op.role in (Role.COPY, Role.TENSOR):
        return not op.addresses
    return (
        op.role not in (Role.COMPUTE, Role.MEMORY, Role.TILE, Role.BRANCH, Role.TRAP)
        and op.name != READS_DONE
    )


@lru_cache(maxsize=1024)
def _is_worth_deciding(branch: Block) -> bool:
    """Whether following both sides at once would lose the order of a barrier, or a value that is shared."""
    blocks = postorder(
        branch.successors, lambda block: block.successors, {branch.join} if branch.join else set()
    )
    if any(_orders(op) for block in blocks for op in block.ops):
        return True
    live = set(branch.join.live if branch.join else ())
    written = any(live.intersection(op.outs) for block in blocks for op in block.ops)
    return written and all(block.loop is None for block in blocks)


class Symbolic(Shadow):
    """The shadow of a register holds, for each thread, the number of a form."""

    def __init__(self, world: World) -> None:
        super().__init__(world, 2)
        clusters = world.geometry.clusters
        tabled = world.setup.cluster is None and clusters <= _LARGEST_TABLE
        self._grid = Pool(clusters, world.pool.budget) if tabled else None
        self.algebra = Algebra(world.pool, self._grid)
        self._forms: list[Form] = []
        self._numbers: dict[Form, int] = {}
        self.cells: dict[int, tuple[int, Form]] = {}
        """Unknown values in shared memory, by their place."""
        self.unstarted = clusters - 1 if world.launch.grid and clusters <= _FEW_CLUSTERS else None
        """How many more clusters can be cancelled, if that is few enough to count."""
        self._presets = {
            register: self._block_id(name)
            for register, name in world.program.presets.items()
            if isinstance(name, str) and name.startswith(BLOCK_IDS) and world.setup.cluster is None
        }
        world.shared.watchers.append(self._overwrite)

    def _block_id(self, special: str) -> Value:
        geometry, shadow, algebra = self._world.geometry, self._none, self.algebra
        axis = "xyz".index(special[-1])
        place = algebra.symbols.atom(("cluster", axis), (), (0, geometry.cluster_grid[axis] - 1))
        for rank in range(geometry.ranks):
            if self._grid:
                ids = block_id(geometry, special, np.arange(geometry.clusters, dtype=np.uint64), rank)
                form = algebra.table(self._grid.make(ids), _WORD)
            else:
                step = geometry.cluster[axis] if special.startswith("%ctaid") else 1
                form = place.times(step).shifted(block_id(geometry, special, 0, rank))
            shadow = self._pool.blend(geometry.lanes_of(rank), self.name(form), shadow)
        return shadow

    def pair(self, register: int, group: Group) -> Pair:
        registers = group.registers
        return Pair(registers[register], self._presets.get(register) or registers[register + self.shift])

    def name(self, form: Form) -> Value:
        if form not in self._numbers:
            self._numbers[form] = len(self._forms)
            self._forms.append(form)
        return self._pool.number(self._numbers[form])

    def _root(self, kind: Integer) -> Form:
        return self.algebra.symbols.atom((ROOT,), (), range_of(kind))

    def fresh_name(self, value: Value, kind: Integer = _WORD) -> Value | None:
        """For a value of which nothing is known but that some threads agree on it."""
        return self.name(self._root(kind)) if value.unknown else None

    def _distinct(self, value: Value, lanes: int) -> list[tuple[int, int]] | None:
        """The numbers that threads hold, each with its threads, unless there are many to a warp."""
        if isinstance(value.bits, int):
            return [(value.bits, lanes)]
        key = "distinct", value, lanes
        if key not in self._world.memo:
            numbers = np.unique(value.bits[index(lanes)])
            few = len(numbers) <= whole_teams(lanes).bit_count() // 32 + 1
            self._pool.budget.steps += 10
            self._pool.budget.hold(0)
            self._world.memo[key] = (
                [(int(each), pack(value.bits == each) & lanes) for each in numbers] if few else None
            )
        found: list[tuple[int, int]] | None = self._world.memo[key]
        return found

    def known_parts(self, value: Value, lanes: int) -> list[Part] | None:
        numbers = self._distinct(value, lanes) if lanes else []
        return None if numbers is None else [(part, self._of_number(bits)) for bits, part in numbers]

    def _of_number(self, bits: int) -> Form:
        if base := self._pool.base_of(bits):
            return self.algebra.symbols.atom(("pointer", base[0]), (), range_of(_LONG)).shifted(base[1])
        return number(_LONG.reader()(bits))

    def named_parts(self, pair: Pair, lanes: int) -> list[Part]:
        lanes &= pair.value.unknown & ~pair.shadow.unknown
        return (
            [(part, self._forms[at]) for at, part in self._pool.partition(pair.shadow, lanes)]
            if lanes
            else []
        )

    def _parts(self, pairs: Sequence[Pair], lanes: int) -> list[tuple[int, list[Form]]]:
        """The sets of threads in which each of the values is one form."""
        for value, shadow in pairs:
            lanes &= ~(value.unknown & shadow.unknown)
        parts: list[tuple[int, list[Form]]] = [(lanes, [])] if lanes else []
        for pair in pairs if lanes else ():
            own = (self.known_parts(pair.value, lanes & ~pair.value.unknown) or []) + self.named_parts(
                pair, lanes
            )
            parts = [
                (one & other, [*forms, form]) for one, forms in parts for other, form in own if one & other
            ]
        return parts

    def put(self, old: Pair, parts: Sequence[Part], lanes: int) -> Pair:
        """A value, with the forms of some of its threads. Those that are constants become known."""
        pool, value, shadow = self._pool, old.value, old.shadow
        for part, form in parts:
            if form.terms:
                shadow = self.name(form) if part == lanes else pool.blend(part, self.name(form), shadow)
            else:
                known = pool.make(form.constant & ONES, value.regions)
                value = known if part == lanes else pool.blend(part, known, value)
        return Pair(value, shadow)

    def counting(self, old: Pair, lanes: int, group_lanes: int, form: Form | None) -> Pair:
        """A value that moves from lap to lap in some of a group's threads, as a form says if there is one."""
        pool, value = self._pool, old.value
        if lanes & ~value.unknown or value.options or value.span:
            alike = form is not None and not pool.splits_warps(lanes)
            unknown = pool.opaque(value.causes | _COUNTER, value.regions, alike or pool.is_uniform(value))
            value = unknown if lanes == group_lanes else pool.blend(lanes, unknown, value)
        return Pair(value, pool.blend(lanes, pool.undefined if form is None else self.name(form), old.shadow))

    def write(self, register: int, group: Group, pair: Pair) -> None:
        group.registers[register], group.registers[register + self.shift] = pair

    def _computed(self, op: Op, group: Group, inputs: tuple[Pair, ...]) -> None:
        for place, register in enumerate(op.outs):
            result = Pair(group.registers[register], self._none)
            lanes = 0 if group.doubt else result.value.unknown & group.lanes
            if op.name == "selp" and (decided := lanes & ~inputs[2].value.unknown):
                chosen = self._pool.blend(
                    self._pool.true_in(inputs[2].value), inputs[0].shadow, inputs[1].shadow
                )
                result, lanes = (
                    Pair(result.value, self._pool.blend(decided, chosen, self._none)),
                    lanes & ~decided,
                )
            parts = [
                (part, self.algebra.compute(op, forms, place, result.value))
                for part, forms in self._parts(inputs, lanes)
            ]
            self._pool.budget.steps += 2 + _FORM_STEPS * len(parts)
            self.write(register, group, self.put(result, parts, group.lanes))

    def _loaded(self, op: Op, group: Group, space: str, address: Pair, lanes: int) -> list[Value] | None:
        size, results = op.size // op.elements, []
        if group.doubt or (expects_change(op) and (space != "shared" or "volatile" not in op.modifiers)):
            return None
        kind = integer_type(op.types[0]) if size < 4 else None
        kind = kind or register_type(op.types[0])
        for place, register in enumerate(op.outs):
            offset, result = op.addresses[0][1] + place * size, Pair(group.registers[register], self._none)
            if space == "shared":
                places = self._places(op, address.value, offset, lanes & result.value.unknown)
                parts = [(part, self._in_shared(at, size, kind)) for at, part in places]
            else:
                addresses = self._parts([address], lanes & result.value.unknown)
                parts = [
                    (part, self._in_global(op, form.shifted(offset), kind)) for part, (form,) in addresses
                ]
            self._pool.budget.steps += _FORM_STEPS * len(parts)
            group.registers[register], shadow = self.put(result, parts, group.lanes)
            results.append(shadow)
        return results

    def _places(self, op: Op, address: Value, offset: int, lanes: int) -> Iterator[tuple[int, int]]:
        lanes &= ~address.unknown
        places = self._world.shared.places(
            address, offset, op.space == "generic" or "shared::cluster" in op.modifiers
        )
        for _, same in (self._distinct(address, lanes) if lanes else None) or ():
            yield from ((int(places[lowest(part)]), part) for _, part in self._world.geometry.split(same))

    def _in_global(self, op: Op, address: Form, kind: Integer) -> Form:
        subject = self._world.subject
        if not subject.buffers.is_read_only(op):
            return self._root(kind)
        in_loop = op.space != "param" and bool(subject.loops.around(op))
        return self.algebra.simplified(
            self.algebra.symbols.atom((LOAD, kind), (address,), range_of(kind), None, in_loop)
        )

    def _in_shared(self, place: int, size: int, kind: Integer) -> Form:
        for start, (length, form) in self.cells.items():
            if (start, length) == (place, size):
                return self.algebra.simplified(self.algebra.fit(form, kind))
            if start <= place and place + size <= start + length:
                if not form.terms:
                    return number(kind.reader()(form.constant >> 8 * (place - start)))
                return self.algebra.symbols.atom(("part", place - start, kind), (form,), range_of(kind))
        self.cells[place] = size, self._root(kind)
        return self.cells[place][1]

    def _stored(self, op: Op, address: Value, values: list[Pair], lanes: int) -> None:
        size = op.size // op.elements
        for place, pair in enumerate(values[: op.elements]):
            for part, form in self.named_parts(pair, lanes):
                for at, _ in self._places(op, address, op.addresses[0][1] + place * size, part):
                    self.cells[at] = size, form

    def _overwrite(self, access: Access) -> None:
        shape = access.shape
        for place, (size, _) in list(self.cells.items()) if "read" not in access.manner.mode else ():
            near = shape.footprint >> place % BLOCK_SPAN // 4 & 0xF
            if near and ((shape.starts < place + size) & (shape.starts + shape.size > place)).any():
                del self.cells[place]

    def respond(self, op: Op, group: Group, ranks: list[int]) -> None:
        """Every block that `clusterlaunchcontrol.try_cancel` answers gets the same answer."""
        register, offset = op.addresses[0]
        place = int(self._world.shared.places(group.registers[register], offset, False)[lowest(group.lanes)])
        response = self._root(Integer(128, True)) if self.unstarted != 0 else number(0)
        self.unstarted = self.unstarted and self.unstarted - 1
        self.cells.update({rank * BLOCK_SPAN + place % BLOCK_SPAN: (16, response) for rank in ranks})

    def lend(self, register: int, group: Group) -> Value:
        value, shadow = self.pair(register, group)
        return self._pool.blend(value.unknown, shadow, self._none)

    def exchanged(self, op: Op, group: Group, moved: Value | None, result: Value) -> None:
        super().exchanged(op, group, moved, result)
        if not group.doubt:
            self._name_warps(op.outs[0], group, result, Integer(1) if "pred" in op.modifiers else _WORD)

    def _name_warps(self, register: int, group: Group, value: Value, kind: Integer) -> None:
        """Where the lanes of a warp agree on a value with no form, or there is only one of them."""
        shadow = group.registers[register + self.shift]
        for warp in chunks(group.lanes & value.unknown & shadow.unknown):
            if warp.bit_count() == 1 or self._pool.is_uniform(value):
                shadow = self._pool.blend(warp, self.name(self._root(kind)), shadow)
        group.registers[register + self.shift] = shadow

    def question_at(self, group: Group) -> Question | None:
        """What has to be decided for a branch. Otherwise its predicate is now as known as it can be."""
        block, world, op = group.block, self._world, group.block.end
        assert op and op.guard is not None
        worthwhile = _is_worth_deciding(block)
        if worthwhile and self._orders_anything(block):
            self._name_warps(op.guard, group, group.registers[op.guard], Integer(1))
        pair = self.pair(op.guard, group)
        answers = [(part, self.algebra.holds(form)) for part, form in self.named_parts(pair, group.lanes)]
        self._pool.budget.steps += _FORM_STEPS * len(answers)
        question = next((each for _, each in answers if isinstance(each, Question)), None)
        if question and world.setup.pins:
            narrower = (self.algebra.narrowing(form) for _, form in self.named_parts(pair, group.lanes))
            if found := next(filter(None, narrower), None):
                return found
        if question and worthwhile and not group.lanes & pair.value.unknown & pair.shadow.unknown:
            check_for_spinning(world, op, block, pair.value)
            world.notes.assume(NO_OVERFLOW)
            if loops_decided_by(block) and not question.clusters:
                world.notes.assume("loops whose trip count is unknown end")
            return question
        decided = [(part, number(each)) for part, each in answers if isinstance(each, bool)]
        self.write(op.guard, group, self.put(pair, decided, group.lanes))
        if decided:
            self.settle(group)
        return None

    @staticmethod
    def _orders_anything(branch: Block) -> bool:
        blocks = postorder(
            branch.successors, lambda block: block.successors, {branch.join} if branch.join else set()
        )
        return any(_orders(op) for block in blocks for op in block.ops)

    def settle(self, group: Group) -> None:
        """Puts what has been decided into the registers that are still needed."""
        for register in {
            each for successor in group.block.successors for each in successor.live if each < self.shift // 2
        }:
            if group.registers[register].unknown & group.lanes:
                pair = self.pair(register, group)
                parts = [
                    (part, self.algebra.simplified(form))
                    for part, form in self.named_parts(pair, group.lanes)
                ]
                self._pool.budget.steps += 5 * len(parts)
                self.write(register, group, self.put(pair, parts, group.lanes))
