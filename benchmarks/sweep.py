"""The 213-configuration GEMM sweep, whole process, beside Kernel Tuner. Needs a GPU and `kernel_tuner`."""

import json
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from os import environ
from statistics import median
from typing import Any

from benchmarks.common import KCTL, ROOT, figure, first_gpu, last_release, timed

JOB = ROOT / "tests" / "cases" / "sweep" / "gemm_2048.yaml"
REPEATS = 3


def empty_caches(folder: str) -> dict[str, str]:
    names = ("KCTL_HOME", "KCTL_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
    base = tempfile.mkdtemp(dir=folder)
    return {name: f"{base}/{name}" for name in names}


def sweep(verb: str, variables: dict[str, str]) -> tuple[float, dict[str, Any]]:
    seconds, printed = timed([*KCTL, verb, str(JOB), "--format", "json"], **variables)
    return seconds, json.loads(printed)


def compiling_alone(arch: str, folder: str) -> float:
    """The floor of a cold sweep on these cores."""
    return timed([*KCTL, "build", str(JOB), "--arch", arch, "--format", "json"], **empty_caches(folder))[0]


@contextmanager
def running_fleet(variables: dict[str, str]) -> Iterator[dict[str, str]]:
    """A coordinator and an agent, as processes of their own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    variables = variables | {"KCTL_COORDINATOR": address, "KCTL_TOKEN": secrets.token_hex(16)}
    with ExitStack() as stack:
        for arguments in (["coordinator", "--listen", address], ["agent", "--coordinator", address]):
            process = subprocess.Popen(
                [*KCTL, *arguments], env=environ | variables, stderr=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
        for _ in range(120):
            listed = subprocess.run(
                [*KCTL, "nodes", "--format", "json"], env=environ | variables, capture_output=True
            )
            if not listed.returncode and json.loads(listed.stdout)["nodes"]:
                break
            time.sleep(0.5)
        # One small job shows that Ray is up, as it is in a fleet that runs all the time.
        timed([*KCTL, "submit", str(JOB.parent.parent / "validate" / "saxpy.yaml")], **variables)
        yield variables


def cold_and_warm(folder: str) -> tuple[float, float, dict[str, Any]]:
    """Median seconds, and a result. The last release takes turns, to show what further checks cost."""
    release, own, before = last_release(), [], []
    for _ in range(REPEATS):
        if release:
            caches = empty_caches(folder) | release
            before.append([sweep("run", caches)[0] for _ in range(2)])
        caches = empty_caches(folder)
        seconds, result = sweep("run", caches)
        own.append([seconds, sweep("run", caches)[0]])
    figure("each cold run", ", ".join(f"{seconds:.2f} s" for seconds, _ in own))
    cold, warm = map(median, zip(*own, strict=True))
    for at, (name, now, most) in enumerate((("cold", cold, 1.1), ("warm", warm, 1.25)) if before else ()):
        then = median(turn[at] for turn in before)
        value = f"{now:.2f} s, where the release takes {then:.2f} s: {now / then:.2f}×"
        figure(f"kctl run, {name}", value, f"{most}×", now <= most * then)
    return cold, warm, result


def main() -> None:
    gpu = first_gpu()
    with tempfile.TemporaryDirectory() as folder:
        figure("compiling alone, with no check and no GPU", f"{compiling_alone(gpu.arch, folder):.2f} s")
        cold, warm, result = cold_and_warm(folder)
        ours = {"run, cold": (cold, 0, 12), "run, warm": (warm, 1, 5)}
        ours["submit with no coordinator, cold"] = (sweep("submit", empty_caches(folder))[0], 0, 0)
        with running_fleet(empty_caches(folder)) as variables:
            ours["submit to a running coordinator, cold"] = (sweep("submit", variables)[0], 0, 10)
        for name, (seconds, _, _) in ours.items():
            figure(f"kctl {name}", f"{seconds:.2f} s")
        if "--alone" in sys.argv or not find_spec("kernel_tuner"):
            print("Kernel Tuner was not measured")
            return
        caches = empty_caches(folder)
        theirs = [timed([sys.executable, "-m", "benchmarks.kernel_tuner_gemm"], **caches) for _ in range(2)]
    found = json.loads(theirs[0][1].splitlines()[-1])
    figure(
        f"Kernel Tuner {version('kernel_tuner')}, cold and warm",
        f"{theirs[0][0]:.1f} s, {theirs[1][0]:.1f} s",
    )
    figure("configurations", f"{len(result['cases'])} in kctl, {found['cases']} in Kernel Tuner")
    for name, (seconds, is_warm, least) in ours.items():
        ratio = theirs[is_warm][0] / seconds
        figure(f"speed-up of {name}", f"{ratio:.1f}×", f"{least}×" if least else "", ratio >= least)
    times = {
        json.dumps(case["parameters"], sort_keys=True): case["time_us"]["median"] for case in result["cases"]
    }
    best, rival = result["best"][0], times[json.dumps(found["best"], sort_keys=True)]
    own = best["time_us"]["median"]
    figure("winners", f"kctl {best['parameters']}, Kernel Tuner {found['best']}")
    figure("their times, by kctl's timer", f"{own:.1f} µs, {rival:.1f} µs", "within 2%", own <= 1.02 * rival)


if __name__ == "__main__":
    main()
