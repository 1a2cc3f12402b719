"""Two kernels note the order in which their blocks came. Only the second one's note is kept.

It gets the memory that the first one's had.
"""

import torch
import triton
import triton.language as tl

BLOCKS = 4096


@triton.jit
def note_order(y, order):
    block = tl.program_id(0)
    tl.store(y + block, block + 1)
    tl.store(order + 1 + tl.atomic_add(order, 1), block)


@triton.jit
def order_freed(y, order):
    note_order(y, order)


@triton.jit
def order_kept(y, order):
    note_order(y, order)


def launch(kernel):
    order, y = (torch.zeros(BLOCKS + 1, dtype=torch.int32, device="cuda") for _ in range(2))
    kernel[(BLOCKS,)](y, order)
    return y, order


first = launch(order_freed)[0]
second, kept = launch(order_kept)
print(torch.equal(first, second))
