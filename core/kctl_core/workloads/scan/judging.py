"""Turns what was seen of one kernel into its case."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kctl_core.binding.proofs import ptx_of
from kctl_core.compiler import CompiledKernel, Resources
from kctl_core.results import CaseResult, Finding, FindingKind, Status
from kctl_core.wording import shorten, show_dims
from kctl_core.workloads.proofs import Proof, not_analysed
from kctl_core.workloads.scan.details import KERNEL, Kernel, Shape, SourceLine, Verdict
from kctl_core.workloads.scan.differences import differing_outputs, not_repeatable, where_it_differed
from kctl_core.workloads.scan.observations import Sample, SeenKernel
from kctl_core.workloads.scan.proving import OUT_OF_TIME, Proving, launch_of

_MOST_FINDINGS, _MOST_SHAPES = 8, 32
_FEWEST_REPLAYS = 4
_FLOAT_ATOMIC = re.compile(r"\b(?:atom|red)\.[\w.:]*\badd\b[\w.:]*\.b?f(?:16|32|64)")
_VERDICTS: dict[Status, Verdict] = {Status.PASSED: "verified", Status.FAILED: "failed"}
_SOME_GLOBAL = "some races in global memory (`kctl verify` on the saved scan says which)"
"""The same words for every kernel, so that the summary says them once."""
_HINTS = {"the budget was spent": "; raise --budget, or narrow the scan with --kernel"}


def _repeatable(samples: Sequence[Sample]) -> bool | None:
    replayed = [sample for sample in samples if sample.result == "replayed"]
    return all(s.only_scratch_differed or not differing_outputs(s) for s in replayed) if replayed else None


def _worst(verdicts: Iterable[Verdict], *, is_whole: bool = True) -> Verdict:
    seen = set(verdicts)
    return "failed" if "failed" in seen else "verified" if is_whole and seen == {"verified"} else "unknown"


class KernelJudge:
    def __init__(self, seen: SeenKernel, kernel: CompiledKernel, proving: Proving, folder: Path) -> None:
        """Lines are given from `folder`, where the program ran."""
        self._seen, self._kernel, self._proving, self._folder = seen, kernel, proving, folder
        accepted = ([each for each in shape if each.result != "refused"] for shape in seen.shapes.values())
        self._shapes = [shape for shape in accepted if shape]
        self._samples = [sample for shape in self._shapes for sample in shape]

    @cached_property
    def _unsampled(self) -> list[tuple[Shape, str]]:
        """The shapes that ran and have no sample, each with the reason."""
        sampled = {sample.grid_and_block for sample in self._samples}
        errors = sorted(self._seen.passed_over - {"shapes", "arguments"})
        missed = f"its launch could not be read: {errors[0]}" if errors else "no launch of it was sampled"
        has_too_many, found = "shapes" in self._seen.passed_over, []
        for (grid, block), tally in self._seen.tallies.items():
            if (grid, block) not in sampled and not (tally["launches"] and has_too_many):
                why = missed if tally["runs"] or tally["launches"] else "it ran inside a graph"
                found.append((Shape(grid=grid, block=block), why))
        return found

    @cached_property
    def _gaps(self) -> list[str]:
        """Why shapes were neither replayed nor proved, once for each."""
        too_many = ["it has more launch shapes than are sampled"] * ("shapes" in self._seen.passed_over)
        return [why for _, why in self._unsampled] + too_many

    def _proof(self, sample: Sample) -> Proof:
        """A retry shares the proof of the sample that it repeats, and adds nothing to it."""
        missing = [] if sample.launch["is_retry"] else [not_analysed("the scan was interrupted")]
        return self._proving.proofs.get(sample) or Proof(missing)

    def _verdict(self, samples: Sequence[Sample]) -> Verdict:
        """A later sample for which there was no time only adds to what was not checked."""
        proofs = [self._proof(sample) for sample in samples if not sample.launch["is_retry"]]
        tried = [*proofs[:1], *(each for each in proofs[1:] if each.findings != [not_analysed(OUT_OF_TIME)])]
        return _worst(_VERDICTS.get(proof.status, "unknown") for proof in tried)

    def _line(self, sample: Sample) -> SourceLine | None:
        if not sample.launch["caller"]:
            return None
        file, line, function, operation = sample.launch["caller"].rsplit("\n", 3)
        near = os.path.relpath(file, self._folder) if Path(file).is_relative_to(self._folder) else file
        return SourceLine(file=near, line=int(line), function=function, operation=operation)

    def _about(self, sample: Sample, finding: Finding) -> Finding:
        (grid, block), line = sample.grid_and_block, self._line(sample)
        place = (
            f"launched {f'at {line} ' if line else ''}with grid {show_dims(grid)}, block {show_dims(block)}"
        )
        details = {"grid": list(grid), "block": list(block), "launched_at": line and line.model_dump()}
        return Finding(
            kind=finding.kind, message=f"{finding.message}\n{place}", details=finding.details | details
        )

    def _faults(self) -> list[Finding]:
        """One fault mostly shows in every sample, and is given once for each line that launched it."""
        found: dict[object, Finding] = {}
        for sample in self._samples:
            faults = [
                each for each in self._proof(sample).findings if each.kind is not FindingKind.NOT_ANALYSED
            ]
            if _repeatable([sample]) is False:
                message = not_repeatable(sample, self._kernel)
                faults.insert(0, Finding(kind=FindingKind.NOT_REPEATABLE, message=message))
            if sample.result == "fault":
                faults.insert(0, Finding(kind=FindingKind.CRASH, message=sample.outcome["message"]))
            for fault in faults:
                # An unrolled loop gives many accesses that race with the same one.
                key = fault.kind, repr(fault.details.get("locations", ())[-1:]), sample.launch["caller"]
                found.setdefault(key, self._about(sample, fault))
        return list(found.values())[:_MOST_FINDINGS]

    def _not_replayed(self) -> list[str]:
        reasons = Counter(self._gaps)
        for shape in self._shapes:
            if _repeatable(shape) is None:
                reasons[shape[0].outcome.get("message") or "the program ended during its launch"] += 1
        total = len(self._shapes) + len(self._gaps)
        return [
            f"not replayed{f' in {n} of {total} shapes' * (n < total)}: {why}{_HINTS.get(why, '')}"
            for why, n in reasons.items()
        ]

    def _not_checked(self) -> list[str]:
        gaps = []
        for proof in map(self._proof, self._samples):
            doubts = [each.message for each in proof.findings if each.kind is FindingKind.NOT_ANALYSED]
            gaps += [f"races and deadlocks: {shorten(doubt.splitlines()[0], 200)}" for doubt in doubts[:1]]
            gaps += [_SOME_GLOBAL if gap.startswith("global memory") else gap for gap in proof.not_checked]
        replayed = [sample for sample in self._samples if sample.result == "replayed"]
        tasks = [self._proving.tasks[sample] for sample in self._samples if sample in self._proving.tasks]
        held = _repeatable(replayed)
        conditions = {
            "races and deadlocks in shapes with no sample": self._gaps and self._samples,
            "launches inside graphs": self._samples and self._seen.total("runs_in_graphs"),
            "launches with yet other scalar arguments": "arguments" in self._seen.passed_over,
            "further replays, for lack of budget": held
            and any(sample.outcome["replays"] < _FEWEST_REPLAYS for sample in replayed),
            "replays beside competing work": any(not sample.outcome["competed"] for sample in replayed),
            "writes to host memory, beyond the first bytes behind an argument": any(
                sample.outcome.get("pageable") for sample in replayed
            ),
            "replays of a launch that changes memory": held
            and not any(s.outcome["outputs"] for s in replayed),
            "the order of floating-point atomics, on other inputs": held
            and any(_FLOAT_ATOMIC.search(ptx_of(task)) for task in tasks),
        }
        return list(dict.fromkeys([*(gap for gap, holds in conditions.items() if holds), *gaps]))

    def _warnings(self) -> list[str]:
        warnings = [
            f"replays differed only in scratch space, which the program freed unread: "
            f"{where_it_differed(sample, self._kernel)}"
            for sample in self._samples
            if sample.only_scratch_differed
        ][:1]
        refusals = [each.outcome["message"] for each in self._seen.samples if each.result == "refused"]
        return warnings + [f"the driver refused a launch: {refusal}" for refusal in refusals[:1]]

    def _shape(self, samples: Sequence[Sample]) -> Shape:
        launch, used = launch_of(samples[0]), Resources(**samples[0].launch["resources"])
        return Shape(
            grid=launch.grid,
            block=launch.block,
            cluster=launch.cluster,
            resources=replace(used, shared_bytes=(used.shared_bytes or 0) + launch.shared_bytes),
            repeatable=_repeatable(samples),
            replays=sum(sample.outcome.get("replays", 0) for sample in samples),
            verdict=self._verdict(samples),
        )

    def case(self, name: str) -> CaseResult:
        shapes = [*map(self._shape, self._shapes), *(shape for shape, _ in self._unsampled)]
        faults, not_replayed, held = self._faults(), self._not_replayed(), _repeatable(self._samples)
        is_covered = bool(shapes) and not not_replayed
        doubts = [not_analysed(why) for why in not_replayed or ["no launch of it ran"] * (not shapes)]
        counted = (max(t["launches"], t["runs"]) + t["runs_in_graphs"] for t in self._seen.tallies.values())
        kernel = Kernel(
            name=name,
            full_name=self._kernel.name,
            symbol=self._kernel.symbol,
            launches=max(sum(counted), len(self._samples)),
            time_us=self._seen.total("nanoseconds") / 1000 or None,
            repeatable=held if is_covered or held is False else None,
            verdict=_worst((shape.verdict for shape in shapes), is_whole=not self._gaps),
            lines=list({str(line): line for line in map(self._line, self._samples) if line}.values()),
            shapes=sorted(shapes, key=lambda shape: shape.repeatable is not False)[:_MOST_SHAPES],
        )
        return CaseResult(
            id=name,
            status=Status.FAILED if faults else Status.PASSED if is_covered else Status.UNDECIDED,
            findings=faults + doubts,
            warnings=self._warnings(),
            not_checked=self._not_checked(),
            resources=shapes[0].resources if shapes else None,
            details=KERNEL.holding(kernel),
        )
