"""`debias patch`."""

from debias.cli.data import DataFlags
from debias.cli.model import ModelFlags, ModelPath


def patch(model: ModelPath, *, flags: ModelFlags, data_flags: DataFlags) -> None:
    raise NotImplementedError
