"""Choosing the sample sizes of the bounds, from the problem's size and the time that remains."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

from ..bellman import BellmanOperator
from ..clock import Clock, Deadline
from ..fitted_model import EvaluationBudget
from ..mdp.model import Model
from ..policies import Policy
from ..simulation.pilot import get_pilot_horizon

#: The simulated periods of a network policy, summed over all paths, at the default budget.
_DEFAULT_VISIT_COUNT = 400_000


def get_default_budget(
    model: Model, policy: Policy, tolerance: float, factor: float = 1.0
) -> EvaluationBudget:
    """The budget that suits the problem's size, times ``factor``."""
    # A GPU's time hardly grows up to these multiples.
    is_cpu = model.device.type == "cpu"
    search_scale, max_path_scale, min_path_scale = (1, 1, 1) if is_cpu else (2, 4, 64 * min(factor, 1))
    paths_per_visit = max(model.criterion.compute_rate(1.0), 0.01)
    visit_count = _DEFAULT_VISIT_COUNT / policy.relative_call_cost
    max_path_count = max(128, round(max_path_scale * factor * visit_count * paths_per_visit))
    # This search must be larger than the solver's, which has about 3,000 starts without gradients.
    min_dim, max_start_count = (2, 8000) if model.continuity.is_global else (3, 13_000)
    start_count = min(400 * max(model.pairs.dim, min_dim) ** 2, max_start_count)
    plan_count = max(32, round((36 + 4 * min(model.d, 10)) * factor * search_scale))
    return EvaluationBudget(
        absolute_tolerance=tolerance,
        start_count=max(1024, round(search_scale * factor * start_count)),
        pilot_path_count=max(64, round(min(factor, 4) * min(4000 * paths_per_visit, 192))),
        min_path_count=min(max(128, round(10_000 * paths_per_visit * min_path_scale)), max_path_count),
        max_path_count=max_path_count,
        plan_count=plan_count if factor > 0.05 else 0,
        plan_horizon=min(round(80 * max(factor, 1) ** 0.5) + 4 * model.d, 300),
        plan_step_count=max(40, round(min(factor, 1) * (100 + 10 * min(model.d, 30)))),
    )


def scale_budget_to_time(
    bellman: BellmanOperator,
    policy: Policy,
    pairs: Tensor,
    tolerance: float,
    factor: float,
    deadline: Deadline,
    penalty_horizon: int | None = None,
) -> EvaluationBudget:
    """The largest budget, up to ``factor``, that timings at ``pairs`` predict will meet ``deadline``."""
    model, criterion, is_continuous = (
        bellman.model,
        bellman.model.criterion,
        bellman.model.continuity.is_global,
    )
    coarse, timing = (
        bellman.with_quadrature(max(8, bellman.n_nodes // 2)),
        (deadline.remaining_seconds, deadline.clock),
    )
    gradient_cost = measure_call_cost(
        lambda z: coarse.compute_slack_and_gradient(z)[0], model.to_relative(pairs), *timing
    )
    policy_cost = measure_call_cost(policy, pairs[:, : model.d], *timing)
    reference_cost = measure_call_cost(bellman.with_reference_rule().compute_slack, pairs[:64], *timing)

    def predict_seconds(budget: EvaluationBudget) -> float:
        horizon = min(budget.max_horizon, criterion.get_truncation_horizon(0))
        pilot_periods = min(horizon, get_pilot_horizon(model))
        excursion_periods = min(horizon, budget.max_excursion_periods)
        visits = budget.max_path_count * min(criterion.compute_total(1.25), horizon) + 8 * horizon
        visits += budget.pilot_path_count * (pilot_periods / 2 + excursion_periods + 28)
        gradients = visits + (25 if is_continuous else 80) * budget.start_count + 12 * budget.check_count
        if budget.plan_count and model.continuity.covers_actions:
            periods = penalty_horizon or min(budget.plan_horizon, horizon / 3)
            # The call overhead of a period equals the arithmetic of about 50 plans.
            gradients += (1.3 * budget.plan_count + 50) * periods * min(budget.plan_step_count, 50)
        return (
            gradient_cost.predict_seconds(gradients, 100 if is_continuous else 300)
            + policy_cost.predict_seconds(visits, horizon + pilot_periods + 2 * excursion_periods)
            + reference_cost.predict_seconds(5 * budget.check_count, 8)
        )

    seconds = deadline.remaining_seconds
    for budget in _generate_budgets(model, policy, tolerance, factor):
        if penalty_horizon is not None:
            # A few plans reach a penalty's deep minima, and in a small sample their skew widens the limit.
            budget = budget._replace(plan_horizon=penalty_horizon, plan_count=2 * budget.plan_count)
        if predict_seconds(budget) <= seconds:
            break
    return budget


def _generate_budgets(
    model: Model, policy: Policy, tolerance: float, factor: float
) -> Iterator[EvaluationBudget]:
    """Decreasing budgets. Each reduction widens the bounds, and that of the horizon widens them most."""
    yield (budget := get_default_budget(model, policy, tolerance, factor))
    horizon = model.criterion.get_truncation_horizon(1e-7)
    while factor > 0.02:
        yield (budget := get_default_budget(model, policy, tolerance, factor)._replace(max_horizon=horizon))
        factor /= 1.3
    for fraction in (0.7, 0.5, 0.35, 0.25):
        names = ("start_count", "pilot_path_count", "min_path_count", "max_path_count")
        reduced = budget._replace(**{name: round(fraction * getattr(budget, name)) for name in names})
        yield (reduced := reduced._replace(check_count=round(fraction**1.5 * budget.check_count)))
    while horizon > 1:
        yield (reduced := reduced._replace(min_path_count=32, max_path_count=32, max_horizon=horizon))
        horizon = int(horizon / 1.3)
    # The worst slack now decides the upper bound, and the simulation hardly matters.
    yield reduced._replace(
        pilot_path_count=4, min_path_count=8, max_path_count=8, max_horizon=1, check_count=8
    )


class CallCost(NamedTuple):
    """The seconds of a batched function."""

    per_call: float
    per_row: float

    def predict_seconds(self, row_count: float, call_count: float) -> float:
        return self.per_row * row_count + self.per_call * call_count


def measure_call_cost(
    function: Callable[[Tensor], Tensor], rows: Tensor, seconds: float, clock: Clock
) -> CallCost:
    """Time ``function`` on one row, and on as many ``rows`` as a small fraction of ``seconds`` allows."""

    def measure_seconds(count: int) -> float:
        start_time = clock()
        function(rows[:count]).cpu()  # The copy synchronizes the device.
        return clock() - start_time

    per_call = min(measure_seconds(1) for _ in range(2))
    for count in (8, 64, 512):
        if (per_batch := measure_seconds(count)) > seconds / 200:
            break
    return CallCost(per_call, max(per_batch - per_call, per_batch / 4) / len(rows[:count]))
