"""What Dask and Spark share. Columns are checked before any task starts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from debias.errors import DataError
from debias.patched import Patched, PatchedModel
from debias.training.gaps import GapSummary, Trust
from debias.training.rows import checked_weights
from debias.training.search import GapSearch, SearchPlan
from debias.wrapping import WrapOptions, for_users, patch_ties


def kept_columns(
    found: Sequence[Any], keep: str | Sequence[str], argument: str = "keep"
) -> list[str]:
    """Check that the frame has each column that `argument` names exactly once, and list them."""
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    for name in names:
        if (count := list(found).count(name)) != 1:
            raise DataError(
                f"{argument} names {name!r}, and the frame has {count} columns of that name. "
                "Name columns that it has once."
            )
    return names


def feature_columns(model: Patched, found: Sequence[Any], keep: Sequence[str] = ()) -> list[Any]:
    """List the frame's columns that the model takes, in the model's order."""
    columns = model.columns
    if not columns.is_named and len(found) > len(columns.features) > 0:
        found = [name for name in found if name not in keep]
    return [found[position] for position in columns.locate(found)]


def weight_columns(found: Sequence[Any], train_weight: Any) -> list[str]:
    """List the column that holds the fit's weights, if one is named."""
    if not isinstance(train_weight, str | None):
        raise DataError(
            f"train_weight is a {type(train_weight).__name__}. On a cluster, pass the name of the "
            "column of X_train that holds the weights."
        )
    return kept_columns(found, () if train_weight is None else train_weight, "train_weight")


def plan_search(model: Any, options: WrapOptions) -> SearchPlan:
    """Patch the model's ties on the driver, and return what the workers need to find its gaps."""
    return SearchPlan.of(patch_ties(model, options, gaps_follow=True), options.rivals)


def summarise_partition(
    plan: SearchPlan, batches: Iterable[tuple[Any, Any]], first_row: int
) -> list[GapSummary]:
    """Read one partition on a worker. Each batch is its features, and its weights or None."""
    search = GapSearch(plan, first_row)
    for features, weights in batches:
        if len(features):
            plan.model.check_batch(features)
            search.read(features, None if weights is None else checked_weights(np.asarray(weights)))
    return search.summaries


def merge(first: list[GapSummary], second: list[GapSummary]) -> list[GapSummary]:
    """Combine the summaries of two partitions. An empty list stands for no partition."""
    if not (first and second):
        return first or second
    return list(map(GapSummary.merged, first, second))


def finish_search(
    plan: SearchPlan, summaries: list[GapSummary], options: WrapOptions
) -> PatchedModel:
    """Return the model with the gaps that the merged summaries show."""
    search = GapSearch(plan)
    search.merge(summaries)
    return for_users(search.finish(Trust.CHECKED if options.check_train else Trust.UNCHECKED))
