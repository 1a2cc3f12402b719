"""One call on the bench: checked, timed, and checked again."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from kctl_core.bench.bench import Bench
from kctl_core.bench.buffers import Buffers
from kctl_core.bench.checks import Verdict, inspect, run_poisoned, with_unwritten
from kctl_core.bench.compile_deadline import apart_from_compiling
from kctl_core.bench.compiled import BoundCompiled
from kctl_core.bench.families import redraw_some
from kctl_core.bench.judging import faults_by_check, weaknesses_of_check
from kctl_core.bench.programs import Bound
from kctl_core.calls import Call, Problem, Program, PythonProgram
from kctl_core.calls.families import is_independent
from kctl_core.errors import UnavailableError
from kctl_core.results import Finding
from kctl_core.vendor import Action, HostFunction, RecordedLaunch

FIRST_CALL_SECONDS = 20
"""Added to the timeout of a worker's first call of a framework, which loads libraries."""
_SLACK = 6
"""The timer may repeat a launch, and a busy machine slows it."""


class Trial:
    def __init__(self, bench: Bench, call: Call) -> None:
        self.bench = bench
        self.call = call
        self.workspace = bench.workspace(call.problem, call.reference)
        self.buffers = self.workspace.buffers
        self.loaded = bench.load(call.program)
        self.bound = self.loaded.bind(self.buffers)
        self.seconds = bench.timeout
        """What the last `run` took."""
        self.has_run = False
        self.launches: list[RecordedLaunch] | None = None
        """What a host function launched, once that has been watched."""
        self._blind = ""
        self._passed: dict[str, str] = {}
        self._is_taken = False

    def run(self, bound: Bound | None = None) -> None:
        """One launch, within the job's timeout, with NaNs in any memory that it may find unwritten."""
        program, seconds, bound = self.call.program, self.bench.timeout, bound or self.bound
        may_compile = isinstance(program, PythonProgram) and program.framework != "numpy"
        if may_compile and not self.bench.warmed_up:
            seconds += FIRST_CALL_SECONDS
            self.bench.warmed_up = True
        bound.stage()
        poison_shared = self.bench.operations.poison_shared
        limit = partial(apart_from_compiling, self.bench.deadline) if may_compile else self.bench.deadline
        with bound.poisoned_allocator(), limit(seconds):
            poison_shared()
            if not self.call.is_one_launch:  # work on a stream of its own would not wait for the poison
                self.bench.device.synchronize()
            started = time.monotonic()
            bound.launch()
            bound.finish()
        self.seconds, self.has_run = time.monotonic() - started, True

    def _run_watched(self) -> None:
        module = self.bound.module if isinstance(self.bound, BoundCompiled) else None
        with ExitStack() as stack:
            if isinstance(module, HostFunction) and self.launches is None:
                try:
                    self.launches = stack.enter_context(module.recording())
                except UnavailableError as error:
                    self._blind = str(error)
            self.run()

    def check(self, *, thorough: bool = False) -> Verdict:
        unwritten = run_poisoned(self.buffers, self._run_watched)
        verdict = inspect(self.buffers, self.workspace.expected, self.call.tolerance, thorough=thorough)
        verdict.findings = with_unwritten(unwritten, verdict.findings)
        verdict.launches = self.launches or []
        if self._blind:
            verdict.warnings.append(f"its launches could not be listed: {self._blind}")
        for ask in (faults_by_check, weaknesses_of_check):
            if self.call.check and not verdict.findings:
                verdict.findings += ask(self.buffers, self.call.check, self.bench.folder)
        self.settle(verdict.findings)
        self._passed = {} if verdict.findings else verdict.digests
        return verdict

    def is_as_it_passed(self, buffers: Buffers) -> bool:
        """Whether the outputs have the very bits that `check` accepted, and so need no comparing."""
        digest = self.bench.operations.digest
        return all(self._passed.get(name) == digest(array) for name, array in buffers.outputs.items())

    def check_last_launch(self) -> Verdict:
        """Call it straight after timing: a kernel may behave only the first time."""
        self.take()
        self.bench.device.synchronize()
        if self.is_as_it_passed(self.buffers):
            verdict = Verdict(list(self.buffers.damage()), self._passed)
        else:
            verdict = inspect(self.buffers, self.workspace.expected, self.call.tolerance)
            if self.call.check and not verdict.findings:
                verdict.findings += faults_by_check(self.buffers, self.call.check, self.bench.folder)
        for finding in verdict.findings:
            finding.message = f"after timing, {finding.message}"
        self.settle(verdict.findings)
        return verdict

    def settle(self, findings: Sequence[Finding]) -> None:
        if findings and not self.workspace.is_intact():
            self.bench.forget_workspaces()

    def prepare(self, *, cold: bool = True, vary: bool = False) -> None:
        """Comes before every timed launch, outside the time."""
        self.buffers.rearm()
        for array in filter(is_independent, self.call.problem.inputs) if vary else ():
            redraw_some(self.bench.operations, self.buffers.arrays[array.name], array, secrets.randbits(63))
            self.buffers.publish(array.name)
        self.bound.stage()
        self._is_taken = False
        if cold:
            self.bench.operations.flush_cache()

    def take(self) -> None:
        """Takes the outputs of the last timed launch, once."""
        if not self._is_taken:
            self._is_taken = True
            self.bound.take()


