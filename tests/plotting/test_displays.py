import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

import skalp
from skalp import (
    ConstraintViolationALP,
    ConvergenceDisplay,
    PathsDisplay,
    PolicyDisplay,
    SearchDisplay,
    ValueDisplay,
    ViolationDisplay,
)

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DISPLAYS = [ConvergenceDisplay, PathsDisplay, PolicyDisplay, ValueDisplay, ViolationDisplay]
LATTICE_MDP = skalp.LostSalesInventory(1, discount=0.5)


def create_estimator(**params):
    return ConstraintViolationALP(skalp.RandomSoftplusBasis(12), max_iter=5, random_state=0, **params)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def cut_estimator():
    """Its state space has a linear inequality constraint."""
    return create_estimator().fit(skalp.PerishableInventory(lifetime=3, lead_time=1, discount=0.6))


@pytest.fixture(scope="module")
def storage_estimator():
    """Its actions are limited by the state."""
    return create_estimator().fit(skalp.EnergyStorage(discount=0.6))


@pytest.fixture(scope="module")
def lattice_estimator():
    return create_estimator(tol=0.05).set_params(max_iter=None).fit(LATTICE_MDP)


@pytest.mark.parametrize("display", DISPLAYS)
def test_displays_use_the_given_axes_and_require_a_fitted_estimator(display, lattice_estimator):
    figure, ax = plt.subplots()
    result = display.from_estimator(lattice_estimator, ax=ax, alpha=0.5)
    figure.canvas.draw()
    assert (result.ax_, result.figure_) == (ax, figure) and len(plt.get_fignums()) == 1
    assert 0.5 in [artist.get_alpha() for artist in ax.lines + ax.collections]
    assert result.plot().ax_ is not ax
    with pytest.raises(NotFittedError):
        display.from_estimator(create_estimator())


@pytest.mark.parametrize(
    "est",
    [create_estimator(solver="psmd"), skalp.SampledALP(), skalp.SelfGuidedALP()],
    ids=["psmd", "falp", "fglp"],
)
def test_displays_support_psmd_and_the_sampled_estimators(est):
    est.set_params(basis__n_components=6, random_state=0).fit(LATTICE_MDP)
    assert "mcmc_estimate" in ConvergenceDisplay.from_estimator(est).lines_
    assert ViolationDisplay.from_estimator(est).points.shape == (200, 2)


def test_policy_slice_shows_the_policy_with_coordinate_names(cut_estimator):
    display = PolicyDisplay.from_estimator(cut_estimator, ["stock_1", "stock_0"], at=[0, 0, 2], resolution=7)
    ax, (x, y) = display.ax_, display.grids
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("stock_1", "stock_0", "stock_2 = 2")
    assert display.artist_.colorbar.ax.get_ylabel() == "order"
    states = np.array([[[stock_0, stock_1, 2] for stock_1 in x] for stock_0 in y])
    inside, plotted = cut_estimator.mdp_.state_space.contains(states), display.artist_.get_array()
    assert not inside.all()
    assert_array_equal(plotted.mask, ~inside)
    assert_allclose(plotted[inside], cut_estimator.policy(states[inside])[:, 0])


def test_an_integer_coordinate_is_plotted_at_integers(lattice_estimator):
    x, y = ValueDisplay.from_estimator(lattice_estimator).artist_.get_data()
    assert_array_equal(x, np.arange(LATTICE_MDP.max_stock + 1))
    assert_allclose(y, lattice_estimator.value(x[:, None]))


def test_coordinates_without_names_are_numbered():
    mdp = skalp.LostSalesInventory(1, discount=0.5)
    mdp.state_space.names = mdp.action_space.names = None
    ax = PolicyDisplay.from_estimator(create_estimator().fit(mdp)).ax_
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("s[0]", "a[0]")


@pytest.mark.parametrize(
    ("display", "options", "message"),
    [
        (PolicyDisplay, {"coordinates": "shelf"}, "'shelf'.*stock_0"),
        (PolicyDisplay, {"action": 1}, "order"),
        (ValueDisplay, {"coordinates": [0, 1, 2]}, "one coordinate or two"),
        (ValueDisplay, {"coordinates": [0, "stock_0"]}, "two different"),
        (ValueDisplay, {"at": [0, 0, 99]}, "outside"),
        (ValueDisplay, {"resolution": 1}, "resolution"),
        (ViolationDisplay, {"coordinates": "order"}, "two different"),
        (ViolationDisplay, {"sampler": "gibbs"}, "langevin"),
        (PathsDisplay, {"n_paths": 0}, "n_paths"),
    ],
)
def test_invalid_input_raises_before_a_figure_is_created(cut_estimator, display, options, message):
    with pytest.raises(ValueError, match=message):
        display.from_estimator(cut_estimator, **options)
    assert not plt.get_fignums()


