import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks import exact
from examples.benchmarks.other_fields import Maintenance, Shop


@pytest.mark.parametrize(
    "mdp",
    [
        skalp.LostSalesInventory(2),
        skalp.QueueingNetwork(3),
        skalp.QueueingNetwork(2, discount=0.999),
        Maintenance(),
    ],
    ids=["stock", "queues", "discount 0.999", "maintenance"],
)
def test_a_small_lattice_gets_the_optimum(mdp):
    estimator = skalp.ConstraintViolationALP(random_state=0).fit(mdp)
    bounds, optimum = estimator.score(), exact.solve_on_lattice(mdp).optimum
    assert estimator.solver_ == "exact" and bounds.lower <= optimum <= bounds.upper and bounds.gap < 1e-7
    assert bounds.lower_method == "exact" and bounds.lower_se == 0
    assert estimator.value(mdp.initial_state) == pytest.approx(optimum, rel=1e-7)
    features = estimator.basis_.transform(mdp.initial_state)
    assert features @ estimator.coef_ + estimator.intercept_ == pytest.approx(optimum, rel=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "settings",
    [{"sampler": "langevin"}, {"eta": 2}, {"basis": skalp.PolynomialBasis()}, {"solver": "bundle"}],
    ids=str,
)
def test_a_setting_of_the_bundle_solver_selects_it(settings):
    estimator = skalp.ConstraintViolationALP(max_iter=1, random_state=0, **settings)
    assert estimator.fit(skalp.LostSalesInventory(1, discount=0.5)).solver_ == "bundle"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_table_that_would_exceed_max_time_is_not_started():
    mdp = skalp.LostSalesInventory(4, discount=0.5)
    estimator = skalp.ConstraintViolationALP(max_time=1e-6, random_state=0).fit(mdp)
    bounds = estimator.score()
    assert estimator.solver_ == "bundle"
    assert bounds.lower <= exact.solve_on_lattice(mdp).optimum <= bounds.upper
    assert estimator.set_params(max_time=1e6).fit(mdp).solver_ == "exact"


def test_an_exact_fit_is_saved_and_warm_started(tmp_path):
    estimator = skalp.ConstraintViolationALP(warm_start=True, random_state=0).fit(skalp.LostSalesInventory(2))
    estimator.save(tmp_path / "model.skalp")
    loaded, states = skalp.load(tmp_path / "model.skalp"), [[0, 0], [3, 5], [12, 8]]
    assert loaded.solver_ == "exact" and loaded.score() == estimator.score()
    np.testing.assert_array_equal(loaded.policy(states), estimator.policy(states))
    assert loaded.fit(skalp.LostSalesInventory(2)).n_iter_ == 1


@pytest.mark.parametrize(
    ("mdp", "settings", "message"),
    [(Shop(), {}, "needs integer states"), (skalp.LostSalesInventory(1), {"eta": 2}, "does not use eta")],
)
def test_the_exact_solver_refuses_what_it_cannot_do(mdp, settings, message):
    with pytest.raises(ValueError, match=message):
        skalp.ConstraintViolationALP(solver="exact", **settings).fit(mdp)


class Stock(skalp.MDP):
    """Demand is a rounded gamma variable."""

    discount, initial_state, noise = 0.9, [2], stats.gamma(3)
    state_space, action_space = skalp.Box([0], [12], integer=True), skalp.Box([0], [5], integer=True)

    def transition(self, s, a, w):
        return (s + a - w.round()).clamp(0, 12)

    def cost(self, s, a, w):
        return (2 * a + (s + a - w.round()).abs())[..., 0]


def test_continuous_noise_matches_its_discrete_equivalent():
    discrete = Stock()
    discrete.noise = skalp.Scenarios(np.arange(45), -np.diff(stats.gamma(3).sf(np.arange(46) - 0.5)))
    bounds = skalp.ConstraintViolationALP().fit(Stock()).score()
    assert bounds.lower <= exact.solve_on_lattice(discrete).optimum <= bounds.upper
    assert bounds.lower_method == "exact" and bounds.gap < 1e-3


