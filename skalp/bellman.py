"""The slack of the Bellman inequality, on which every solver, policy and bound is built.

For V = φ·θ, ``slack(s, a) = c(s, a) + γ E V(s') − V(s)``. It is affine in θ: ``c − rows @ θ``, where
``rows = φ(s) − γ E φ(s')``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from . import validity
from ._tensors import F64, apply_in_batches, compute_gradient, find_distinct
from .basis import Basis
from .mdp.model import Model, Outcomes
from .mdp.planning import FINE_RULE_SIZE
from .values import ValueFunction, create_value_function

#: Without ``tol`` or ``atol``, a gap below this fraction of the costs' standard deviation is not narrowed.
DEFAULT_RELATIVE_TOLERANCE = 1e-3
QUADRATURE_SIZES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024, 2048, 4096)
_MAX_DEDUPLICATED_PAIR_COUNT = 2**18


def compute_gap_tolerance(cost_std: float, mean_cost: float) -> float:
    """The default tolerance on the gap per period. It is smaller where costs and income nearly cancel."""
    return DEFAULT_RELATIVE_TOLERANCE * min(cost_std, max(abs(mean_cost), cost_std / 4))


def count_features(basis: Basis, model: Model) -> int:
    return basis.transform(model.states.project(model.states.low[None])).shape[-1]


def create_operator(
    model: Model, basis: Basis, coef: Tensor, n_nodes: int = 16, dtype: torch.dtype = F64
) -> BellmanOperator:
    return BellmanOperator(model, create_value_function(basis, coef, model.states), n_nodes, dtype)


@dataclass(frozen=True)
class BellmanOperator:
    """One value function on one model, with expectations by a quadrature rule of about ``n_nodes`` nodes.

    Methods take pairs ``x`` (n, d + k) and return float64. ``dtype`` applies to the features alone. With
    ``checked``, a method raises on a cost that is not finite or a transition out of the state space.
    """

    model: Model
    value_function: ValueFunction
    n_nodes: int = 16
    dtype: torch.dtype = F64
    #: Set for a randomized reference rule.
    seed: int | None = None
    #: The seed of the first reference rule. Building one may take a second, so they are cached by seed.
    base_seed: int = 0

    @property
    def basis(self) -> Basis:
        return self.value_function.basis

    @property
    def coef(self) -> Tensor:
        return self.value_function.coef

    def with_coef(self, coef: Tensor, basis: Basis | None = None) -> Self:
        basis = self.basis if basis is None else basis
        return replace(self, value_function=create_value_function(basis, coef, self.model.states))

    def with_model(self, model: Model) -> Self:
        return replace(self, model=model).with_coef(self.coef)

    def with_quadrature(self, n_nodes: int, dtype: torch.dtype = F64) -> Self:
        return replace(self, n_nodes=n_nodes, dtype=dtype, seed=None)

    def with_reference_rule(self, replicate: int = 0) -> Self:
        """A much finer rule that is split at every branch of the model. Replicates err independently."""
        n_nodes = max(validity.REFERENCE_NODE_RATIO * self.n_nodes, validity.MIN_REFERENCE_NODE_COUNT)
        return replace(self, n_nodes=n_nodes, dtype=F64, seed=self.base_seed + replicate)

    def compute_values(self, s: Tensor) -> Tensor:
        """V at states (n, d)."""
        return self.value_function.compute_values(s[:, None], self.dtype)[:, 0]

    def compute_features(self, s: Tensor) -> Tensor:
        """φ at states (n, d)."""
        return self.value_function.compute_mean_features(s[:, None], torch.ones_like(s[:, :1]), self.dtype)

    def compute_outcomes(self, x: Tensor, *, checked: bool = False) -> Outcomes:
        splits_kinks = not self.basis.is_interpolated
        outcomes = self.model.compute_outcomes(x, self.n_nodes, self.seed, splits_kinks=splits_kinks)
        if checked:
            self.model.validate_outcomes(x, outcomes)
        return outcomes

    def compute_costs(self, x: Tensor) -> Tensor:
        """The expected cost of one period."""
        return self._map_pairs(lambda x: self.compute_outcomes(x).cost, x)

    def compute_q_values(self, x: Tensor, *, checked: bool = False) -> Tensor:
        """``c + γ E V(s')``."""

        def compute_batch(x: Tensor) -> Tensor:
            cost, states, weights = self.compute_outcomes(x, checked=checked)
            next_values = self.value_function.compute_values(states, self.dtype)
            return self.model.criterion.compute_backup(cost, (next_values * weights).sum(1))

        return self._map_pairs(compute_batch, x)

    def compute_slack(self, x: Tensor, *, checked: bool = False) -> Tensor:
        return self.compute_q_values(x, checked=checked) - self.compute_values(x[:, : self.model.d])

    def compute_finite_slack(self, x: Tensor) -> Tensor:
        """The slack. It raises if that is not finite, which is cheaper than ``checked``."""
        slack = self.compute_slack(x)
        self.model.require_finite(x, slack)
        return slack

    def measure_deviations(self, x: Tensor) -> Tensor:
        """The sum of the mean absolute deviations of the cost and of V(s′) over the noise."""

        def measure_batch(x: Tensor) -> Tensor:
            _, states, weights = self.compute_outcomes(x)
            values = self.value_function.compute_values(states, self.dtype)
            deviations = ((values - (values * weights).sum(1, keepdim=True)) * weights).abs().sum(1)
            return deviations + self.model.cost_integrator.compute_deviation(x, self.n_nodes, self.seed)

        return self._map_pairs(measure_batch, x)

    def compute_slack_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The slack and its gradient at points of ``model.pairs``, whose actions are relative."""
        return apply_in_batches(self._differentiate_batch, self.batch_size, z)

    def compute_energy(self, z: Tensor) -> Tensor:
        """The slack at points of ``model.pairs``, differentiable by autograd as samplers require."""
        if not (z.requires_grad and torch.is_grad_enabled()):
            return self.compute_slack(self.model.to_absolute(z))
        slack, gradient = self.compute_slack_and_gradient(z.detach())
        return slack + ((z - z.detach()) * gradient).sum(1)

    def build_constraints(self, x: Tensor, *, checked: bool = True) -> tuple[Tensor, Tensor]:
        """The costs (n,) and rows (n, B) of the ALP's constraints at these pairs."""

        def build_batch(x: Tensor) -> tuple[Tensor, Tensor]:
            cost, states, weights = self.compute_outcomes(x, checked=checked)
            negated = self.value_function.compute_mean_features(states, -weights, self.dtype)
            return cost, self.model.criterion.compute_backup(
                self.compute_features(x[:, : self.model.d]), negated
            )

        return apply_in_batches(build_batch, self.batch_size, x)

    def select_quadrature(self, x: Tensor, tolerance: float, max_size: int, min_size: int = 0) -> Self:
        """The smallest rule, up to ``max_size`` nodes, whose mean error at ``x`` is within ``tolerance``."""
        sizes = [n for n in QUADRATURE_SIZES if min_size <= n <= max(max_size, min_size)] or [min_size]
        reference, reference_size = x[:, 0], 0
        for n in sizes:
            if n >= self.model.exact_rule_size or n == sizes[-1]:
                break
            # With high-dimensional noise the smallest rules are identical, and would agree with each other.
            size = max(n, min(self.model.estimate_rule_memory(n, None), 4 * self.model.noise.dim))
            if reference_size < 3 * size:
                reference_size = max(4 * size, FINE_RULE_SIZE)
                reference = self.with_quadrature(reference_size).compute_q_values(x)
            if (self.with_quadrature(n).compute_q_values(x) - reference).abs().mean() <= tolerance:
                break
        return self.with_quadrature(n)

    def select_dtype(self, x: Tensor, tolerance: float) -> Self:
        """Float32 features if their rounding at ``x`` is within ``tolerance``; a bound must allow for it."""
        single, double = (replace(self, dtype=dtype) for dtype in (torch.float32, F64))
        error = (single.compute_slack(x) - double.compute_slack(x)).abs().mean()
        return single if error <= tolerance else double

    @property
    def batch_size(self) -> int:
        """Pairs per call of the model. Its tensors are narrow, so this exceeds the basis's batch size."""
        size = self.model.estimate_rule_memory(self.n_nodes, self.seed)
        # A rule that is split for each pair has milliseconds of overhead per batch.
        element_count = (2**19 if size <= self.n_nodes else 2**21) if self.coef.is_cpu else 2**26
        return max(1, element_count // (size * (max(self.model.d, self.model.noise.dim) + 4)))

    def _map_pairs(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Apply ``function`` in batches, and only once to each distinct pair of a small lattice."""
        space = self.model.pairs
        if not x.is_cpu or x.requires_grad or space.n_points > _MAX_DEDUPLICATED_PAIR_COUNT or len(x) < 16:
            return apply_in_batches(function, self.batch_size, x)
        first, inverse = find_distinct(space.index(x))
        return apply_in_batches(function, self.batch_size, x[first])[inverse]

    def _differentiate_batch(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Autograd sees only the model's narrow tensors; the value function supplies its own gradients."""
        model, dtype, differentiate = self.model, self.dtype, self.value_function.compute_values_and_gradients
        d, next_weight = model.d, model.criterion.get_weight(1)
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            cost, states, weights = self.compute_outcomes(model.to_absolute(z))
        with torch.no_grad():
            if weights.numel() <= 128:  # Call overhead dominates at this size, so one call covers both.
                both = torch.cat([z[:, None, :d], states], 1)
                factors = torch.nn.functional.pad(next_weight * weights, (1, 0), value=1.0)
                values, gradients = differentiate(both.view(-1, 1, d), factors.view(-1, 1), dtype)
                values, next_values = values.view_as(factors).tensor_split([1], 1)
                gradients, next_gradients = gradients.view_as(both).tensor_split([1], 1)
            else:
                next_values, next_gradients = differentiate(states, next_weight * weights, dtype)
                values, gradients = differentiate(z[:, None, :d], torch.ones_like(z[:, :1]), dtype)
            slack = cost + next_weight * (next_values * weights).sum(1) - values[:, 0]
        with torch.enable_grad():
            linearized = cost.sum() + states.flatten() @ next_gradients.flatten().to(F64)
            linearized = linearized + (weights * (next_weight * next_values)).sum()
        gradient = compute_gradient(linearized, z)
        gradient[:, :d] -= gradients[:, 0]
        return slack, gradient
