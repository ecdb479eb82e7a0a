"""Whether a feature's midpoints lie on a lattice, as those of counts and rounded decimals do."""

import numpy as np

from debias.nodes import Array

_SAMPLE = 128
_DIVISORS = np.arange(1, 65)
# An imputed mean or a sentinel puts a few midpoints off the lattice.
_STRAY_SHARE = 0.1
# How much likelier a lattice must make the midpoints than chance does.
_MIN_LOG_ODDS = np.log(1e4)


def decimal_step(centres: Array, error: Array) -> float | None:
    """Return half the unit of the last decimal place, if the values seem to have one."""
    # Beyond 2^21, float32 itself makes many midpoints look whole.
    if (centres % 0.5 == 0).mean() >= 1 - _STRAY_SHARE and np.median(abs(centres)) < 2**21:
        return 0.5
    if not centres.any():
        return None
    every = slice(None, None, -(-len(centres) // _SAMPLE))
    steps = 0.5 * 10.0 ** (np.ceil(np.log10(abs(centres).max())) - np.arange(16))
    return _best_step(steps, centres[every], error[every])


def scaled_step(distances: Array, error: Array) -> float | None:
    """Find the step of a lattice with any origin and unit, from distances between neighbours."""
    if len(distances) < 2:
        return None
    shortest = np.argsort(distances)[:_SAMPLE]
    distances, error = distances[shortest], error[shortest]
    # Several distances are tried as the unit, because the shortest may end off the lattice.
    for unit in dict.fromkeys(len(distances) * tenths // 10 for tenths in (0, 2, 5)):
        slack = error + error[unit] * distances / distances[unit]
        others = np.arange(len(distances)) != unit
        if step := _best_step(distances[unit] / _DIVISORS, distances[others], slack[others]):
            return step
    return None


def _best_step(steps: Array, values: Array, slack: Array) -> float | None:
    """Return the step whose multiples explain the values best, if it beats chance clearly."""
    multiples = values / steps[:, None]
    chance = np.clip(2 * slack / steps[:, None], 1e-9, 1)
    fits = abs(multiples - multiples.round()) <= chance / 2
    log_odds = np.log(_STRAY_SHARE + np.where(fits, (1 - _STRAY_SHARE) / chance, 0)).sum(axis=1)
    # Close neighbours in a forest repeat their distance, so a minority of fits proves nothing.
    is_informative = chance < 0.5
    log_odds[(fits & is_informative).sum(axis=1) <= is_informative.sum(axis=1) * 0.6] = -np.inf
    return float(steps[log_odds.argmax()]) if log_odds.max() > _MIN_LOG_ODDS else None
