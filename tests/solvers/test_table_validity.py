"""Problems with closed-form optima whose features a table or a grid could miss."""

import copy

import pytest
import torch
from scipy import stats

import skalp

UNIT, BINARY = skalp.Box([0], [1]), skalp.Box([0], [1], integer=True)


def create_lattice(*high):
    return skalp.Box([0] * len(high), high, integer=True)


def create_mdp(states, actions, cost, transition=lambda s, a, w: s, **members):
    functions = {"cost": cost, "transition": transition} | members
    attributes = {
        "discount": 0.5,
        "initial_state": states.low,
        "state_space": states,
        "action_space": actions,
    }
    attributes |= {name: staticmethod(value) for name, value in functions.items()}
    return type("Problem", (skalp.MDP,), attributes)()


def compute_spike(x, center, half_width):
    return (1 - (x - center).abs() / half_width).relu()


def assert_encloses(mdp, optimum, expected_solver, max_gap=float("inf"), **settings):
    estimator = skalp.ConstraintViolationALP(random_state=0, **settings).fit(mdp)
    bounds = estimator.score()
    assert (
        estimator.solver_ == expected_solver
        and bounds.lower <= optimum <= bounds.upper
        and bounds.gap <= max_gap
    )


@pytest.mark.parametrize(
    ("noise", "threshold", "probability", "max_gap"),
    [
        ([stats.norm()] * 3, 3**0.5, stats.norm.sf(1), 0.02),
        ([stats.norm()] * 5, 2 * 5**0.5, stats.norm.sf(2), 0.3),
        ([stats.poisson(10)] * 3, 54.5, stats.poisson(30).sf(54), 1e-6),
        ([stats.poisson(10)] * 4, 43.5, stats.poisson(40).sf(43), 0.02),
        ([stats.bernoulli(0.5)] * 15, 14.5, 2**-15, 1e-6),
    ],
)
def test_a_threshold_on_a_sum_of_many_factors(noise, threshold, probability, max_gap):
    def transition(s, a, w):
        return (w.sum(-1, keepdim=True) > threshold).to(s)

    mdp = create_mdp(BINARY, BINARY, lambda s, a, w: (s + a)[..., 0], transition, noise=noise)
    assert_encloses(mdp, probability, "exact", max_gap)


def test_the_tail_of_a_sum_in_the_cost():
    mdp = create_mdp(
        BINARY, BINARY, lambda s, a, w: (w.sum(-1) - 3 * 5**0.5).relu() + a[..., 0], noise=[stats.norm()] * 5
    )
    assert_encloses(mdp, 2 * 5**0.5 * (stats.norm.pdf(3) - 3 * stats.norm.sf(3)), "exact")


def test_a_remainder_of_many_outcomes():
    noise = stats.randint(0, 100_000)
    mdp = create_mdp(
        BINARY, BINARY, lambda s, a, w: (s + a)[..., 0], lambda s, a, w: (w % 5 == 0).to(s), noise=noise
    )
    assert_encloses(mdp, 0.2, "exact", 1e-6)


def test_noise_that_is_read_through_a_rare_mask():
    def cost(s, a, w):
        result, mask = 1 + a[..., 0], s[..., 0] == 370
        result[mask] += w[mask][:, 0]
        return result

    noise = skalp.Scenarios([0, 100], [0.9, 0.1])
    assert_encloses(
        create_mdp(create_lattice(1000), BINARY, cost, noise=noise, initial_state=[370]), 22, "exact"
    )


@pytest.mark.parametrize("compare", [lambda w, entry: w < entry, lambda w, entry: w * entry > 0.09])
def test_a_threshold_in_one_entry_of_a_table(compare):
    table = torch.zeros(61, 61, dtype=torch.float64)
    table[17, 13] = 0.1

    def cost(s, a, w):
        return 1 + a[..., 0] + 100 * compare(w[..., 0], table[s[..., 0].long(), s[..., 1].long()])

    mdp = create_mdp(create_lattice(60, 60), BINARY, cost, noise=stats.uniform(), initial_state=[17, 13])
    assert_encloses(mdp, 22, "exact", 1e-3)


