from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kctl.commands.shared.interrupts import take_one_interrupt
from kctl.options import FindingsFormat, FindingsFormatOption
from kctl_core.errors import UsageError

if TYPE_CHECKING:
    from kctl_core.results import JobResult

_LONGEST_TIMEOUT = 1e6


def _scan(keys: dict[str, Any]) -> JobResult:
    from kctl.running.local import as_job, run_jobs
    from kctl_core.capture.program import executable_command
    from kctl_core.plugins import discover_devices

    executable_command(keys["command"], Path(), or_snapshot=False)
    devices = discover_devices()
    # The program chooses its own GPUs, and runs once.
    first = [device for device in devices if device.vendor != "cpu"][:1]
    return run_jobs([as_job(keys)], devices=first or devices)[0]


def _document(result: JobResult) -> dict[str, Any]:
    """The job's result, with its kernels once more as a flat list."""
    from kctl_core.workloads.scan.details import KERNEL

    kernels = [
        kernel.model_dump(mode="json")
        | case.model_dump(mode="json", include={"status", "findings", "warnings", "not_checked"})
        for case in result.cases
        if (kernel := KERNEL.of(case))
    ]
    return {"kernels": kernels, **json.loads(result.model_dump_json())}


def _check_writable(flag: str, path: Path | None) -> None:
    """Now, and not after a long run."""
    if path and not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"{flag} {path}: its folder does not exist, or it cannot be written")


def _deliver(
    result: JobResult, format: FindingsFormat, output: Path | None, sarif: Path | None, html: Path | None
) -> None:
    from kctl.render.console import print_json, stdout
    from kctl.render.results import show
    from kctl_core.home import write_atomically
    from kctl_reports.sarif import scan_sarif

    if format is FindingsFormat.TERM:
        show(result, stdout())
    else:
        print_json(_document(result) if format is FindingsFormat.JSON else scan_sarif(result))
    for path, make in ((output, _document), (sarif, scan_sarif)):
        if path:
            write_atomically(path, json.dumps(make(result), indent=2).encode() + b"\n")
    if html:
        from kctl_reports.html import report_page

        write_atomically(html, report_page([result]))


def _file(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="FILE", dir_okay=False, help=help, show_default=False)


def command(
    program: Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARGS]...", show_default=False)],
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only kernels with this word in their name; * is a wildcard. Repeatable."
        ),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="How long replays and proofs may add (60).")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.001, metavar="SECONDS", help="Stop the program after this long.")
    ] = None,
    verify: Annotated[
        bool, typer.Option(help="Whether to prove kernels free of races and deadlocks.")
    ] = True,
    output: Annotated[
        Path | None, _file("--output", "-o", help="Save the scan as JSON, for kctl verify and kctl report.")
    ] = None,
    sarif: Annotated[Path | None, _file("--sarif", help="Also write SARIF here.")] = None,
    html: Annotated[Path | None, _file("--html", help="Also write a page here.")] = None,
    format: FindingsFormatOption = FindingsFormat.TERM,
) -> None:
    """Run a program once, unmodified. List its kernels by time, and find the unrepeatable and racy ones.

    What the program prints goes to stderr. Exit status: 0 every kernel repeated and none is shown to race,
    1 a kernel or the program failed, 2 bad input, 3 some kernel could not be replayed.
    """
    for flag, path in (("--output", output), ("--sarif", sarif), ("--html", html)):
        _check_writable(flag, path)
    script = next((word for word in program[:3] if word.endswith(".py")), program[0])
    keys = {
        "kind": "scan",
        "name": Path(script).stem or "scan",
        "command": program,
        "kernels": kernel or [],
        **({} if budget is None else {"budget": budget}),
        "timeout": timeout or _LONGEST_TIMEOUT,
        "verify": verify,
        "in_place": os.getcwd(),
    }
    take_one_interrupt()
    result = _scan(keys)
    _deliver(result, format, output, sarif, html)
    raise typer.Exit(result.exit_status)


SETTINGS = {"allow_interspersed_args": False}
