"""The ALP over a fixed sample of constraints: FALP, and self-guided ALP (Pakiman et al. 2025).

    maximise  E_ν V(s)   subject to   slack(s, a) ≥ 0 at each sampled pair.

Self-guided ALP admits the features a batch at a time, and also requires ``V(s) ≥ the last batch's V(s)``
at the sampled states. Here V includes the LP's own constant.

Costs are capped at a level that leaves the optimal V unchanged; see :func:`_cap_costs`. Otherwise a large
penalty would set the LP's scale, and the costs that matter would be below the solver's tolerances.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tensors import draw_normal
from ..basis import FunctionBasis
from ..bellman import create_operator
from ..optimize.lazy_lp import Constraints, Vertex, solve_lazily
from ..optimize.whitening import compute_mean_absolute_deviation, compute_whitening
from ..policies import GreedyPolicy
from .base import Solution, Solver, Task
from .diagnostic import compute_mcmc_estimate

#: The maximum number of entries in the constraint matrices, which is 4 GiB.
MAX_ENTRIES = 2**29
_BATCH_SIZE = 4096
#: States per greedy search. Without large penalties, one block usually shows that no cost needs a cap.
_GREEDY_BATCH_SIZE = 256


class SampledSolver(Solver):
    """FALP, whose iterations add constraints; with ``batch_size``, self-guided ALP, whose add features."""

    name = "sampled"

    def __init__(self, n_constraints: int, state_relevance: Any, batch_size: int | None = None) -> None:
        self.n_constraints = n_constraints
        self.state_relevance = state_relevance
        self.batch_size = batch_size

    def iterate(self, task: Task) -> Iterator[Solution]:
        program = _Program(
            task, self.n_constraints, self.state_relevance, is_guided=self.batch_size is not None
        )
        yield from (
            program.iterate_constraints()
            if self.batch_size is None
            else program.iterate_batches(self.batch_size)
        )


class _Program:
    """The LP in unit-free variables x: a constant, then the weights of centred and whitened features.

    ``V = cost_scale · (x[0] / (1 − γ) + (φ − center) @ whitening @ x[1:])``, with costs counted from zero.
    """

    def __init__(self, task: Task, n_constraints: int, state_relevance: Any, is_guided: bool) -> None:
        self.task, self.model = task, task.model
        model, previous = task.model, task.warm_start.alp if task.warm_start else None
        relevant = _get_relevant_states(task, state_relevance)
        basis = task.basis if previous is None else previous.bellman.basis
        zero = torch.zeros_like(basis.transform(relevant[0]), dtype=relevant.dtype)
        self.n_features = len(zero)
        max_count = MAX_ENTRIES // ((1 + is_guided) * (self.n_features + 1) + 4 * model.pairs.dim)
        if min(n_constraints, model.pairs.n_points) > max_count:
            raise ValueError(
                f"n_constraints={n_constraints:,} would take over {MAX_ENTRIES // 2**27} GiB with "
                f"{self.n_features:,} features; the limit is {max_count:,}."
            )
        self.pairs = _sample_pairs(task, n_constraints)

        self.bellman = create_operator(model, basis, zero)
        sample = self.pairs[: 4096 + 10 * self.n_features]
        features, costs = (
            self.bellman.compute_features(sample[:, : model.d]),
            self.bellman.compute_q_values(sample, checked=True),
        )
        self.center, self.whitening = features.mean(0), compute_whitening(features, 1e-10)
        self.cost_scale = compute_mean_absolute_deviation(
            _cap_costs(task, self.bellman.n_nodes, sample, costs)
        )
        # No V is known yet, so the rule is chosen on a random one of a typical size.
        typical = self.cost_scale * self.whitening @ draw_normal(task.generator, len(zero)) / len(zero) ** 0.5
        self.bellman = self.bellman.with_coef(typical).select_quadrature(
            sample[:128], 1e-4 * self.cost_scale, 128, 8
        )

        self.bellman_rows = self._tabulate()
        self.pairs = self.pairs[: len(self.bellman_rows.limits)]
        self.objective = model.criterion.compute_rate(self._build_value_rows(relevant).mean(0))
        # The optimal V varies by no more than the costs' range over 1 − γ, which limits whitened weights.
        # A feature that the earlier ones already span has no variance left, and so gets no weight.
        variation = ((features - self.center) @ self.whitening).std(0, correction=0).cpu().numpy()
        divisor = 1 if self.is_capped.any() else model.criterion.compute_rate(1.0)  # A cap is a total.
        self.variable_bounds = np.append(np.inf, variation * max(self.bellman_rows.limits.max(), 1) / divisor)
        self.first = np.arange(len(self.pairs))
        if previous is not None:
            self.first = previous.bellman.with_model(model).compute_slack(self.pairs).argsort().cpu().numpy()

    def iterate_constraints(self) -> Iterator[Solution]:
        for vertex in self._solve(self.n_features, [self.bellman_rows], self.first):
            yield self._build_solution(vertex, vertex.is_optimal)

    def iterate_batches(self, batch_size: int) -> Iterator[Solution]:
        states = self.pairs[:, : self.model.d]
        negated = np.empty_like(self.bellman_rows.rows)
        for i in range(0, len(states), _BATCH_SIZE):
            rows = self._build_value_rows(states[i : i + _BATCH_SIZE])
            negated[i : i + _BATCH_SIZE] = -self.model.criterion.compute_rate(rows)

        blocks, first = [self.bellman_rows], self.first
        for n in [*range(batch_size, self.n_features, batch_size), self.n_features]:
            *_, vertex = self._solve(n, blocks, first)
            if (
                vertex.is_optimal or len(blocks) == 1
            ):  # The previous batch is better than a partly solved one.
                yield self._build_solution(
                    vertex, vertex.is_optimal and (n == self.n_features or self.task.has_gap_target)
                )
            if not vertex.is_optimal:
                return
            # The last V is made exactly feasible, or rounding could leave the next LP with no solution.
            rows, limits = self.bellman_rows
            slack = limits - rows[:, : n + 1] @ vertex.x
            guide = negated[:, : n + 1] @ vertex.x - min(slack.min(), 0)
            blocks, first = [self.bellman_rows, Constraints(negated, guide)], slack.argsort()

    def _solve(self, n: int, blocks: list[Constraints], first: np.ndarray) -> Iterator[Vertex]:
        """The LP on the first ``n`` features."""
        narrowed = [Constraints(rows[:, : n + 1], limits) for rows, limits in blocks]
        return solve_lazily(
            self.objective[: n + 1],
            self.variable_bounds[: n + 1],
            narrowed,
            first,
            lambda: self.task.deadline.remaining_seconds,
        )

    def _whiten(self, features: Tensor, constant: float, center_factor: float) -> np.ndarray:
        columns = (features - center_factor * self.center) @ self.whitening
        return torch.nn.functional.pad(columns, (1, 0), value=constant).cpu().numpy()

    def _build_value_rows(self, states: Tensor) -> np.ndarray:
        return self._whiten(self.bellman.compute_features(states), self.model.criterion.effective_horizon, 1)

    def _tabulate(self) -> Constraints:
        """The sampled constraints; only some of them if that alone takes half of the time allowed."""
        n, deadline = len(self.pairs), self.task.deadline.take_fraction(0.5)
        rows, costs = np.empty((n, self.n_features + 1)), np.empty(n)
        for i in range(0, n, _BATCH_SIZE):
            cost, block = self.bellman.build_constraints(self.pairs[i : i + _BATCH_SIZE])
            self.model.require_finite(self.pairs[i : i + _BATCH_SIZE], block.sum(1))
            costs[i : i + _BATCH_SIZE] = cost.cpu().numpy()
            rows[i : i + _BATCH_SIZE] = self._whiten(block, 1, self.model.criterion.compute_rate(1.0))
            if deadline.has_expired:
                break
        rows, costs = rows[: i + _BATCH_SIZE], costs[: i + _BATCH_SIZE]
        capped = _cap_costs(self.task, self.bellman.n_nodes, self.pairs, self.pairs.new_tensor(costs))
        limits = capped.cpu().numpy()
        self.is_complete, self.min_cost, self.is_capped = len(costs) == n, float(limits.min()), limits < costs
        return Constraints(rows, (limits - self.min_cost) / self.cost_scale)

    def _build_solution(self, vertex: Vertex, is_stage_complete: bool) -> Solution:
        model, generator, n = self.model, self.task.generator, len(vertex.x) - 1
        coef = self.cost_scale * self.whitening[:, :n] @ self.pairs.new_tensor(vertex.x[1:])
        bellman = self.bellman.with_coef(coef)
        rate = self.min_cost + self.cost_scale * float(self.objective[: n + 1] @ vertex.x)
        record = {
            "n_features": n,
            "n_constraints": len(vertex.working_set),
            "n_violated": vertex.n_violated,
            "objective": model.criterion.compute_total(rate),
        }
        if vertex.is_optimal:
            starts = model.pairs.sample(128, generator)
            record["mcmc_estimate"] = compute_mcmc_estimate(
                bellman, starts, 200, 1e-3 * self.cost_scale, generator
            )
        # A guiding constraint is not about a pair. Every Bellman one keeps some weight, binding or not.
        is_pair = vertex.working_set < len(self.pairs)
        # The bounds take their tolerances from the costs of these pairs, so capped ones are left out.
        is_pair[is_pair] = ~self.is_capped[vertex.working_set[is_pair]]
        pairs = self.pairs[[*vertex.working_set[is_pair].tolist(), int(self.is_capped.argmin())]]
        weights = pairs.new_tensor(np.append(vertex.duals[is_pair], 0)).clamp(min=0) + 0.01 / len(pairs)
        return Solution(
            bellman, pairs, weights / weights.sum(), record, is_stage_complete and self.is_complete
        )


def _cap_costs(task: Task, n_nodes: int, pairs: Tensor, costs: Tensor) -> Tensor:
    """The ``costs`` of ``pairs``, clamped to a level that leaves the optimal V unchanged.

    Let m be the minimum cost and M the maximum over states of the myopic action's cost. The optimal V lies
    between m / (1 − γ) and M / (1 − γ), so it satisfies the Bellman inequality at any pair that costs
    ``m + (M − m) / (1 − γ)``. m and M are estimated at the states of ``pairs``.
    """
    model = task.model
    zero_value = create_operator(model, FunctionBasis(lambda s: s[..., :1]), costs.new_zeros(1), n_nodes)
    myopic_policy = GreedyPolicy(zero_value)
    min_cost = max_myopic_cost = cap = costs.min()
    for indices in costs.argsort(descending=True).split(_GREEDY_BATCH_SIZE):
        if costs[indices[0]] <= max_myopic_cost:  # No remaining state can raise M.
            break
        if cap >= costs.max() or task.deadline.has_expired:
            return costs
        states = pairs[indices, : model.d]
        myopic_costs = zero_value.compute_costs(torch.cat([states, myopic_policy(states)], 1)).minimum(
            costs[indices]
        )
        min_cost = min_cost.minimum(myopic_costs.min())
        max_myopic_cost = max_myopic_cost.maximum(myopic_costs.max())
        cap = min_cost + model.criterion.compute_total(max_myopic_cost - min_cost)
    return costs.minimum(cap)


def _sample_pairs(task: Task, n: int) -> Tensor:
    """Uniform pairs; or every pair, in random order, if there are no more than ``n``."""
    model, generator = task.model, task.generator
    if model.pairs.n_points > n:
        return model.to_absolute(model.pairs.sample(n, generator))
    pairs = model.all_pairs
    return pairs[torch.randperm(len(pairs), generator=generator, device=model.device)]


def _get_relevant_states(task: Task, relevance: Any) -> Tensor:
    """States whose mean stands for ν."""
    model = task.model
    if not isinstance(relevance, str):
        states = model.read_states(relevance, "state_relevance state").detach().reshape(-1, model.d)
        if not len(states):
            raise ValueError("state_relevance has no rows.")
        return states
    if relevance == "initial":
        return model.get_initial_points(2**14, task.generator)
    return (
        model.states.lattice()
        if model.states.n_points <= 2**14
        else model.states.sample(2**14, task.generator)
    )
