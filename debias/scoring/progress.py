"""How far a run has come, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from debias.tables import DataFile, TableBatch
from debias.text import say

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 10.0


class Progress:
    """A terminal gets one line that is redrawn, and a log gets a new one now and then."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        sizes = [file.size for file in files]
        self._total_bytes = None if None in sizes else sum(size or 0 for size in sizes)
        self._rows = self._bytes = 0
        self._last: tuple[DataFile | None, int] = (None, 0)
        self._started = self._shown = time.monotonic()
        self.status: Any = None  # the line on a terminal

    def add_batch(self, batch: TableBatch) -> None:
        before = self._last[1] if batch.file is self._last[0] else 0
        self._last = (batch.file, batch.bytes_read)
        self.add(len(batch.features), batch.bytes_read - before)

    def add(self, n_rows: int, n_bytes: int) -> None:
        self._rows += n_rows
        self._bytes += n_bytes
        now = time.monotonic()
        if now - self._shown >= (TERMINAL_SECONDS if self.status else LOG_SECONDS):
            self._shown = now
            show = self.status.update if self.status else say
            show(self._describe(max(now - self._started, 1e-9)))

    def _describe(self, seconds: float) -> str:
        text = f"{self._rows:,} rows, {self._rows / seconds:,.0f} a second"
        if not self._total_bytes or not self._bytes:
            return text
        share = min(self._bytes / self._total_bytes, 1)
        return f"{text}, {share:.0%}, {timedelta(seconds=round(seconds / share - seconds))} left"


@contextmanager
def show_progress(files: Sequence[DataFile], *, redraws: bool = True) -> Iterator[Progress]:
    progress = Progress(files)
    if not (redraws and sys.stderr.isatty()):
        yield progress
        return
    from rich.console import Console
    from rich.live import Live

    # While it is live, warnings are printed above it.
    with Live(
        console=Console(stderr=True, highlight=False), transient=True, redirect_stdout=False
    ) as live:
        progress.status = live
        yield progress