def test_convergence_display_distinguishes_estimates_from_bounds(lattice_estimator):
    display = ConvergenceDisplay.from_estimator(lattice_estimator)
    for key in ("lower_estimate", "upper"):
        expected = [(entry["time"], entry[key]) for entry in lattice_estimator.history_ if key in entry]
        assert_array_equal(display.lines_[key].get_xydata(), expected)
    assert "bound" not in display.lines_["lower_estimate"].get_label()
    (band,), (lower, upper) = display.ax_.patches, lattice_estimator.score()
    assert_allclose([band.get_y(), band.get_y() + band.get_height()], [lower, upper])
    assert display.ax_.get_ylim()[0] < lower < upper < display.ax_.get_ylim()[1]
    assert not ConvergenceDisplay.from_estimator(lattice_estimator, score=False).ax_.patches


def test_paths_follow_the_dynamics_and_the_policy(storage_estimator):
    stored, price, charge = (
        PathsDisplay.from_estimator(storage_estimator, name, n_paths=3, n_periods=6).paths
        for name in ("stored", "price", "charge")
    )
    assert stored.shape == (3, 6) and (price[:, 0] == 50).all() and len(set(price[:, 1])) == 3
    assert_allclose(stored[:, 1:], (stored + charge)[:, :-1])
    assert_allclose(charge, storage_estimator.policy(np.stack([stored, price], -1))[..., 0], atol=1e-9)


def test_violation_display_shows_the_bellman_slack(lattice_estimator):
    display = ViolationDisplay.from_estimator(lattice_estimator)
    demand = np.arange(40)
    net_stock = 3 - demand
    next_states = np.minimum(net_stock.clip(0) + 2, LATTICE_MDP.max_stock)
    action_values = np.maximum(net_stock, -9 * net_stock) + 0.5 * lattice_estimator.value(
        next_states[:, None]
    )
    assert_allclose(
        display.slack[3, 2],
        LATTICE_MDP.demand.pmf(demand) @ action_values - lattice_estimator.value([3]),
        atol=1e-3,
    )


@pytest.mark.parametrize("sampler", ["langevin", "metropolis"])
def test_sampled_points_are_feasible_and_have_less_slack_than_uniform_points(storage_estimator, sampler):
    display, uniform = (
        ViolationDisplay.from_estimator(storage_estimator, sampler=name, resolution=20)
        for name in (sampler, "uniform")
    )
    assert np.isnan(display.slack[0, 0]) and not np.isnan(display.slack[0, -1])
    level = display.points.sum(1)
    assert len(level) == 200 and (level > -1e-5).all() and (level < 4 + 1e-5).all()
    assert display.point_slack.mean() < 0.7 * uniform.point_slack.mean()
    assert_array_equal(display.scatter_.get_offsets(), display.points)


def test_the_heat_map_puts_each_width_in_its_cell():
    grid = {"lam": ["auto", 1.0, -1], "eta": [10, 0.1], "max_iter": [1, 3]}
    with pytest.warns(FitFailedWarning):
        search = skalp.GridSearch(create_estimator(), grid).fit(LATTICE_MDP)
    display, results = SearchDisplay.from_estimator(search), search.cv_results_
    assert [tick.get_text() for tick in display.ax_.get_xticklabels()] == ["-1", "1", "auto"]
    assert display.y_values == [0.1, 10] and np.isnan(display.widths[:, 0]).all()
    is_selected = [params["lam"] == "auto" and params["eta"] == 0.1 for params in results["params"]]
    assert display.widths[0, 2] == results["width"][is_selected].min()
    with pytest.raises(ValueError, match="did not vary"):
        SearchDisplay.from_estimator(search, "sampler")


def test_the_heat_map_accepts_grid_search_cv():
    search = GridSearchCV(create_estimator(), {"lam": [0.1], "eta": [1]}, cv=[([0], [0])]).fit([LATTICE_MDP])
    assert SearchDisplay.from_estimator(search).widths == -search.best_score_
    with pytest.raises(ValueError, match="default scoring"):
        SearchDisplay.from_estimator(search.set_params(scoring=skalp.gap_scorer))


def test_bounds_and_estimators_have_an_html_repr(lattice_estimator):
    assert "<th>gap</th>" in lattice_estimator.score()._repr_html_()
    for est in (lattice_estimator, create_estimator(), skalp.GridSearch(create_estimator(), {"lam": [1]})):
        assert "RandomSoftplusBasis" in est._repr_mimebundle_()["text/html"]
