"""Tables of SciPy's univariate distributions. Draws and quadrature both use the table, so they agree."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from . import rules
from .factors import ContinuousFactor
from .rules import Array, Rule

#: The relative error in the probability of an event at which a table is no longer refined.
TABLE_TOLERANCE = 1e-6
#: Tables omit a tail of lower probability, unless it is heavy.
_MIN_PROBABILITY = 1e-15
_MAX_ATOM_COUNT = 2**20
_MAX_INTERVAL_COUNT = 2**16

Function = Callable[[Any], Array]


class Distribution(NamedTuple):
    """An adapter for both SciPy APIs. The functions exclude ``offset``, a discrete variable's ``loc``."""

    name: str
    mean: float
    variance: float
    support: tuple[float, float]
    cdf: Function
    sf: Function
    ppf: Function
    isf: Function
    #: None for a continuous distribution.
    pmf: Function | None
    is_normal: bool
    offset: float = 0.0
    #: The atoms, if the user listed them.
    atoms: Rule | None = None


def read_distributions(entry: Any) -> list[Distribution] | None:
    """The independent variables of a SciPy distribution, several if its parameters are vectors; else None."""
    if isinstance(entry, type):
        return None
    if hasattr(entry, "icdf") and hasattr(entry, "iccdf"):
        return [_read_random_variable(entry, index) for index in range(np.size(entry.support()[0]))]
    family = getattr(entry, "dist", entry)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete) or (family is entry and entry.numargs):
        return None
    frozen = entry() if family is entry else entry
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    parameters = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    if not np.ndim(frozen.support()[0]):
        return [_read_frozen(family, parameters)]
    rows = zip(*(column.ravel() for column in np.broadcast_arrays(*parameters.values())), strict=True)
    return [_read_frozen(family, dict(zip(parameters, row, strict=True))) for row in rows]


def _read_frozen(family: Any, parameters: dict[str, Any]) -> Distribution:
    is_discrete = isinstance(family, stats.rv_discrete)
    # With a fractional loc, SciPy's pmf loses atoms to rounding and its draws are truncated.
    offset = float(parameters.pop("loc", 0)) if is_discrete else 0.0
    frozen = family(**parameters)
    return Distribution(
        family.name,
        float(frozen.mean()) + offset,
        float(frozen.var()),
        frozen.support(),
        *(frozen.cdf, frozen.sf, frozen.ppf, frozen.isf),
        frozen.pmf if is_discrete else None,
        family.name == "norm",
        offset,
        Rule(family.xk.astype(float), family.pk) if hasattr(family, "xk") else None,
    )


def _read_random_variable(variable: Any, index: int) -> Distribution:
    cdf, sf, ppf, isf, pmf, pdf = (
        functools.partial(_evaluate_component, variable, name, index)
        for name in ("cdf", "ccdf", "icdf", "iccdf", "pmf", "pdf")
    )
    mean, variance, low, high = (
        float(np.ravel(value)[index]) for value in (variable.mean(), variable.variance(), *variable.support())
    )
    # No public class marks the discrete ones, but their density is infinite at every atom.
    is_discrete = np.isinf(pdf(ppf([0.3, 0.5, 0.7]))).all()
    name, is_normal = " ".join(str(variable).split()), isinstance(variable, stats.Normal)
    return Distribution(
        name, mean, variance, (low, high), cdf, sf, ppf, isf, pmf if is_discrete else None, is_normal
    )


def _evaluate_component(variable: Any, method: str, index: int, x: Any) -> Array:
    x = np.asarray(x, dtype=float)
    values = getattr(variable, method)(x.reshape(-1, *[1] * np.ndim(variable.support()[0])))
    return values.reshape(x.size, -1)[:, index].reshape(x.shape)


