"""On an agent: follows the program to its end, and gives a case for each of its kernels."""

import os
import shlex
import time
from pathlib import Path
from typing import cast

from kctl_core.capture.program import Ending
from kctl_core.errors import KctlError, UsageError, WorkerCrashError, WorkerTimeoutError
from kctl_core.executor import Executor
from kctl_core.plugins import get_plugin
from kctl_core.process import Process
from kctl_core.results import CaseResult, Finding, FindingKind, Status
from kctl_core.wording import count_of, shorten
from kctl_core.workloads.scan.details import SAVED_LAUNCHES, SavedLaunches
from kctl_core.workloads.scan.judging import KernelJudge
from kctl_core.workloads.scan.names import pattern_for, short_names
from kctl_core.workloads.scan.observations import Observations
from kctl_core.workloads.scan.proving import Proving
from kctl_core.workloads.scan.spec import ScanSpec

PROGRAM = "the program"
"""The id of the case that says what went wrong with the program as a whole."""
_REPLAY_SHARE = 1 / 3
"""Of the budget. Proofs run meanwhile, and after the program's end for as much of it as is left."""
_ANSWER_SECONDS = 600
_MOST_SAVED_BYTES = 16 << 20


def _variables(executor: Executor, spec: ScanSpec) -> dict[str, str | None]:
    variables: dict[str, str | None] = {
        "KCTL_SCAN_BUDGET_MS": str(round(spec.budget * _REPLAY_SHARE * 1000)),
        "KCTL_SCAN_KERNELS": "\n".join(map(pattern_for, spec.kernels)),
    }
    if spec.in_place:  # as if the user had started it: with every GPU, and the caches that it has
        changed = [
            *get_plugin(executor.device.vendor).visibility(executor.device),
            "TMPDIR",
            "PYTHONHASHSEED",
        ]
        variables |= {name: spec.env.get(name, os.environ.get(name)) for name in changed}
    return variables


def _problem(status: Status, kind: FindingKind, message: str) -> CaseResult:
    return CaseResult(id=PROGRAM, status=status, findings=[Finding(kind=kind, message=message)])


class Scan:
    def __init__(self, executor: Executor) -> None:
        """Starts the program."""
        self._spec = spec = cast(ScanSpec, executor.job.spec)
        self._folder = Path(spec.in_place or executor.folder).resolve()
        self._shim = get_plugin(executor.device.vendor).scan_shim()
        arguments = executor.device.vendor, spec.command, str(self._folder), _variables(executor, spec)
        self._process: Process = executor.process(
            "kctl_core.workloads.scan.program:serve", arguments, {}, logged=True
        )
        if isinstance(journals := self._process.ask(None, _ANSWER_SECONDS), KctlError):
            self._process.close()
            raise journals
        self._seen = Observations(Path(journals), self._shim)
        self._proving = Proving(executor, self._shim, self._folder)
        self._command = shorten(shlex.join(spec.command), 200)

    def cases(self) -> list[CaseResult]:
        problem = None
        try:
            problem = self._problem_of(self._follow())
            for sample in self._seen.unfinished():
                self._proving.add(sample)
            self._proving.finish(self._spec.budget - self._seen.replay_seconds)
        except KeyboardInterrupt:  # what was seen so far may have taken long
            self._process.close()
            self._catch_up()
            problem = problem or _problem(
                Status.UNDECIDED, FindingKind.NOT_ANALYSED, "the scan was interrupted"
            )
        return [*self._kernels(), *([problem] if problem else [])]

    def notes(self) -> list[str]:
        notes = []
        if self._seen.left_out:
            notes.append(
                f"Not asked for, and so not checked: {count_of(len(self._seen.left_out), 'kernel')}."
            )
        if self._seen.kernels and not self._seen.saw_every_run:
            notes.append(
                "Some launches may be missing from the counts and times, since the program did not exit "
                "normally, or ran a profiler of its own."
            )
        return notes

    def device_names(self) -> set[str]:
        return {
            sample.launch["device"] for kernel in self._seen.kernels.values() for sample in kernel.samples
        }

    def _follow(self) -> Ending:
        deadline, status = time.monotonic() + self._spec.timeout, None
        try:
            while status is None and time.monotonic() < deadline:
                status = self._process.ask(None, _ANSWER_SECONDS)
                self._catch_up()
        except (WorkerCrashError, WorkerTimeoutError):  # the program took its parent with it
            status = -9
        self._process.close()
        self._catch_up()
        return Ending(status, self._process.output[-4000:])

    def _catch_up(self) -> None:
        for sample in self._seen.catch_up():
            self._proving.add(sample)
        self._proving.advance()

    def _problem_of(self, ending: Ending) -> CaseResult | None:
        seen = self._seen
        if seen.errors:
            message = f"{self._command} could not be scanned in full: {seen.errors[0]}"
            return _problem(Status.UNDECIDED, FindingKind.NOT_ANALYSED, message)
        if ending.status is None:
            message = f"{self._command} was stopped at its timeout of {self._spec.timeout:g} s. {ending.tail}"
            return _problem(Status.FAILED, FindingKind.TIMEOUT, message)
        if ending.status:
            return _problem(
                Status.FAILED, FindingKind.CRASH, f"{self._command} {ending.cause}. {ending.tail}"
            )
        if seen.may_lack_kernels:
            message = "it used a graph, and the list of the kernels in it was lost; let it exit normally"
            return _problem(
                Status.UNDECIDED, FindingKind.NOT_ANALYSED, f"{message}, with no profiler of its own"
            )
        if seen.left_out and not seen.kernels:
            names = ", ".join(sorted(self._names(seen.left_out).values()))
            wanted = " or ".join(map(repr, self._spec.kernels))
            raise UsageError(f"no kernel has {wanted} in its name; the kernels are: {shorten(names, 4000)}")
        if not seen.kernels:
            message = f"{self._command} launched no kernel. {ending.tail}"
            return _problem(Status.UNDECIDED, FindingKind.NOT_ANALYSED, message)
        return None

    def _names(self, symbols: set[str]) -> dict[str, str]:
        return short_names({symbol: self._shim.kernel(symbol).name for symbol in symbols}, {PROGRAM})

    def _kernels(self) -> list[CaseResult]:
        """The slowest first. Their launches are saved in that order, while there is room."""
        kernels, names = self._seen.kernels, self._names(set(self._seen.kernels))
        cases, room = [], _MOST_SAVED_BYTES
        for symbol in sorted(kernels, key=lambda symbol: (-kernels[symbol].total("nanoseconds"), symbol)):
            judge = KernelJudge(kernels[symbol], self._shim.kernel(symbol), self._proving, self._folder)
            cases.append(case := judge.case(names[symbol]))
            tasks = [
                self._proving.tasks[each] for each in kernels[symbol].samples if each in self._proving.tasks
            ]
            saved = SavedLaunches.of(tasks)
            if (size := len(saved.model_dump_json())) > room:
                case.warnings.append(
                    "its launches are not saved, for their size; scan it alone with --kernel"
                )
            elif tasks:
                SAVED_LAUNCHES.put(case, saved)
                room -= size
        return cases
