"""A tuned half-precision matrix product, as people write one: 72 configurations, three shapes."""

import json

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
    for bm in (64, 128)
    for bn in (64, 128, 256)
    for bk in (32, 64)
    for warps in (4, 8)
    for stages in (2, 3, 4)
]


@triton.autotune(configs=CONFIGS, key=["M", "N", "K"])
@triton.jit
def product(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        inner = start + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * K + inner[None, :], (rows[:, None] < M) & (inner[None, :] < K), 0)
        right = tl.load(
            b + inner[:, None] * N + columns[None, :], (inner[:, None] < K) & (columns[None, :] < N), 0
        )
        total = tl.dot(left, right, total)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * N + columns[None, :], total.to(tl.float16), inside)


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device, dtype=a.dtype)
    product[lambda meta: (triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"]))](a, b, c, m, n, k)
    return c


def expected(a, b):
    return a.float() @ b.float()


if __name__ == "__main__":
    for m in (256, 1024, 4096):
        a, b = torch.randn(m, 4096, device="cuda").half(), torch.randn(4096, 4096, device="cuda").half()
        torch.testing.assert_close(matmul(a, b), a @ b, atol=0.25, rtol=1e-2)
        print(m, json.dumps(product.best_config.all_kwargs()))
