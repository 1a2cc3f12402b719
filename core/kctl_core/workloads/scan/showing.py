"""What the terminal and a page show of a scan."""

from collections import defaultdict
from collections.abc import Callable

from kctl_core.results import CaseResult, JobResult
from kctl_core.summary import Badge, Column, Figure, Summary, Value
from kctl_core.wording import count_of, show_dims
from kctl_core.workloads.scan.details import KERNEL, Kernel

_REPEATABLE = {
    True: Badge("passed", "yes"),
    False: Badge("failed", "no"),
    None: Badge("undecided", "unknown"),
}
_TONES = {"verified": "passed", "failed": "failed", "unknown": "undecided"}
_FAULTS = {"not_repeatable": "not repeatable", "racy": "with a race, deadlock or other proved fault"}


def counts_of(result: JobResult) -> dict[str, int]:
    """A kernel counts once for each device."""
    kernels = [kernel for kernel in map(KERNEL.of, result.cases) if kernel]
    held, verdicts = [each.repeatable for each in kernels], [each.verdict for each in kernels]
    return {
        "kernels": len(kernels),
        "launches": sum(each.launches for each in kernels),
        "repeatable": held.count(True),
        "not_repeatable": held.count(False),
        "not_replayed": held.count(None),
        "verified": verdicts.count("verified"),
        "racy": verdicts.count("failed"),
        "not_proved": verdicts.count("unknown"),
    }


def _shapes(kernel: Kernel) -> str:
    shapes = dict.fromkeys(f"{show_dims(each.grid)}, {show_dims(each.block)}" for each in kernel.shapes)
    return next(iter(shapes), "") + " …" * (len(shapes) > 1)


def _column(heading: str, value_of: Callable[[Kernel], Value], unit: str = "") -> Column:
    return Column(heading, lambda case: value_of(kernel) if (kernel := KERNEL.of(case)) else None, unit)


def summary_of(result: JobResult) -> Summary:
    if not (counts := counts_of(result))["kernels"]:
        return Summary()
    totals = defaultdict[str, float](float)
    for case in result.cases:
        if kernel := KERNEL.of(case):
            totals[case.target] += kernel.time_us or 0

    def share(case: CaseResult) -> Value:
        kernel = KERNEL.of(case)
        return round(100 * kernel.time_us / totals[case.target], 1) if kernel and kernel.time_us else None

    def others(key: str, words: str) -> str:
        return f"{counts[key]:,} {words}" * bool(counts[key])

    faults = ", ".join(filter(None, (others(*fault) for fault in _FAULTS.items())))
    return Summary(
        topic=count_of(counts["kernels"], "kernel"),
        headline=faults or others("not_replayed", "not replayed") or "all repeatable",
        figures=[
            Figure("Launches", counts["launches"]),
            Figure("Device time", sum(totals.values()) or "unknown", "us"),
            Figure("Repeatable", counts["repeatable"], note=others("not_replayed", "not replayed")),
            Figure("Verified", counts["verified"], note=others("not_proved", "unknown")),
        ],
        columns=[
            _column("repeatable", lambda kernel: _REPEATABLE[kernel.repeatable]),
            _column("proof", lambda kernel: Badge(_TONES[kernel.verdict], kernel.verdict)),
            _column("time", lambda kernel: kernel.time_us, "us"),
            Column("share", share, "%"),
            _column("launches", lambda kernel: kernel.launches),
            _column("grid, block", _shapes),
        ],
        case_noun="kernel",
    )
