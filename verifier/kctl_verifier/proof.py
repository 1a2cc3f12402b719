"""Proves one cluster, by emulating it again with more care wherever a plain run does not settle things."""

from collections.abc import Sequence
from dataclasses import replace

from kctl_verifier import boxes, waivers, witness
from kctl_verifier.emulation.world import Box, MapKey, Setup
from kctl_verifier.errors import StepLimitError, UnknownBoxError, WaitingError
from kctl_verifier.program.graph import Op, Role
from kctl_verifier.program.loops import pipelines
from kctl_verifier.program.regions import sure_alignments
from kctl_verifier.report import Finding
from kctl_verifier.runs import Emulation, Watch, emulate
from kctl_verifier.subject import Subject

_ATTEMPTS = ((1, False), (1, True), (12, False), (1 << 20, False))
"""A period, and whether to pin values. Longer periods let stages go round, or a bounded loop run out."""
_STEPS_AFTER_A_FAULT = 1_000_000
_TRIAL_STEPS = 400_000


def stores_at(subject: Subject, sources: set[tuple[str, int, int]]) -> frozenset[Op]:
    return frozenset(
        op
        for op in subject.slicer.home
        if op.name in ("st", "stmatrix")
        or op.modifiers[:1] == ("init",)
        or (op.role is Role.COPY and op.addresses)
        if op.space not in ("local", "param") and op.where.source in sources
    )


