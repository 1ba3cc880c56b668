"""Each known cause of a false bound: a problem that triggers it, with its guard enabled and disabled.

``test_failure_modes_public.py`` has the counterparts that use only the public API.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
import torch

import skalp
from skalp import validity
from skalp.bellman import BellmanOperator
from skalp.bounds import analysis, evaluator, hindsight, plan_search, policy_cost
from skalp.bounds.evaluator import BoundEvaluator
from skalp.fitted_model import Approximation, FittedModel
from skalp.fitting.budget import get_default_budget
from skalp.mdp.model import Model
from skalp.optimize.lbfgs import ProjectedLBFGS
from skalp.search.base import SlackSearch
from skalp.search.minimum import SlackMinimum
from skalp.search.strategies import select_search
from skalp.simulation.plans import PlanningProblem
from tests.bounds.failure_problems import (
    FixedActionCost,
    IntegerNarrowMinimum,
    LateCost,
    NarrowMinimum,
    RareEvent,
    SmoothNarrowMinimum,
    TwoBasins,
    UnboundedGrowth,
    create_integrator,
)


@dataclass(frozen=True)
class FunctionPolicy:
    """The part of ``Policy`` that the bounds use."""

    function: Callable
    relative_call_cost = 1

    def __call__(self, s):
        return self.function(s)

    def get_action_table(self):
        return None


class BlindSearch(SlackSearch):
    """Proposes no pair other than the seeds."""

    def find_candidates(self, coarse, bellman, seed_pairs, generator):
        return seed_pairs[0]

    def refine_candidates(self, fine, shortlist, runners_up, generator):
        return shortlist


def build_fitted(bellman, get_actions=torch.zeros_like, **budget_fields):
    """A fitted model whose solver found no pair other than the initial one."""
    model, policy = bellman.model, FunctionPolicy(get_actions)
    pairs = torch.cat([model.initial_states, policy(model.initial_states)], 1).repeat(8, 1)
    weights = torch.full((8,), 1 / 8).double()
    budget = get_default_budget(model, policy, 1e-4)._replace(**budget_fields)
    return FittedModel(Approximation(bellman, pairs, weights, budget), policy, min_slack=0.0)


def compute_bounds(fitted, seed=0, **evaluator_params):
    """Uses a new evaluator, so that no result comes from its cache."""
    return BoundEvaluator(fitted, **evaluator_params).compute_bounds(seed)


def disable_restarts(monkeypatch):
    monkeypatch.setattr(plan_search, "has_second_basin", lambda *args: False)
    monkeypatch.setattr(
        PlanningProblem, "build_restart_plans", lambda self, *args: self.build_policy_plans(torch.zeros_like)
    )


def test_the_mean_slack_of_a_chain_is_no_substitute_for_the_minimum(build_bellman, monkeypatch):
    fitted = build_fitted(build_bellman(NarrowMinimum(2, 0.2)))
    assert compute_bounds(fitted).lower <= 1

    def compute_chain_mean(bellman, search, seed_pairs, tolerance, check_count, generator):
        space = bellman.model.pairs
        starts = space.sample(64, generator)
        x, _ = skalp.MetropolisSampler(5).sample(
            bellman.compute_energy, space, starts, temperature=0.01, generator=generator
        )
        return SlackMinimum(float(bellman.compute_slack(x).mean()), 0.0, x)

    # No injected search can do this, since minimize_slack takes the minimum over its candidates.
    monkeypatch.setattr(analysis, "minimize_slack", compute_chain_mean)
    assert compute_bounds(fitted, methods=()).lower > 2


@pytest.mark.parametrize("radius", [0.15, 1e-4])  # The basin fills 1/400 of the space, or 10⁻¹⁵.
def test_a_narrow_minimum_is_found(build_bellman, radius):
    assert compute_bounds(build_fitted(build_bellman(NarrowMinimum(4, radius)))).lower <= 1


def test_a_narrow_minimum_is_found_on_a_lattice_too_large_to_enumerate(build_bellman):
    assert compute_bounds(build_fitted(build_bellman(IntegerNarrowMinimum(3, 0.1)))).lower <= 1


@pytest.mark.parametrize("has_penalty", [False, True])
def test_a_missed_minimum_that_the_simulation_visits_corrects_the_alp_bound(
    build_bellman, monkeypatch, has_penalty
):
    # The policy reaches the minimum in period 40. The pilot, whose pairs seed the search, has 31 periods.
    bellman = build_bellman(SmoothNarrowMinimum(2, 0.001))
    fitted = build_fitted(bellman, lambda s: (s + 0.7 / 40).clamp(max=0.7))
    if has_penalty:
        fitted = replace(fitted, penalty=replace(fitted.alp, bellman=bellman.with_coef(bellman.coef.clone())))

    def select_blind_alp_search(searched, start_count):
        is_alp = searched.coef is bellman.coef
        return BlindSearch(start_count) if is_alp else select_search(searched, start_count)

    assert compute_bounds(fitted, select_search=select_blind_alp_search).lower <= 1

    monkeypatch.setattr(evaluator, "measure_search_error", lambda *args: 0.0)
    assert compute_bounds(fitted, select_search=select_blind_alp_search).alp_bound > 9


@pytest.mark.parametrize("tail_cost", [-1000, 1000])
def test_the_reference_rule_detects_a_tail_that_a_small_rule_omits(build_bellman, monkeypatch, tail_cost):
    mdp = RareEvent(tail_cost)
    fitted = build_fitted(build_bellman(mdp, n_nodes=4))
    lower, upper = compute_bounds(fitted)
    assert lower <= mdp.optimum <= upper

    monkeypatch.setattr(BellmanOperator, "with_quadrature", lambda self, *args: self)
    monkeypatch.setattr(BellmanOperator, "with_reference_rule", lambda self, *args: self)
    lower, upper = compute_bounds(fitted)
    assert not lower <= mdp.optimum <= upper


def test_the_policy_cost_is_corrected_for_float32_features(build_bellman, monkeypatch):
    class LargeConstantBasis(skalp.Basis):
        def transform(self, s):
            return torch.full_like(s, 1e7 + 0.6)  # Rounding to float32 adds 0.4.

        def values(self, states, coef, dtype=torch.float64):
            return self.transform(states).to(dtype).double() @ coef

    fitted = build_fitted(build_bellman(RareEvent(0), LargeConstantBasis()).with_coef(torch.ones(1).double()))
    run_pilot = analysis.run_pilot
    monkeypatch.setattr(analysis, "run_pilot", lambda *args: run_pilot(*args)._replace(shrinkage=1.0))
    monkeypatch.setattr(
        BellmanOperator, "select_dtype", lambda self, *args: replace(self, dtype=torch.float32)
    )
    lower, upper = compute_bounds(fitted)
    assert lower <= 10 <= upper

    monkeypatch.setattr(policy_cost, "estimate_quadrature_bias", lambda *args: (0.0, 0.0))
    assert compute_bounds(fitted).policy_cost < 9.7


def test_an_unchecked_transition_out_of_the_state_space_gives_a_false_bound(build_bellman, monkeypatch):
    with pytest.raises(ValueError, match="leaves state_space"):
        build_bellman(UnboundedGrowth())

    monkeypatch.setattr(Model, "validate_outcomes", lambda *args: None)
    fitted = build_fitted(build_bellman(UnboundedGrowth()))
    assert compute_bounds(fitted, methods=()).lower > UnboundedGrowth.optimum


@pytest.mark.parametrize("late_cost", [-1e4, 1e4])
def test_periods_beyond_the_horizon_are_charged_the_worst_slack(build_bellman, monkeypatch, late_cost):
    mdp = LateCost(late_cost)
    bellman = build_bellman(mdp)
    truncated = build_fitted(bellman, max_horizon=100)
    for fitted in (build_fitted(bellman), truncated):
        lower, upper = compute_bounds(fitted)
        assert lower <= mdp.optimum <= upper

    # Both bounds now extrapolate from the first 100 periods. BlindSearch would not suffice, since the
    # probes of minimize_slack include the last state.
    monkeypatch.setattr(validity, "TAIL_DEVIATION_FACTOR", 0)
    monkeypatch.setattr(
        analysis, "minimize_slack", lambda bellman, search, seeds, *args: SlackMinimum(1.0, 0.0, seeds[0])
    )
    lower, upper = compute_bounds(truncated)
    assert not lower <= mdp.optimum <= upper


def test_a_hindsight_problem_with_two_minima_is_detected(build_bellman, monkeypatch):
    optimum, fitted = TwoBasins().compute_optimum(), build_fitted(build_bellman(TwoBasins()))
    bounds = compute_bounds(fitted)
    assert bounds.lower <= optimum and bounds.lower_method == "alp"

    monkeypatch.setattr(hindsight, "is_descent_reliable", lambda *args: True)
    assert compute_bounds(fitted).lower <= optimum

    disable_restarts(monkeypatch)
    assert compute_bounds(fitted).lower > 2 * optimum


@pytest.mark.parametrize("noise_variance", [1e-4, 1e-2])
def test_plans_that_end_on_the_plateau_of_a_clamp_are_detected(build_bellman, noise_variance):
    mdp = create_integrator(noise_variance)
    fitted = build_fitted(build_bellman(mdp))
    assert max(compute_bounds(fitted, seed).lower for seed in range(3)) <= mdp.riccati().optimum


def test_unconverged_plans_give_a_false_bound_without_the_guards(build_bellman, monkeypatch):
    mdp = create_integrator(1e-4)
    optimum, fitted = mdp.riccati().optimum, build_fitted(build_bellman(mdp))
    assert compute_bounds(fitted).lower <= optimum

    monkeypatch.setattr(ProjectedLBFGS, "run", lambda self, step_count: self)
    monkeypatch.setattr(validity, "MAX_OPTIMIZATION_ERROR", torch.inf)
    monkeypatch.setattr(plan_search, "measure_exchange_gain", lambda *args: 0)
    disable_restarts(monkeypatch)
    assert compute_bounds(fitted).lower > 2 * optimum


@pytest.mark.parametrize("fixed_cost", [0.0, 1.0])
def test_plans_are_optimized_only_without_a_discontinuity(build_bellman, monkeypatch, fixed_cost):
    mdp, plan_searches = FixedActionCost(), []
    mdp.fixed_cost = fixed_cost
    monkeypatch.setattr(hindsight, "is_descent_reliable", lambda *args: True)
    monkeypatch.setattr(hindsight, "find_best_plans", lambda *args: plan_searches.append(args))
    bounds = compute_bounds(build_fitted(build_bellman(mdp)))
    assert len(plan_searches) == (0 if fixed_cost else 1)
    assert bounds.hindsight_bound is None and bounds.lower <= 0


def test_the_seed_alone_determines_the_bounds(build_bellman):
    fitted = build_fitted(build_bellman(skalp.LinearQuadratic(1, 1)))
    reused_evaluator = BoundEvaluator(fitted)
    other_seed_bounds = reused_evaluator.compute_bounds(2)
    assert reused_evaluator.compute_bounds(1) == compute_bounds(fitted, 1) != other_seed_bounds
