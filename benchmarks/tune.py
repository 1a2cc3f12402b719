"""`kctl tune` beside Triton's autotuner on a matrix product: whole processes, with empty and warm caches."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

from benchmarks.common import KCTL, ROOT, figure, first_gpu, timed

SCRIPT = str(ROOT / "benchmarks/tune_matmul.py")
# Whoever ran first would otherwise read these libraries from disk for both.
WARM_UP = (
    "import torch, triton.runtime.cache as c; c.triton_key(); a = torch.randn(64, 64).cuda().half(); a @ a"
)


def compare_winners(file: Path, printed: str) -> None:
    """Both sides' winners take turns under Triton's own timer."""
    import torch
    import triton
    from triton.runtime.jit import JITFunction

    import kctl
    from benchmarks.tune_matmul import matmul, product

    kctl.use_tuned(file)
    for rows, config in (line.split(" ", 1) for line in printed.splitlines()):
        m, theirs = int(rows), json.loads(config)
        a, b = torch.randn(m, 4096, device="cuda").half(), torch.randn(4096, 4096, device="cuda").half()
        with patch.object(JITFunction, "run", autospec=True, side_effect=JITFunction.run) as launches:
            c = matmul(a, b)
        extra = launches.call_count - 1
        figure(f"M={m}, tuning launches with the file applied", str(extra), "0", not extra)
        sides = [
            partial(product.fn[m // each["BM"], 4096 // each["BN"]], a, b, c, m, 4096, 4096, **each)
            for each in (product.best_config.all_kwargs(), theirs)
        ]
        rounds = [[triton.testing.do_bench(s, 3, 20, return_mode="median") for s in sides] for _ in range(7)]
        ratio = median(own / other for own, other in rounds)
        figure(f"M={m}, the winner's time over that of Triton's", f"{ratio:.3f}", "1.02", ratio <= 1.02)


def main() -> None:
    first_gpu()
    timed([sys.executable, "-c", WARM_UP])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tuned.json")
        caches = {"KCTL_CACHE": f"{folder}/kctl", "TRITON_CACHE_DIR": f"{folder}/own"}
        own = [timed([*KCTL, "tune", SCRIPT, "-o", str(file)], **caches)[0] for _ in range(2)]
        figure("kctl tune", f"{own[0]:.1f} s with empty caches, {own[1]:.1f} s with warm ones")
        caches = {"KCTL_CACHE": f"{folder}/job", "TRITON_CACHE_DIR": f"{folder}/jobs_own"}
        job = [timed([*KCTL, "run", SCRIPT.replace(".py", ".yaml")], **caches)[0] for _ in range(2)]
        figure("the same as a sweep job", f"{job[0]:.1f} s with empty caches, {job[1]:.1f} s with warm ones")
        for seconds, state, target in zip(own, ("empty", "warm"), (6, 4), strict=True):
            theirs, printed = timed([sys.executable, SCRIPT], TRITON_CACHE_DIR=f"{folder}/triton")
            value = f"{seconds:.1f} s against Triton's {theirs:.1f} s, {theirs / seconds:.1f}×"
            figure(f"{state} caches", value, f"{target}×", theirs / seconds >= target)
            if state == "empty":
                compare_winners(file, printed)


if __name__ == "__main__":
    main()
