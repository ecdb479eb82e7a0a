"""Measures of accuracy, each ready to be taken on many resamples at once."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from debias.engine.targets import Targets
from debias.nodes import Array

CLIP = np.finfo(np.float64).eps

# From each row's weight, with one line for each resample, to a metric; NaN where it is undefined.
Measure = Callable[[Array], Array]


class Metric(NamedTuple):
    name: str
    higher_is_better: bool
    measure: Measure


def metrics_of(targets: Targets, target: int, truth: Array, scores: Array) -> Iterator[Metric]:
    if not targets.classes:
        error = _mean((scores[:, target] - truth) ** 2)
        yield Metric("rmse", False, lambda drawn: error(drawn) ** 0.5)
        yield Metric("r2", True, _r2(truth, error))
        if (power := targets.variance_power) is not None:
            family = {1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie")
            deviances = _deviances(truth, scores[:, target], power)
            yield Metric(f"{family}_deviance", False, _mean(deviances))
        return
    probabilities = targets.probabilities(scores, target)
    is_class = truth[:, None] == np.arange(probabilities.shape[1])
    scored = slice(1, None) if probabilities.shape[1] == 2 else slice(None)
    of_truth = np.clip(probabilities[is_class], CLIP, None)
    yield Metric("auc", True, _auc(is_class[:, scored], probabilities[:, scored]))
    yield Metric("log_loss", False, _mean(-np.log(of_truth)))
    yield Metric("brier", False, _mean(((probabilities - is_class)[:, scored] ** 2).sum(axis=1)))


def _deviances(y: Array, mean: Array, power: float) -> Array:
    """Tweedie's unit deviance; NaN for a row that the distribution cannot give."""
    with np.errstate(all="ignore"):
        if power == 1:
            halves = special.kl_div(y, mean)
        elif power == 2:
            halves = np.log(mean / y) + y / mean - 1
        else:
            a, b = 1 - power, 2 - power
            halves = y**b / (a * b) - np.where(y == 0, 0, y * mean**a / a) + mean**b / b
    return np.where(np.isfinite(halves), 2 * halves, np.nan)


def _mean(values: Array) -> Measure:
    # Not a matrix product, whose threads would make the last digits depend on the machine.
    return lambda drawn: np.einsum("j,ij->i", values, drawn) / drawn.sum(axis=1)


def _ratio(above: Array, below: Array, is_defined: Array) -> Array:
    return np.asarray(above / np.where(is_defined, below, np.nan))


def _r2(truth: Array, error: Measure) -> Measure:
    centred = truth - np.median(truth)
    mean, mean_square = _mean(centred), _mean(centred**2)

    def measure(drawn: Array) -> Array:
        square = mean_square(drawn)
        variance = square - mean(drawn) ** 2
        return 1 - _ratio(error(drawn), variance, variance > 1e-12 * square)

    return measure


def _auc(is_class: Array, probabilities: Array) -> Measure:
    """Each class against the rest, averaged. Sorting once makes every resample a linear pass."""
    rankings = []
    for column, is_member in zip(probabilities.T, is_class.T, strict=True):
        order = np.argsort(column, kind="stable")
        members, others = order[is_member[order]], order[~is_member[order]]
        # For each member, the number of others that are below it, and that are not above it.
        bounds = (column[others].searchsorted(column[members], side) for side in ("left", "right"))
        rankings.append((members, others, *bounds))

    def measure(drawn: Array) -> Array:
        total, n_classes = np.zeros((2, len(drawn)))
        for members, others, below, not_above in rankings:
            of_members, of_others = drawn.take(members, 1), np.zeros((len(drawn), len(others) + 1))
            drawn.take(others, 1).cumsum(axis=1, out=of_others[:, 1:])
            n_pairs = of_others[:, -1] * of_members.sum(axis=1)
            twice_beaten = of_others.take(below, 1) + of_others.take(not_above, 1)
            n_in_order = np.einsum("ij,ij->i", of_members, twice_beaten) / 2
            total += n_in_order / np.where(n_pairs > 0, n_pairs, 1)
            n_classes[n_pairs > 0] += 1
        return _ratio(total, n_classes, n_classes > 0)

    return measure
