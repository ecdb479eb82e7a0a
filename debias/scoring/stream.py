"""Reading, scoring and writing at the same time, with only a few batches in memory."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from debias.scoring.batch import Scored, Scorer, Tally
from debias.scoring.engines import Engine, Pending
from debias.tables import TableBatch, Writer


def score_stream(
    batches: Iterable[TableBatch],
    engine: Engine,
    writer: Writer,
    on_batch: Callable[[TableBatch], None],
) -> Tally:
    """The calling thread reads, since a read may wait for ever and only it can be interrupted."""
    total, has_failed = Tally(), False
    under_way: deque[Future[Tally]] = deque()

    def write(pending: Pending) -> Tally:
        nonlocal has_failed
        if has_failed:  # or the rows after a failed batch would follow the rows before it
            return Tally()
        has_failed = True
        scored: Scored = pending.result()
        writer.write(scored.table)
        has_failed = False
        return scored.tally

    with ThreadPoolExecutor(1, "debias-write") as writing:
        try:
            for batch in batches:
                under_way.append(
                    writing.submit(write, engine.submit(Scorer.score, engine.scorer, batch))
                )
                while under_way and (len(under_way) > engine.n_tasks or under_way[0].done()):
                    total += under_way.popleft().result()
                on_batch(batch)
            while under_way:
                total += under_way.popleft().result()
        finally:
            for future in under_way:
                future.cancel()
    return total