def test_a_cut_state_space():
    class Shelves(skalp.MDP):
        discount, initial_state, noise = 0.9, "uniform", skalp.Scenarios([0, 1, 2])
        state_space = skalp.Box([0, 0], [4, 4], integer=True, cuts=([[1, 1]], [4]))
        action_space = skalp.Box([0], [2], integer=True)

        def action_limits(self, s):
            return 0, (4 - s.sum(-1, keepdim=True)).relu()

        def transition(self, s, a, w):
            return torch.cat([((s[..., :1] - w).relu() + s[..., 1:]).clamp(max=4), a], -1)

        def cost(self, s, a, w):
            return ((s[..., :1] - w).abs() + a / 3)[..., 0]

    uncut = Shelves()
    uncut.state_space = skalp.Box([0, 0], [4, 4], integer=True)
    uncut.initial_state = Shelves.state_space.lattice().tolist()
    bounds = skalp.ConstraintViolationALP().fit(Shelves()).score()
    assert bounds.lower <= exact.solve_on_lattice(uncut).optimum <= bounds.upper and bounds.gap < 1e-7


def test_a_transition_out_of_the_space_at_one_pair_is_refused():
    class Leaking(skalp.MDP):
        discount, initial_state = 0.9, [0]
        state_space = action_space = skalp.Box([0], [499], integer=True)
        steps = torch.zeros(500, 500).index_put_((torch.tensor(123), torch.tensor(321)), torch.tensor(999.0))

        def transition(self, s, a, w):
            return s + self.steps.to(s)[s.long(), a.long()]

        def cost(self, s, a, w):
            return a[..., 0]

    with pytest.raises(ValueError, match=r"leaves state_space: state \[123\] with action \[321\]"):
        skalp.ConstraintViolationALP().fit(Leaking())


@pytest.fixture(scope="module")
def fitted():
    return skalp.ConstraintViolationALP().fit(skalp.LostSalesInventory(1, discount=0.5, initial_state=[3]))


def compute_cost_without_orders(mdp):
    """The stock only falls, so the values follow by recursion on it."""
    demand, values = np.arange(60), []
    probabilities = stats.poisson(5).pmf(demand)
    for stock in range(4):
        cost = probabilities @ np.maximum(stock - demand, 9 * (demand - stock))
        if stock == 0:
            values.append(cost / (1 - mdp.discount))
        else:
            later = probabilities[1:] @ np.array(values)[(stock - demand[1:]).clip(0)]
            values.append((cost + mdp.discount * later) / (1 - mdp.discount * probabilities[0]))
    return values[3]


def test_evaluate_asks_the_policy_about_reachable_states_only(fitted):
    bounds = fitted.evaluate(lambda s: np.where(s <= 3, 0, np.nan))
    assert bounds.upper == pytest.approx(compute_cost_without_orders(fitted.mdp_), rel=1e-8)


def test_a_random_policy_is_simulated(fitted):
    class CoinFlip(skalp.MDP):
        discount, initial_state, noise = 0.5, [3], [stats.poisson(5), skalp.Scenarios([0, 8])]
        state_space, action_space = fitted.mdp_.state_space, skalp.Box([0], [0], integer=True)

        def transition(self, s, a, w):
            return ((s - w[..., :1]).relu() + w[..., 1:]).clamp(max=float(self.state_space.high))

        def cost(self, s, a, w):
            return torch.maximum(s - w[..., :1], 9 * (w[..., :1] - s))[..., 0]

    rng, expected = np.random.default_rng(0), exact.solve_on_lattice(CoinFlip()).optimum
    bounds = fitted.evaluate(lambda s: 8 * rng.integers(2, size=len(s)), random_state=0)
    assert bounds.lower == fitted.score().lower and bounds.upper >= expected
    assert bounds.policy_cost_se > 1e-6 and abs(bounds.policy_cost - expected) < 4 * bounds.policy_cost_se


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-6}], ids=str)
def test_stopping_early_keeps_the_bounds_valid(limit):
    mdp = skalp.QueueingNetwork(2, discount=0.999)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        bounds = skalp.ConstraintViolationALP(solver="exact", **limit).fit(mdp).score()
    assert bounds.lower < exact.solve_on_lattice(mdp).optimum < bounds.upper
