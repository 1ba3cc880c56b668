"""Random ridge features: one activation function, applied along many directions."""

import copy
import math
from numbers import Integral, Real
from typing import Any, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor

from .._private_api import Interval
from .._tensors import F64, accepts_arrays, draw_integers, draw_normal, draw_uniform, sample_rows
from ..mdp.space import Box
from .base import MAX_FEATURES, Basis, Guide

_SMALL_BATCH_SIZE = 1000


def get_default_feature_count(dim: int) -> int:
    """The default number of features for a state of dimension ``dim``."""
    return min(64 * dim, max(128, 50 * dim - 20), max(240, 160 + 8 * dim), 1000 + dim)


class RidgeBasis(Basis):
    """Features ``activation(weights @ z + offsets)``, where z is the state scaled to [-1, 1]."""

    _parameter_constraints: dict[str, list] = {
        "n_components": [Interval(Integral, 1, MAX_FEATURES, closed="both"), None]
    }
    n_components: int | None
    #: Weight and offset that make the activation linear, or nearly so, over [-1, 1].
    _linear_parameters: tuple[float, float]
    #: The typical change of the pre-activation over one standard deviation of the states.
    _weight_scale: float
    #: Mean and standard deviation of the knot, the pre-activation at which curvature is maximal.
    _knot_prior: tuple[float, float]

    def _apply_activation(self, u: Tensor) -> Tensor:
        """Out of place, for autograd."""
        raise NotImplementedError

    def _activate_inplace(self, u: Tensor, derivative: bool) -> tuple[Tensor, Tensor]:
        """Activations and derivatives, the latter valid only if ``derivative``. May overwrite ``u``."""
        raise NotImplementedError

    def _initialize_features(self, n: int, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        return self._sample_ridges(draw_normal(generator, n, states.shape[1]), states, generator)

    def fit(self, space: Box, generator: Generator) -> Self:
        """Draw the features. The first ``space.dim`` are linear, if there are at least twice as many."""
        self._validate_params()
        space = space.to(generator.device)
        self.centre_, self.radius_ = (space.low + space.high) / 2, space.scale / 2
        feature_count = self.n_components or get_default_feature_count(space.dim)
        states = self._normalize(space.sample(512, generator))
        self.weights_, self.offsets_ = self._initialize_features(feature_count, states, generator)
        if feature_count >= 2 * space.dim:
            self.weights_[: space.dim] = self._linear_parameters[0] * torch.eye(space.dim)
            self.offsets_[: space.dim] = self._linear_parameters[1]
        return self

    @accepts_arrays
    def transform(self, s: Tensor) -> Tensor:
        """The features of states (..., d), shaped (..., B)."""
        check_is_fitted(self)
        if s.shape[-1:] != self.centre_.shape:
            raise ValueError(f"Each state must have length {len(self.centre_)}, not shape {tuple(s.shape)}.")
        return self._apply_activation(self._normalize(s).to(s) @ self.weights_.to(s).T + self.offsets_.to(s))

    def expect(self, states: Tensor, weights: Tensor, dtype: torch.dtype = F64) -> Tensor:
        features, _ = self._activate_inplace(self._project_states(states, dtype)[0], derivative=False)
        return _compute_weighted_sum(features, weights.to(dtype))

    def values(self, states: Tensor, coef: Tensor, dtype: torch.dtype = F64) -> Tensor:
        features, _ = self._activate_inplace(self._project_states(states, dtype)[0], derivative=False)
        return _compute_dot_products(features, coef.to(dtype)[None])[0].to(F64)

    def values_and_slopes(
        self, states: Tensor, weights: Tensor, coef: Tensor, dtype: torch.dtype = F64
    ) -> tuple[Tensor, Tensor]:
        preactivations, varying = self._project_states(states, dtype)
        features, derivatives = self._activate_inplace(preactivations, derivative=True)
        scaled_coef = (self.weights_.T * coef / self.radius_[:, None]).to(dtype).contiguous()
        if varying is None:
            gradients = _compute_dot_products(derivatives, scaled_coef).permute(1, 2, 0) * weights[..., None]
        else:
            gradients = torch.zeros_like(states)
            mean_derivatives = _compute_weighted_sum(derivatives, weights.to(dtype))
            gradients[:, 0] = torch.nn.functional.linear(mean_derivatives, scaled_coef)
            for j in varying:
                gradients[..., j] = _compute_dot_products(derivatives, scaled_coef[j, None])[0] * weights
        return _compute_dot_products(features, coef.to(dtype)[None])[0].to(F64), gradients

    def _normalize(self, s: Tensor) -> Tensor:
        return (s - self.centre_.to(s.device)) / self.radius_.to(s.device)

    def _project_states(self, states: Tensor, dtype: torch.dtype) -> tuple[Tensor, list[int] | None]:
        """The pre-activations (n, q, B), and the coordinates that vary with q if there are at most two.

        Noise often affects one or two coordinates, so the others are projected only once. For a small
        batch, or on a GPU, detecting them costs more than it saves.
        """
        weights, offsets = self.weights_.to(dtype), self.offsets_.to(dtype)
        n, q, d = states.shape
        if q > 1 and d > 2 and n * q > _SMALL_BATCH_SIZE and states.is_cpu:
            displacement = states - states[:, :1]
            varying = displacement.view(-1, displacement.shape[2]).abs().sum(0).nonzero()[:, 0].tolist()
            if 0 < len(varying) <= 2:
                u = torch.addmm(offsets, self._normalize(states[:, 0]).to(dtype), weights.T)[:, None]
                for j in varying:
                    step = (displacement[..., j, None] / self.radius_[j]).to(dtype)
                    u = torch.addcmul(u, step, weights[:, j].contiguous())
                return u, varying
        return torch.nn.functional.linear(self._normalize(states).to(dtype), weights, offsets), None

    def roughness(self) -> Tensor:
        """High-curvature features can hide narrow violations, so they are regularized more."""
        return (1 + self.weights_.square().sum(1) / max(100 / len(self.centre_), 9)) ** 2

    def select(self, indices: Tensor) -> Self:
        """A basis of the features at ``indices``."""
        return self._copy_with(self.weights_[indices], self.offsets_[indices])

    def join(self, other: RidgeBasis) -> Self:
        """A basis of these features followed by ``other``'s."""
        return self._copy_with(
            torch.cat([self.weights_, other.weights_]), torch.cat([self.offsets_, other.offsets_])
        )

    def propose(self, n: int, guide: Guide, generator: Generator) -> Self:
        """Random candidates along the guide's directions, current directions and a few random ones.

        Directions are copied exactly. Perturbed ones rank first in pricing because they overfit the
        pooled constraints, and then cause violations between them.
        """
        k, dim = max(1, n // 13), len(self.centre_)
        states = self._normalize(guide.states)
        index = torch.arange(len(self.offsets_), device=states.device)
        parents = sample_rows(index, 8 * k, generator, guide.importance)
        pulled_back, resampled, perturbed = parents.split([4 * k, 2 * k, 2 * k])
        sparsity_mask = draw_uniform(generator, k, dim) < draw_uniform(generator, k, 1)
        directions = [
            guide.pull_back(self.weights_[pulled_back] / self.radius_) * self.radius_,
            sample_rows(guide.cost_directions, 4 * k, generator) * self.radius_,
            self.weights_[resampled],
            draw_normal(generator, k, dim) / (states.std(0) + 0.1) * sparsity_mask,
        ]
        candidates = self._copy_with(*self._sample_ridges(torch.cat(directions), states, generator))

        scales = (0.4 * draw_normal(generator, 2 * k)).exp()
        knots = self._knot_prior[0] + 0.4 * self._knot_prior[1] * draw_normal(generator, 2 * k)
        offsets = knots + scales * (self.offsets_[perturbed] - self._knot_prior[0])
        return candidates.join(self._copy_with(scales[:, None] * self.weights_[perturbed], offsets))

    def bent_at(self, states: Tensor, directions: Tensor, guide: Guide, generator: Generator) -> Self:
        """Candidates at twice the default scale, each along its direction with a knot near its state."""
        guide_states = self._normalize(guide.states)
        weights = 2 * self._sample_ridges(directions * self.radius_, guide_states, generator)[0]
        knots = self._knot_prior[0] + self._knot_prior[1] * draw_normal(generator, len(states))
        return self._copy_with(weights, knots - (weights * self._normalize(states)).sum(1))

    def nudge(self, points: Tensor, flow: Tensor, coef: Tensor, guide: Guide) -> Self:
        """Update each feature's parameters by a small gradient ascent step on ``flow @ V(points)``.

        The step length decreases with a feature's magnitude, which limits the change in V.
        """
        pad, weights = torch.nn.functional.pad, torch.cat([self.weights_, self.offsets_[:, None]], 1)
        z, states = (pad(self._normalize(s), (0, 1), value=1.0) for s in (points, guide.states))
        gradients = torch.zeros_like(weights)
        for batch, batch_flow in zip(z.float().split(2048), flow.float().split(2048), strict=True):
            _, derivatives = self._activate_inplace(batch @ weights.float().T, derivative=True)
            gradients += ((batch.T * batch_flow) @ derivatives).T
        metric = states.T @ states / len(states) + 0.01 * torch.eye(z.shape[1]).to(z)
        direction = torch.linalg.solve(metric, gradients.T).T
        gradient_norm = (direction * gradients).sum(1).sqrt()
        magnitude = coef.abs() * self.weights_.norm(dim=1)
        damping = (magnitude.quantile(0.3) / magnitude).clamp(max=1)
        step_length = 0.05 * self._knot_prior[1] * damping * coef.sign()
        is_nonlinear = self.offsets_ != self._linear_parameters[1]
        weights += direction * (is_nonlinear * step_length / gradient_norm).nan_to_num(0.0, 0.0, 0.0)[:, None]
        return self._copy_with(weights[:, :-1].contiguous(), weights[:, -1].contiguous())

    def _sample_ridges(
        self, directions: Tensor, states: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """Scale each direction by the states' standard deviation, and put its knot near a random state."""
        n, dim = directions.shape
        norm = directions.norm(dim=1, keepdim=True)
        directions = torch.where(norm > 0, directions / norm, draw_normal(generator, n, dim) / dim**0.5)
        min_std = 0.3 * 0.1 ** draw_uniform(generator, n)
        state_std = torch.hypot((states @ directions.T).std(0), min_std)
        sign = 2 * draw_integers(generator, 2, n) - 1
        scales = sign * self._weight_scale / state_std * (0.7 * draw_normal(generator, n)).exp()
        weights = directions * scales[:, None]
        knots = self._knot_prior[0] + self._knot_prior[1] * draw_normal(generator, n)
        return weights, knots - (weights * sample_rows(states, n, generator)).sum(1)

    def _copy_with(self, weights: Tensor, offsets: Tensor) -> Self:
        other = copy.copy(self)
        other.weights_, other.offsets_ = weights, offsets
        return other


def _compute_dot_products(features: Tensor, vectors: Tensor) -> Tensor:
    """The dot products of features (n, q, B) with each of the vectors (m, B), shaped (m, n, q).

    Rows are partitioned among threads as in an elementwise operation. A plain matrix product would read
    them from other cores' caches, which makes two threads slower than one.
    """
    n, q, n_features = features.shape
    n_groups = math.gcd(n * q, torch.get_num_threads() if features.is_cpu else 1)
    products = torch.bmm(vectors.expand(n_groups, -1, -1), features.reshape(n_groups, -1, n_features).mT)
    return products.transpose(0, 1).reshape(len(vectors), n, q)


def _compute_weighted_sum(features: Tensor, weights: Tensor) -> Tensor:
    return torch.bmm(weights[:, None], features)[:, 0]


class RandomSoftplusBasis(RidgeBasis):
    """Smooth ramps along random directions: the default basis.

    Each ramp is the quadratic form of softplus: zero, then a parabola, then a straight line. That is
    several times cheaper than ``log(1 + exp(u))``, and it represents linear and quadratic functions exactly.
    When the solver grows the basis, the features it keeps are selected from random draws.

    Parameters
    ----------
    n_components : int, optional
        The number of features, and an upper limit for basis growth. By default it follows from the
        dimension, and a tight ``tol`` may raise it.

    Examples
    --------
    >>> basis = RandomSoftplusBasis(n_components=20).fit(Box([0, 0], [1, 1]), torch.Generator())
    >>> basis.transform([[0.5, 0.5]]).shape
    (1, 20)
    """

    _linear_parameters = (1.0, 2.0)
    _weight_scale = 0.3
    _knot_prior = (0.5, 0.4)

    def __init__(self, n_components: int | None = None) -> None:
        self.n_components = n_components

    def _apply_activation(self, u: Tensor) -> Tensor:
        derivative = u.clamp(0, 1)
        return derivative * (u - derivative / 2)

    def _activate_inplace(self, u: Tensor, derivative: bool) -> tuple[Tensor, Tensor]:
        # The ramp is Huber's loss of the positive part, which torch computes in one pass.
        features = torch.nn.functional.huber_loss(u.relu_(), u.new_zeros(()).expand_as(u), reduction="none")
        return features, u.clamp_(max=1) if derivative else u


class RandomFourierBasis(RidgeBasis):
    """Cosines along random directions (Rahimi and Recht 2007).

    When the solver grows the basis, the features it keeps are selected from random draws.

    Parameters
    ----------
    n_components : int, optional
        The number of features, and an upper limit for basis growth. By default it follows from the
        dimension, and a tight ``tol`` may raise it.
    bandwidth : float or sequence of float, optional
        The standard deviation of each frequency drawn in ``fit``, in radians per half-width of the
        space. A sequence is a uniform mixture. By default a broad mixture is scaled to the space.

    Examples
    --------
    >>> basis = RandomFourierBasis(n_components=20).fit(Box([0, 0], [1, 1]), torch.Generator())
    >>> basis.transform([[0.5, 0.5]]).shape
    (1, 20)
    """

    _parameter_constraints = {
        **RidgeBasis._parameter_constraints,
        "bandwidth": [Interval(Real, 0, None, closed="neither"), "array-like", None],
    }
    _linear_parameters = (0.1, -math.pi / 2)
    _weight_scale = 0.7
    _knot_prior = (0.0, 2.0)

    def __init__(self, n_components: int | None = None, *, bandwidth: Any = None) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth

    def _initialize_features(self, n: int, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        if self.bandwidth is None:
            return super()._initialize_features(n, states, generator)
        bandwidths = states.new_tensor(self.bandwidth).reshape(-1, 1)
        if not len(bandwidths) or not ((bandwidths > 0) & bandwidths.isfinite()).all():
            raise ValueError(f"bandwidth must contain positive numbers, not {self.bandwidth!r}.")
        weights = sample_rows(bandwidths, n, generator) * draw_normal(generator, n, states.shape[1])
        return weights, math.pi * (2 * draw_uniform(generator, n) - 1)

    def _apply_activation(self, u: Tensor) -> Tensor:
        return u.cos()

    def _activate_inplace(self, u: Tensor, derivative: bool) -> tuple[Tensor, Tensor]:
        derivatives = u.sin().neg_() if derivative else u
        return u.cos_(), derivatives
