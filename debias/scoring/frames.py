"""The columns of a Dask or Spark frame that a model reads, checked before any task starts."""

from collections.abc import Sequence
from typing import Any

from debias.errors import DataError
from debias.inputs import match_names
from debias.patched import PatchedModel, PatchedTrees
from debias.scoring.features import request_for


def kept_columns(found: Sequence[Any], keep: str | Sequence[str]) -> list[str]:
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    for name in names:
        if (count := list(found).count(name)) != 1:
            raise DataError(
                f"keep names {name!r}, and the frame has {count} columns of that name. "
                "Name columns that it has once."
            )
    return names


def feature_columns(model: PatchedModel, found: Sequence[Any], keep: Sequence[str]) -> list[Any]:
    request = request_for(model)
    names = [column.name for column in request.features]
    if not names:
        return list(found)
    if not request.is_named and len(found) > len(names):
        found = [name for name in found if name not in keep]
    positions = match_names(
        found,
        names if request.is_named else None,
        len(names),
        names_lose_spaces=isinstance(model, PatchedTrees)
        and model._patch.ensemble.inputs.names_lose_spaces,
    )
    return [found[position] for position in positions]
