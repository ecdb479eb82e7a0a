"""Rivals: other features that part a node's fitted rows exactly as its split does."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from debias.nodes import Array, Ensemble, MissingRule, Trees
from debias.nodes.trees import column, freeze, require

ABSTAINS = -1


@dataclass(frozen=True, eq=False, repr=False)
class Rivals:
    """A node's weight for its right branch is the mean vote of its split and its rivals."""

    # One entry for each feature that may stand in.
    candidates: Array = column(np.int32)
    rounding: Array = column(np.float64)  # the relative error with which its values may come back

    # One entry a node; none until the training rows are read.
    first: Array = column(np.int64)  # its first rival; ends with the number of rivals
    saw_missing: Array = column(np.bool_)  # in its own feature, which otherwise abstains if missing

    # One entry a rival.
    candidate: Array = column(np.int32)  # a position in `candidates`
    low: Array = column(np.float64)  # the ends of its gap; NaN if one side held only missing rows
    high: Array = column(np.float64)
    high_goes_left: Array = column(np.bool_)  # without ends, every present value counts as high
    missing_vote: Array = column(np.int8)  # 0 for left, 1 for right, or ABSTAINS

    def __post_init__(self) -> None:
        freeze(self)
        n_rivals, n_candidates = len(self.candidate), len(self.candidates)
        lengths = map(len, (self.low, self.high, self.high_goes_left, self.missing_vote))
        require(
            set(lengths) == {n_rivals}
            and len(self.rounding) == n_candidates
            and (self.first[[0, -1]].tolist() if len(self.first) else [0, 0]) == [0, n_rivals]
            and (np.diff(self.first) >= 0).all(),
            "its rival arrays differ in length",
        )
        require(
            (not n_rivals or 0 <= self.candidate.min() <= self.candidate.max() < n_candidates)
            and ((self.rounding >= 0) & (self.rounding < 1)).all()
            and (abs(self.missing_vote.astype(np.int16)) <= 1).all()
            and ((self.low < self.high) | (np.isnan(self.low) & np.isnan(self.high))).all(),
            "a rival is inconsistent",
        )

    @classmethod
    def to_find(cls, candidates: Array) -> Self:
        empty = {declared.name: np.empty(0, declared.metadata["dtype"]) for declared in fields(cls)}
        empty["candidates"], empty["rounding"] = (
            candidates.astype(np.int32),
            np.zeros(len(candidates)),
        )
        return cls(**empty)

    def check_against(self, ensemble: Ensemble) -> None:
        trees, n_features = ensemble.trees, ensemble.inputs.n_features
        require(
            ((self.candidates >= 0) & (self.candidates < n_features)).all()
            and (len(self.first), len(self.saw_missing))
            in ((0, 0), (trees.n_nodes + 1, trees.n_nodes))
            and (not len(self.first) or trees.is_numeric[self.nodes].all()),
            "its rivals do not match its splits",
        )

    @cached_property
    def nodes(self) -> Array:
        """Those that have rivals."""
        return np.flatnonzero(np.diff(self.first))

    @cached_property
    def features(self) -> Array:
        """Those that stand in somewhere."""
        is_used = np.zeros(len(self.candidates), np.bool_)
        is_used[self.candidate] = True
        return np.asarray(self.candidates[is_used])

    def brought_in(self, trees: Trees) -> Array:
        """The features that now have a say, and that the source never uses."""
        return np.setdiff1d(
            self.features, np.append(trees.feature[~trees.is_leaf], trees.linear_feature)
        )


def zero_is_missing(trees: Trees) -> bool:
    """For rivals. A library has this as one option for all features."""
    return bool((trees.missing_rule[trees.is_numeric] == MissingRule.NAN_AND_ZERO).any())