def _nothing() -> None:
    pass


def time_trials(
    bench: Bench, order: Sequence[Trial], *, cold: bool = True, vary: bool = False
) -> list[float]:
    """The microseconds of one launch of each, in this order.

    With `vary`, no two launches get the same inputs, so none can look its result up. Without, the last
    launch's outputs are taken as its clock stops, for `check_last_launch`.
    """
    if not order:
        return []
    _ = bench.operations.flush_cache  # compiled and loaded before the clock starts
    for trial in set(order):
        trial.bound.stage()
    pairs: list[tuple[Action, Action]] = [
        (partial(trial.prepare, cold=cold, vary=vary), trial.bound.launch) for trial in order
    ]
    if not vary and isinstance(order[-1].call.program, PythonProgram):
        pairs.append((order[-1].take, _nothing))
    with bench.deadline(bench.timeout + sum(_SLACK * trial.seconds + 0.1 for trial in order)):
        times = bench.device.time(pairs)[: len(order)]
    for buffers in {trial.buffers for trial in order} if vary else ():
        buffers.reset()
    return times


def trial_for(bench: Bench, call: Call) -> Trial:
    """The same one for a call's successive steps, so that they all launch one loaded module."""
    bench.workspace(call.problem, call.reference)
    if not (isinstance(bench.kept, Trial) and bench.kept.call == call):
        bench.kept = None
        bench.kept = Trial(bench, call)
    return bench.kept


def prepare_workspace(bench: Bench, problem: Problem, reference: Program | None) -> None:
    """A step: makes the inputs and the reference, while the kernels compile."""
    bench.workspace(problem, reference)


def check_call(bench: Bench, call: Call, *, thorough: bool = False) -> Verdict:
    """A step: runs the call on the job's own inputs and checks it."""
    return trial_for(bench, call).check(thorough=thorough)


def record_call(bench: Bench, call: Call) -> None:
    """A step for `Executor.profile`: one launch, with a cold cache."""
    trial = Trial(bench, call.unjudged())
    trial.prepare()
    bench.device.synchronize()
    with bench.recording():
        trial.bound.launch()
        bench.device.synchronize()


def record_launches(bench: Bench, call: Call) -> list[RecordedLaunch]:
    """A step: what a host function launches."""
    trial = Trial(bench, call.unjudged())
    bound = trial.bound
    assert isinstance(bound, BoundCompiled) and isinstance(bound.module, HostFunction)
    trial.buffers.reset()
    with bound.module.recording() as launches:
        trial.run()
    return launches
