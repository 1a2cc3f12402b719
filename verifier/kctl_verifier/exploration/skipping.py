"""Skips the laps of a long pipeline that only repeat earlier ones.

Threads pause at the end of each lap. When a round of laps is like an earlier one, the registers that moved
between the two are written as moving that much for any number of periods, and one more period is run.
Each comparison in it comes out as in the first period, and lowers the horizon up to which it is sure to.
If the state is then the same but one period on, all periods up to the horizon are proved, and are skipped.
Otherwise the period that ran was simply the first. So a wrong guess costs time, and nothing else.
"""

from collections.abc import Hashable
from typing import NamedTuple

from kctl_verifier.emulation.machine import Machine
from kctl_verifier.emulation.shadows import Pair
from kctl_verifier.emulation.world import World
from kctl_verifier.exploration.states import State, registers_in_use
from kctl_verifier.exploration.symbolic import Part, Symbolic
from kctl_verifier.exploration.symbols import Atom, Form
from kctl_verifier.ordering.accesses import Access, Shape
from kctl_verifier.program.loops import pipelines

_LEAST_STEPS = 20_000
"""A period that is cheaper than comparing two states is taken several times over."""
_MOST_ROUNDS = 256


class _Round(NamedTuple):
    number: int
    steps: int
    registers: dict[tuple[int, int], Pair]
    """By the place of the group among those that wait, and the register."""


class _Trial(NamedTuple):
    periods: Atom
    start: _Round
    state: State
    last_round: int


class Skipper:
    def __init__(
        self, world: World, machine: Machine, symbolic: Symbolic, outlines: dict[Hashable, int]
    ) -> None:
        self._world, self._machine, self._symbolic, self._outlines = world, machine, symbolic, outlines
        machine.pauses = latches = pipelines(world.program)
        self._outer = {latch for latch in latches if latches.intersection(latch.loop or ())}
        self._round = 0
        self._touched: set[Shape] = set()
        self._seen: dict[Hashable, _Round] = {}
        self._trial: _Trial | None = None
        world.shared.watchers.append(self._note)

    def _note(self, access: Access) -> None:
        self._touched.add(access.shape)

    def end_round(self) -> None:
        """When no thread can run, and some have paused."""
        machine, touched, self._touched = self._machine, frozenset(self._touched), set()
        self._round += 1
        if len(self._seen) > _MOST_ROUNDS or any(group.block in self._outer for group in machine.paused):
            self.stop()
        elif not self._trial:
            places, now = tuple((group.block, group.lanes) for group in machine.waiting), self._now()
            before = self._seen.setdefault((places, machine.signals.parities, touched), now)
            if now.steps - before.steps >= _LEAST_STEPS:
                self._try(before, now)
        elif not self._trial.periods.horizon:
            self.stop()
        elif self._round == self._trial.last_round:
            self._conclude(self._trial)

    def _conclude(self, trial: _Trial) -> None:
        if self._state().is_one_on(trial.state, trial.periods):
            self.stop(trial.periods.horizon or 0)
        else:  # barriers remember for a while what came before the loop
            self.stop()
            self._try(trial.start, self._now())

    def stop(self, skipped: int = 0) -> None:
        """Ends any trial. The registers then have the values that they have on a device."""
        if self._trial:
            self._trial.periods.pin(skipped)
            self._world.counts["skipped_periods"] += skipped
        self._trial, self._seen = None, {}

    def _state(self) -> State:
        return State(self._world, self._machine, self._symbolic, self._outlines)

    def _now(self) -> _Round:
        registers = {
            (place, register): self._symbolic.pair(register, group)
            for place, group in enumerate(self._machine.waiting)
            for register in registers_in_use(self._world.program, group)
        }
        return _Round(self._round, self._world.pool.budget.steps, registers)

    def _parts(self, pair: Pair, lanes: int) -> list[Part]:
        """Without the threads whose values have no form."""
        symbolic = self._symbolic
        known = symbolic.known_parts(pair.value, lanes & ~pair.value.unknown) or []
        named = [
            (part, symbolic.algebra.simplified(form)) for part, form in symbolic.named_parts(pair, lanes)
        ]
        return known + named

    def _try(self, before: _Round, now: _Round) -> None:
        symbolic, groups = self._symbolic, self._machine.waiting
        periods = symbolic.algebra.symbols.periods()
        for (place, register), pair in now.registers.items():
            group, old = groups[place], before.registers.get((place, register), pair)
            for part, form in self._parts(pair, group.lanes) if old != pair else ():
                for lanes, earlier in self._parts(old, part):
                    if form.terms == earlier.terms and (move := form.constant - earlier.constant):
                        moving = form.plus(Form(((periods, 1),)), move)
                        counter = symbolic.counting(
                            symbolic.pair(register, group), lanes, group.lanes, moving
                        )
                        symbolic.write(register, group, counter)
        self._trial = _Trial(periods, now, self._state(), 2 * now.number - before.number)
