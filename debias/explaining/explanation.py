"""One row, worked through: the zones that it meets, the leaves below them, and their weights."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from debias.engine import links
from debias.engine.features import FinalTrees
from debias.engine.predictor import Predictor
from debias.errors import DataError
from debias.inputs import Rows, as_frame
from debias.kernel.votes import list_votes
from debias.nodes import ZERO_BAND, Array, MissingRule
from debias.text import printable
from debias.zones import ZoneKind
from debias.zones.rivals import ABSTAINS

_TREES_IN_TEXT = 10


@dataclass(frozen=True)
class Vote:
    """What a split's own feature, or one of its rivals, says of a row."""

    feature: str
    value: float | None  # None if it is missing
    right: float | None  # its weight for the right branch; None if it abstains

    def __str__(self) -> str:
        found = "is missing" if self.value is None else f"= {self.value:.15g}"
        if self.right is None:
            return f"{self.feature} {found}: abstains"
        vote = {0.0: "left", 1.0: "right"}.get(self.right, f"{self.right:.3g} right")
        return f"{self.feature} {found}: {vote}"


@dataclass(frozen=True)
class Turn:
    """The side that a row takes at one split."""

    feature: str
    value: float | None  # None if it is missing; a category is given by its code
    threshold: float | None  # None at a categorical split, or one of missing from present
    side: str
    zone: str | None = None  # "tie", "gap" or "one_sided", if the row meets it
    gap: tuple[float, float] | None = None
    votes: tuple[Vote, ...] = ()  # where rivals have a say: the split's own, and then theirs

    @classmethod
    def from_dict(cls, turn: dict[str, Any]) -> "Turn":
        return replace(cls(**turn), votes=tuple(Vote(**vote) for vote in turn.get("votes", ())))

    def __str__(self) -> str:
        if self.votes:
            return f"{self.side}, by the votes ({'; '.join(map(str, self.votes))})"
        found = "is missing" if self.value is None else f"= {self.value:.15g}"
        where = "" if self.threshold is None else f", split at {self.threshold:.15g}"
        if self.gap:
            where = ", in the gap from {:.15g} to {:.15g}".format(*self.gap)
        elif self.zone:
            where = (
                ", on the threshold" if self.zone == "tie" else ", one side held only missing rows"
            )
        return f"{self.feature} {found}{where}: {self.side}"


@dataclass(frozen=True)
class Leaf:
    turns: tuple[Turn, ...]  # at the zones on the way to it
    weight: float  # 0 for a leaf that only the source reaches
    value: tuple[float, ...]
    is_original: bool


