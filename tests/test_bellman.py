import pytest
import torch
from torch.testing import assert_close

import skalp
from skalp._tensors import apply_in_batches, create_generator

PROBLEMS = [
    skalp.PerishableInventory(3),
    skalp.PerishableInventory(10),
    skalp.BackloggedInventory(),
    skalp.LinearQuadratic(4, 2),
    skalp.EnergyStorage(),
]


def compute_reference_slack(bellman, x):
    model = bellman.model
    cost, states, weights = model.compute_outcomes(x, bellman.n_nodes)
    next_values = (bellman.basis.transform(states) @ bellman.coef * weights).sum(1)
    return cost + model.mdp.discount * next_values - bellman.basis.transform(x[:, : model.d]) @ bellman.coef


@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize("basis_type", [skalp.RandomSoftplusBasis, skalp.RandomFourierBasis])
@pytest.mark.parametrize("mdp", PROBLEMS, ids=lambda mdp: type(mdp).__name__)
def test_slack_and_its_gradient_agree_with_autograd(build_bellman, mdp, basis_type, row_count):
    bellman = build_bellman(mdp, basis_type(30))
    z = bellman.model.pairs.sample(row_count, create_generator(1)).requires_grad_()
    expected = compute_reference_slack(bellman, bellman.model.to_absolute(z))
    slack, gradient = bellman.compute_slack_and_gradient(z.detach())
    assert_close(slack, expected.detach())
    assert_close(gradient, torch.autograd.grad(expected.sum(), z)[0])
    assert_close(torch.autograd.grad(bellman.compute_energy(z).sum(), z)[0], gradient)


@pytest.mark.parametrize(
    "mdp",
    [*PROBLEMS, skalp.LostSalesInventory(3), skalp.QueueingNetwork(3)],
    ids=lambda mdp: type(mdp).__name__,
)
def test_slack_equals_costs_minus_rows_times_coef(build_bellman, mdp):
    bellman = build_bellman(mdp, skalp.RandomSoftplusBasis(30))
    x = bellman.model.sample_pairs(3000, create_generator(1))
    costs, rows = bellman.build_constraints(x)
    assert_close(bellman.compute_slack(x), compute_reference_slack(bellman, x))
    assert_close(costs - rows @ bellman.coef, compute_reference_slack(bellman, x))


def test_the_exact_value_function_has_zero_slack_at_the_optimal_action(riccati_bellman):
    bellman, solution = riccati_bellman
    s = torch.randn(50, 3, generator=create_generator(0), dtype=torch.float64)
    optimal_pairs = torch.cat([s, torch.from_numpy(solution.policy(s))], 1)
    assert bellman.compute_slack(optimal_pairs).abs().max() < 1e-9
    assert bellman.compute_slack(optimal_pairs + torch.tensor([0, 0, 0, 0.1, 0])).min() > 0.01


@pytest.mark.parametrize("row_count", [1, 32, 33, 1000])
def test_concatenated_batches_equal_the_result_of_one_call(row_count):
    def compute_outputs(x, y):
        return x * y[:, None], y > 0.5

    x, y = (
        torch.rand(row_count, 3, generator=torch.Generator()),
        torch.rand(row_count, generator=torch.Generator()),
    )
    assert_close(apply_in_batches(compute_outputs, 32, x, y), compute_outputs(x, y))
    assert_close(apply_in_batches(torch.neg, 32, x), -x)


def test_a_rule_for_high_dimensional_noise_is_checked_against_a_larger_one(build_bellman):
    bellman = build_bellman(skalp.LinearQuadratic(20, 1), lambda s: s.pow(4).sum(-1))
    x = bellman.model.sample_pairs(32, create_generator(0, bellman.model.device))

    def measure_error(rule):
        return float(
            (rule.compute_q_values(x) - bellman.with_quadrature(8192).compute_q_values(x)).abs().mean()
        )

    tolerance = measure_error(bellman.with_quadrature(4)) / 3
    assert measure_error(bellman.select_quadrature(x, tolerance, 2048)) < 1.5 * tolerance
