"""`debias score`."""

from debias.cli.data import DataFlags
from debias.cli.model import ModelFlags, ModelPath


def score(model: ModelPath, *, flags: ModelFlags, data_flags: DataFlags) -> None:
    raise NotImplementedError
