"""The record that an export keeps of its correction, and how a reader finds it again."""

import re
from collections.abc import Sequence

import numpy as np

from debias.errors import warn
from debias.nodes import Correction, Placement, RawTree

# Every export holds both keys, in a place that its library keeps when it saves the model again.
EXPORT_MARK, RECORD = "exported_by_debias", "corrected_by_debias"
_METHODS = ("operators", "alternate", "left", "right", "native")
_RECORD = re.compile(rf"({'|'.join(_METHODS)})_leaving_(\d{{1,10}})_unjudged")


def to_record(correction: Correction) -> str:
    """One word, since LightGBM can keep it only as part of a name."""
    return f"{correction.method}_leaving_{correction.n_unjudged}_unjudged"


def read_export(trees: Sequence[RawTree], mark: str, record: str) -> Correction:
    """Takes the trees' midpoints away: at the edge of a zone, a tie could hold a fitted row.

    The first release wrote no record, and in LightGBM's mark not even the method.
    """
    for tree in trees:
        tree.placement = Placement.NONE
    recorded = _RECORD.search(record)
    method = recorded[1] if recorded else mark if mark in _METHODS else ""
    pairs = _pair_twins(trees) if method in ("operators", "") else []
    n_parted = sum(_count_parted(trees[left], trees[right]) for left, right in pairs)
    sides = np.zeros(len(trees), int)
    for pair in pairs:
        sides[list(pair)] = -1, 1
    n_splits = sum(_count_numeric(t) for t, side in zip(trees, sides, strict=True) if side <= 0)
    n_unjudged = int(recorded[2]) if recorded else n_splits - n_parted
    if n_unjudged < n_splits:
        warn("This model is an export of debias, so it is corrected already and gets no ties.")
    method = method or ("operators" if n_parted else "native")
    return Correction(method, n_unjudged, tuple(sides.tolist()) if pairs else ())


def _pair_twins(trees: Sequence[RawTree]) -> list[tuple[int, int]]:
    """A twin is the next tree of the same output, and differs only in cutting lower."""
    pairs = []
    unpaired: dict[int, int] = {}
    for index, tree in enumerate(trees):
        before = unpaired.pop(tree.output, None)
        if before is not None and _is_twin(trees[before], tree):
            pairs.append((before, index))
        else:
            unpaired[tree.output] = index
    return pairs


def _is_twin(tree: RawTree, twin: RawTree) -> bool:
    is_split = tree.left >= 0
    return (
        np.array_equal(tree.left, twin.left)
        and np.array_equal(tree.feature[is_split], twin.feature[is_split])
        and np.array_equal(tree.value[~is_split], twin.value[~is_split])
        and not (tree.threshold < twin.threshold)[is_split].any()
    )


def _count_parted(tree: RawTree, twin: RawTree) -> int:
    return int((tree.threshold > twin.threshold)[tree.left >= 0].sum())


def _count_numeric(tree: RawTree) -> int:
    return int((tree.left >= 0).sum()) - len(tree.categories)
