"""The error for an unfitted estimator. Importing it imports scikit-learn."""

from sklearn.exceptions import NotFittedError

from debias.errors import InvalidModelError


class UnfittedModelError(InvalidModelError, NotFittedError):  # type: ignore[misc]
    """Also what scikit-learn's users expect to catch."""

    def __init__(self, model_name: str) -> None:
        super().__init__(model_name)

    def __str__(self) -> str:
        return f"This {self.args[0]} is not fitted. Call its fit(X, y) first, then wrap it."
