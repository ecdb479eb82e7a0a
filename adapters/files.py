"""Saved models, told apart by content. Opening one runs no code unless pickles are allowed."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from debias.adapters import python_objects
from debias.adapters.archives import InnerFile, list_members
from debias.adapters.mlflow_folders import read_manifest
from debias.adapters.other_files import refusal
from debias.adapters.registry import ADAPTERS, SavedModel
from debias.errors import UnsupportedModelError

# A pickle of protocol 2 or later, an older one of an object, or joblib's lz4.
_PICKLE = rb"\x80[\x02-\x05]|ccopy_reg\n|\x04\x22\x4d\x18"


def find_model(path: Path) -> InnerFile:
    """The one model in a file, an archive or an MLflow folder. Only its start is read yet."""
    members = list_members(read_manifest(path).file if path.is_dir() else path)
    models = [member for member in members if _opener(member)]
    if len(models) > 1:
        raise UnsupportedModelError(
            f"{path} holds {len(models)} files that may be the model: "
            f"{', '.join(model.name for model in models[:5])}. Unpack it, and pass the right one."
        )
    if not models:
        raise refusal(path, members)
    return models[0]


def open_model(member: InnerFile, *, allow_pickle: bool, trusted: Sequence[Any]) -> Any:
    """A `SavedModel`, or the Python object that the file holds."""
    opener = _opener(member, allow_pickle, trusted)
    assert opener
    return opener()


def _opener(
    member: InnerFile, allow_pickle: bool = False, trusted: Sequence[Any] = ()
) -> Callable[[], Any] | None:
    forms = (form for adapter in ADAPTERS for form in adapter.files)
    if read := next((read for recognises, read in forms if recognises(member.start)), None):
        return lambda: SavedModel(member.read(), read)
    if member.is_model_archive:
        return lambda: python_objects.load_skops(member.name, member.read(), trusted)
    if re.match(_PICKLE, member.start):
        return lambda: python_objects.load_pickle(member, allowed=allow_pickle)
    return None
