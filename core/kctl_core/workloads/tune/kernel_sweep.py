"""Sweeps one kernel for one key, inside the script's process: check, screening and finals."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from kctl_core.bench import Bench
from kctl_core.bench.checks import Verdict
from kctl_core.bench.closeness import OutputJudge
from kctl_core.bench.expectation import Arrays, Expectation
from kctl_core.bench.user_code import does_not_fit
from kctl_core.calls import ResolvedTolerance
from kctl_core.compiler import Constant
from kctl_core.errors import DeviceError, KctlError, UnsupportedError, WorkerCrashError
from kctl_core.results import CaseResult, DeviceRef, Finding, FindingKind, Status
from kctl_core.timing import FINAL, SCREENING, estimate
from kctl_core.wording import show_values
from kctl_core.workloads.outcomes import outcome_of
from kctl_core.workloads.sweep.details import FINALIST, STOPPED
from kctl_core.workloads.sweep.ranking import finalists
from kctl_core.workloads.sweep.steps import Measured
from kctl_core.workloads.tune.autotuner import Untuned, parameters_of
from kctl_core.workloads.tune.compiling import compile_all
from kctl_core.workloads.tune.journal import CHECKED_BY, KERNEL, MODEL, SOURCE, Journal
from kctl_core.workloads.tune.tensors import Digests, Tensors

_NOT_CHECKED = "other inputs, accesses out of bounds and races (kind: validate)"
_ONLY_AGREEMENT = "that the outputs are right: they only agree with other configurations' (--reference)"
_LOADING_SECONDS = 120
"""For Triton to load a kernel and build its launcher."""

Reference = Callable[[Untuned, Tensors], set[str]]
"""Writes the right outputs into the tensors, and names them."""


def sizes_of(untuned: Untuned) -> dict[str, Constant]:
    return {KERNEL: untuned.kernel, SOURCE: untuned.source, **untuned.key}


class KernelSweep:
    def __init__(
        self, bench: Bench, journal: Journal, untuned: Untuned, tolerance: ResolvedTolerance
    ) -> None:
        self._bench, self._journal, self._untuned, self._tolerance = bench, journal, untuned, tolerance
        info, sizes, model = bench.device.info, sizes_of(untuned), untuned.model
        prefix = f"{untuned.kernel}@{untuned.source[:6]}[{show_values(untuned.key)}]"
        self.results = [
            CaseResult(
                id=f"{prefix} {show_values(parameters)} #{index}",
                parameters=dict(parameters),
                sizes=sizes,
                target=info.model,
                device=DeviceRef.of(info),
                status=Status.PASSED,
                details=MODEL.holding(model),
            )
            for index, parameters in enumerate(map(parameters_of, untuned.configs))
        ]
        self._tensors = Tensors(bench.operations, untuned.arguments)
        self._changes: dict[int, Digests] = {}
        self._seconds: dict[int, float] = {}

    @property
    def _standing(self) -> list[int]:
        return [index for index, result in enumerate(self.results) if result.status is Status.PASSED]

    def run(self, reference: Reference | None) -> None:
        """It leaves the tensors as it found them."""
        for index, result in enumerate(self.results):
            if result.id in self._journal.faults:
                self._drop(index, self._journal.faults[result.id])
        for index, error in compile_all(self._untuned, self._standing):
            if error := error or self._try(index):
                self._drop(index, error)
        if self._standing and (expected := self._check(reference)):
            self._screen(expected)
            while chosen := finalists(self.results):
                met = [index for index in self._standing if self.results[index].id in chosen]
                for group in [[index] for index in met] if self._journal.apart else [met]:
                    self._final(group)
        self._tensors.restore()
        self._bench.device.synchronize()

    def _drop(self, index: int, error: KctlError) -> None:
        outcome, result = outcome_of(error), self.results[index]
        result.status, result.findings, result.reason = outcome.status, outcome.findings, outcome.reason

    @contextmanager
    def _running(self, indices: Sequence[int], seconds: float) -> Iterator[None]:
        """If the worker ends inside this block, these are blamed."""
        self._journal.note_running([self.results[index].id for index in indices])
        with self._bench.deadline(seconds):
            yield
            self._bench.device.synchronize()
        self._journal.note_running([])

    def _run(self, index: int) -> None:
        config = self._untuned.configs[index]
        with self._running([index], self._bench.timeout):
            started = time.monotonic()
            self._untuned.reset(config)
            self._untuned.launch(config)
        self._seconds[index] = time.monotonic() - started

    def _try(self, index: int) -> KctlError | None:
        try:
            with self._running([index], self._bench.timeout + _LOADING_SECONDS):
                if self._bench.device.info.vendor != "cpu":
                    getattr(self._untuned.launch(self._untuned.configs[index], compile_only=True), "run", 0)
            if not self._tensors.written:
                self._tensors.restore()
                self._tensors.find_outputs(partial(self._run, index))
            self._tensors.rearm()
            self._run(index)
        except DeviceError:
            raise
        except Exception as error:
            self._bench.device.synchronize()  # after a fault this raises, and the worker is replaced
            self._journal.note_running([])
            kind = UnsupportedError if does_not_fit(error) else WorkerCrashError
            return kind(f"{type(error).__name__}: {str(error).strip()[-1500:]}")
        self._changes[index] = self._tensors.note_writes()
        return None

    def _expectation(self, write: Callable[[], object], names: set[str]) -> Expectation:
        def compute(inputs: Arrays) -> tuple[Arrays, float]:
            started = time.monotonic()
            self._tensors.load(inputs)
            write()
            outputs = self._tensors.outputs()
            self._tensors.restore()
            return outputs, time.monotonic() - started

        return Expectation(self._bench.operations, self._tensors.problem(names), self._tensors.saved, compute)

    def _compare(self, expected: Expectation) -> Verdict:
        """Of what the last launch left. The judge may run the reference again, so it gets copies."""
        verdict, outputs = Verdict(), self._tensors.outputs()
        for output in expected.problem.outputs:
            found = OutputJudge(output, outputs[output.name], expected, self._tolerance, None).on_own_inputs()
            verdict.findings += [
                finding
                for finding in found.findings
                if self._tolerance.is_given or finding.kind is not FindingKind.WEAK_TOLERANCE
            ]
            if found.remark:
                verdict.warnings.append(f"{output.name}: {found.remark}, so this check shows little")
        return verdict

    def _verdicts(self, groups: list[list[int]], expected: Expectation) -> dict[int, Verdict]:
        verdicts: dict[int, Verdict] = {}
        for group in groups:
            self._tensors.rearm()
            self._run(group[0])
            verdicts |= dict.fromkeys(group, self._compare(expected))
        return verdicts

    def _check(self, reference: Reference | None) -> Expectation | None:
        by_bits: dict[str, list[int]] = {}
        for index in self._standing:
            by_bits.setdefault(repr(self._changes[index]), []).append(index)
        groups, written = sorted(by_bits.values(), key=len, reverse=True), self._tensors.written
        if reference:
            self._tensors.rearm()
            names = reference(self._untuned, self._tensors)
            written |= names
            expected = self._expectation(partial(reference, self._untuned, self._tensors), names)
            gaps = [f"{name}, which the reference does not give" for name in sorted(written - names)]
            self._settle(self._verdicts(groups, expected), "reference", gaps)
            return expected
        doubt = "no majority of the configurations agree"
        if not written or len(self._standing) == 1:
            doubt, groups = "no other configuration ran" if written else "it changed none of its tensors", []
        # One that races must not outvote those that are right, nor pass by agreeing once.
        unsteady = {
            index: found for index, *twins in groups if not twins and (found := self._unsteady(index))
        }
        tried, example = set(unsteady), ""
        for centre in (group[0] for group in groups if group[0] not in tried):
            expected = self._expectation(partial(self._run, centre), written)
            verdicts = self._verdicts(groups, expected)
            agreeing = {index for index, verdict in verdicts.items() if not verdict.findings} - set(unsteady)
            if len(agreeing) > 1 and 2 * len(agreeing) > len(verdicts) - len(unsteady):
                preface = f"it disagrees with {len(agreeing)} of the {len(verdicts)} configurations that ran"
                for finding in {id(f): f for v in verdicts.values() for f in v.findings}.values():
                    finding.message = f"{preface}: {finding.message}"
                self._settle(verdicts | unsteady, "agreement", [_ONLY_AGREEMENT])
                return expected
            tried |= agreeing
            example = example or self._disagreement(centre, verdicts | unsteady)
        if unsteady:
            example += f". {len(unsteady)} disagree with themselves from one launch to the next"
        message = (
            f"{doubt}, so nothing says which is right; give a --reference, or --atol and --rtol{example}"
        )
        for result in [self.results[index] for index in self._standing]:
            result.status = Status.UNDECIDED
            result.findings = [Finding(kind=FindingKind.NO_REFERENCE, message=message)]
        return None

    def _unsteady(self, index: int) -> Verdict | None:
        """How it disagrees with itself, if it does."""
        self._tensors.rearm()
        self._run(index)
        if self._tensors.note_writes() == self._changes[index]:
            return None
        expected = self._expectation(partial(self._run, index), self._tensors.written)
        verdict = self._verdicts([[index]], expected)[index]
        for finding in verdict.findings:
            finding.message = f"it disagrees with itself from one launch to the next: {finding.message}"
        return verdict if verdict.findings else None

    def _disagreement(self, centre: int, verdicts: dict[int, Verdict]) -> str:
        others = [index for index, verdict in verdicts.items() if verdict.findings]
        one, other = (show_values(self.results[index].parameters) for index in (centre, others[0]))
        counted = f"{len(others)} of the {len(verdicts)} differ from {one}"
        return f". {counted}, as {other} does: {verdicts[others[0]].findings[0].message}"

    def _settle(self, verdicts: dict[int, Verdict], checked_by: str, gaps: list[str]) -> None:
        for index, verdict in verdicts.items():
            result = self.results[index]
            result.findings, result.warnings = list(verdict.findings), list(verdict.warnings)
            result.status = Status.FAILED if verdict.findings else Status.PASSED
            result.digests, result.not_checked = self._changes[index], [*gaps, _NOT_CHECKED]
            CHECKED_BY.put(result, checked_by)

    def _time(self, order: Sequence[int]) -> list[float]:
        untuned, flush = self._untuned, self._bench.operations.flush_cache

        def prepare(index: int) -> None:
            self._tensors.rearm()
            untuned.reset(untuned.configs[index])
            flush()

        pairs = [(partial(prepare, i), partial(untuned.launch, untuned.configs[i])) for i in order]
        seconds = self._bench.timeout + sum(6 * self._seconds[index] + 0.1 for index in order)
        with self._running(sorted(set(order)), seconds):
            return self._bench.device.time(pairs)

    def _screen(self, expected: Expectation) -> None:
        leader = None
        # The sooner a fast one leads, the fewer samples the others need.
        for index in sorted(self._standing, key=self._seconds.__getitem__):
            measured, result = Measured(Verdict()), self.results[index]
            while measured.stopped is None:
                measured.samples += self._time([index] * measured.next_batch())
                measured.stopped = SCREENING.reason(measured.samples, leader)
            if self._tensors.note_writes() != self._changes[index]:
                result.digests, result.findings = {}, self._compare(expected).findings
                result.warnings.append("its bits differ from one launch to the next")
            if result.findings:
                result.status = Status.FAILED
                continue
            result.time_us = estimate(measured.samples)
            STOPPED.put(result, measured.stopped)
            leader = min(result.time_us.median, leader or result.time_us.median)

    def _final(self, met: list[int]) -> None:
        """Samples are shuffled together and all stop at once, so that drifting clocks favour nobody."""
        measured = {index: Measured(Verdict()) for index in met}
        while any(each.stopped is None for each in measured.values()):
            order = [i for _ in range(measured[met[0]].next_batch()) for i in random.sample(met, len(met))]
            for index, sample in zip(order, self._time(order), strict=True):
                measured[index].samples.append(sample)
            for each in measured.values():
                each.stopped = each.stopped or FINAL.reason(each.samples)
        disturbances = self._bench.disturbances()
        for index, each in measured.items():
            result = self.results[index]
            result.time_us, result.warnings = estimate(each.samples), result.warnings + disturbances
            STOPPED.put(result, each.stopped or "")
            FINALIST.put(result, True)
