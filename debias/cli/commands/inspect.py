"""`debias inspect`."""

from debias.cli.data import DataFlags
from debias.cli.model import ModelFlags, ModelPath, at_hand, open_patched
from debias.errors import UnsettledSplitsWarning, ignoring
from debias.text import printable


def inspect(model: ModelPath, *, flags: ModelFlags, data_flags: DataFlags) -> None:
    """Say what a model is, and which of its splits can tie."""
    from debias.cli.description import describe

    # The description says itself what is unsettled.
    with at_hand(model) as file, ignoring(UnsettledSplitsWarning):
        patched = open_patched(file, flags, data_flags)
    for line in describe(patched):
        print(printable(line))
