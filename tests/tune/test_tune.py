"""`kctl tune` and its file, with real Triton in its interpreter."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import kctl
from kctl.tuning.file import read_tuned
from tests.helpers import wait_until

ROWS = Path(__file__).with_name("rows.py")
SAMPLE = Path(__file__).parent.parent / "data/formats/tuned/v1.json"


def python(folder, *arguments, **variables):
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""} | variables
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)


def tune(folder, *arguments, **variables):
    shutil.copy(ROWS, folder)
    return python(folder, "-m", "kctl", "tune", *arguments, **variables)


def outcomes(done):
    return {
        (case["parameters"]["BLOCK"], case["parameters"]["SKIP"]): [f["kind"] for f in case["findings"]]
        for case in json.loads(done.stdout)["cases"]
    }


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return folder, tune(folder, "rows.py", "64", "128", "-o", "tuned.json")


def test_the_fast_and_wrong_configuration_cannot_win(tuned):
    folder, done = tuned
    assert done.returncode == 1, done.stderr
    assert done.stdout.count("rejected  BLOCK=32, SKIP=2") == 2
    assert "agreement, not correctness" in done.stdout
    assert done.stderr.count("RIGHT") == 2
    (kernel,) = read_tuned(folder / "tuned.json").kernels
    assert [(winner.key["N"], winner.config["SKIP"]) for winner in kernel.winners] == [(64, 1), (128, 1)]


def test_the_variable_applies_the_file_and_a_missing_key_falls_back(tuned):
    folder, _ = tuned
    # The interpreter has no timer, so this one stands in and shows when Triton tunes.
    program = """import runpy, sys, triton
triton.runtime.Autotuner.do_bench = lambda *_, **__: print("timed") or [1.0]
runpy.run_path("rows.py", run_name="__main__")"""
    done = python(folder, "-c", program, "64", "128", "256", "512", KCTL_TUNED="tuned.json")
    assert [line.split()[0] for line in done.stdout.splitlines()][:3] == ["RIGHT", "RIGHT", "timed"]
    assert done.stderr.count("has no entry") == 1


def test_only_a_change_of_code_makes_an_entry_stale(tmp_path):
    from kctl_core.workloads.tune.autotuner import source_digest

    def digest(name, text):
        (tmp_path / name).write_text(f"import triton, triton.language as tl\n{text}")
        return source_digest(runpy.run_path(str(tmp_path / name))["k"].fn)

    text = "C = tl.constexpr(2)\n@triton.jit\ndef h(v): return v * C\n@triton.jit\ndef k(x):\n    h(x)\n"
    assert digest("a.py", text) == digest("b.py", "\n\n" + text.replace("h(x)", "h( x )  # twice"))
    others = [digest("c.py", text.replace("v * C", "v + C")), digest("d.py", text.replace("(2)", "(3)"))]
    assert digest("a.py", text) not in others


def test_a_reference_overrules_the_majority_and_a_crash_costs_one_configuration(tmp_path):
    arguments = ["rows.py", "128", "--reference", "row_sums=rows.py:halved", "--format", "json", "--pin"]
    done = tune(tmp_path, *arguments, FAULT="crash")
    assert outcomes(done) == {(32, 2): [], (32, 1): ["mismatch"], (64, 1): ["mismatch"], (16, 1): ["crash"]}
    assert read_tuned(tmp_path / "tuned.json").kernels[0].pinned.config["SKIP"] == 2


def test_the_winners_so_far_outlast_an_interrupt_that_arrives_several_times(tmp_path):
    rest = f"\nopen({str(tmp_path / 'resting')!r}, 'w').close()\nimport time\ntime.sleep(50)\n"
    (tmp_path / "rows.py").write_text(ROWS.read_text() + rest)
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "kctl", "tune", "rows.py", "64"]
    with subprocess.Popen(command, cwd=tmp_path, env=env) as process:
        wait_until((tmp_path / "resting").exists, "the script to rest")
        for _ in range(10):
            process.send_signal(signal.SIGINT)
            time.sleep(0.002)
    assert read_tuned(tmp_path / "tuned.json").kernels[0].winners[0].key["N"] == 64


def test_a_stale_result_does_not_hide_a_missing_write(tmp_path):
    (tmp_path / "s.py").write_text("""import torch, triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": b, "SKIP": s}) for b, s in ((4, 0), (8, 0), (8, 1))], key=[])
