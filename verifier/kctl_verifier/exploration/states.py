"""The state of a cluster at a branch that has to be decided, and how laps of a loop are made one state.

Two states have the same outline if they differ only in the constants of their forms. Counters make such
states. Once those have moved twice by the same amounts, they are written as moving by that for any number of
laps. The loop is then done with when it comes back to that state, one lap on.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from kctl_verifier.emulation.group import Group
from kctl_verifier.emulation.machine import Machine
from kctl_verifier.emulation.shadows import Pair
from kctl_verifier.emulation.world import World
from kctl_verifier.exploration import snapshots
from kctl_verifier.exploration.symbolic import Symbolic
from kctl_verifier.exploration.symbols import ENDLESS, LAPS, LOAD, ROOT, Atom, Facts, Form
from kctl_verifier.lanes import index
from kctl_verifier.program.graph import Program
from kctl_verifier.program.slicing import control_inputs

_RECENT_LOADS = 8


class _Slot(NamedTuple):
    """A register of some threads, or a cell of their local memory."""

    group: Group
    register: int | None
    offset: int = 0


def registers_in_use(program: Program, group: Group) -> list[int]:
    block = group.block
    live = {*block.live, *(each for successor in block.successors for each in successor.live)}
    live.update((*control_inputs(block.end), *block.end.ins) if block.end else ())
    own = (each for each in live if each < program.registers and each not in program.presets)
    return sorted(each for each in own if each in group.registers)


class State:
    def __init__(
        self, world: World, machine: Machine, symbolic: Symbolic, outlines: dict[Hashable, int]
    ) -> None:
        """`outlines` numbers those that have been met."""
        self._world, self._symbolic = world, symbolic
        world.races.forget()
        world.clocks.tidy()
        machinery, groups, work = snapshots.outline(machine.components)
        if world.fingerprints:
            world.fingerprints.forget_memory()
            for group in groups:
                world.fingerprints.forget_all(group)
        self._tokens: list[Hashable] = [machinery, world.shared.contents and world.shared.contents.save()]
        self._tokens.append(symbolic.unstarted)
        self.steps = world.pool.budget.steps
        self._slots: list[tuple[_Slot, int, Form]] = []
        self._wide: list[tuple[_Slot, int]] = []
        self.wide: list[int] = []
        """Hashes of the values that differ too much between threads to have forms."""
        self.forms: list[Form] = []
        """With those inside atoms."""
        self._numbers: dict[Atom, int] = {}
        for slot in (slot for group in groups for slot in self._slots_of(group)):
            self._describe(slot)
        self._cells = dict(sorted(symbolic.cells.items()))
        for place, (size, form) in self._cells.items():
            self._tokens.append((place, size))
            self._add(form)
        self._facts = self._prune(symbolic.algebra.facts, len({group.block for group in groups}) > 1)
        symbolic.algebra.facts = self._facts.copy()
        self._inequalities = set()
        for form in self._facts.forms():
            self._inequalities.add(len(self.forms))
            self._add(form)
        self._tokens.append((self._facts.clusters, len(self._facts.unequal)))
        for form in self._facts.unequal:
            self._add(form)
        world.pool.budget.steps += 200 + work + 4 * len(self._tokens)
        self.outline = outlines.setdefault(tuple(self._tokens), len(outlines))
        self.constants = tuple(form.constant for form in self.forms)
        self._tokens = []

    def _slots_of(self, group: Group) -> Iterator[_Slot]:
        yield from (_Slot(group, register) for register in registers_in_use(self._world.program, group))
        yield from (_Slot(group, None, offset) for offset in sorted(group.cells) if offset < 1 << 32)

    def _read(self, slot: _Slot) -> Pair:
        if slot.register is not None:
            return self._symbolic.pair(slot.register, slot.group)
        size, value = slot.group.cells[slot.offset]
        shadow = slot.group.cells.get(self._symbolic.cell(slot.offset, size)) if size >= 4 else None
        return Pair(value, shadow[1] if shadow else self._world.pool.undefined)

    def _write(self, slot: _Slot, pair: Pair) -> None:
        if slot.register is not None:
            self._symbolic.write(slot.register, slot.group, pair)
            return
        cells = slot.group.cells
        size = cells[slot.offset][0]
        cells[slot.offset] = size, pair.value
        if size >= 4:
            cells[self._symbolic.cell(slot.offset, size)] = 8, pair.shadow

    def _describe(self, slot: _Slot) -> None:
        symbolic, pool, lanes, pair = self._symbolic, self._world.pool, slot.group.lanes, self._read(slot)
        value, known = pair.value, lanes & ~pair.value.unknown
        self._tokens.append((slot.register, slot.offset, known, value.regions))
        if known != lanes:
            telling = frozenset(
                each for each in value.causes if each.tried or each.active or each.polled_in is not None
            )
            self._tokens.append((value.options, value.span, pool.is_uniform(value), telling))
        parts = symbolic.known_parts(value, known)
        if parts is None:
            self._tokens.append(None)
            self._wide.append((slot, known))
            self.wide.append(hash(pool.words(value)[index(known)].tobytes()))
        for part, form in sorted((parts or []) + symbolic.named_parts(pair, lanes), key=lambda each: each[0]):
            self._tokens.append(part)
            self._slots.append((slot, part, form))
            self._add(form)

    def _add(self, form: Form) -> None:
        self.forms.append(form)
        self._tokens.append(tuple(times for _, times in form.terms))
        for atom, _ in form.terms:
            if atom not in self._numbers:
                self._numbers[atom] = len(self._numbers)
                self._tokens.append((atom.kind, atom.low, atom.high))
                for each in atom.inputs:
                    self._add(each)
            self._tokens.append(self._numbers[atom])

    def _prune(self, facts: Facts, lagging: bool) -> Facts:
        """Drops what was decided about values that are gone. Threads that lag may yet load recent ones."""

        def is_pinned(atom: Atom) -> bool:
            return self._world.setup.pins and bool(atom.inputs) and atom.kind[0] != LOAD

        def lost(form: Form) -> list[Atom]:
            gone = (atom for atom in form.atoms() if atom not in self._numbers)
            return [atom for atom in gone if atom.kind[0] in (ROOT, LAPS) or atom.in_loop or is_pinned(atom)]

        loaded = [
            form
            for form in facts.forms()
            if (atoms := lost(form)) and all(each.kind[0] == LOAD for each in atoms)
        ]
        recent = loaded[-_RECENT_LOADS:] * lagging
        least = {form.terms: -form.constant for form in facts.forms() if form in recent or not lost(form)}
        unequal = [
            form for form in facts.unequal if all(lagging and each.kind[0] == LOAD for each in lost(form))
        ]
        return Facts(facts.clusters, least, unequal)

    def is_within(self, earlier: "State") -> bool:
        """Whether an earlier state of the same outline stands for this one too, as it is or one lap on."""
        counts = [None, *(atom for atom in self._numbers if atom.kind[0] == LAPS)]
        return any(self.is_one_on(earlier, laps) for laps in counts)

    def is_one_on(self, earlier: "State", count: Atom | None) -> bool:
        """Whether an earlier state stands for this one, once an atom of both is raised by one."""
        if (self.outline, self.wide) != (earlier.outline, earlier.wide):
            return False
        excess = (
            form.constant - before - next((times for atom, times in form.terms if atom is count), 0)
            for form, before in zip(self.forms, earlier.constants, strict=True)
        )
        return all(each <= 0 if at in self._inequalities else not each for at, each in enumerate(excess))

    def widen(self, earlier: "State") -> None:
        """Changes the machine to stand for any number of further moves like that from the earlier state."""
        symbolic, symbols = self._symbolic, self._symbolic.algebra.symbols
        laps, made = symbols.atom((LAPS,), (), (0, ENDLESS)), dict[Atom, Form]()

        def moving(form: Form, before: Form) -> Form:
            total = Form((), form.constant).plus(laps, form.constant - before.constant)
            for (atom, times), (old, _) in zip(form.terms, before.terms, strict=True):
                if atom not in made:
                    inputs = tuple(map(moving, atom.inputs, old.inputs))
                    made[atom] = Form(((atom, 1),))
                    if inputs != atom.inputs:
                        made[atom] = symbols.atom(
                            atom.kind, inputs, (atom.low, atom.high), atom.evaluate, atom.in_loop
                        )
                total = total.plus(made[atom], times)
            return total

        def blur(slot: _Slot, lanes: int, form: Form | None) -> None:
            self._write(slot, symbolic.counting(self._read(slot), lanes, slot.group.lanes, form))

        for (slot, part, form), (_, _, before) in zip(self._slots, earlier._slots, strict=True):
            if (general := moving(form, before)) != form:
                blur(slot, part, general)
        for (slot, lanes), now, then in zip(self._wide, self.wide, earlier.wide, strict=True):
            if now != then:
                blur(slot, lanes, None)
        symbolic.cells = {
            place: (size, moving(form, earlier._cells[place][1]))
            for place, (size, form) in self._cells.items()
        }
        facts = Facts(
            self._facts.clusters, {}, list(map(moving, self._facts.unequal, earlier._facts.unequal))
        )
        for form in map(moving, self._facts.forms(), earlier._facts.forms()):
            facts.add(form)
        symbolic.algebra.facts = facts
