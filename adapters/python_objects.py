"""Files that hold Python objects: pickles, which run code, and skops files, which need not."""

import io
import zipfile
from pathlib import Path
from typing import Any

from debias.adapters.registry import ADAPTERS
from debias.errors import DebiasError, InvalidModelError, UnsupportedModelError, missing_package

# Trusted beside skops's own defaults. Their trees are validated before anything predicts.
_TRUSTED = {"collections.OrderedDict", "functools.partial", "numpy.dtype"}.union(
    *(adapter.trusted_types for adapter in ADAPTERS)
)
_MAX_UNPACKED_BYTES = 2**33


def load_pickle(path: Path, content: bytes, *, allowed: bool) -> Any:
    if not allowed:
        raise DebiasError(
            f"{path} looks like a pickle or joblib file, and loading one can run any code. If you "
            "trust its source, pass allow_pickle=True (--allow-pickle). A compressed file of "
            "another kind must be unpacked first."
        )
    import joblib

    try:
        return joblib.load(io.BytesIO(content))
    except Exception as error:  # unpickling can raise anything
        raise InvalidModelError(
            f"Cannot unpickle {path} ({type(error).__name__}: {error}). Check that the file is "
            "whole, and that the libraries it was saved with are installed."
        ) from error


def load_skops(path: Path, content: bytes) -> Any:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        sizes = {}
    if "schema.json" not in sizes:
        raise UnsupportedModelError(
            f"{path} is a zip archive, but no whole skops or .debias file. "
            "Unpack it and pass the model inside, or copy it again."
        )
    if sum(sizes.values()) > min(_MAX_UNPACKED_BYTES, 2**26 + 200 * len(content)):
        raise InvalidModelError(
            f"{path} has {len(content):,} bytes but unpacks to {sum(sizes.values()):,}, "
            "which no model does. Save it again without compression."
        )
    try:
        import skops.io
    except ImportError as error:
        raise missing_package("skops", "skops", "Reading a skops file") from error

    try:
        needed = skops.io.get_untrusted_types(data=content)
        untrusted = sorted(set(needed) - _TRUSTED)
        if not untrusted:
            return skops.io.loads(content, trusted=needed)
    except Exception as error:  # rebuilding an estimator can raise anything
        raise InvalidModelError(
            f"Cannot load the skops file {path} ({type(error).__name__}: {error}). Check that it "
            "is whole, and that the libraries it was saved with are installed."
        ) from error
    raise UnsupportedModelError(
        f"{path} needs types that debias does not trust: {', '.join(untrusted)}. If you do, load "
        "it with skops.io.load(path, trusted=[...]) and wrap the result."
    )
