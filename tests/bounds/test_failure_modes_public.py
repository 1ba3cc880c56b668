"""The failure modes that other tests show on internals, through ``fit``, ``score`` and ``evaluate`` alone."""

import itertools
import os

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks import exact
from tests.bounds.failure_problems import (
    FixedActionCost,
    IntegerNarrowMinimum,
    LateCost,
    MinimumOnKink,
    NarrowMinimum,
    RareEvent,
    ReachableIllConditionedMinimum,
    SmoothNarrowMinimum,
    TwoBasins,
    UnboundedGrowth,
    create_integrator,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_estimator(mdp, basis=None, **params):
    """The default basis is constant: the slack is then the cost, and V cannot mask the failure mode."""
    basis = basis or skalp.FunctionBasis(lambda s: torch.ones_like(s[..., :1]))
    return skalp.ConstraintViolationALP(basis, **{"max_iter": 1, "random_state": 0, **params}).fit(mdp)


def test_the_lower_bound_is_valid_if_the_chains_have_not_mixed():
    mdp, solver = NarrowMinimum(2, 0.2), skalp.PSMDSolver(n_pairs=8)
    lower, upper = fit_estimator(mdp, solver=solver, sampler=skalp.MetropolisSampler(1)).score()
    assert lower <= mdp.optimum <= upper


@pytest.mark.parametrize(
    "mdp",
    [NarrowMinimum(4, 1e-4), IntegerNarrowMinimum(3, 0.1)],
    ids=["continuous", "lattice"],
)
def test_a_narrow_minimum_is_found(mdp):
    lower, upper = fit_estimator(mdp).score()
    assert lower <= mdp.optimum <= upper


def test_a_minimum_on_a_kink_is_found():
    # With a constant V, the ALP bound is min_cost / (1 - discount).
    assert -0.01 < fit_estimator(MinimumOnKink()).score().alp_bound <= 0


def test_an_ill_conditioned_minimum_is_found():
    mdp = ReachableIllConditionedMinimum()
    assert fit_estimator(mdp).score().lower <= mdp.optimum


def test_a_minimum_that_only_the_evaluated_policy_visits_corrects_the_lower_bound():
    mdp = SmoothNarrowMinimum(2, 1e-5)
    lower, upper = fit_estimator(mdp).evaluate(lambda s: np.full_like(s, mdp.minimizer))
    assert lower <= mdp.optimum <= upper


@pytest.mark.parametrize("tail_cost", [-1000, 1000])
def test_the_bounds_include_a_tail_that_a_small_rule_omits(tail_cost):
    mdp = RareEvent(tail_cost)
    bounds = fit_estimator(mdp).score()
    assert bounds.lower <= mdp.optimum <= bounds.upper and bounds.gap < 0.05


def test_the_bounds_are_valid_for_features_that_float32_cannot_represent():
    class OffsetBasis(skalp.Basis):
        def transform(self, s):
            return 1e7 + 0.6 + s.square()

        def values(self, states, coef, dtype=torch.float64):
            return self.transform(states).to(dtype).double() @ coef

    mdp = skalp.LinearQuadratic(1, 1, discount=0.5)
    estimator = fit_estimator(mdp, OffsetBasis(), max_iter=3)
    lower, upper = estimator.score()
    # Rounding the feature changes V by up to half of coef_, which must matter at this scale.
    assert abs(estimator.coef_[0]) > 0.01 * mdp.riccati().optimum
    assert lower <= mdp.riccati().optimum <= upper


def test_a_transition_out_of_the_state_space_is_rejected():
    with pytest.raises(ValueError, match="leaves state_space"):
        skalp.ConstraintViolationALP().fit(UnboundedGrowth())


def test_the_published_state_space_of_the_perishable_problem_is_rejected():
    mdp = skalp.PerishableInventory(dim=10)
    mdp.state_space = skalp.Box([-10] + [0] * 9, [10] * 10)
    with pytest.raises(ValueError, match="leaves state_space"):
        skalp.check_mdp(mdp)


@pytest.mark.parametrize("max_time", [None, 1e-6])  # An expired deadline truncates the simulation.
@pytest.mark.parametrize("late_cost", [-1e4, 1e4])
def test_the_bounds_include_a_late_cost(late_cost, max_time):
    mdp = LateCost(late_cost)
    lower, upper = fit_estimator(mdp, max_time=max_time).score()
    assert lower <= mdp.optimum <= upper


@pytest.mark.parametrize("mdp", [TwoBasins(), FixedActionCost()], ids=["two minima", "discontinuity"])
def test_a_nonconvex_hindsight_problem_gets_the_alp_bound(mdp):
    bounds = fit_estimator(mdp).score()
    assert bounds.lower <= mdp.compute_optimum() <= bounds.upper
    assert bounds.lower_method == "alp"


@pytest.mark.parametrize("noise_variance", [1e-4, 1e-2])
def test_the_bounds_are_valid_if_plans_start_far_from_optimal_on_a_clamp(noise_variance):
    mdp = create_integrator(noise_variance)
    lower, upper = fit_estimator(mdp).score()
    assert lower <= mdp.riccati().optimum <= upper


def test_the_seed_alone_determines_the_bounds():
    estimator = fit_estimator(skalp.LinearQuadratic(1, 1, discount=0.5))
    # The call with another seed replaces the cached results of the first.
    first, other, repeated = (estimator.score(random_state=seed) for seed in (1, 2, 1))
    assert (first, vars(first)) == (repeated, vars(repeated)) and first != other


def test_an_interrupt_after_the_last_iteration_keeps_the_fit():
    call_indices, interrupted_index = itertools.count(), None

    class InterruptingProblem(TwoBasins):
        def cost(self, s, a, w):
            if next(call_indices) == interrupted_index:
                raise KeyboardInterrupt
            return super().cost(s, a, w)

    expected = fit_estimator(InterruptingProblem(), skalp.PolynomialBasis(2), max_iter=2)
    # The last call of cost in a fit comes after the solver has ended.
    call_indices, interrupted_index = itertools.count(), next(call_indices) - 1
    with pytest.warns(ConvergenceWarning, match="interrupted") as caught:
        estimator = fit_estimator(InterruptingProblem(), skalp.PolynomialBasis(2), max_iter=2)
    assert caught.pop(ConvergenceWarning).filename == __file__
    assert estimator.n_iter_ == 2 and (estimator.coef_ == expected.coef_).all()
    lower, upper = estimator.score()
    assert lower <= TwoBasins().compute_optimum() <= upper


def test_a_write_error_preserves_the_existing_file(tmp_path):
    resource = pytest.importorskip("resource")
    mdp, path = skalp.QueueingNetwork(2, buffer=2, discount=0.3), tmp_path / "model.skalp"
    estimator = skalp.ConstraintViolationALP(random_state=0).fit(mdp)
    estimator.save(path)
    expected, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            estimator.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == expected and os.listdir(tmp_path) == [path.name]
    lower, upper = skalp.load(path).score()
    assert lower <= exact.solve_on_lattice(mdp).optimum <= upper
