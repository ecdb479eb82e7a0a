"""Files that hold Python objects: pickles, which run code, and skops files, which need not."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from debias.adapters.archives import InnerFile, unpacked_limit
from debias.adapters.registry import ADAPTERS
from debias.errors import DebiasError, InvalidModelError, UnsupportedModelError, missing_package

# Trusted beside skops's own defaults. Their trees are validated before anything predicts.
_TRUSTED = {"collections.OrderedDict", "functools.partial", "numpy.dtype"}.union(
    *(adapter.trusted_types for adapter in ADAPTERS)
)
# Every estimator stores the version just after this key, in a pickle and in skops's JSON alike.
_SAVED_BY = re.compile(rb"_sklearn_version.{1,400}?(\d+\.\d+(\.[a-z]*\d+)*)", re.DOTALL)


def load_pickle(member: InnerFile, *, allowed: bool) -> Any:
    if not allowed:
        raise DebiasError(
            f"{member.name} looks like a pickle or joblib file, and loading one can run any code. "
            "If you trust its source, pass allow_pickle=True (--allow-pickle)."
        )
    import joblib

    content = member.read()
    # Before it is opened, since another version's trees often fail on the way.
    _check_version(member.name, content)
    with _loading(member.name):
        return joblib.load(io.BytesIO(content))


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except DebiasError:
        raise
    except Exception as error:  # rebuilding an object can raise anything
        if isinstance(error, ModuleNotFoundError) and not find_spec(str(error.name).split(".")[0]):
            raise UnsupportedModelError(
                f"{name} needs the module {error.name}, which is not installed. Install it if the "
                "trees are from scikit-learn, XGBoost or LightGBM; debias reads no others."
            ) from error
        raise InvalidModelError(
            f"Cannot load {name} ({type(error).__name__}: {str(error)[:200]}). Check that it is "
            "whole, and that the libraries it was saved with are installed, in the same versions."
        ) from error


def _check_version(name: str, content: bytes) -> None:
    """What another scikit-learn saved may open, and still predict wrongly."""
    if not (found := _SAVED_BY.search(content)):
        return
    saved_by, installed = found[1].decode(), metadata.version("scikit-learn")
    if saved_by.split(".")[:2] != installed.split(".")[:2]:
        raise UnsupportedModelError(
            f"{name} was saved by scikit-learn {saved_by}, and this is {installed}. Install debias "
            "beside the model and save a .debias file there, which opens anywhere: "
            "debias patch MODEL -o model.debias."
        )


def load_skops(member: InnerFile) -> Any:
    path, content = member.name, member.read()
    with _loading(path), zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > unpacked_limit(len(content)):
            raise InvalidModelError(
                f"{path} has {len(content):,} bytes but unpacks to {size:,}, "
                "which no model does. Save it again without compression."
            )
        _check_version(path, archive.read("schema.json"))
    try:
        import skops.io
    except ImportError as error:
        raise missing_package("skops", "Reading a skops file") from error

    with _loading(path):
        needed = skops.io.get_untrusted_types(data=content)
        if not (untrusted := sorted(set(needed) - _TRUSTED)):
            return skops.io.loads(content, trusted=needed)
    raise UnsupportedModelError(
        f"{path} needs types that debias does not trust: {', '.join(untrusted)}. If you do, load "
        "it with skops.io.load(path, trusted=[...]) and wrap the result."
    )