@dataclass(frozen=True)
class Fork:
    """A tree in which the row meets a zone."""

    tree: int
    output: int  # the first output that its leaves add to
    path: tuple[Turn, ...]  # from the root to the first zone
    leaves: tuple[Leaf, ...]
    original: tuple[float, ...]  # the source's leaf
    patched: tuple[float, ...]  # the weighted mean of the leaves


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `PatchedModel.explain` returns. Scores and sums have one entry an output."""

    original: tuple[float, ...]
    patched: tuple[float, ...]
    original_sum: tuple[float, ...]  # the base score and the leaves
    patched_sum: tuple[float, ...]
    formula: str  # from a sum to a score
    forks: tuple[Fork, ...]  # the largest change first

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        return plain

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield f"Score {numbers(self.original)} -> {numbers(self.patched)}, as {self.formula}"
        yield f"Sum   {numbers(self.original_sum)} -> {numbers(self.patched_sum)}"
        yield f"Trees in which the row meets a zone: {len(self.forks)}"
        for fork in self.forks[:_TREES_IN_TEXT]:
            yield ""
            yield f"Tree {fork.tree}: {numbers(fork.original)} -> {numbers(fork.patched)}"
            yield from (f"  {turn}" for turn in fork.path)
            for leaf in fork.leaves:
                yield from (f"    {turn}" for turn in leaf.turns)
                source = ", the source's" if leaf.is_original else ""
                yield f"      leaf {numbers(leaf.value)}, weight {leaf.weight:.6g}{source}"
        if len(self.forks) > _TREES_IN_TEXT:
            yield ""
            yield f"The other {len(self.forks) - _TREES_IN_TEXT} are in .forks."


def numbers(values: Any) -> str:
    text = ", ".join(f"{value:.7g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"


def explain(final: FinalTrees, rows: Rows) -> Explanation:
    if rows.n_rows != 1:
        raise DataError(f"explain takes one row, and got {rows.n_rows:,}. Pass X[i] or X.iloc[i].")
    predictor = final.predictor
    before, after = predictor.native.sums(rows), predictor.sums(rows)
    forks = _RowWalk(final, rows.block(slice(0, 1))).forks()
    return Explanation(
        original=_floats(links.scores(predictor.outputs, before)[0]),
        patched=_floats(links.scores(predictor.outputs, after)[0]),
        original_sum=_floats(before[0]),
        patched_sum=_floats(after[0]),
        formula=_formula(predictor),
        forks=tuple(sorted(forks, key=lambda f: -abs(np.subtract(f.patched, f.original)).max())),
    )


def as_one_row(row: Any) -> Any:
    if as_frame(row) is not None:
        return row
    if isinstance(row, dict):
        import pyarrow

        return pyarrow.table({name: [value] for name, value in row.items()})
    if hasattr(row, "iloc"):
        return row.to_frame().T.infer_objects()
    if isinstance(row, list | tuple):
        return [row] if np.ndim(np.array(row, object)) == 1 else row
    return row.reshape(1, -1) if np.ndim(row) == 1 else row


def _floats(values: Array) -> tuple[float, ...]:
    return tuple(values.astype(np.float64).tolist())


def _formula(predictor: Predictor) -> str:
    outputs = predictor.outputs
    if outputs.combine == "weighted_median":
        return "the weighted median of all leaves, which stands for the sum"
    inner = "sum" if outputs.divisor == 1 else f"sum / {outputs.divisor:.10g}"
    inner = inner if outputs.link_scale == 1 else f"{outputs.link_scale:.10g} * {inner}"
    return inner if outputs.link == "identity" else f"{outputs.link}({inner})"


class _RowWalk:
    def __init__(self, final: FinalTrees, block: Array) -> None:
        self.final, self.block, self.predictor = final, block, final.predictor
        self.trees, self.zones = self.predictor.trees, final.predictor.patch.zones
        self.met: set[int] = set()

    def forks(self) -> Iterator[Fork]:
        trees, kernels = self.trees, self.predictor.reporting_kernels
        weights: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for kernel in kernels:
            visits = kernel.visits(self.block)
            for node, weight in zip(visits.node.tolist(), visits.weight.tolist(), strict=True):
                if trees.is_leaf[node]:
                    weights[int(trees.tree_of[node])][node] += weight / len(kernels)
                elif self._is_in_zone(node) or self._is_contested(node):
                    self.met.add(node)
        forked = set(trees.tree_of[list(self.met)].tolist())
        originals = self.predictor.native.kernels[0].ends(self.block)[:, 0]
        for tree, weight_of in sorted(weights.items()):
            if tree in forked:
                yield self._fork(tree, weight_of, int(originals[tree]))

    def _value(self, feature: int) -> float:
        return float(self.block[0, self.predictor.reader.column_of(np.array(feature))])

    def _is_missing(self, split: int) -> bool:
        is_zero_missing = self.trees.missing_rule[split] == MissingRule.NAN_AND_ZERO
        return not abs(self._value(self.trees.feature[split])) > (
            ZERO_BAND if is_zero_missing else -1
        )

    def _sides(self, split: int) -> tuple[float, float]:
        """The weight of the right branch in the source, and by the split's zone."""
        x, zones = self._value(self.trees.feature[split]), self.zones
        if self._is_missing(split):
            return (0.0, 0.0) if self.trees.missing_goes_left[split] else (1.0, 1.0)
        source, low, high = float(not x <= self.trees.native_cut[split]), zones.low, zones.high
        if x <= zones.left_up_to[split] or not x <= zones.right_above[split]:
            return source, float(not x <= zones.left_up_to[split])
        is_gap = zones.kind[split] == ZoneKind.GAP
        return source, float((x - low[split]) / (high[split] - low[split])) if is_gap else 0.5

    def _is_in_zone(self, split: int) -> bool:
        """Visits report no other splits, except those with rivals."""
        return not self._votes(split) or len(set(self._sides(split))) > 1

    def _is_contested(self, split: int) -> bool:
        return any(vote.right not in (None, self._sides(split)[0]) for vote in self._votes(split))

    def _votes(self, split: int) -> tuple[Vote, ...]:
        rivals, voters = self.predictor.patch.voting_rivals, self.predictor.voters
        if not (rivals and voters) or rivals.first[split] == rivals.first[split + 1]:
            return ()
        features = rivals.candidates[rivals.candidate[slice(*rivals.first[split : split + 2])]]
        list_votes(voters, self.block, split, shares := np.empty(len(features)))
        abstains = self._is_missing(split) and not rivals.saw_missing[split]
        own = self.trees.feature[split], ABSTAINS if abstains else self._sides(split)[1]
        return tuple(
            Vote(
                self.final.feature(feature).name,
                self._shown(feature, self._value(feature)),
                None if share == ABSTAINS else float(share),
            )
            for feature, share in [own, *zip(features, shares, strict=True)]
        )

    def _shown(self, feature: int, value: float) -> float | None:
        # JSON has no infinity.
        return None if np.isnan(value) else float(np.nan_to_num(self.final.show(feature, value)))

    def _fork(self, tree: int, weight_of: dict[int, float], original: int) -> Fork:
        lineages = {leaf: self._lineage(leaf) for leaf in {*weight_of, original}}
        nodes = sorted(lineages, key=lambda leaf: lineages[leaf])  # left to right
        values = self.predictor.leaf_values(self.block, np.zeros(len(nodes), int), np.array(nodes))
        leaves = tuple(
            Leaf(
                tuple(self._turn(n) for n in lineages[leaf] if self.trees.parent[n] in self.met),
                weight_of.get(leaf, 0.0),
                _floats(value),
                leaf == original,
            )
            for leaf, value in zip(nodes, values, strict=True)
        )
        lineage = lineages[original]
        depth = next(i for i, node in enumerate(lineage) if self.trees.parent[node] in self.met)
        return Fork(
            tree,
            int(self.trees.tree_output[tree]),
            tuple(map(self._turn, lineage[:depth])),
            leaves,
            _floats(values[nodes.index(original)]),
            _floats(np.array([leaf.weight for leaf in leaves]) @ values),
        )

    def _lineage(self, node: int) -> list[int]:
        """The nodes from just below the root down to this one."""
        nodes = []
        while self.trees.parent[node] >= 0:
            nodes.append(node)
            node = int(self.trees.parent[node])
        return nodes[::-1]

    def _turn(self, child: int) -> Turn:
        trees, zones, split = self.trees, self.zones, int(self.trees.parent[child])
        feature = int(trees.feature[split])
        is_met = split in self.met
        kind = ZoneKind(zones.kind[split]) if is_met and self._is_in_zone(split) else None
        threshold = trees.threshold[split] if np.isnan(trees.centre[split]) else trees.centre[split]
        has_threshold = trees.is_numeric[split] and np.isfinite(threshold)

        def show(number: float) -> float:
            return self._shown(feature, number) or 0.0

        return Turn(
            self.final.feature(feature).name,
            self._shown(feature, self._value(feature)),
            show(threshold) if has_threshold else None,
            "left" if child == trees.left[split] else "right",
            kind.name.lower() if kind else None,
            (show(zones.low[split]), show(zones.high[split])) if kind == ZoneKind.GAP else None,
            self._votes(split) if is_met else (),
        )
