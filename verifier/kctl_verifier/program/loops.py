"""Tells the loops that work towards an end from those that wait for another thread to change memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kctl_verifier.program.graph import Block, Constant, Op, Program, Role
from kctl_verifier.program.opcodes import is_atomic, loads
from kctl_verifier.program.slicing import SHARED, Slicer

_IDLE = ("mov", "selp", "and", "or", "not", "cvt", "cvta", "setp", "vote", "shfl")
"""Feeding these their own results brings a loop no nearer to its end."""


class _Loop(NamedTuple):
    advances: bool
    reads: frozenset[Op]
    """The loads and atomics that decide whether it ends."""


def expects_change(op: Op) -> bool:
    """Whether a load is of a kind that is meant to see what other threads are writing."""
    return is_atomic(op) or not {"volatile", "cv", "mmio"}.isdisjoint(op.modifiers)


class Loops:
    def __init__(self, slicer: Slicer) -> None:
        self._slicer, self._presets = slicer, slicer.program.presets
        self._latches = [block for block in slicer.program.blocks if block.loop is not None]
        self._loops: dict[int, _Loop] = {}

    def around(self, op: Op) -> list[Block]:
        """The latches of the loops that hold an instruction, the innermost first."""
        return [latch for latch in self._latches if self._inside(op, latch)]

    def _inside(self, op: Op, latch: Block) -> bool:
        return latch.successors[0].index <= self._slicer.home[op].index <= latch.index

    def polls(self, op: Op) -> bool:
        """Whether a loop that tests what this reads may be waiting for another thread."""
        latches = self.around(op)
        if not latches or self._makes_progress(op, latches[0]):
            return False
        if expects_change(op):
            return True
        loops = (self._loop(latch) for latch in latches if op.space != "shared")
        return any(op in loop.reads and not loop.advances for loop in loops)

    def has_barrier(self, op: Op) -> bool:
        """Whether the innermost loop around an instruction has."""
        blocks = (block for latch in self.around(op)[:1] for block in latch.loop or ())
        return any(block.end and block.end.role is Role.BARRIER for block in blocks)

    def never_ends(self, latch: Block) -> bool:
        """Whether nothing that decides its end changes from one lap to the next."""
        loop = self._loop(self._slicer.program.blocks[latch.index])
        return not loop.advances and not loop.reads

    def _makes_progress(self, op: Op, latch: Block) -> bool:
        """A compare-and-swap that retries with what it last saw does, and so does drawing a ticket."""
        if op.name != "atom":
            return False
        if "cas" in op.modifiers:
            return any(each.role is Role.MEMORY for each in self._feeding(op.ins[:1], latch))
        amount = self._presets.get(op.ins[0])
        counts = "inc" in op.modifiers or (
            "add" in op.modifiers and isinstance(amount, Constant) and 0 < amount.bits < 1 << 31
        )
        others = (each for block in latch.loop or () for each in block.body if each is not op)
        return counts and not any(each.addresses == op.addresses and not loads(each) for each in others)

    def _inputs(self, op: Op) -> tuple[int, ...]:
        if op.role is Role.MEMORY and not op.outs:
            return op.ins
        return op.ins + tuple(register for register, _ in op.addresses)

    def _feeding(self, registers: Iterable[int], latch: Block, widely: bool = False) -> Iterator[Op]:
        """The loop's instructions that these depend on; `widely`, through branches and shared memory too."""
        seen, pending = set[Op](), list(registers)
        while pending:
            for op in self._slicer.writers.get(pending.pop(), ()):
                if op not in seen and self._inside(op, latch):
                    seen.add(op)
                    yield op
                    pending += self._inputs(op)
                    if widely:
                        branches = (each for each in self._slicer.deciders(op) if self._inside(each, latch))
                        pending += [each.guard for each in (op, *branches) if each.guard is not None]
                        pending += [SHARED] * (loads(op) and op.space in ("shared", "generic"))

    def _loop(self, latch: Block) -> _Loop:
        if latch.index not in self._loops:
            inside = range(latch.successors[0].index, latch.index + 1)
            guards = [
                block.end.guard
                for block in latch.loop or ()
                if block.end and block.end.guard is not None
                if any(
                    to.index not in inside and not self._slicer.ends_in_trap(to) for to in block.successors
                )
            ]
            ops = list(self._feeding(guards, latch, widely=True))
            reads = frozenset(op for op in ops if op.role is Role.MEMORY and op.outs and op.space != "param")
            self._loops[latch.index] = _Loop(any(self._advances(op, latch) for op in ops), reads)
        return self._loops[latch.index]

    def _advances(self, op: Op, latch: Block) -> bool:
        clocks = (str(self._presets.get(register)) for register in op.ins)
        if op.role is Role.WAIT or op.name == "clusterlaunchcontrol" or op.space == "local":
            return True
        if self._makes_progress(op, latch) or any(
            each.startswith(("%clock", "%globaltimer")) for each in clocks
        ):
            return True
        stores = (each for block in latch.loop or () for each in block.body if each.name == "st")
        if loads(op) and op.space != "shared" and any(each.addresses == op.addresses for each in stores):
            return True
        # `mask &= mask - 1` is caught at its subtraction.
        return op.name not in _IDLE and op in self._feeding(self._inputs(op), latch)


def pipelines(program: Program) -> frozenset[Block]:
    """The latches of the loops that arrive at barriers."""
    return frozenset(
        latch
        for latch in program.blocks
        if any(each.end and each.end.role in (Role.SIGNAL, Role.BARRIER) for each in latch.loop or ())
    )
