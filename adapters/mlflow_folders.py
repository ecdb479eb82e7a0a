"""What an MLflow folder's `MLmodel` says. None of the folder's code is imported."""

from pathlib import Path
from typing import Any, NamedTuple

from debias.adapters.registry import ADAPTERS, SavedModel
from debias.errors import InvalidModelError, UnsupportedModelError, missing_package, warn

# For each flavor, the key that names the model's file.
_FILE_KEYS = {"debias": "data"} | {a.package: a.mlflow_key for a in ADAPTERS if a.mlflow_key}
_MAX_MANIFEST_BYTES = 2**24


class Manifest(NamedTuple):
    flavor: str
    file: Path
    model_class: str  # empty if it is not recorded


def read_manifest(folder: Path) -> Manifest:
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
        if flavor := next((name for name in _FILE_KEYS if name in flavors), None):
            name = flavors[flavor][_FILE_KEYS[flavor]]
            path, model_class = (folder / name).resolve(), flavors[flavor].get("model_class", "")
    except (yaml.YAMLError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InvalidModelError(
            f"{manifest} is not a whole MLflow manifest. Log or copy the model again."
        ) from error
    if not flavor:
        raise UnsupportedModelError(
            f"{manifest} has none of the flavors {', '.join(_FILE_KEYS)}. "
            "Load the model yourself, and wrap the tree model inside it."
        )
    if not path.is_relative_to(folder.resolve()):
        raise InvalidModelError(
            f"{manifest} points to {name!r}, outside its folder. Pass that file itself."
        )
    return Manifest(flavor, path, model_class if isinstance(model_class, str) else "")


def from_mlflow(folder: Path, model: Any, is_as_logged: bool) -> Any:
    """A library's own file predicts as a Booster, even if a wrapper was logged."""
    if not isinstance(model, SavedModel):
        return model
    flavor, _, model_class = read_manifest(folder)
    rebuild = next((adapter.rebuild for adapter in ADAPTERS if adapter.package == flavor), None)
    if is_as_logged and rebuild and model_class:
        return rebuild(model.content, model_class)
    if model_class.endswith("Classifier"):
        warn(
            f"{folder} was logged as a classifier, whose predict gives labels. Read as a folder, "
            "it is a Booster, whose predict gives probabilities. For the classifier, use "
            "debias.mlflow.wrap, or give a command its models:/, runs:/ or file:/ URI."
        )
    return model
