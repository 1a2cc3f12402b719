"""Runs inside a captured Python program, at a launch: finds the tensor behind each address.

The program's Python may be any version from 3.8, with no kctl installed. See pools.h.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

# Containers longer than this are data sets, not a kernel's arguments.
_LONGEST_CONTAINER = 256
_MOST_EVENTS = 10_000
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def describe(addresses: list[int]) -> str:
    """For each address: itself, its block's start and size (0 if unknown), and its dtype or `?`."""
    arrays = [array for array in map(_array, _values_in_scope()) if array]
    blocks = [*_torch_blocks(), *((start, size) for start, size, _ in arrays)]
    lines = []
    for address in addresses:
        start, size = next(((at, size) for at, size in blocks if at <= address < at + size), (0, 0))
        dtypes = {dtype for at, size, dtype in arrays if at <= address < at + size}
        dtype = dtypes.pop() if len(dtypes) == 1 else "?"
        lines.append(f"{address} {start} {size} {_PARTS.get(dtype, dtype)}")
    return "\n".join(lines)


def watch_torch(addresses: list[int]) -> str:
    """As `describe`, for those addresses alone that PyTorch's allocator has handed out.

    A freed block is mostly handed out again at once, so only the allocator's history shows that it was freed.
    """
    held = _within(list(_torch_blocks()), addresses)
    if held and not sys.modules["torch"]._C._cuda_isHistoryEnabled():
        memory = sys.modules["torch"].cuda.memory
        memory._record_memory_history("all", context=None, max_entries=_MOST_EVENTS, stacks="python")
        memory.kctl_is_watching = True
    return held


def still_held_by_torch(addresses: list[int]) -> str:
    """Those that have not been freed since `watch_torch`."""
    memory, freed = sys.modules["torch"].cuda.memory, set()
    if vars(memory).pop("kctl_is_watching", False):
        events = [event for device in memory._snapshot()["device_traces"] for event in device]
        freed = {event["addr"] for event in events if event["action"] == "free_requested"}
        memory._record_memory_history(None)
    return _within([block for block in _torch_blocks() if block[0] not in freed], addresses)


def _within(blocks: list[tuple[int, int]], addresses: list[int]) -> str:
    return "\n".join(
        f"{address} {at} {size} ?"
        for address in addresses
        for at, size in blocks
        if at <= address < at + size
    )


def _torch_blocks() -> Iterator[tuple[int, int]]:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized() or torch.cuda.get_allocator_backend() != "native":
        return
    for segment in torch.cuda.memory_snapshot():
        start = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                yield start, block.get("requested_size", block["size"])
            start += block["size"]


def _values_in_scope() -> Iterator[Any]:
    frame = sys._getframe().f_back
    while frame is not None:
        if frame.f_globals is not globals():
            for value in list(frame.f_locals.values()):
                yield value
                if type(value) in (tuple, list, dict) and len(value) <= _LONGEST_CONTAINER:
                    yield from list(value.values() if isinstance(value, dict) else value)
        frame = frame.f_back


def _array(value: Any) -> tuple[int, int, str] | None:
    """The start, size and dtype of the memory that a tensor or array views."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cuda:
        try:
            storage = value.untyped_storage()
            return storage.data_ptr(), storage.nbytes(), str(value.dtype).split(".")[-1]
        except RuntimeError:  # Sparse and traced tensors have no storage.
            return None
    if cupy and type(value) is cupy.ndarray:
        owner = value if value.base is None else value.base
        return owner.data.ptr, owner.nbytes, value.dtype.name
    return None
