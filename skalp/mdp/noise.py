"""The forms that ``MDP.noise`` may take, each as a function of independent factors."""

import functools
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from scipy import linalg, special, stats
from torch import Tensor

from .._tensors import F64, as_tensor
from . import rules
from .distributions import (
    Distribution,
    read_distributions,
    tabulate_atoms,
    tabulate_density,
)
from .factors import ContinuousFactor, DiscreteFactor, Factor, RowFactor
from .rules import Array, Rule

MAX_SCENARIOS = 1_000_000


class Noise(ABC):
    dim: int
    mean: Array
    covariance: Array

    @property
    @abstractmethod
    def factors(self) -> list[Factor]:
        """The independent variables that the noise is a function of.

        :meta private:
        """

    @property
    def table_error(self) -> float:
        """A bound on the error that tabulation adds to an expectation, in mean absolute deviations.

        :meta private:
        """
        return 0.0

    @property
    def size(self) -> float:
        """The node count of the exact quadrature rule; infinite if there is none."""
        return math.prod(float(factor.size) for factor in self.factors)

    @abstractmethod
    def assemble(self, latent: Tensor) -> Tensor:
        """The noise (..., dim) for these latent values of the factors (..., factor_count).

        :meta private:
        """

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws, shaped (n, dim)."""

    @abstractmethod
    def quantiles(self, u: Array) -> Array:
        """The marginal quantiles at the levels ``u``, shaped (n, dim)."""

    def rule(self, n_nodes: int) -> Rule:
        """A quadrature rule with about ``n_nodes`` nodes, shaped (nodes, dim); exact from ``size`` up."""
        factors = self.factors
        if self.size <= n_nodes or len(factors) == 1:
            counts = [n_nodes] * len(factors)
        elif len(factors) == 2:
            counts = [n_nodes // int(min(other.size, math.isqrt(n_nodes))) for other in factors[::-1]]
        else:
            scores = as_tensor(special.ndtri(rules.sample_antithetic_sobol(n_nodes, len(factors))))
            latent = torch.stack([f.get_quantiles(z) for f, z in zip(factors, scores.T, strict=True)], 1)
            sample = rules.merge_equal(self.assemble(latent).numpy(), np.ones(len(latent)))
            return rules.match_moments(sample, self.mean, self.covariance)
        marginals = (factor.get_unsplit_rule(n) for factor, n in zip(factors, counts, strict=True))
        latent, weights = (
            torch.cartesian_prod(*sides).view(-1, len(factors)) for sides in zip(*marginals, strict=True)
        )
        return Rule(self.assemble(latent).numpy(), weights.prod(1).numpy())


class Scenarios(Noise):
    """Noise that takes one of finitely many values.

    Parameters
    ----------
    values : array-like of shape (n,) or (n, m)
        One outcome per row.
    probabilities : array-like of shape (n,), optional
        They must sum to one. By default the rows are equally likely.

    Examples
    --------
    >>> Scenarios([0, 10], [0.75, 0.25]).mean
    array([2.5])
    """

    def __init__(self, values: Any, probabilities: Any = None) -> None:
        values = as_tensor(values, "Scenarios' values").detach().cpu().numpy()
        if values.ndim not in (1, 2) or not values.size:
            raise ValueError(f"Scenarios' values must have shape (n,) or (n, m), not {values.shape}.")
        if len(values) > MAX_SCENARIOS:
            raise ValueError(f"{len(values):,} scenarios exceed the limit of {MAX_SCENARIOS:,}.")
        self.values = values.reshape(len(values), -1).copy()
        is_invalid = ~np.isfinite(self.values).all(1)
        if is_invalid.any():
            raise ValueError(f"Scenarios' values are missing or not finite in row {is_invalid.argmax()}.")
        self.probabilities = _read_probabilities(probabilities, len(values))
        self._table = nodes, weights = rules.merge_equal(self.values, self.probabilities)
        self.dim = nodes.shape[1]
        self.mean = weights @ nodes
        self.covariance = ((nodes - self.mean).T * weights) @ (nodes - self.mean)

    @functools.cached_property
    def factors(self) -> list[Factor]:
        nodes, weights = self._table
        return [DiscreteFactor(nodes[:, 0], weights) if self.dim == 1 else RowFactor(nodes, weights)]

    def __repr__(self) -> str:
        return f"Scenarios(<{len(self.values)} rows of {self.dim}>)"

    def assemble(self, latent: Tensor) -> Tensor:
        return _select_rows(self._table.nodes, latent)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return rng.choice(self._table.nodes, n, p=self._table.weights)

    def quantiles(self, u: Array) -> Array:
        nodes, weights = self._table
        columns = zip(nodes.T, u.T, strict=True)
        return np.stack([np.quantile(x, q, weights=weights, method="inverted_cdf") for x, q in columns], 1)


class ControlledScenarios(Noise):
    """The rows of a :class:`Scenarios` whose probabilities come from ``MDP.get_noise_probabilities``.

    The row depends on the state and the action, so ``draw`` returns a uniform variate instead.
    """

    def __init__(self, scenarios: Scenarios) -> None:
        self.values, self.dim = scenarios.values, scenarios.dim
        self.mean, self.covariance, self._scenarios = scenarios.mean, scenarios.covariance, scenarios

    @functools.cached_property
    def factors(self) -> list[Factor]:
        return [RowFactor(self.values, np.full(len(self.values), 1 / len(self.values)))]

    def assemble(self, latent: Tensor) -> Tensor:
        return _select_rows(self.values, latent)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return rng.random((n, 1)).repeat(self.dim, 1)

    def quantiles(self, u: Array) -> Array:
        return self._scenarios.quantiles(u)


class _Univariate(Noise):
    """A univariate SciPy distribution. It is tabulated on first use."""

    dim = 1

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        self.mean, self.covariance = np.array([distribution.mean]), np.array([[distribution.variance]])

    def quantiles(self, u: Array) -> Array:
        return np.asarray(self.distribution.ppf(u), dtype=float) + self.distribution.offset

    def _measure_mean_error(self, table_mean: float, deviation: float) -> float:
        mean, name = self.distribution.mean, self.distribution.name
        error = max(abs(table_mean - mean) - 1e-12 * abs(mean), 0) / max(deviation, 1e-300)
        if error > 1e-3:
            raise ValueError(f"noise ({name}) has a tail too heavy to integrate; truncate it.")
        return error


class _Continuous(_Univariate):
    @functools.cached_property
    def _density(self) -> ContinuousFactor:
        return tabulate_density(self.distribution)

    @property
    def factors(self) -> list[Factor]:
        return [self._density]

    @property
    def table_error(self) -> float:
        return (
            2 * self._measure_mean_error(self._density.mean, self._density.mean_deviation)
            + self._density.error
        )

    def assemble(self, latent: Tensor) -> Tensor:
        return latent

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        u = torch.from_numpy(rng.random((n, 1)))
        return self._density.invert_tail(torch.minimum(u, 1 - u), u > 0.5).numpy()


class _Discrete(_Univariate):
    @functools.cached_property
    def _atoms(self) -> Rule:
        return tabulate_atoms(self.distribution)

    @functools.cached_property
    def factors(self) -> list[Factor]:
        return [DiscreteFactor(*self._atoms)]

    @property
    def table_error(self) -> float:
        nodes, weights = self._atoms
        return 2 * self._measure_mean_error(weights @ nodes, weights @ np.abs(nodes - self.distribution.mean))

    def assemble(self, latent: Tensor) -> Tensor:
        return _select_rows(self._atoms.nodes[:, None], latent)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return rng.choice(self._atoms.nodes, (n, 1), p=self._atoms.weights)


class IndependentNoise(Noise):
    """The concatenation of independent ``parts``."""

    def __init__(self, parts: list[Noise]) -> None:
        self.parts, self.dim = parts, sum(part.dim for part in parts)
        self.mean = np.concatenate([part.mean for part in parts])
        self.covariance = linalg.block_diag(*(part.covariance for part in parts))

    @functools.cached_property
    def factors(self) -> list[Factor]:
        return [factor for part in self.parts for factor in part.factors]

    @property
    def table_error(self) -> float:
        return sum(part.table_error for part in self.parts)

    def assemble(self, latent: Tensor) -> Tensor:
        columns = latent.split([len(part.factors) for part in self.parts], -1)
        return torch.cat([part.assemble(x) for part, x in zip(self.parts, columns, strict=True)], -1)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return np.hstack([part.draw(n, rng) for part in self.parts])

    def quantiles(self, u: Array) -> Array:
        columns = np.split(u, np.cumsum([part.dim for part in self.parts])[:-1], 1)
        return np.hstack([part.quantiles(levels) for part, levels in zip(self.parts, columns, strict=True)])


class _Normal(Noise):
    """A multivariate normal, as a linear map of as many standard normals as its rank."""

    def __init__(self, mean: Array, covariance: Array) -> None:
        self.mean, self.covariance, self.dim = mean, covariance, len(mean)
        self._std = np.sqrt(np.diag(covariance))
        scale = np.where(self._std > 0, self._std, 1)
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        rank = max(1, int((values > 1e-12).sum()))
        # Triangular, so that each coordinate depends on as few factors as possible.
        loadings = np.linalg.qr((vectors * np.sqrt(values.clip(0)))[:, -rank:].T, mode="r")
        self._loadings = scale * np.where(np.abs(loadings) > 1e-14, loadings, 0)

    @property
    def factors(self) -> list[Factor]:
        return [_tabulate_standard_normal()] * len(self._loadings)

    @property
    def table_error(self) -> float:
        return _tabulate_standard_normal().error

    def assemble(self, latent: Tensor) -> Tensor:
        return as_tensor(self.mean).to(latent) + latent @ as_tensor(self._loadings).to(latent)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.mean + rng.standard_normal((n, len(self._loadings))) @ self._loadings

    def rule(self, n_nodes: int) -> Rule:
        if len(self.factors) <= 2:
            return super().rule(n_nodes)
        nodes, weights = rules.build_normal_rule(n_nodes, len(self.factors))
        return Rule(self.mean + nodes @ self._loadings, weights)

    def quantiles(self, u: Array) -> Array:
        return self.mean + self._std * stats.norm.ppf(u)


def parse_noise(noise: Any, *, is_controlled: bool = False) -> Noise:
    """Read ``MDP.noise``; ``is_controlled`` says that the MDP gives the probabilities of its scenarios."""
    entries = noise if isinstance(noise, list | tuple) and len(noise) else [noise]
    if is_controlled:
        count = sum(isinstance(entry, Scenarios) for entry in entries)
        if count != 1:
            raise ValueError(f"get_noise_probabilities needs exactly one Scenarios in noise, not {count}.")
        entries = [ControlledScenarios(entry) if isinstance(entry, Scenarios) else entry for entry in entries]
    elif noise is None:
        return Scenarios([0.0])
    # A list such as [distribution] * 50 is tabulated once.
    distinct = {key: _read_parts(entry) for key, entry in {id(entry): entry for entry in entries}.items()}
    parts = [part for entry in entries for part in distinct[id(entry)]]
    if len(parts) == 1:
        return parts[0]
    independent = IndependentNoise(parts)
    if all(isinstance(part, _Normal) for part in parts):
        return _Normal(independent.mean, independent.covariance)
    return independent


def _read_parts(entry: Any) -> list[Noise]:
    if isinstance(entry, Noise):
        return [entry]
    if isinstance(entry, type(stats.multivariate_normal())):
        return [_Normal(entry.mean, entry.cov)]
    distributions = read_distributions(entry)
    if distributions is None:
        is_multivariate = hasattr(entry, "rvs") and not hasattr(entry, "ppf")
        raise TypeError(
            "noise must be a univariate scipy.stats distribution with its parameters set (frozen), "
            "a multivariate normal, skalp.Scenarios, a list of those, or None, not "
            + (
                f"{type(entry).__name__}. List its outcomes as skalp.Scenarios(values, probabilities), "
                "or build it inside transition and cost from independent distributions."
                if is_multivariate
                else f"{entry!r}."
            )
        )
    return list(map(_read_univariate, distributions))


def _read_univariate(distribution: Distribution) -> Noise:
    if not math.isfinite(distribution.mean):
        raise ValueError(f"noise has no finite mean ({distribution.name}); check its parameters.")
    if distribution.is_normal:
        return _Normal(np.array([distribution.mean]), np.array([[distribution.variance]]))
    return _Continuous(distribution) if distribution.pmf is None else _Discrete(distribution)


def locate_controlled(noise: Noise) -> tuple[ControlledScenarios, int, int]:
    """The controlled part of ``noise``, the index of its factor, and its first column."""
    parts = noise.parts if isinstance(noise, IndependentNoise) else [noise]
    index, part = next((i, part) for i, part in enumerate(parts) if isinstance(part, ControlledScenarios))
    return part, sum(len(other.factors) for other in parts[:index]), sum(other.dim for other in parts[:index])


@functools.cache
def _tabulate_standard_normal() -> ContinuousFactor:
    distributions = read_distributions(stats.norm())
    assert distributions
    return tabulate_density(distributions[0])


def _select_rows(rows: Array, latent: Tensor) -> Tensor:
    return torch.from_numpy(rows).to(latent.device, F64)[latent[..., 0].long()]


def _read_probabilities(probabilities: Any, n: int) -> Array:
    if probabilities is None:
        return np.full(n, 1 / n)
    p = as_tensor(probabilities, "Scenarios' probabilities").detach().cpu().numpy().copy()
    if p.shape != (n,):
        raise ValueError(f"Scenarios' probabilities must have shape ({n},), not {p.shape}.")
    if not (p >= 0).all() or abs(p.sum() - 1) > 1e-6:
        raise ValueError(
            f"The noise's probabilities must be non-negative and sum to one; they sum to {p.sum():.8g} "
            f"and the minimum is {p.min():.8g}."
        )
    return p
