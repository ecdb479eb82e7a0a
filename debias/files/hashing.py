"""The checksums of the files that a run reads."""

import hashlib
from pathlib import Path


def files_of(model: Path) -> list[Path]:
    """List the files of a saved model, which is one file or a folder of them."""
    return sorted(filter(Path.is_file, model.rglob("*"))) if model.is_dir() else [model]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
