"""A 64-bit hash of each row, by which equal rows are found without keeping them."""

import numpy as np

from debias.kernel.compiling import kernel
from debias.nodes import Array

# The constants of SplitMix64 (Steele, Lea and Flood).
_STEP, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@kernel
def hash_rows(X: Array) -> Array:
    """Hash each row. Fractions are rounded to float32, so a CSV and a float32 frame hash alike."""
    hashes = np.empty(len(X), np.uint64)
    for row in range(len(X)):
        total = np.uint64(0)
        for column in range(X.shape[1]):
            x = X[row, column]
            x = x if x == np.floor(x) else np.float64(np.float32(x))
            bits = _STEP if np.isnan(x) else np.float64(x + 0.0).view(np.uint64)  # 0.0 for -0.0
            bits += _STEP * np.uint64(column + 1)
            bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
            bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
            total += bits ^ (bits >> np.uint64(31))
        hashes[row] = total
    return hashes
