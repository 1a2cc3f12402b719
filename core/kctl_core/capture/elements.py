"""Compares two arrays a piece at a time, so that memory use does not grow with their length."""

import math
from dataclasses import dataclass

import numpy as np

from kctl_core.calls import ResolvedTolerance
from kctl_core.capture.rounding import PIECE, Rounding, pieces
from kctl_core.capture.snapshot import Array
from kctl_core.dtypes import DType


@dataclass
class Difference:
    count: int = 0
    nans: int = 0
    """How many of the `count` have a NaN on either side."""
    first: int = 0
    worst: int = 0
    largest: float = 0.0
    """The difference at `worst`, which is the largest that is not tolerated. NaN counts as largest."""
    total: float = 0.0
    identical: bool = True


def compare_elements(
    want: Array, got: Array, dtype: DType, tolerance: ResolvedTolerance, share: float | None = None
) -> Difference:
    """With a `share`, what rounding explains is allowed: alone, or besides a tolerance that was given."""
    rounding = None
    found = Difference()
    for start in range(0, len(want), PIECE):
        both = want[start : start + PIECE], got[start : start + PIECE]
        with np.errstate(all="ignore"):
            if np.array_equal(*both):
                continue
            if dtype.is_float:
                sizes = np.abs(both[0], dtype=np.float64)
                atol, rtol = (
                    tolerance.for_dtype(dtype.name) if tolerance.is_given or share is None else (0, 0)
                )
                allowed = rtol * sizes
                allowed += atol
                if share is not None:
                    rounding = rounding or Rounding(want, dtype, share)
                    allowed = np.maximum(allowed, rounding.allowed(start, sizes))
                gaps, wrong, nans = _float_gaps(*both, allowed, tolerance.equal_nan)
            else:
                gaps, wrong, nans = _exact_gaps(*both)
            found.total += float(gaps.sum(dtype=np.float64))
        found.identical &= not gaps.any()
        if not (count := int(np.count_nonzero(wrong))):
            continue
        worst = int(np.argmax(np.where(wrong, gaps, 0)))
        if not found.count:
            found.first = start + int(np.argmax(wrong))
        if not found.count or not (math.isnan(found.largest) or gaps[worst] <= found.largest):
            found.worst, found.largest = start + worst, float(gaps[worst])
        found.count += count
        found.nans += nans
    return found


def _float_gaps(want: Array, got: Array, allowed: Array, equal_nan: bool) -> tuple[Array, Array, int]:
    gaps = np.subtract(got, want, dtype=np.float64)
    if math.isfinite(np.abs(gaps, out=gaps).max()):
        return gaps, gaps > allowed, 0
    want, got = want.astype(np.float64), got.astype(np.float64)
    gaps[got == want] = 0
    if equal_nan:
        gaps[np.isnan(got) & np.isnan(want)] = 0
    wrong = ~np.isfinite(gaps) | (gaps > allowed)
    return gaps, wrong, int(np.count_nonzero(np.isnan(gaps)))


def _exact_gaps(want: Array, got: Array) -> tuple[Array, Array, int]:
    # Unsigned subtraction wraps round to the true distance, even between the ends of int64.
    gaps = np.maximum(want, got).astype(np.uint64) - np.minimum(want, got).astype(np.uint64)
    return gaps, gaps != 0, 0


def zeros_would_pass(want: Array, dtype: DType, tolerance: ResolvedTolerance) -> bool:
    zeros = np.zeros(min(len(want), PIECE), want.dtype)
    share = None if tolerance.is_given else 0.0
    return not any(compare_elements(p, zeros[: len(p)], dtype, tolerance, share).count for p in pieces(want))
