"""Runs programs under the scan shim and keeps what it wrote, so that tests can judge it with no GPU.

On a GPU, `python -m tests.scan.recordings` records tests/data/scans/nvidia.zip again.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kctl_plugins.nvidia.scan import CuptiScanShim

ROOT, PROGRAMS = Path(__file__).parents[2], Path(__file__).parent / "programs"
ARCHIVE = ROOT / "tests" / "data" / "scans" / "nvidia.zip"
# Run in the recording's folder, this leaves what the program left.
PLAY = 'sed "s|@FOLDER@|$PWD|g" journal > "$KCTL_SCAN_FOLDER/0.journal"; exit $(cat status)'


def _portable(event, program, folder):
    """Only the test's own device code is kept, and no path of this machine."""
    if event["event"] == "sample":
        file, _, rest = event["caller"].partition("\n")
        event["caller"] = file and f"@FOLDER@/{Path(file).name}\n{rest}"
        own = [image for image in event["code"].get("images", ()) if image["path"] == str(program)]
        for image in own:
            (folder / str(image["offset"])).write_bytes(
                program.read_bytes()[image["offset"] :][: image["size"]]
            )
            image |= {"path": f"@FOLDER@/{image['offset']}", "offset": 0}
        event["code"] |= {"images": own, "triton_cache": "", "triton_home": ""}
    return json.dumps(event) + "\n"


def _record(command, folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as journals:
        settings = {"KCTL_SCAN_FOLDER": journals, "KCTL_SCAN_BUDGET_MS": "200000"}
        done = subprocess.run(command, env=os.environ | CuptiScanShim().environment() | settings)
        (journal,) = Path(journals).glob("*.journal")
        events = map(json.loads, journal.read_text().splitlines())
        (folder / "journal").write_text("".join(_portable(each, command[0], folder) for each in events))
    (folder / "status").write_text(str(done.returncode))


def record_all(programs, into):
    """Builds into one folder and records into the other."""
    train = ROOT / "examples" / "scan" / "train.py"
    sources = {"program": train.with_name("program.cu"), "scenarios": PROGRAMS / "scenarios.cu"}
    commands = {
        "train": [sys.executable, train],
        "deterministic": [sys.executable, train, "--deterministic"],
        "scratch": [sys.executable, PROGRAMS / "scratch.py"],
        "program": [programs / "program"],
        "fault": [programs / "scenarios", "steps", "fault"],
    }
    with ThreadPoolExecutor() as pool:
        flags = ["nvcc", "-std=c++17", "-w", "-arch=sm_90", "-lcuda"]
        builds = [subprocess.Popen([*flags, path, "-o", programs / name]) for name, path in sources.items()]
        CuptiScanShim().environment()
        assert not any(build.wait() for build in builds)
        list(pool.map(_record, commands.values(), (into / name for name in commands)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as built, tempfile.TemporaryDirectory() as recorded:
        record_all(Path(built).resolve(), Path(recorded))
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", recorded)
