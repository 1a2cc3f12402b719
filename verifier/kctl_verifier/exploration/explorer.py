"""Runs a cluster down both answers to each question that its threads must agree on."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from kctl_verifier.emulation.group import Group
from kctl_verifier.emulation.machine import Machine
from kctl_verifier.emulation.world import World
from kctl_verifier.errors import StepLimitError, UnanalysableError
from kctl_verifier.exploration import snapshots
from kctl_verifier.exploration.skipping import Skipper
from kctl_verifier.exploration.states import State
from kctl_verifier.exploration.symbolic import Symbolic
from kctl_verifier.exploration.symbols import Facts, Form, Question
from kctl_verifier.lanes import lowest
from kctl_verifier.program.graph import Op

_PATHS_AFTER_A_FINDING = 12
"""There is no proof by then, but a path that plain inputs can take may be among the next few."""
_COSTLY_LAP = 100_000
"""After a lap of this many steps, one move is taken as the pattern."""
_MAX_VISITS = 300
_MAX_WIDENINGS = 8
History = dict[int, tuple[State, ...]]
"""The states on the way here, by their outline."""


class _Fork(NamedTuple):
    machine: list[dict[str, Any]]
    contents: tuple[bytes, bytes] | None
    cells: dict[int, tuple[int, Form]]
    facts: Facts
    history: History
    widenings: int
    unstarted: int | None


class Explorer:
    def __init__(self, world: World, machine: Machine, symbolic: Symbolic) -> None:
        self._world, self._machine, self._symbolic = world, machine, symbolic
        self._forks: list[_Fork] = []
        self._history: History = {}
        self._widenings = 0
        self._outlines: dict[Hashable, int] = {}
        self._visited: set[object] = set()
        self._skipper = Skipper(world, machine, symbolic, self._outlines) if world.setup.skips else None
        self.has_widened = False
        self.suspect: int | None = None
        """A cluster that the first path with a finding stands for."""

    def run(self) -> None:
        world, machine, patience = self._world, self._machine, _PATHS_AFTER_A_FINDING
        while True:
            machine.advance()
            if self._skipper and machine.paused and not machine.obstacles:
                self._skipper.end_round()
                continue
            if self._skipper:
                self._skipper.stop()
            try:
                if machine.undecided and not machine.obstacles and self._decide(machine.undecided[0]):
                    continue
            except UnanalysableError as error:
                machine.give_up(error)
            machine.conclude()
            world.counts["paths"] += 1
            if world.notes.findings:
                patience -= 1
                self.suspect = (
                    lowest(self._symbolic.algebra.facts.clusters) if self.suspect is None else self.suspect
                )
            if machine.obstacles or not self._forks or not patience:
                return
            self._go_back(self._forks.pop())

    def _decide(self, group: Group) -> bool:
        """Takes one answer, and keeps the other for later. False if all from here on is covered already."""
        symbolic, budget = self._symbolic, self._world.pool.budget
        assert group.block.end
        if budget.steps > budget.max_steps:
            raise StepLimitError(
                group.block.end.where,
                "the outcomes of this branch were still being followed; raise --max-steps",
            )
        # Until a thread has run, this is one case of the last state, and nothing else covers it.
        if self._machine.has_moved and self._is_covered(group.block.end):
            return False
        self._machine.has_moved = False
        if question := symbolic.question_at(group):
            self._fork(question, self._leaves_first(group, question))
        return True

    def _is_covered(self, branch: Op) -> bool:
        """If it is not, the state is remembered, and widened if it has come round."""
        world, symbolic = self._world, self._symbolic
        state = State(world, self._machine, symbolic, self._outlines)
        earlier = self._history.get(state.outline, ())
        if (key := (state.outline, state.constants, tuple(state.wide))) in self._visited:
            return True
        if any(map(state.is_within, reversed(earlier))):
            return True
        self._visited.add(key)
        if len(earlier) > _MAX_VISITS or self._widenings > _MAX_WIDENINGS:
            raise UnanalysableError(branch.where, "the laps of this loop never come to repeat")
        if before := self._period(state, earlier):
            state.widen(before)
            self._widenings, self.has_widened = self._widenings + 1, True
            state = State(world, self._machine, symbolic, self._outlines)
            earlier = self._history.get(state.outline, ())
        self._history = self._history | {state.outline: (*earlier, state)}
        return False

    def _period(self, state: State, earlier: tuple[State, ...]) -> State | None:
        """An earlier state from which this one has moved just as that one had from a third."""
        step = self._world.setup.period or 1
        if step == 1 and earlier and state.steps - earlier[-1].steps > _COSTLY_LAP:
            return earlier[-1]
        for lag in range(step, len(earlier) // 2 + 1, step):
            first, second = earlier[-2 * lag].constants, earlier[-lag].constants
            if all(c - b == b - a for a, b, c in zip(first, second, state.constants, strict=True)):
                return earlier[-lag]
        return None

    def _leaves_first(self, group: Group, question: Question) -> bool:
        """The answer to take first. Leaving a loop before going round it keeps few forks waiting."""
        algebra, op = self._symbolic.algebra, group.block.end
        assert op and op.guard is not None
        facts, algebra.facts = algebra.facts, algebra.facts.copy()
        algebra.facts.assume(question, True)
        parts = self._symbolic.named_parts(self._symbolic.pair(op.guard, group), group.lanes)
        taken = algebra.holds(parts[0][1]) is not op.guard_negated
        algebra.facts = facts
        return group.block.successors[not taken].index > group.block.successors[taken].index

    def _fork(self, question: Question, answer: bool) -> None:
        symbolic, contents = self._symbolic, self._world.shared.contents
        other = symbolic.algebra.facts.copy()
        other.assume(question, not answer)
        saved = snapshots.save(self._machine.components), contents.save() if contents else None
        self._forks.append(
            _Fork(*saved, dict(symbolic.cells), other, self._history, self._widenings, symbolic.unstarted)
        )
        symbolic.algebra.facts.assume(question, answer)

    def _go_back(self, fork: _Fork) -> None:
        world, symbolic = self._world, self._symbolic
        snapshots.restore(self._machine.components, fork.machine)
        if world.shared.contents and fork.contents:
            world.shared.contents.restore(fork.contents)
        if world.fingerprints:
            world.fingerprints.forget_memory()
        symbolic.cells, symbolic.algebra.facts = fork.cells, fork.facts
        symbolic.unstarted = fork.unstarted
        self._history, self._widenings = fork.history, fork.widenings
