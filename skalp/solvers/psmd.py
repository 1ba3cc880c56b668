"""Proximal stochastic mirror descent (Marcante 2023, Algorithm 3).

With ``f(θ, s, a) = E V(s₀) + slack(s, a) / (1 − γ)``, it solves the regularised saddle problem

    max over θ in Θ, min over densities y, of   E_y f + λ KL(y, uniform).

An iteration draws pairs from y and next states from the MDP, and then updates (equations 4.6 to 4.10)

    θ ← the projection on Θ of θ + η ∇f,      y ← (y exp(−η f)) ^ (1 / (1 + η λ)), normalised.

The answer is the mean of the θ, weighted by η. Here s₀ is an even mix of the start and a uniform state.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from .._private_api import Interval, StrOptions
from .._tensors import draw_uniform, sample_rows
from ..bellman import BellmanOperator, create_operator
from ..mdp import Box
from ..mdp.model import Outcomes
from ..optimize.projection import Polytope
from ..optimize.whitening import compute_mean_absolute_deviation, compute_whitening
from ..samplers.base import EnergyWithGradient
from .base import Solution, Solver, Task, run_sampler
from .diagnostic import compute_mcmc_estimate

DEFAULT_ITERATION_COUNT = 1000
#: When working to a gap, the iterations at which it is checked.
_CHECKPOINTS = [250 * 2**i for i in range(8)]
#: The maximum number of next states per iteration, times their length.
_MAX_ELEMENT_COUNT = 2**26
#: The unit of slack, as a fraction of the costs' deviation.
_SLACK_UNIT = 0.02
#: How far η = 1 moves the whitened weights, for a gradient of the size that one uniform pair gives.
_STEP = 0.006
#: The density remembers the last 1 / (η λ) iterations. A long memory lags, and then θ oscillates.
_AUTO_LAM, _AUTO_ETA = 1.0, 400.0
#: The weight of uniform states in the objective. With none, V stays far too low in states that
#: the optimal policy avoids, and the greedy policy heads for them.
_UNIFORM_STATE_WEIGHT = 0.5


class PSMDSolver(Solver):
    """Proximal stochastic mirror descent, the method of Marcante (2023), on a fixed basis.

    With this solver a number for ``lam`` or ``eta`` is λ₀ or η₀ of the schedules ``λ₀ / √(t + 1)`` and
    ``η₀ / √(t + 1)``, and a function of t = 0, 1, … replaces the schedule. Both are unit-free: slack is
    in units of 0.02 times the costs' mean absolute deviation,
    and the weights are whitened. "auto" is λ₀ = 1 and η₀ = 400.

    ``max_iter`` is the number of iterations to run, 1,000 by default. With ``tol`` or ``atol``, the gap is
    checked after 250, 500, 1,000, … 32,000. At intervals ``history_`` holds ``mcmc_estimate``, the thesis's
    equation 4.17, which is not a bound.

    The step trusts the sampler's points as they are, so on integers, or with a discontinuous cost, use
    ``"metropolis"``, whose target is exact.

    Parameters
    ----------
    theta_set : "auto", float or Box
        The set Θ on which each step is projected, by HiGHS. A :class:`Box`, which may have cuts and
        infinite sides, holds ``coef_`` itself. A number is the half-width of a box in the whitened
        weights, in units of the costs' deviation; "auto" is ten times the costs' range.
    n_pairs : int
        H, the state-action pairs of each step. Each has a chain that persists between iterations.
    n_next_states : int
        N, the next states drawn for each pair in a step. The chains use a fixed quadrature rule
        instead: the smallest that is accurate at their temperature, with at most N nodes.

    Examples
    --------
    >>> from skalp import BackloggedInventory, ConstraintViolationALP, PolynomialBasis
    >>> solver = PSMDSolver(theta_set=Box([-150, 0], [0, 150]), n_pairs=10)
    >>> est = ConstraintViolationALP(PolynomialBasis(2), solver=solver, max_iter=50, random_state=0)
    >>> bool(abs(est.fit(BackloggedInventory()).coef_).max() <= 150)
    True
    """

    name = "psmd"
    _parameter_constraints = {
        "theta_set": [Box, Interval(Real, 0, math.inf, closed="neither"), StrOptions({"auto"})],
        "n_pairs": [Interval(Integral, 1, 2**16, closed="both")],
        "n_next_states": [Interval(Integral, 1, 2**16, closed="both")],
    }

    def __init__(
        self, theta_set: Box | float | str = "auto", n_pairs: int = 100, n_next_states: int = 50
    ) -> None:
        self.theta_set = theta_set
        self.n_pairs = n_pairs
        self.n_next_states = n_next_states

    def iterate(self, task: Task) -> Iterator[Solution]:
        self._validate_params()
        if self.n_pairs * self.n_next_states * task.model.d > _MAX_ELEMENT_COUNT:
            raise ValueError(
                f"n_pairs={self.n_pairs} times n_next_states={self.n_next_states} is past the limit of "
                f"{_MAX_ELEMENT_COUNT // task.model.d:,} for this problem."
            )
        state = _State(self, task)
        checkpoints = _CHECKPOINTS if task.has_gap_target else [DEFAULT_ITERATION_COUNT]
        last = task.max_iter or checkpoints[-1]
        next_estimate = 1
        for t in range(1, last + 1):
            record = state.take_step()
            is_stage_complete = t == last or (task.has_gap_target and t in checkpoints)
            if is_stage_complete or t >= next_estimate:
                record["mcmc_estimate"] = state.estimate_bound()
                next_estimate = math.ceil(1.25 * t) + 20
            yield state.get_solution(record, is_stage_complete)


class Density(NamedTuple):
    """``y ∝ exp(−weight · f(theta, ·))``. Since f is affine in θ, update 4.8 keeps this form."""

    weight: float
    theta: Tensor

    def update(self, theta: Tensor, eta: float, lam: float) -> Density:
        total = self.weight + eta
        return Density(total / (1 + eta * lam), self.theta.lerp(theta, eta / total))


def read_schedule(name: str, given: Any, auto: float) -> Callable[[int], float]:
    """The value at iteration t = 0, 1, …: a number starts schedule 4.9, and a callable replaces it."""

    def call_schedule(t: int) -> float:
        value = given(t)
        if not isinstance(value, Real | Tensor) or not 0 < float(value) < math.inf:
            raise ValueError(
                f"The schedule for {name} must give positive numbers, but {name}({t}) is {value!r}."
            )
        return float(value)

    first = auto if isinstance(given, str) else given
    return call_schedule if callable(given) else lambda t: first / math.sqrt(t + 1)


@dataclass(frozen=True, kw_only=True)
class _SampledBellmanOperator(BellmanOperator):
    """Expectations as means over ``n_nodes`` new draws for each pair, which leaves them unbiased."""

    generator: Generator

    def compute_outcomes(self, x: Tensor, *, checked: bool = False) -> Outcomes:
        model = self.model
        s, a = model.split(x[:, None].expand(-1, self.n_nodes, -1))
        w = model.draw_noise(self.generator, len(x), self.n_nodes)
        outcomes = Outcomes(
            model.compute_cost(s, a, w).mean(1),
            model.step(s, a, w),
            torch.full_like(w[..., 0], 1 / self.n_nodes),
        )
        if checked:
            model.validate_outcomes(x, outcomes)
        return outcomes


class _State:
    """The state that passes from iteration to iteration. θ is whitened: ``coef = to_coef @ θ``."""

    def __init__(self, solver: PSMDSolver, task: Task) -> None:
        assert task.settings.sampler is not None
        self.sampler, self.n_pairs, self.n_next_states = (
            task.settings.sampler,
            solver.n_pairs,
            solver.n_next_states,
        )
        self.model, self.generator = model, generator = task.model, task.generator
        self.lam, self.eta = (
            read_schedule("lam", task.settings.lam, _AUTO_LAM),
            read_schedule("eta", task.settings.eta, _AUTO_ETA),
        )
        previous = task.warm_start.alp if task.warm_start else None
        basis = task.basis if previous is None else previous.bellman.basis
        start = model.get_initial_points(1024, generator)
        zero = torch.zeros_like(basis.transform(start[0]), dtype=start.dtype)
        self.fine = self.coarse = create_operator(model, basis, zero)

        pairs = model.to_absolute(model.pairs.sample(2048 + 4 * len(zero), generator))
        costs, rows = self.fine.build_constraints(pairs)
        cost_scale = compute_mean_absolute_deviation(costs)
        self.unit = _SLACK_UNIT * cost_scale
        self.to_coef = cost_scale * compute_whitening(rows, 1e-4)
        initial, uniform = (self.fine.compute_features(s).mean(0) for s in (start, pairs[:, : model.d]))
        self.objective = model.criterion.compute_rate(initial.lerp(uniform, _UNIFORM_STATE_WEIGHT))
        # The gradient's noise grows as √B; with few features the limit on the step is overshoot instead.
        self.step_scale = _STEP / cost_scale / math.sqrt(max(len(zero), 32))
        self.theta_set = self._build_polytope(solver.theta_set, float(costs.max() - costs.min()) / cost_scale)

        self.t, self.chains = 0, model.pairs.sample(self.n_pairs, generator)
        self.theta = self._project(zero)
        self.density = Density(0.0, self.theta)
        if previous is not None:  # The long early steps would undo the last fit, so they are skipped.
            self.t = DEFAULT_ITERATION_COUNT
            self.chains = model.to_relative(
                model.project(sample_rows(previous.pairs, self.n_pairs, generator, previous.weights))
            )
            self.theta = self._project(torch.linalg.solve(self.to_coef, previous.bellman.coef))
            self.density = Density(1 / self.lam(self.t), self.theta)
        self.total_eta, self.mean_lam, self.mean_theta = self.eta(self.t), self.lam(self.t), self.theta
        self.recent: deque[Tensor] = deque(maxlen=math.ceil(1000 / self.n_pairs))

    def take_step(self) -> dict[str, float]:
        eta, lam = self.eta(self.t), self.lam(self.t)
        pairs = self.model.to_absolute(self.chains)
        self.recent.append(pairs)
        coarse = self.coarse
        drawn = _SampledBellmanOperator(
            self.model, coarse.value_function, self.n_next_states, coarse.dtype, generator=self.generator
        )
        _, rows = drawn.build_constraints(pairs)
        self.model.require_finite(pairs, rows.sum(1))
        ascent = self.step_scale * (self.objective - rows.mean(0)) @ self.to_coef
        self.density = self.density.update(self.theta, eta, lam)
        self.theta = self._project(self.theta + eta * ascent)
        self._move_chains()

        self.t += 1
        next_eta = self.eta(self.t)
        self.total_eta += next_eta
        fraction = next_eta / self.total_eta
        self.mean_theta = self.mean_theta.lerp(self.theta, fraction)
        self.mean_lam += fraction * (self.lam(self.t) - self.mean_lam)
        return {"eta": eta, "lam": lam}

    def estimate_bound(self) -> float:
        """Select the quadrature rules for the averaged solution, and return its estimate by equation 4.17."""
        temperature = self.unit * self.mean_lam
        probes = self.recent[-1][:64]
        mean = self.fine.with_coef(self.to_coef @ self.mean_theta)
        self.fine = mean.select_quadrature(probes, 0.02 * temperature, 256, 8)
        max_size = self.n_next_states
        self.coarse = mean.select_quadrature(
            probes, 0.5 * temperature, max_size, min(max_size, 4)
        ).select_dtype(probes, 0.1 * temperature)
        return compute_mcmc_estimate(self.coarse, self.chains, 40, temperature, self.generator)

    def get_solution(self, record: dict[str, float], is_stage_complete: bool) -> Solution:
        pairs = torch.cat(list(self.recent))
        bellman = self.fine.with_coef(self.to_coef @ self.mean_theta)
        return Solution(
            bellman, pairs, torch.full_like(pairs[:, 0], 1 / len(pairs)), record, is_stage_complete
        )

    def _move_chains(self) -> None:
        """Persistent chains would stay in their modes, so each first gets a uniform proposal."""
        space, generator, n = self.model.pairs, self.generator, len(self.chains)
        bellman = self.coarse.with_coef(self.to_coef @ self.density.theta)
        energy = EnergyWithGradient(bellman.compute_energy, bellman.compute_slack_and_gradient)
        temperature = self.unit / self.density.weight
        proposals = space.sample(n, generator)
        current, proposed = energy(torch.cat([self.chains, proposals])).split(n)
        is_accepted = temperature * draw_uniform(generator, n).log() < current - proposed
        starts = torch.where(is_accepted[:, None], proposals, self.chains)
        self.chains = run_sampler(self.sampler, energy, space, starts, temperature, generator)

    def _build_polytope(self, theta_set: Box | float | str, cost_range: float) -> Polytope:
        n = len(self.to_coef)
        if not isinstance(theta_set, Box):
            half_width = torch.full(
                (n,), 10 * max(cost_range, 1) if isinstance(theta_set, str) else theta_set
            )
            return Polytope.from_box(Box(-half_width, half_width))
        if theta_set.dim != n:
            raise ValueError(f"theta_set has {theta_set.dim} dimensions, but the basis has {n} features.")
        if theta_set.n_integer:
            raise ValueError("theta_set must be convex, so it cannot have integer coordinates.")
        return Polytope.from_box(theta_set, self.to_coef.cpu().numpy())

    def _project(self, theta: Tensor) -> Tensor:
        return theta.new_tensor(self.theta_set.project(theta.cpu().numpy()))
