"""Every compiled loop. `Kernel` runs one table of split rules, and gives scores or visits."""

from debias.kernel.driver import Kernel
from debias.kernel.visits import Visits

__all__ = ["Kernel", "Visits"]
