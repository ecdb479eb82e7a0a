"""What Dask and Spark share. Columns are checked before any task starts."""

from collections.abc import Iterable, Sequence
from typing import Any

from debias.errors import DataError
from debias.patched import Patched
from debias.training.gaps import GapSummary
from debias.training.search import GapSearch
from debias.wrapping import WrapOptions, patch_ties


def kept_columns(
    found: Sequence[Any], keep: str | Sequence[str], argument: str = "keep"
) -> list[str]:
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    for name in names:
        if (count := list(found).count(name)) != 1:
            raise DataError(
                f"{argument} names {name!r}, and the frame has {count} columns of that name. "
                "Name columns that it has once."
            )
    return names


def feature_columns(model: Patched, found: Sequence[Any], keep: Sequence[str] = ()) -> list[Any]:
    columns = model.columns
    if not columns.is_named and len(found) > len(columns.features) > 0:
        found = [name for name in found if name not in keep]
    return [found[position] for position in columns.locate(found)]


def start_search(model: Any, options: WrapOptions) -> GapSearch:
    """The driver's side of finding gaps. Its `model` goes to the workers."""
    return GapSearch(patch_ties(model, options, gaps_follow=True), rows_are_in_order=False)


def summarise(model: Patched, batches: Iterable[Any]) -> list[GapSummary]:
    """A worker's side."""
    return GapSearch(model, rows_are_in_order=False).read(filter(len, batches))


def merge(first: list[GapSummary], second: list[GapSummary]) -> list[GapSummary]:
    if not (first and second):
        return first or second
    return list(map(GapSummary.merged, first, second))