@pytest.mark.parametrize("coefficient", [100, -1])
def test_two_factors_that_interact_in_one_entry_of_a_table(coefficient):
    table = torch.zeros(40, 40, dtype=torch.float64)
    table[11, 30] = coefficient

    def cost(s, a, w):
        return (
            a[..., 0]
            + w[..., 0]
            + w[..., 1]
            + table[s[..., 0].long(), s[..., 1].long()] * w[..., 0] * w[..., 1]
        )

    noise = [skalp.Scenarios([0, 1], [0.9, 0.1]), stats.expon()]
    mdp = create_mdp(create_lattice(39, 39), BINARY, cost, noise=noise, initial_state=[11, 30])
    assert_encloses(mdp, 2 * (1.1 + 0.1 * coefficient), "exact", 1e-3)


def test_a_comparison_that_reads_a_second_factor_in_one_entry_of_a_table():
    table = torch.zeros(1500, dtype=torch.float64)
    table[77] = 1

    def transition(s, a, w):
        x = w[..., :1] + table[s.long()] * w[..., 1:]
        return torch.where((x > 0.3) & (x < 0.3001), 0 * s, s)

    noise = [skalp.Scenarios([0, 1], [0.9, 0.1]), stats.uniform()]
    mdp = create_mdp(
        create_lattice(1499),
        BINARY,
        lambda s, a, w: ((s == 0) + a)[..., 0],
        transition,
        noise=noise,
        initial_state=[77],
    )
    assert_encloses(mdp, 9e-5 / (1 - 0.5 * (1 - 9e-5)), "exact", 0.01)


@pytest.mark.parametrize(
    "read_state",
    [
        lambda s: copy.deepcopy(s.detach()),
        lambda s: torch.sparse.mm(torch.eye(1).to(s).to_sparse(), s.reshape(1, -1)).reshape(s.shape),
    ],
)
def test_an_operation_that_cannot_be_traced_reads_everything(read_state):
    mdp = create_mdp(
        create_lattice(4), BINARY, lambda s, a, w: (read_state(s) + a)[..., 0], initial_state=[3]
    )
    assert_encloses(mdp, 6, "exact", 1e-6)


@pytest.mark.parametrize("solver", ["exact", "grid"])
def test_a_budget_with_coefficients_of_different_scales(solver):
    mdp = create_mdp(
        BINARY,
        create_lattice(250, 3),
        lambda s, a, w: -10 * a[..., 0] - a[..., 1],
        action_sums=lambda s: ([[1e7, 1]], [1e7]),
    )
    assert_encloses(mdp, -20, solver, 1e-6, solver=solver)


def test_refinement_ends_when_only_quadrature_error_remains():
    def cost(s, a, w):
        return (a + 10 * (100 * (s - 0.3137)).clamp(0, 1))[..., 0]

    assert_encloses(
        create_mdp(UNIT, BINARY, cost, lambda s, a, w: w, noise=stats.uniform()), 6.813, "grid", 0.1
    )


def test_a_narrow_basin_at_a_different_action_in_each_state():
    def cost(s, a, w):
        return (2 + a - 3 * compute_spike(a, 0.3 + 0.0137 * s, 1e-4))[..., 0]

    assert_encloses(create_mdp(create_lattice(30), UNIT, cost, initial_state=[7]), -1.2082, "grid")


@pytest.mark.parametrize(("center", "half_width"), [(0.3137, 1e-4), (0.7311, 1e-4), (0.5711, 1e-7)])
def test_a_narrow_peak_among_uniform_initial_states(center, half_width):
    def cost(s, a, w):
        return (1 + a + compute_spike(s, center, half_width) / half_width)[..., 0]

    assert_encloses(create_mdp(UNIT, BINARY, cost, initial_state="uniform"), 4, "grid")
