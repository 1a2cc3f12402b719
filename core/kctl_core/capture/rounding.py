"""What rounding explains in a captured output, by the rule that other jobs apply on the device.

A captured buffer has no shape, so each stretch of it stands for a row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kctl_core.capture.snapshot import Array
from kctl_core.dtypes import DType
from kctl_core.results import OutputError
from kctl_core.tolerances import ENOUGH_FOR_AN_RMS, ROW_FLOOR

PIECE = 1 << 16
"""The temporaries of one piece stay in the processor's cache."""
_ROW = 1024
_EXPONENT = np.uint64(0x7FF << 52)


def pieces(array: Array) -> Iterator[Array]:
    return (array[start : start + PIECE] for start in range(0, len(array), PIECE))


def _row_sums(piece: Array) -> Array:
    """For each row, the sums of squares and of square roots, and the count, of its finite values but zero."""
    rows = np.zeros((-(-len(piece) // _ROW), _ROW))
    rows.ravel()[: len(piece)] = piece
    if not math.isfinite(np.abs(rows, out=rows).max()):
        rows[~np.isfinite(rows)] = 0
    counts = np.full(len(rows), _ROW) if rows.min() else np.count_nonzero(rows, axis=1)
    return np.stack([np.einsum("ij,ij->i", rows, rows), np.sqrt(rows, out=rows).sum(axis=1), counts])


def _typical(sums: Array) -> Array:
    """The RMS, unless a few outliers make it up."""
    squares, roots = sums[:2] / np.maximum(sums[2], 1)
    return np.asarray(np.minimum(np.sqrt(squares), 4 * roots**2))


@dataclass(frozen=True)
class Verdict:
    error: OutputError
    within_rounding: bool
    """Whether each element is."""
    adds_up: bool
    """Whether the errors together are more than rounding leaves."""
    atol: float
    """What a tolerance needs beside the dtype's `rtol`, to take every element."""


class Rounding:
    """For the reference `want`. `share` comes from `tolerances.share_for`."""

    def __init__(self, want: Array, dtype: DType, share: float) -> None:
        self._want, self._dtype, self._share = want, dtype, share
        with np.errstate(all="ignore"):
            sums = np.concatenate([_row_sums(piece) for piece in pieces(want)], axis=1)
            self._rms = math.sqrt(sums[0].sum() / len(want))
            self._scales = np.maximum(_typical(sums), ROW_FLOOR * _typical(sums.sum(axis=1)))
        info = dtype.finfo
        self._smallest = float(info.smallest_normal if info.nexp >= 8 else info.smallest_subnormal)

    def _scales_of(self, start: int) -> Array:
        return np.asarray(self._scales[start // _ROW : (start + PIECE) // _ROW])

    def _steps(self, sizes: Array) -> Array:
        """Turns absolute values into their ULPs, in place. None counts as smaller than the RMS."""
        np.maximum(sizes, max(self._rms, self._smallest), out=sizes)
        sizes.view(np.uint64)[:] &= _EXPONENT
        sizes *= 2.0**-self._dtype.mantissa_bits
        return np.asarray(np.maximum(sizes, self._smallest, out=sizes))

    def allowed(self, start: int, sizes: Array) -> Array:
        """For the piece at `start`, whose absolute values are `sizes`."""
        scales = np.repeat(self._scales_of(start), _ROW)[: len(sizes)]
        return np.asarray(self._smallest + self._dtype.rtol * sizes + self._share * scales)

    def judge(self, got: Array) -> Verdict:
        """Measures the elements that are finite on both sides."""
        largest = ulps = squares = atol = 0.0
        within = True
        # Fresh temporaries for each piece would take longer to map than to fill.
        space = np.empty((3, PIECE))
        for number, (wanted, given) in enumerate(zip(pieces(self._want), pieces(got), strict=True)):
            sizes, gaps, spare = space[:, : len(wanted)]
            with np.errstate(all="ignore"):
                sizes[:], gaps[:] = wanted, given
                np.abs(np.subtract(gaps, sizes, out=gaps), out=gaps)
                if not math.isfinite(gaps.max()):
                    odd = ~np.isfinite(gaps)
                    within &= np.array_equal(sizes[odd], given[odd].astype(np.float64), equal_nan=True)
                    gaps[odd] = sizes[odd] = 0
                np.abs(sizes, out=sizes)
                largest, squares = max(largest, gaps.max()), squares + float(np.einsum("i,i", gaps, gaps))
                excess = np.subtract(gaps, np.multiply(sizes, self._dtype.rtol, out=spare), out=spare).max()
                if within and excess > self._smallest + self._share * self._scales_of(number * PIECE).min():
                    within = bool((gaps <= self.allowed(number * PIECE, sizes)).all())
                atol = max(atol, excess)
                ulps = max(ulps, np.divide(gaps, self._steps(sizes), out=gaps).max())
        rms = math.sqrt(squares / len(got))
        most = (max(self._share, self._dtype.rtol) * self._rms + self._smallest) / 2
        ulps, relative = (float(f"{x:.3g}") for x in ((ulps, rms / self._rms) if self._rms else (0, 0)))
        error = OutputError(largest=largest, ulps=ulps, relative_rms=relative)
        return Verdict(error, within, len(got) >= ENOUGH_FOR_AN_RMS and rms > most, float(atol))
