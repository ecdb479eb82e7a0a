"""What gaps change and what rivals add to that, and which features stand in for one another."""

from collections import Counter
from dataclasses import replace

from debias.auditing.batches import Batch
from debias.auditing.comparison import Comparison, Json, evaluate, not_run
from debias.auditing.tallies.difference import Difference
from debias.patched import Patched
from debias.training.rivals import count_pairs

_MAX_PAIRS = 25


class RivalEffects:
    def __init__(self, model: Patched, cutoffs: tuple[float, ...]) -> None:
        self._model, self._is_wanted = model, model.has_rivals
        self._gaps, self._added = (Difference(model.targets, cutoffs) for _ in range(2))

    def complete(self, with_gaps: Comparison, batch: Batch) -> Comparison:
        """Turn the comparison of the gaps alone into that of the gaps and rivals."""
        if not self._is_wanted:
            return with_gaps
        # The rows are prepared again, since rivals may read features that the trees do not.
        whole = evaluate(self._model, batch.prepared_by(self._model))
        added = replace(with_gaps, original=with_gaps.patched, patched=whole)
        self._gaps.add(with_gaps)
        self._added.add(added)
        is_tied = None if with_gaps.is_tied is None else with_gaps.is_tied | (added.size > 0)
        return replace(with_gaps, patched=whole, is_tied=is_tied)

    def result(self) -> Json:
        model = self._model
        if not self._is_wanted:
            has_rows = any(part.patch.n_training_rows for part in model.parts)
            return not_run(
                "This audit did not look at rivals: features that part a node's rows as its split "
                "does, among which the order of the columns chose. To see what they add, pass "
                f"{'' if has_rows else 'the training rows and '}rivals=True or --rivals."
            )
        pairs, brought_in, n_splits = Counter[tuple[str, ...]](), set(), 0
        for part in model.parts:
            if not (rivals := part.patch.rivals) or not len(rivals.candidate):
                continue
            trees, name = part.patch.ensemble.trees, model.features_of(part).feature
            n_splits += len(rivals.nodes)
            brought_in |= {name(feature).name for feature in rivals.brought_in(trees).tolist()}
            for pair, n_shared in count_pairs(trees, rivals).items():
                pairs[tuple(sorted(name(feature).name for feature in pair))] += n_shared
        return {
            "status": "run",
            "gaps": self._gaps.result(),
            "added": self._added.result(),
            "splits": n_splits,
            "pairs": [
                {"features": list(names), "splits": n} for names, n in pairs.most_common(_MAX_PAIRS)
            ],
            "brought_in": sorted(brought_in),
        }
