import pytest
import torch
from torch.testing import assert_close

from skalp._tensors import create_generator, draw_normal
from skalp.optimize.proximal_qp import StepProblem, solve_by_interior_point, solve_by_piqp


def make_random_problem(seed, size, tolerance):
    generator, pad = create_generator(seed), torch.nn.functional.pad
    return StepProblem(
        rows=pad(draw_normal(generator, 10 * size, size), (0, 1), value=1.0),
        costs=draw_normal(generator, 10 * size).abs(),
        objective=pad(0.1 * draw_normal(generator, size), (0, 1), value=1.0),
        ridge=pad(torch.full((size,), 0.01).double(), (0, 1)),
        center=draw_normal(generator, size + 1),
        tolerance=tolerance,
    )


def compute_objective(problem, x):
    return float(problem.objective @ x - problem.ridge @ (x - problem.center) ** 2 / 2)


@pytest.mark.parametrize("size", [3, 40, 150])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
def test_solution_is_feasible_and_within_tolerance_of_piqp(size, tolerance):
    problem = make_random_problem(size, size, tolerance)
    x, duals, slacks = solve_by_interior_point(problem)
    optimum = compute_objective(problem, solve_by_piqp(problem._replace(tolerance=1e-9)).x)
    assert_close(slacks, problem.costs - problem.rows @ x)
    assert slacks.min() > 0 and duals.min() > 0
    assert optimum - 1.01 * tolerance <= compute_objective(problem, x) <= optimum + 1e-8
    assert_close(
        duals @ problem.rows, problem.objective - problem.ridge * (x - problem.center), atol=2e-3, rtol=0
    )


def test_non_finite_row_raises():
    problem = make_random_problem(0, 5, 1e-3)
    problem.rows[0, 0] = torch.nan
    with pytest.raises(RuntimeError, match="not finite"):
        solve_by_interior_point(problem)
