"""A patched model's whole state."""

from dataclasses import dataclass

from debias.errors import DebiasError
from debias.nodes import Ensemble
from debias.zones import METHODS, THRESHOLDS, Method, Thresholds, Zones, check_method


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise DebiasError(f"{option} is {value!r}. Choose one of {', '.join(map(repr, choices))}.")


@dataclass(frozen=True, eq=False, repr=False)
class Patch:
    """What a pickle or a .debias file holds. Everything else is derived from it."""

    ensemble: Ensemble
    zones: Zones
    method: Method
    thresholds: Thresholds
    n_training_rows: int  # the rows that gaps were found from; 0 for ties alone

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("thresholds", self.thresholds, THRESHOLDS)
        check_method(self.method, self.ensemble)
        self.zones.check_against(self.ensemble.trees)