@triton.jit
def copy(x, y, BLOCK: tl.constexpr, SKIP: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)))
x = torch.randn(8)
copy[(1,)](x, x.clone())
raise ValueError("the script's own")""")
    shutil.copy(SAMPLE, tmp_path / "tuned.json")
    done = tune(tmp_path, "s.py", "--format", "json")
    failed = [case for case in json.loads(done.stdout)["cases"] if case["status"] == "failed"]
    assert [case["parameters"]["BLOCK"] for case in failed] == [4]
    assert done.returncode == 2
    assert "s.py:8: ValueError: the script's own" in done.stderr
    assert [each.kernel for each in read_tuned(tmp_path / "tuned.json").kernels] == ["copy", "row_sums"]


def test_a_tie_has_no_winner_and_shows_a_difference(tmp_path):
    (tmp_path / "tie.py").write_text(ROWS.read_text().replace("(32, 1), (64, 1)", "(32, 2), (64, 1)"))
    done = tune(tmp_path, "tie.py", "128")
    assert done.returncode == 3 and "no winner: no majority" in done.stdout
    assert "2 of the 4 differ from BLOCK=" in done.stdout and "y: 2 of 2 elements differ" in done.stdout


def test_configurations_that_disagree_with_themselves_have_no_vote(tmp_path):
    (tmp_path / "s.py").write_text("""import random, torch, triton, triton.language as tl
shapes = ((1, 0), (2, 0), (1, 1), (2, 1), (4, 1))
@triton.autotune([triton.Config({"BLOCK": b, "SKIP": s}) for b, s in shapes], key=[])
@triton.heuristics({"noise": lambda given: random.random() * given["SKIP"]})
@triton.jit
def copy(x, y, noise, BLOCK: tl.constexpr, SKIP: tl.constexpr):
    tl.store(y + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)) + 1000 * noise)
copy[(1,)](torch.randn(8), torch.empty(8))""")
    done = tune(tmp_path, "s.py", "--format", "json")
    assert "disagrees with itself" in done.stdout
    assert outcomes(done) == {(1, 0): [], (2, 0): []} | {(block, 1): ["mismatch"] for block in (1, 2, 4)}


def test_a_script_with_no_tuned_kernel_is_told_so(tmp_path):
    (tmp_path / "s.py").write_text("import sys; print('given', sys.argv[1:])")
    done = tune(tmp_path, "s.py", "--size", "3", "--", "-o")
    assert done.returncode == 2
    assert "launched no @triton.autotune kernel" in done.stderr
    assert "The end of its output:\ngiven ['--size', '3', '-o']" in done.stderr
    assert not (tmp_path / "tuned.json").exists()


@pytest.mark.parametrize(
    "text", ["", "{}", SAMPLE.read_text()[:-20], '{"format": "kctl-tuned", "version": 2}']
)
def test_a_damaged_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(kctl.UsageError, match=r"mine\.json is damaged"):
        kctl.use_tuned(tmp_path / "mine.json")


def test_version_1_opens_and_exports_as_triton_configurations(tmp_path):
    assert python(tmp_path, "-m", "kctl", "export", SAMPLE, "-o", "configs.py").returncode == 0
    (config,) = runpy.run_path(str(tmp_path / "configs.py"))["CONFIGS"]
    assert (config.kwargs, config.num_warps) == ({"BLOCK": 64, "SKIP": 1}, 4)


def test_gaps_and_aliases_neither_hide_a_fault_nor_make_one(tmp_path):
    (tmp_path / "s.py").write_text("""import torch, triton, triton.language as tl
@triton.autotune([triton.Config({"F": f}) for f in (2.02, 2.0, 2.0000002)], key=["step"])
@triton.jit
def scale(x, y, step, F: tl.constexpr):
    at = tl.arange(0, 512) * step
    tl.store(y + at, F * tl.load(x + at))
x = torch.randn(2048)
for step, y in (4, torch.full((2048,), 1e6)), (2, torch.full((1024,), 1e6)[::2]), (1, x):
    want = 2 * x[: 512 * step : step]
    scale[(1,)](x, y, step)
    assert torch.allclose(y.as_strided((512,), (step,)), want)""")
    done = tune(tmp_path, "s.py", "--format", "json")
    assert done.returncode == 1, done.stderr
    cases = json.loads(done.stdout)["cases"]
    assert [case["status"] for case in cases] == ["failed", "passed", "passed"] * 3
