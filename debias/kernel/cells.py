"""What a source library does to the numbers of a row before its trees see them."""

from typing import Any

import numpy as np

from debias.kernel.compiling import inlined, leaf_kernel
from debias.nodes import Array


@leaf_kernel
def clean_cells(
    block: Array,
    to_float32: bool,
    missing_value: float,
    allows_nan: bool,
    allows_infinity: bool,
    truncated_columns: Array,
) -> int:
    """Round a block in place, and turn `missing_value` into NaN.

    Returns the flat position of the first cell that the source refuses, or else -1. It is compiled
    because a few calls of NumPy would take longer than all the trees do for one row.
    """
    # Each rule has a loop of its own, which compiles to vector instructions or is skipped.
    cells, n_refused = block.flat, 0
    for cell in range(block.size if to_float32 else 0):
        cells[cell] = np.float32(cells[cell])
    for cell in range(0 if np.isnan(missing_value) else block.size):
        cells[cell] = np.nan if cells[cell] == missing_value else cells[cell]
    for cell in range(0 if allows_nan and allows_infinity else block.size):
        n_refused += _is_refused(cells[cell], allows_nan, allows_infinity)
    for column in truncated_columns:
        for row in range(len(block)):
            code = np.trunc(block[row, column])
            block[row, column] = np.nan if code < 0 else code  # such a source calls it missing
    for cell in range(block.size if n_refused else 0):
        if _is_refused(cells[cell], allows_nan, allows_infinity):
            return cell
    return -1


@inlined
def _is_refused(x: Any, allows_nan: bool, allows_infinity: bool) -> bool:
    return bool(((x != x) & (not allows_nan)) | ((abs(x) == np.inf) & (not allows_infinity)))
