"""Gaps from training rows that are spread over a cluster, where their order is lost."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from debias.gaps import GapFinder
from debias.nodes import Array
from debias.patched import PatchedModel
from debias.wrapping import Job, Options, TreeJob, finish_job, start_job
from debias.zones import Method, Thresholds


class Seen(NamedTuple):
    """What one tree model's finder kept of some rows."""

    extremes: Array
    counts: Array
    n_rows: int


class GapSearch:
    """The driver's side. `model` goes to the workers, and their summaries come back merged."""

    def __init__(
        self,
        model: Any,
        method: Method | None,
        thresholds: Thresholds,
        n_iterations: int | None,
        check_train: bool,
        allow_pickle: bool,
    ) -> None:
        options = Options(method, thresholds, n_iterations, None, check_train)
        ties_only = start_job(model, options, with_gaps=False, allow_pickle=allow_pickle)
        self.model = ties_only.finish([])  # its notices would only ask for the training rows
        self._job, self._finders = _start(self.model, check_train)

    def finish(self, summary: list[Seen]) -> PatchedModel:
        if summary:
            for finder, seen in zip(self._finders, summary, strict=True):
                finder.merge(*seen)
        return finish_job(self._job)


def summarise(model: PatchedModel, batches: Iterable[Any]) -> list[Seen]:
    """A worker's side. No rows give an empty summary."""
    job = None
    finders: list[GapFinder] = []
    for batch in filter(len, batches):
        if job is None:
            job, finders = _start(model, check_train=False)
        job.feed(batch)
    return [Seen(finder.extremes, finder.counts, finder.n_rows) for finder in finders]


def merge(first: list[Seen], second: list[Seen]) -> list[Seen]:
    if not (first and second):
        return first or second
    return [
        Seen(np.fmax(a.extremes, b.extremes), a.counts + b.counts, a.n_rows + b.n_rows)
        for a, b in zip(first, second, strict=True)
    ]


def _start(model: PatchedModel, check_train: bool) -> tuple[Job, list[GapFinder]]:
    options = Options(None, "auto", None, None, check_train)
    job = start_job(model, options, with_gaps=True, allow_pickle=False)
    finders = []
    for part in _tree_jobs(job):
        if part.finder:
            # Bootstrap samples name rows by position, so this finder is not told of them.
            part.finder = GapFinder(part.patch.ensemble, part.patch.zones)
            finders.append(part.finder)
    return job, finders


def _tree_jobs(job: Any) -> Iterator[TreeJob]:
    """In an order that every copy of the model shares."""
    if isinstance(job, TreeJob):
        yield job
        inner = [job._start_job] if job._start_job else []
    else:
        inner = [part_job for _, part_job in job.jobs]
    for part_job in inner:
        yield from _tree_jobs(part_job)
