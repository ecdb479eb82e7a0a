"""From margins to probabilities, with the C library's exp, as the source libraries do it.

NumPy's exp differs between processors in the last bit.
"""

import math

import numpy as np

from debias.kernel.compiling import leaf_kernel
from debias.nodes import Array

SIGMOID, SOFTMAX = 0, 1


@leaf_kernel
def to_probabilities(margins: Array, link: int, out: Array) -> None:
    n_columns = margins.shape[1]
    for row in range(len(margins)):
        if link == SIGMOID:
            for k in range(n_columns):
                out[row, k] = 1 / (1 + math.exp(-margins[row, k]))
            continue
        largest, total = -np.inf, 0.0
        for k in range(n_columns):
            largest = margins[row, k] if margins[row, k] > largest else largest
        for k in range(n_columns):
            out[row, k] = math.exp(margins[row, k] - largest)
            total += out[row, k]
        for k in range(n_columns):
            out[row, k] /= total
