"""Runs a sweep's two kinds of shard: the screening of many cases, and a final among a few."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kctl_core.calls import Call
from kctl_core.details import ROOFLINE
from kctl_core.errors import CASE_ERRORS
from kctl_core.executor import Executor
from kctl_core.job import Case
from kctl_core.results import CaseResult, Status
from kctl_core.timing import estimate
from kctl_core.vendor import RecordedLaunch
from kctl_core.workloads.base import Shard
from kctl_core.workloads.cases import Calls, each_result
from kctl_core.workloads.outcomes import above_roofline, checked_result, error_result, take_counters
from kctl_core.workloads.racing import RaceCheck
from kctl_core.workloads.sweep.details import FINALIST, SCREENING_US, STOPPED
from kctl_core.workloads.sweep.ranking import finalists

if TYPE_CHECKING:
    from kctl_core.workloads.sweep.steps import Measured


_SCREENED = "other input families, reads out of bounds and races: only finalists get these (kind: validate)"
_LONG_SWEEP = 64
_FINALISTS_EFFORT = 0.25
"""Of a quick proof's usual time, since a final's proofs should end when its other checks do."""


def _result(shard: Shard, case: Case, executor: Executor, call: Call, measured: Measured) -> CaseResult:
    result = checked_result(shard, case, executor, call, measured.verdict)
    if measured.samples and result.status is not Status.FAILED:
        result.time_us = estimate(measured.samples)
        STOPPED.put(result, measured.stopped or "")
    elif measured.samples and measured.stopped is None:
        SCREENING_US.put(result, estimate(measured.samples).median)
    return result


class _HeadStart:
    """Halfway through a long sweep, proves those that lead. The final finds their proofs in the cache."""

    def __init__(self, shard: Shard, executor: Executor) -> None:
        self._executor = executor
        # The leaders of a part of the sweep would mostly not be in the final.
        is_whole = len(shard.cases) == len(executor.job.cases)
        is_wanted = is_whole and executor.device.vendor == "nvidia" and executor.job.spec.verify == "auto"
        counts = Counter(repr(case.sizes) for case in shard.cases) if is_wanted else {}
        self._halves = {sizes: count // 2 for sizes, count in counts.items() if count >= _LONG_SWEEP}
        self._screened: dict[str, list[tuple[Case, Call, CaseResult]]] = defaultdict(list)

    def note(self, case: Case, call: Call, result: CaseResult) -> None:
        if (sizes := repr(case.sizes)) not in self._halves or not call.is_one_launch:
            return
        self._screened[sizes].append((case, call, result))
        if len(self._screened[sizes]) == self._halves[sizes]:
            del self._halves[sizes]
            screened = self._screened.pop(sizes)
            chosen = finalists(result for *_, result in screened)
            for leader, its_call, _ in (each for each in screened if each[0].id in chosen):
                RaceCheck.of_case(self._executor, leader, its_call, (), _FINALISTS_EFFORT)


def screen(shard: Shard, executor: Executor) -> Iterator[CaseResult]:
    leaders: dict[str, float] = {}
    head_start = _HeadStart(shard, executor)

    def measure(case: Case, call: Call) -> CaseResult:
        from kctl_core.workloads.checking import prepare_further
        from kctl_core.workloads.sweep.steps import measure_alone

        sizes = repr(case.sizes)
        measured = executor.run(measure_alone, call, leaders.get(sizes))
        if executor.job.spec.verify is True:
            RaceCheck.of_case(executor, case, call, measured.verdict.launches).add_to(measured.verdict)
        measured.verdict.not_checked.append(_SCREENED)
        result = _result(shard, case, executor, call, measured)
        if result.status is Status.PASSED and result.time_us:
            if sizes not in leaders:
                prepare_further(executor, call)
            leaders[sizes] = min(result.time_us.median, leaders.get(sizes, result.time_us.median))
        head_start.note(case, call, result)
        return result

    return each_result(shard, executor, measure)


def hold_final(shard: Shard, executor: Executor) -> Iterator[CaseResult]:
    by_sizes: dict[str, list[Case]] = {}
    for case in shard.cases:
        by_sizes.setdefault(repr(case.sizes), []).append(case)
    for cases in by_sizes.values():
        entrants = []
        for case, make_call in Calls(executor, cases):
            try:
                entrants.append((case, make_call()))
            except CASE_ERRORS as error:
                yield error_result(shard, case, executor, error)
        if entrants:
            yield from _meet(shard, executor, entrants)


def _meet(shard: Shard, executor: Executor, entrants: Sequence[tuple[Case, Call]]) -> Iterator[CaseResult]:
    from kctl_core.workloads.checking import check_further, variants_of
    from kctl_core.workloads.sweep.steps import measure_together

    def start_proof(case: Case, call: Call, launches: Sequence[RecordedLaunch] = ()) -> RaceCheck:
        return RaceCheck.of_case(executor, case, call, launches, _FINALISTS_EFFORT)

    # A busy host disturbs the times of host code, but not those of one launch on a GPU.
    is_on_host = executor.device.vendor == "cpu" or not entrants[0][1].is_one_launch
    early = {} if is_on_host else {case.id: start_proof(case, call) for case, call in entrants}
    try:
        calls = [call for _, call in entrants]
        measurements = executor.run(measure_together, calls, thorough=executor.job.spec.thorough)
    except CASE_ERRORS as error:
        if len(entrants) == 1:
            yield error_result(shard, entrants[0][0], executor, error)
            return
        for entrant in entrants:  # only alone can the culprit be told from the rest
            yield from _meet(shard, executor, [entrant])
        return
    met = [(case, call, measured) for (case, call), measured in zip(entrants, measurements, strict=True)]
    races = {
        case.id: early.get(case.id) or start_proof(case, call, measured.verdict.launches)
        for case, call, measured in met
        if not measured.verdict.findings
    }
    for case, call, measured in met:
        try:
            if case.id in races:
                check_further(executor, call, measured.verdict, variants_of(executor, case))
        except CASE_ERRORS as error:
            met = [each for each in met if each[0] is not case]
            yield error_result(shard, case, executor, error)
    for case, call, measured in met:
        if case.id in races:
            races[case.id].add_to(measured.verdict)
        result = _result(shard, case, executor, call, measured)
        FINALIST.put(result, True)
        if executor.job.spec.counters and result.status is Status.PASSED:
            take_counters(executor, call, result)
            if impossible := above_roofline(ROOFLINE.of(result), "the work that its counters show"):
                result.status, result.findings = Status.UNDECIDED, impossible
        yield result
