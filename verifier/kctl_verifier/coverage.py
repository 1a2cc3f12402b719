"""Extends the proof of one cluster to the whole grid."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from kctl_verifier.emulation.inputs import BLOCK_IDS
from kctl_verifier.errors import StepLimitError
from kctl_verifier.lanes import ranges
from kctl_verifier.launch import Geometry, spell
from kctl_verifier.proof import Prover
from kctl_verifier.report import Finding
from kctl_verifier.runs import Emulation

_CHEAP_STEPS = 150_000


class Covered(NamedTuple):
    runs: list[Emulation]
    """The last has the findings, if there are any."""
    blocks: str
    """Which blocks they are about."""


def spread(geometry: Geometry) -> Iterator[int]:
    """Every cluster once: first the ends of the grid, their neighbours along each axis, and the middle."""
    count, (wide, high, _) = geometry.clusters, geometry.cluster_grid
    first = (
        0,
        count - 1,
        1,
        wide,
        wide * high,
        count // 2,
        count // 2 + 1,
        2,
        wide - 1,
        wide + 1,
        count - 2,
        3,
    )
    early = dict.fromkeys(each for each in first if 0 <= each < count)
    return chain(early, (each for each in range(count) if each not in early))


def name_some(geometry: Geometry, numbers: list[int]) -> str:
    unit, grid = "block" if geometry.ranks == 1 else "cluster", f"a {spell(geometry.grid)} grid"
    if len(numbers) == 1 and (geometry.clusters > 1 or geometry.ranks == 1):
        return f"{geometry.name(numbers[0])} of {grid}"
    if len(numbers) == geometry.clusters:
        return f"every block of {grid}"
    listed = (
        ranges(sum(1 << each for each in numbers))
        if max(numbers) < 1 << 20
        else ", ".join(map(str, numbers[:6]))
    )
    return f"{unit}s {listed} of the {geometry.clusters} in {grid}"


def cover(prover: Prover) -> Covered:
    subject = prover.subject
    geometry, launch = subject.geometry, subject.launch
    everywhere = f"every block of a {spell(geometry.grid)} grid"
    if launch.block_id is not None or geometry.clusters == 1:
        number = geometry.number_of(launch.block_id or (0, 0, 0))
        return Covered([prover.prove(number, prover.left)], name_some(geometry, [number]))
    reader = subject.reads(subject.slice(), *BLOCK_IDS)
    first = prover.prove(0, prover.left if reader is None else max(_CHEAP_STEPS, prover.left // 32))
    if reader is None and subject.reads(first.world.program, *BLOCK_IDS) is None:
        return Covered([first], everywhere)
    is_heavy = first.met(StepLimitError) and not first.failed and prover.left > first.steps
    if first.findings and not is_heavy:
        return Covered([first], name_some(geometry, [0]))
    suspects: list[int] = []
    if is_heavy or first.steps * (geometry.clusters - 1) > min(_CHEAP_STEPS, prover.left):
        run = prover.prove_heavy() if is_heavy else prover.prove(None, prover.left * 2 // 3)
        if not run.findings:
            return Covered([run], everywhere)
        suspects = [run.suspect or 0]
    runs = {} if is_heavy else {0: first}
    for number in chain([0], suspects, spread(geometry)):
        if number not in runs:
            if runs and prover.left < max(each.steps for each in runs.values()) * 3 // 2:
                break
            run = prover.prove(number, prover.left)
            if run.findings:
                for finding in run.findings if number else ():
                    finding.message = f"in {geometry.name(number)}, {finding.message}"
                return Covered([run], name_some(geometry, [number]))
            runs[number] = run if not runs or run.waived or len(runs) < 16 else runs[0]
    blocks, kept = (
        name_some(geometry, sorted(runs)),
        list({id(each): each for each in runs.values()}.values()),
    )
    if len(runs) < geometry.clusters:
        where = (reader or subject.reads(first.world.program, *BLOCK_IDS) or subject.program.ops[0]).where
        problem = f"{where}: blocks differ from here on, and only {blocks} could be verified; "
        problem += "raise --max-steps, or choose one with -b"
        kept[-1].findings.append(Finding("not_analysed", problem, (where,)))
    return Covered(kept, blocks)
