"""Compiled evaluation of the node arrays. `Kernel` has two outputs: summed scores, and visits."""

from debias.kernel.driver import Kernel
from debias.kernel.visits import Visits

__all__ = ["Kernel", "Visits"]
