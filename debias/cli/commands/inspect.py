"""`debias inspect`."""

import warnings

from debias.cli.data import DataFlags
from debias.cli.model import ModelFlags, ModelPath, open_patched
from debias.errors import DebiasWarning
from debias.terminal import printable


def inspect(model: ModelPath, *, flags: ModelFlags, data_flags: DataFlags) -> None:
    """Say what a model is, and which of its splits can tie."""
    from debias.description import describe

    with warnings.catch_warnings():  # the description says this itself
        warnings.filterwarnings("ignore", ".* splits are left as they are", DebiasWarning)
        patched = open_patched(model, flags, data_flags)
    for line in describe(patched):
        print(printable(line))
