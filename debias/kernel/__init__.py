"""Every compiled loop, and its form in NumPy. `Kernel` runs one table of split rules."""

from debias.kernel.driver import Kernel
from debias.kernel.visits import Visits

__all__ = ["Kernel", "Visits"]