class Prover:
    """What it learns from one cluster, it keeps for the next."""

    def __init__(self, subject: Subject, waived: Sequence[waivers.Waiver]) -> None:
        self.subject, self.waivers = subject, waived
        self.left = subject.launch.max_steps
        self.boxes: dict[MapKey, Box] = {}
        self._stores: frozenset[Op] = frozenset()
        self.watch: Watch | None = None

    def emulate(
        self, setup: Setup, subject: Subject | None = None, at_least: int = 0, watch: Watch | None = None
    ) -> Emulation:
        """With a `subject`, it is a run on the side, which is not traced."""
        steps = max(min(setup.max_steps, self.left), at_least)
        if not self.waivers and not setup.in_global:
            setup = replace(setup, steps_after_a_fault=_STEPS_AFTER_A_FAULT)
        run = emulate(
            subject or self.subject, replace(setup, max_steps=steps), watch if subject else self.watch
        )
        self.left -= run.steps
        run.findings, run.waived = waivers.apply(run.findings, self.waivers)
        if run.failed and run.met(StepLimitError):
            limits = {each.where for each in run.obstacles if isinstance(each, StepLimitError)}
            run.findings = [
                each
                for each in run.findings
                if each.kind != "not_analysed" or each.locations[0] not in limits
            ]
        return run

    def prove(self, cluster: int | None, max_steps: int) -> Emulation:
        """None stands for any cluster, and then no finding is certain."""
        run = self._settled(Setup(cluster, max_steps)) if cluster is not None else None
        if run and (run.failed or run.met(StepLimitError) or (run.findings and not run.is_open)):
            return self._spins(run)
        if run is None or run.findings:
            explored = (
                self._explored(Setup(cluster, max_steps)) if not run or not run.met(WaitingError) else run
            )
            if run is None or not explored.findings:
                run = explored
            else:
                return self._spins(self._confirmed(run, explored))
        return run if run.findings else self._wherever_placed(run)

    def prove_heavy(self) -> Emulation:
        """For any cluster. Trying to skip laps can cause findings, so a run that has some is made again."""
        if pipelines(self.subject.slice()):
            run = self._settled(Setup(None, self.left * 9 // 10, period=1, skips=True))
            if not run.findings:
                return self._wherever_placed(run)
            if run.met(StepLimitError):
                return run
        return self.prove(None, self.left * 9 // 10)

    def _settled(self, setup: Setup) -> Emulation:
        """With the sizes of boxes worked out, and the values of racing stores compared."""
        run = self.emulate(replace(setup, boxes=self.boxes, stores=self._stores))
        if run.met(UnknownBoxError) and self.left > 0:
            found, gathering = boxes.work_out(self.subject, replace(setup, max_steps=self.left // 2))
            self.left -= gathering.steps
            if found.keys() - self.boxes.keys():
                self.boxes = self.boxes | found
                run = self.emulate(replace(setup, boxes=self.boxes, stores=self._stores))
        while (stores := stores_at(self.subject, run.world.races.log.stores)) - self._stores:
            racing = run.world.races.log.stores
            others = [each for each in run.findings if each.is_fault and not racing.issuperset(each.sources)]
            if others and run.steps > _TRIAL_STEPS:
                run.findings = [
                    each if each in others else replace(each, certain=each.kind == "not_analysed")
                    for each in run.findings
                ]
                break
            self._stores |= stores
            again = replace(setup, boxes=self.boxes, stores=self._stores)
            run = self.emulate(again, at_least=min(setup.max_steps, self.subject.launch.max_steps // 4))
        return run

    def _explored(self, setup: Setup) -> Emulation:
        runs: list[Emulation] = []
        for period, pins in _ATTEMPTS:
            if runs and not (_is_about_addresses(runs[0]) if pins else runs[0].has_widened):
                continue
            share = min(setup.max_steps, max(self.left * 3 // 4, self.left - _TRIAL_STEPS))
            runs.append(self._settled(replace(setup, period=period, pins=pins, max_steps=share)))
            if not runs[-1].findings:
                return runs[-1]
            if runs[-1].met(StepLimitError):
                break
        return runs[0]

    def _confirmed(self, run: Emulation, explored: Emulation) -> Emulation:
        def try_out(subject: Subject, setup: Setup) -> Emulation | None:
            steps = max(2 * run.steps, _TRIAL_STEPS)
            return (
                self.emulate(replace(setup, max_steps=steps, boxes=self.boxes), subject)
                if self.left > 0
                else None
            )

        known = {(each.kind, each.sources) for each in run.findings}
        more = [
            each for each in explored.findings if not each.certain and (each.kind, each.sources) not in known
        ]
        for limit in (each for each in explored.obstacles if isinstance(each, StepLimitError)):
            run.obstacles.append(limit)
            more.append(Finding("not_analysed", f"{limit.where}: {limit.problem}", (limit.where,)))
        found = witness.confirm(run, run.findings + more, try_out)
        if found:
            run.findings = [each for each in run.findings if each.kind != "not_analysed"]
        settled = {(each.kind, each.sources) for each in found}
        run.findings = found + [
            each for each in run.findings + more * (not found) if (each.kind, each.sources) not in settled
        ]
        return run

    def _spins(self, run: Emulation) -> Emulation:
        """A loop that waits on shared memory deadlocks for certain if it does in one order of the threads."""
        if run.met(WaitingError) and not run.failed and run.world.program.tracks_shared:
            tried = self.emulate(
                replace(run.world.setup, exact_atomics=True, max_steps=_TRIAL_STEPS), self.subject
            )
            if deadlocks := [each for each in tried.findings if each.kind == "deadlock" and each.certain]:
                run.findings = deadlocks
        return run

    def _wherever_placed(self, run: Emulation) -> Emulation:
        """Variables were placed generously. If that mattered, they are placed as badly as they may be."""
        sure = sure_alignments(self.subject.program.regions)
        short = {
            region: sure[region]
            for region, needed in run.world.shared.alignments.items()
            if needed > sure[region]
        }
        if not short:
            return run
        starts = {region.start: alignment for region, alignment in short.items()}
        moved = {
            each: each._replace(start=each.start + starts[each.start])
            for each in sure
            if each.start in starts
        }
        askew = self.emulate(replace(run.world.setup, moved=moved), self.subject, run.steps * 5 // 4)
        why = " and ".join(
            f"{region.name} is aligned to only {alignment} bytes" for region, alignment in short.items()
        )
        run.findings = [_if(each, why) for each in askew.findings]
        return run


def _is_about_addresses(run: Emulation) -> bool:
    return any(each.kind == "out_of_bounds" or "a shared address" in each.message for each in run.findings)


def _if(finding: Finding, why: str) -> Finding:
    message = f"{finding.message}; this happens if {why}, which is all that is declared"
    return replace(finding, message=message, certain=finding.kind == "not_analysed")
