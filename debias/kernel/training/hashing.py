"""A 64-bit hash of each row, by which equal rows are found without keeping them."""

from typing import Any

import numpy as np

from debias.kernel.compiling import kernel, shared
from debias.kernel.demand import until_compiled
from debias.kernel.vectors import pick
from debias.nodes import Array

# The constants of SplitMix64 (Steele, Lea and Flood).
_STEP, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@kernel
def _hash_rows(X: Array) -> Array:
    hashes = np.empty(len(X), np.uint64)
    for row in range(len(X)):
        total = np.uint64(0)
        for column in range(X.shape[1]):
            total += _hash_cell(X[row, column], np.uint64(column))
        hashes[row] = total
    return hashes


@until_compiled(_hash_rows, seconds=lambda X: 30e-9 * X.size)
def hash_rows(X: Array) -> Array:
    """Hash each row. Fractions are rounded to float32, so a CSV and a float32 frame hash alike."""
    with np.errstate(all="ignore"):
        return np.asarray(_hash_cell(X, np.arange(X.shape[1], dtype=np.uint64)).sum(axis=1))


@shared
def _hash_cell(x: Any, column: Any) -> Any:
    x = pick(x == np.floor(x), x, np.float64(np.float32(x)))
    bits = pick(np.isnan(x), _STEP, np.float64(x + 0.0).view(np.uint64))  # 0.0 for -0.0
    bits += _STEP * (column + np.uint64(1))
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))
