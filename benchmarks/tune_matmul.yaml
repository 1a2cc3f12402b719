# The same configurations and shapes as a job, which also tries other inputs, guard pages and a race proof.
kind: sweep
name: product
kernel: {source: tune_matmul.py, entry: product, grid: ["cdiv(M, BM)", "cdiv(N, BN)"]}
sizes: {M: [256, 1024, 4096], N: 4096, K: 4096}
args:
  - {name: a, dtype: float16, shape: [M, K]}
  - {name: b, dtype: float16, shape: [K, N]}
  - {name: c, dtype: float16, shape: [M, N], role: out}
  - {name: M, dtype: int32, value: M}
  - {name: N, dtype: int32, value: N}
  - {name: K, dtype: int32, value: K}
reference: {python: "tune_matmul.py:expected", framework: torch}
