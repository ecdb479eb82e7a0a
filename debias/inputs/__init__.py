"""From what users pass to blocks of numbers, by the source library's own rules."""

from debias.inputs.frames import as_frame, match_names
from debias.inputs.reader import Reader, Rows, batches_of

__all__ = ["Reader", "Rows", "as_frame", "batches_of", "match_names"]
