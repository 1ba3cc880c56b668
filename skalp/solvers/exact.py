"""The exact ALP, with one feature for each state, by dynamic programming on factored tables."""

import functools
import math
import time
from collections.abc import Iterator

import torch

from .._tensors import create_generator
from ..basis import Basis, TabularBasis
from ..bellman import BellmanOperator, create_operator
from ..bounds.exact import certify_table_policy
from ..fitted_model import Approximation, EvaluationBudget, FittedModel
from ..mdp.model import Model
from ..policies import TablePolicy
from ..tables import Factorization, Tables, iterate_values, tabulate
from ..tables.factorization import MAX_TABLE_SIZE
from .base import Solution, Solver, Task

#: With more evaluations of the model, "auto" prefers the bundle solver.
_MAX_EVALUATION_COUNT = 2**28
#: A problem with at most this many evaluations is faster than any other solver, whatever ``max_time`` is.
_MIN_TIMED_COUNT = 2**18
#: The seconds of a typical solution, per memory access in one sweep.
_SECONDS_PER_ACCESS = 3e-7
#: For ``evaluate`` of a random policy, which is simulated.
_SIMULATION_BUDGET = EvaluationBudget(0.0, 256, 128, 512, 4096, 0, 0, 0)


def factorize_model(model: Model) -> Factorization | None:
    """None unless the pairs form a lattice whose tables fit in memory."""
    if not model.pairs.n_points <= MAX_TABLE_SIZE or model.pairs.dim > 32:
        return None
    factorization = Factorization(model)
    return factorization if factorization.fits_in_memory else None


def is_affordable(model: Model, max_time: float | None) -> bool:
    """Whether the exact solver is the better choice."""
    factorization = factorize_model(model)
    if factorization is None or (count := factorization.evaluation_count) > _MAX_EVALUATION_COUNT:
        return False
    if max_time is None or count + factorization.sweep_cost <= _MIN_TIMED_COUNT:
        return True
    seconds = _SECONDS_PER_ACCESS * factorization.sweep_cost
    for _, scope in factorization.random_components:
        x = model.sample_pairs(
            math.ceil(2**15 / factorization.count_nodes(scope)), create_generator(0, model.device)
        )
        start_time = time.perf_counter()
        model.evaluate_at_nodes(model.evaluate_members, x, factorization.build_rule(scope, x, 0)[0]).cpu()
        seconds += (
            2 * (time.perf_counter() - start_time) * count / 2**15 / len(factorization.random_components)
        )
    return seconds <= max_time


class ExactSolver(Solver):
    """Value and policy iteration, on tables that use the independence in the model."""

    name, uses_settings = "exact", False

    def create_basis(self, model: Model) -> Basis:
        if factorize_model(model) is None:
            raise ValueError(
                f'solver="exact" needs integer states and actions, and tables of at most {MAX_TABLE_SIZE:,} '
                f'entries. This problem has {model.pairs.n_points:,.0f} pairs; use "auto".'
            )
        return TabularBasis().fit(model.states)

    def iterate(self, task: Task) -> Iterator[Solution]:
        model, tables = task.model, tabulate(Factorization(task.model))
        values = torch.zeros_like(tables.initial_probabilities)
        if task.warm_start and len(task.warm_start.alp.bellman.coef) == len(values):
            values = task.warm_start.alp.bellman.coef
        iterates = iterate_values(tables, values, task.deadline)
        for values, lower, upper, min_slack, is_converged in iterates:
            bellman = create_operator(model, task.basis, values, 128)
            record = {"n_features": len(values), "lower_estimate": lower, "upper_estimate": upper}
            build_model = functools.partial(_build_model, tables, bellman, min_slack)
            yield Solution(bellman, values[:0], values[:0], record, is_converged, build_model=build_model)


def _build_model(tables: Tables, bellman: BellmanOperator, min_slack: float) -> FittedModel:
    model, actions = bellman.model, tables.find_greedy_actions(bellman.coef).int()
    policy, bounds = TablePolicy(model, actions), certify_table_policy(tables, bellman.coef, actions)
    states = model.draw_initial_states(64, create_generator(0, model.device))
    pairs, weights = torch.cat([states, policy(states)], 1), torch.full_like(states[:, 0], 1 / len(states))
    budget = _SIMULATION_BUDGET._replace(absolute_tolerance=max(1e-4 * abs(bounds.lower), 1e-100))
    return FittedModel(Approximation(bellman, pairs, weights, budget), policy, min_slack, exact_bounds=bounds)
