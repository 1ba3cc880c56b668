"""The proximal step of the bundle solver.

    maximise  objective @ x − Σ ridge (x − center)² / 2   subject to   rows @ x ≤ costs

The last coordinate of x is the intercept: its column is all ones, and it has no ridge. The QP is solved
only to within ``tolerance``, deliberately: a solution on the central path stabilises the outer iterations,
and its duals are a smooth probability measure on the state-action pairs.
"""

from typing import NamedTuple

import numpy as np
import piqp
import torch
from torch import Tensor


class StepProblem(NamedTuple):
    rows: Tensor
    costs: Tensor
    objective: Tensor
    ridge: Tensor
    center: Tensor
    tolerance: float


class StepResult(NamedTuple):
    x: Tensor
    duals: Tensor
    slacks: Tensor


def _compute_lower_gram(rows: Tensor, weights: Tensor) -> Tensor:
    """``rows.T @ diag(weights) @ rows`` on and below the diagonal, the part that Cholesky reads."""
    size = rows.shape[1]
    matrix = rows.new_zeros(size, size)
    height, width = (1024, max(64, -(-size // 6))) if rows.is_cpu else (len(rows), size)
    for block, block_weights in zip(rows.split(height), weights.split(height), strict=True):
        weighted = block * block_weights[:, None]  # A block stays in the cache.
        for start in range(0, size, width):
            matrix[start:, start : start + width].addmm_(
                block[:, start:].T, weighted[:, start : start + width]
            )
    return matrix


def factorize(rows: Tensor, weights: Tensor, ridge: Tensor) -> Tensor:
    """The Cholesky factor of ``rows.T @ diag(weights) @ rows + diag(ridge)``, damped if necessary."""
    matrix = _compute_lower_gram(rows, weights)
    for damping in (1e-14, 1e-11, 1e-8, 1e-5):
        factor, error_code = torch.linalg.cholesky_ex(matrix + (ridge + damping * matrix.diagonal()).diag())
        if not error_code:
            return factor
    raise RuntimeError("The Newton system is singular or not finite; check the basis for NaN.")


def solve_by_interior_point(problem: StepProblem) -> StepResult:
    """Mehrotra's predictor-corrector method, from a feasible start, stopping on the central path."""
    rows, costs, objective, ridge, center, tolerance = problem
    x, slacks = center.clone(), costs - rows @ center
    min_slack = slacks.min()
    x[-1] += min_slack - (0.3 * (slacks.median() - min_slack)).clamp(min=tolerance)
    slacks = costs - rows @ x
    duals = 1 / slacks / (1 / slacks).sum()
    dual_residual = 1.0  # relative to the initial dual residual

    for _ in range(60):
        gap = float(slacks @ duals)
        if gap < tolerance and dual_residual < 1e-3:
            break
        gradient = objective - ridge * (x - center)
        weights = duals / slacks
        factor = factorize(rows, weights, ridge)

        row_change = rows @ torch.cholesky_solve(gradient[:, None], factor)[:, 0]
        dual_step = weights * row_change - duals
        primal_size, dual_size = _compute_step_sizes(slacks, -row_change, duals, dual_step)
        gap_ratio = float((slacks - primal_size * row_change) @ (duals + dual_size * dual_step)) / gap
        target = max(min(gap_ratio, 1) ** 2 * gap, tolerance / 2) / len(rows)
        centering = (target + min(primal_size, dual_size) * row_change * dual_step) / slacks

        newton_step = torch.cholesky_solve((gradient - centering @ rows)[:, None], factor)[:, 0]
        row_change = rows @ newton_step
        dual_step = centering + weights * row_change - duals
        primal_size, dual_size = _compute_step_sizes(slacks, -row_change, duals, dual_step)
        x, slacks = x + primal_size * newton_step, slacks - primal_size * row_change
        duals = duals + dual_size * dual_step
        dual_residual *= 1 - dual_size
    return StepResult(x, duals / duals.sum(), slacks)


def _compute_step_sizes(slacks: Tensor, slack_step: Tensor, duals: Tensor, dual_step: Tensor) -> list[float]:
    min_ratios = torch.stack([(slack_step / slacks).min(), (dual_step / duals).min()])
    return (-0.99 / min_ratios.clamp(max=-0.99)).tolist()


def solve_by_piqp(problem: StepProblem) -> StepResult:
    """Solve ``problem`` with PIQP's dense solver."""
    rows, costs, objective, ridge, center = (tensor.cpu().numpy() for tensor in problem[:5])
    solver = piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = problem.tolerance
    solver.settings.eps_duality_gap_rel = 0
    solver.setup(np.diag(ridge).T, -objective - ridge * center, G=np.asfortranarray(rows), h_u=costs)
    status = solver.solve()
    if status != piqp.PIQP_SOLVED:
        raise RuntimeError(f"PIQP did not solve the proximal step: {status.name}.")
    result = solver.result
    x, duals, slacks = (problem.costs.new_tensor(v) for v in (result.x, result.z_u, result.s_u))
    return StepResult(x, duals / duals.sum(), slacks)
