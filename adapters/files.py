"""Saved models, told apart by content. Opening one runs no code unless pickles are allowed."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from debias.adapters import python_objects
from debias.adapters.archives import InnerFile, list_members
from debias.adapters.other_files import refusal
from debias.adapters.registry import ADAPTERS, SavedModel
from debias.errors import InvalidModelError, UnsupportedModelError, missing_package

# A pickle of protocol 2 or later, an older one of an object, or joblib's lz4.
_PICKLE = rb"\x80[\x02-\x05]|ccopy_reg\n|\x04\x22\x4d\x18"
_MLFLOW_FILE_KEYS = {a.package: a.mlflow_key for a in ADAPTERS if a.mlflow_key}
_MAX_MANIFEST_BYTES = 2**24


def find_model(path: Path) -> InnerFile:
    """The one model in a file, an archive or an MLflow folder. Only its start is read yet."""
    members = list_members(_mlflow_model_file(path) if path.is_dir() else path)
    models = [member for member in members if _opener(member, allow_pickle=False)]
    if len(models) > 1:
        raise UnsupportedModelError(
            f"{path} holds {len(models)} files that may be the model: "
            f"{', '.join(model.name for model in models[:5])}. Unpack it, and pass the right one."
        )
    if not models:
        raise refusal(path, members)
    return models[0]


def open_model(member: InnerFile, *, allow_pickle: bool) -> Any:
    """A `SavedModel`, or the Python object that the file holds."""
    opener = _opener(member, allow_pickle=allow_pickle)
    assert opener
    return opener()


def _opener(member: InnerFile, *, allow_pickle: bool) -> Callable[[], Any] | None:
    forms = (form for adapter in ADAPTERS for form in adapter.files)
    if read := next((read for recognises, read in forms if recognises(member.start)), None):
        return lambda: SavedModel(member.read(), read)
    if member.is_model_archive:
        return lambda: python_objects.load_skops(member)
    if re.match(_PICKLE, member.start):
        return lambda: python_objects.load_pickle(member, allowed=allow_pickle)
    return None


def _mlflow_model_file(folder: Path) -> Path:
    """The file that an MLflow folder's `MLmodel` names. None of the folder's code is imported."""
    manifest = folder / "MLmodel"
    if not manifest.is_file():
        is_spark = any(folder.glob("metadata/part-*"))
        found = (
            "a Spark ML model, which debias does not read"
            if is_spark
            else "a folder without an MLmodel file"
        )
        raise UnsupportedModelError(f"{folder} is {found}. Pass a model file or an MLflow model.")
    try:
        import yaml
    except ImportError as error:
        raise missing_package("pyyaml", "Reading an MLflow folder") from error
    with manifest.open("rb") as file:
        content = file.read(_MAX_MANIFEST_BYTES)
    try:
        flavors = yaml.safe_load(content)["flavors"]
        names = [
            flavors[flavor][key] for flavor, key in _MLFLOW_FILE_KEYS.items() if flavor in flavors
        ]
        files: list[Path] = [(folder / name).resolve() for name in names]
    except (yaml.YAMLError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InvalidModelError(
            f"{manifest} is not a whole MLflow manifest. Log or copy the model again."
        ) from error
    if not files:
        raise UnsupportedModelError(
            f"{manifest} has none of the flavors {', '.join(_MLFLOW_FILE_KEYS)}. "
            "Load the model yourself, and wrap the tree model inside it."
        )
    if not files[0].is_relative_to(folder.resolve()):
        raise InvalidModelError(
            f"{manifest} points to {names[0]!r}, outside its folder. Pass that file itself."
        )
    return files[0]
