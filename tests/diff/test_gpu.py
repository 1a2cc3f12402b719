from pathlib import Path

import pytest

import kctl as api
from kctl.testing import assert_correct

pytestmark = pytest.mark.gpu

TRITON = """
import triton
import triton.language as tl

@triton.jit
def axpy(x, y, z, alpha, n, BLOCK_SIZE: tl.constexpr):
    i = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    tl.store(z + i, {} * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)
"""
STREAMS = """
import torch

side = torch.cuda.Stream()

def plain(a):
    return a + 1

def hidden(a):
    with torch.cuda.stream(side):
        for _ in range(3):
            a.sin()
        return a + 1
"""


def test_cuda_against_triton(diff, examples):
    (only,) = diff(files=[examples / "add_v1.cu", examples / "add.py"], arch=None, counters=False).diffs
    assert only.status == "passed"
    assert only.report.v2.call == "add<<<1, 128>>>(d_a, d_b, d_c, 1000)"


def test_triton_against_triton(diff, tmp_path):
    files = [tmp_path / "v1.py", tmp_path / "v2.py"]
    for path, factor in zip(files, ("alpha", "1"), strict=True):
        path.write_text(TRITON.format(factor))
    assert diff(files=files[:1] * 2, arch=None, counters=False).status == "passed"
    assert diff(files=files, arch=None, counters=False).status == "failed"


def test_a_warm_cache_is_faster(diff):
    keys = {"arch": None, "counters": False, "sizes": {"N": 1 << 19}, "max_runs": 200, "min_runs": 200}
    cold, warm = (diff("add", "add", cache=cache, **keys).diffs[0].report for cache in ("cold", "warm"))
    assert warm.v2.latency_us < cold.v2.latency_us


def test_a_wrong_kernel_still_gets_counters_and_a_crash_calls_the_profiler_off(diff):
    wrong, crashed = (diff("add", name, arch=None).diffs[0] for name in ("last_is_wrong", "crashes"))
    assert (wrong.status, crashed.status) == ("failed", "failed")
    assert wrong.report.v2.counters or any("no counters" in line for line in wrong.report.warnings)
    assert not crashed.report.v2.counters


def test_work_on_another_stream_is_timed(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "streams.py").write_text(STREAMS)
    v1, v2 = ({"python": f"streams.py:{name}", "framework": "torch"} for name in ("plain", "hidden"))
    array = {"dtype": "float32", "shape": [1 << 24]}
    args = [array | {"name": "a"}, array | {"name": "c", "role": "out"}]
    job = {"kind": "diff", "name": "streams", "reference": v1, "kernel": v2, "args": args}
    case = api.run(api.Job.from_dict(job, tmp_path)).cases[0]
    report = case.details["diff"]
    assert case.status == "passed", case.findings
    assert report["verdict"]["speedup"] < 0.4
    if "counters" in case.details:
        assert report["v2"]["counters"]["dram_read_bytes"] > 3.5 * report["v1"]["counters"]["dram_read_bytes"]


def test_launchers_show_their_kernels_and_the_grid_is_fitted(diff):
    keys = {"files": [Path(__file__).with_name("calls.cu")], "arch": None, "sizes": {"N": 1 << 20}}
    fitted = diff("one", "six", counters=False, **keys).diffs[0]
    assert (fitted.status, fitted.report.v2.blocks) == ("passed", 1366)
    sides = {"reference": {"launcher": "whole"}, "kernel": {"source": "calls.cu", "launcher": "in_halves"}}
    job = api.Job.from_dict(
        {"kind": "diff", "name": "hosts", "max_runs": 12, **sides}, keys["files"][0].parent
    )
    (case,) = api.run(job).cases
    assert (case.status, [(each.kernel, each.count) for each in case.launches]) == (
        "passed",
        [("strides", 2)],
    )
    assert case.details["diff"]["ptx_diff"]


def test_assert_correct_on_a_strided_tensor():
    torch = pytest.importorskip("torch")
    x = torch.randn(300, 64, device="cuda", dtype=torch.bfloat16).T
    assert_correct(lambda x: x.softmax(-1), x, reference=lambda x: x.double().softmax(-1))
