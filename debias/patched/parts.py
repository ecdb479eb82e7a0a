"""The tree models inside a patched model, and the routes by which rows reach them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from debias.inputs import batches_of
from debias.nodes import Source
from debias.zones import Patch


@dataclass(frozen=True, eq=False)
class Step:
    """From a table to the next one on the way to some trees, or to batches of it."""

    forward: Callable[[Any], Any] | None = None  # None leaves the rows as they are


class Part(NamedTuple):
    """One tree model, and how the rows of the whole reach it."""

    patch: Patch
    source: Source
    n_jobs: int | None
    route: tuple[Step, ...] = ()
    is_out_of_fold: bool = False  # fitted on predictions that cannot be had again

    def behind(self, steps: tuple[Step, ...], *, is_out_of_fold: bool = False) -> "Part":
        return self._replace(
            route=steps + self.route, is_out_of_fold=self.is_out_of_fold or is_out_of_fold
        )


def deliver(parts: Sequence[Part], X: Any, depth: int = 0) -> Iterator[tuple[Part, Any]]:
    """Each part with its rows. A step that several routes share runs once."""
    for steps, sharing in groupby(parts, lambda part: part.route[depth : depth + 1]):
        group = list(sharing)
        if not steps:
            yield from ((part, X) for part in group)
            continue
        forward = steps[0].forward
        for batch in batches_of(forward(X)) if forward else [X]:
            yield from deliver(group, batch, depth + 1)
