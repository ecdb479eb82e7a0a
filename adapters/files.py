"""Saved models, told apart by content. Opening one runs no code unless pickles are allowed."""

import io
import zipfile
from pathlib import Path
from typing import Any

from debias.adapters import python_objects
from debias.adapters.registry import ADAPTERS, SavedModel
from debias.errors import DebiasError, InvalidModelError, UnsupportedModelError, missing_package

MAX_FILE_BYTES = 2**33

# A pickle of protocol 2 or later, or joblib's zlib, gzip, bz2, xz, lzma or lz4.
_PICKLE_STARTS = (
    *(bytes([0x80, protocol]) for protocol in (2, 3, 4, 5)),
    *(b"\x78" + level for level in (b"\x01", b"\x5e", b"\x9c", b"\xda")),
    *(b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x5d\x00\x00", b"\x04\x22\x4d\x18", b"ccopy_reg\n"),
)
_MLFLOW_FILE_KEYS = {
    adapter.package: adapter.mlflow_key for adapter in ADAPTERS if adapter.mlflow_key
}


def open_model(path: Path, *, allow_pickle: bool) -> Any:
    """A `SavedModel`, or the Python object that the file holds."""
    if path.is_dir():
        path = _mlflow_model_file(path)
    content = _read(path, MAX_FILE_BYTES)
    for adapter in ADAPTERS:
        for recognises, read in adapter.files:
            if recognises(content):
                return SavedModel(content, read)
    if content.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(content)):
        return python_objects.load_skops(path, content)
    if content.startswith(_PICKLE_STARTS):
        return python_objects.load_pickle(path, content, allowed=allow_pickle)
    found = f"starts with {content[:16]!r}" if content else "is empty"
    raise UnsupportedModelError(
        f"{path} {found}, so it is no whole model in a form that debias reads: XGBoost JSON, "
        "UBJSON or legacy binary, LightGBM text, a treelite checkpoint, skops, .debias, an MLflow "
        "folder, or a pickle."
    )


def _read(path: Path, limit: int) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise InvalidModelError(f"{path} has {size:,} bytes, and the limit is {limit:,}.")
        return path.read_bytes()
    except OSError as error:
        raise DebiasError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _mlflow_model_file(folder: Path) -> Path:
    """The file that an MLflow folder's `MLmodel` names. None of the folder's code is imported."""
    manifest = folder / "MLmodel"
    if not manifest.is_file():
        raise UnsupportedModelError(
            f"{folder} is a folder without an MLmodel file. Pass a model file or an MLflow model."
        )
    try:
        import yaml
    except ImportError as error:
        raise missing_package("pyyaml", "mlflow", "Reading an MLflow folder") from error
    content = _read(manifest, 2**24)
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
