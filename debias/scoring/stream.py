"""Reading, scoring and writing at the same time, with only a few batches in memory."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from debias.scoring.batch import Scored, Scorer, Tally
from debias.scoring.engines import Engine, Pending
from debias.tables import TableBatch, Writer


class _Step(NamedTuple):
    scored: Pending
    written: Future[Tally]


def score_stream(
    batches: Iterable[TableBatch],
    engine: Engine,
    writer: Writer,
    on_batch: Callable[[TableBatch], None],
) -> Tally:
    """Score and write batches in the background.

    The calling thread reads, since a read may wait for ever and only that thread can be
    interrupted.
    """
    total, has_failed = Tally(), False
    under_way: deque[_Step] = deque()

    def write(pending: Pending) -> Tally:
        nonlocal has_failed
        if has_failed:  # or the rows after a failed batch would follow the rows before it
            return Tally()
        has_failed = True
        scored: Scored = pending.result()
        writer.write(scored.table)
        has_failed = False
        return scored.tally

    def finish_oldest() -> Tally:
        tally = under_way[0].written.result()
        under_way.popleft()  # only now, so that an interrupted wait still cancels it
        return tally

    with ThreadPoolExecutor(1, "debias-write") as writing:
        try:
            for batch in batches:
                scoring = engine.submit(Scorer.score, engine.scorer, batch)
                under_way.append(_Step(scoring, writing.submit(write, scoring)))
                while under_way and (
                    len(under_way) > engine.n_tasks or under_way[0].written.done()
                ):
                    total += finish_oldest()
                on_batch(batch)
            while under_way:
                total += finish_oldest()
        finally:
            for step in under_way:
                step.written.cancel()
                step.scored.cancel()
    return total
