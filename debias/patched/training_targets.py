"""The targets of the training rows, which only a step that is run again needs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from debias.errors import DataError
from debias.inputs import as_frame
from debias.inputs.labels import LabelTable
from debias.nodes import Array
from debias.patched.interface import Patched
from debias.patched.targets import Targets


class TrainingTargets:
    """Values that were given, or columns that are taken out of the rows as those go by."""

    def __init__(self, y_train: Any = None, *, may_be_absent: bool = False) -> None:
        self._name = y_train if isinstance(y_train, str) else None
        self.is_required = y_train is not None and not may_be_absent
        self._pieces = [] if y_train is None or self._name else [np.asarray(y_train)]
        self._is_whole = True

    def taken_from(self, batches: Iterable[Any], model: Patched) -> Iterator[Any]:
        are_needed = model.needs_replay
        for batch in batches:
            frame = as_frame(batch) if self._name else None
            if self._name and frame is not None and self._name in frame.columns:
                if are_needed:
                    self.add([frame.get_column(self._name).to_numpy()])
                is_feature = self._name in model.columns.names
                yield batch if is_feature else frame.drop(self._name).to_native()
            elif not (self._name and self.is_required):
                self._is_whole &= not self._name
                yield batch
            else:
                raise DataError(
                    f"y_train is {self._name!r}, and X_train has no such column. "
                    "Name one of its columns, or pass the targets themselves."
                )

    def add(self, columns: Sequence[Array]) -> None:
        """The next batch's; none if it has none."""
        self._is_whole &= bool(columns)
        if columns:
            self._pieces.append(np.column_stack(columns) if len(columns) > 1 else columns[0])

    @property
    def are_at_hand(self) -> bool:
        return bool(self._pieces) and self._is_whole

    def as_in_fit(self, targets: Targets) -> Array | None:
        """With the model's own labels, since a file holds the class 1 as 1.0 or as text."""
        if not self.are_at_hand:
            return None
        y = np.concatenate([np.atleast_1d(piece) for piece in self._pieces])
        if not targets.classes or y.size != len(y) * targets.n_targets:
            return y
        columns = []
        for values, classes in zip(
            y.reshape(-1, targets.n_targets).T, targets.classes, strict=True
        ):
            codes = LabelTable(classes.tolist(), refuses_unknown=True).encode(values, "y_train")
            if np.isnan(codes).any():
                raise DataError("y_train has missing values. Pass the targets of the fit.")
            columns.append(classes[codes.astype(np.intp)])
        return np.column_stack(columns) if len(columns) > 1 else columns[0]
