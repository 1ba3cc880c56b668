import pytest
from scipy import stats

from examples.benchmarks import exact
from skalp import LostSalesInventory, Scenarios


@pytest.mark.parametrize(("lead_time", "published"), [(1, 5.44), (2, 6.09), (3, 6.53), (4, 6.84)])
def test_zipkins_average_costs(lead_time, published):
    solution = exact.solve_on_lattice(LostSalesInventory(lead_time, discount=0.99))
    assert solution.long_run_cost() == pytest.approx(published, abs=0.005)


@pytest.mark.parametrize(
    "parameters",
    [
        {"lead_time": 1},
        {"lead_time": 3},
        {"lead_time": 2, "penalty": 39, "discount": 0.99},
        {"lead_time": 2, "penalty": 1, "demand": stats.geom(0.25, loc=-1)},
        {"lead_time": 2, "demand": [0, 0, 1, 9, 3, 4, 2]},
    ],
)
def test_wider_limits_do_not_change_the_optimum(parameters):
    tight = LostSalesInventory(**parameters)
    wide = LostSalesInventory(**parameters, max_order=tight.max_order + 4, max_stock=2 * tight.max_stock)
    assert exact.solve_on_lattice(tight).optimum == pytest.approx(
        exact.solve_on_lattice(wide).optimum, rel=1e-8
    )


@pytest.mark.parametrize(
    ("demand", "total"),
    [
        (stats.poisson(5), stats.poisson(55)),
        (stats.poisson(1e5), stats.poisson(11e5)),
        (stats.gamma(2, scale=1e-3), stats.gamma(22, scale=1e-3)),
        (Scenarios([0, 1], [0.6, 0.4]), stats.binom(11, 0.4)),
    ],
)
def test_the_stock_limit_is_the_quantile_of_total_demand(demand, total):
    assert 1 <= LostSalesInventory(10, demand=demand).max_stock / total.ppf(0.9) < 1.002


@pytest.mark.parametrize(
    ("demand", "is_integer"),
    [
        (stats.nbinom(3, 0.4), True),
        ([1.0, 4.0], True),
        (stats.rv_discrete(values=([1, 3], [0.5, 0.5])), True),
        (stats.rv_discrete(values=([1, 2.5], [0.5, 0.5])), False),
        ([1, 4.5], False),
        (stats.expon(), False),
    ],
)
def test_integer_demand_gives_integer_states_and_orders(demand, is_integer):
    mdp = LostSalesInventory(2, demand=demand)
    assert mdp.state_space.integer.tolist() + mdp.action_space.integer.tolist() == [is_integer] * 3