def tabulate_density(distribution: Distribution) -> ContinuousFactor:
    """Bisect intervals until a linear density predicts the probability of each of their quarters."""
    quantiles = _get_quantile_table(distribution, 0.25).nodes
    knots = np.unique(np.append(quantiles, [end for end in distribution.support if math.isfinite(end)]))
    q1, median, q3 = distribution.ppf([0.25, 0.5, 0.75])
    knots, scale = np.union1d(knots, median), q3 - q1 or 1.0
    starts, ends = knots[:-1], knots[1:]
    accepted: list[Array] = []
    is_linear = True
    while len(starts):
        points = starts[:, None] + (ends - starts)[:, None] * np.linspace(0, 1, 5)
        points[:, -1], is_upper = ends, starts >= median
        tails = np.empty_like(points)
        with np.errstate(all="ignore"):
            for rows, function in ((~is_upper, distribution.cdf), (is_upper, distribution.sf)):
                tails[rows] = function(points[rows]) if rows.any() else 0
        # The omitted tails join the outermost intervals.
        tails[(points == knots[0]) & ~is_upper[:, None]] = 0
        tails[(points == knots[-1]) & is_upper[:, None]] = 0
        quarters = np.where(is_upper[:, None], -1, 1) * np.diff(np.nan_to_num(tails))
        # Under a linear density the quarters form an arithmetic progression.
        error = np.abs(np.diff(quarters, 2)).max(1)
        negligible = 1e-4 * _MIN_PROBABILITY / (1 + np.abs(starts - median) / scale)
        rounding = 16 * np.spacing(np.abs(points).max(1) + abs(median) + scale) / (ends - starts)
        # SciPy's default sf is 1 - cdf.
        magnitudes = np.where((1 - (1 - tails) == tails).all(1), 0.2, tails.max(1))
        excess = error - (4 * TABLE_TOLERANCE + rounding) * quarters.sum(1) - negligible - 1e-14 * magnitudes
        is_outermost = ((starts == knots[0]) | (ends == knots[-1])) & (tails.max(1) < 10 * _MIN_PROBABILITY)
        is_split = (excess > 0) & (rounding < 0.25) & ~is_outermost
        is_linear &= not (excess + 4 * TABLE_TOLERANCE * quarters.sum(1) > 0)[~is_outermost].any()
        # An inexact cdf never converges, so the remaining capacity goes to the largest errors.
        capacity = (_MAX_INTERVAL_COUNT - sum(len(part) for part in accepted) - len(starts)) // 4
        is_split[np.argsort(-error * is_split)[max(capacity, 0) :]] = False
        accepted.append(np.column_stack([points[:, [0, 2]], quarters.clip(0)])[~is_split])
        starts, ends = (points[is_split][:, columns].ravel() for columns in ([0, 2], [2, 4]))

    table = np.concatenate(accepted)
    table = table[table[:, 0].argsort()]
    lefts, (lower, upper) = table[:, :2].ravel(), table[:, 2:].reshape(-1, 2).T
    lefts, index = np.unique(np.minimum(lefts, np.nextafter(knots[-1], -np.inf)), return_inverse=True)
    masses, differences = np.bincount(index, lower + upper), np.bincount(index, upper - lower)
    slopes = np.clip(4 * differences / np.maximum(masses, 1e-300), -2, 2)
    return ContinuousFactor(
        np.append(lefts, knots[-1]), masses, slopes, 0.0 if is_linear else 10 * TABLE_TOLERANCE
    )


def tabulate_atoms(distribution: Distribution) -> Rule:
    """The sorted support of a discrete distribution, excluding a negligible tail."""
    nodes, weights = distribution.atoms or _enumerate_support(distribution)
    return rules.merge_equal(nodes + distribution.offset, weights)


def _enumerate_support(distribution: Distribution) -> Rule:
    assert distribution.pmf is not None
    low, high = distribution.support
    if high - low < 16:
        nodes = np.arange(low, high + 1, dtype=float)
        return Rule(nodes, distribution.pmf(nodes))
    first, size = float(distribution.ppf(_MIN_PROBABILITY)), 64
    while True:
        nodes = first + np.arange(size, dtype=float)
        weights = distribution.pmf(nodes)
        if (
            weights[-size // 8 :].sum() < _MIN_PROBABILITY and weights.sum() > 0.5
        ) or size >= _MAX_ATOM_COUNT:
            break
        size *= 4
    deficit = 1 - weights.sum()
    if deficit > 1e-4:
        return _get_quantile_table(distribution, 1e-3)
    if size < _MAX_ATOM_COUNT:
        kept = np.flatnonzero(weights > _MIN_PROBABILITY)
        return Rule(nodes[kept], np.add.reduceat(weights, np.append(0, kept[1:])))
    if deficit > 10 * _MIN_PROBABILITY:  # One extra atom preserves a heavy tail's probability and mean.
        tail_mean = max((distribution.mean - distribution.offset - weights @ nodes) / deficit, first + size)
        nodes, weights = np.append(nodes, first + np.round(tail_mean - first)), np.append(weights, deficit)
    return Rule(nodes, weights)


def _get_quantile_table(distribution: Distribution, spacing: float) -> Rule:
    """Quantiles whose normal scores are ``spacing`` apart, so that they cover the far tails."""
    edges = np.concatenate([np.arange(0, 8, spacing), np.arange(8, 37, max(spacing, 0.1))])
    tail, mass = special.ndtr(-(edges[1:] + edges[:-1]) / 2), -np.diff(special.ndtr(-edges))
    scale = np.subtract(*distribution.ppf([0.75, 0.25])) or 1.0
    sides = []
    for get_quantiles in (distribution.ppf, distribution.isf):
        values = get_quantiles(tail[tail > _MIN_PROBABILITY])
        if 1e3 < abs(values[-1] - values[0]) / scale < math.inf:  # a heavy tail needs more quantiles
            with np.errstate(all="ignore"):
                values = get_quantiles(tail)
        distance = np.abs(values - values[0]) / scale
        is_kept = (distance < 1e60) & (mass[: len(values)] * (1 + distance) > 0.01 * _MIN_PROBABILITY)
        sides.append((values[is_kept], mass[: len(values)][is_kept]))
    return Rule(*(np.concatenate([below[::-1], above]) for below, above in zip(*sides, strict=True)))
