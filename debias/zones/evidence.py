"""What the pass over the training rows showed of those rows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    is_confirmed: bool | None = None  # they reproduce the stored counts; None if not recorded
    n_unreached: int = 0  # splits left as they are, since unchecked rows reached only one side
