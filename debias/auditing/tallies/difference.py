"""The size of the difference between two ways of scoring the same rows, in a few figures."""

from collections.abc import Sequence

from debias.auditing.comparison import DRAW, Comparison, Json
from debias.auditing.tallies.decisions import Decisions
from debias.auditing.tallies.effects import Effects
from debias.auditing.tallies.groups import wilson_interval
from debias.nodes import Array
from debias.patched import Targets


class Difference:
    def __init__(self, targets: Targets, cutoffs: Sequence[float]) -> None:
        self.effects, self.decisions = Effects(targets), Decisions(targets, cutoffs)

    def add(self, rows: Comparison) -> Array | None:
        """Count a batch. Returns which rows have a flipped decision, if the model decides."""
        self.effects.add(rows)
        return self.decisions.add(rows)

    def result(self, *, counts_spread: bool = False) -> Json:
        effects = self.effects.result()
        n_rows, n_flipped = self.effects.n_rows, self.decisions.n_flipped
        return {
            **self.effects.totals(),
            "relative_change": relative_change(effects, counts_spread=counts_spread),
            "decisions_flipped": n_flipped,
            "flip_rate": None if n_flipped is None else n_flipped / n_rows,
            "flip_interval": None if n_flipped is None else wilson_interval(n_flipped, n_rows),
        }


def relative_change(effects: Json, *, counts_spread: bool) -> float:
    """The largest root mean square change of a score, as a share of its standard deviation.

    With `counts_spread`, it is at least half the mean spread between all-left and all-right.
    """
    pairs = [(score["rms_change"], score["standard_deviation"]) for score in effects["scores"]]
    if counts_spread and effects["spread"]["mean"] > 2 * DRAW:
        pairs.append((effects["spread"]["mean"] / 2, max(deviation for _, deviation in pairs)))
    # Where the scores do not vary, any change is all of their variation.
    return max(
        change / deviation if deviation else float(change > 0) for change, deviation in pairs
    )
