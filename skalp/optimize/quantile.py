"""A proximal step with penalised constraint violations: a smoothed quantile regression.

    maximise  objective @ x − Σ ridge (x − center)² / 2 − Σ penalties (√(r² + width²) − r) / 2

Here ``r = costs − rows @ x``, and the problem's ``tolerance`` is the smoothing width. As in the proximal QP,
the last coordinate of x is the intercept, so ``penalties`` must sum to more than one.
"""

import torch
from torch import Tensor

from .proximal_qp import StepProblem, StepResult, factorize


def solve_quantile_step(problem: StepProblem, penalties: Tensor) -> StepResult:
    """The primal-dual Newton method of Chan, Golub and Mulet (1999), with a line search."""
    rows, costs, objective, ridge, center, width = problem

    def smooth_abs(r: Tensor) -> Tensor:
        return (r * r + width**2).sqrt()

    def compute_duals(r: Tensor) -> Tensor:
        return penalties * (1 - r / smooth_abs(r)) / 2

    def compute_loss(x: Tensor, r: Tensor) -> Tensor:
        return (smooth_abs(r) - r) @ penalties / 2 - x @ objective + (x - center) ** 2 @ ridge / 2

    x = center.clone()
    x[-1] += (costs - rows @ x).quantile(float(1 / penalties.sum()))
    r, step_sizes = costs - rows @ x, 0.6 ** torch.arange(12).to(x)[:, None]
    sign = torch.zeros_like(r)  # The dual variable for r / √(r² + width²), which linearises poorly.
    for _ in range(30):
        curvature = (1 - sign * r / smooth_abs(r)) / smooth_abs(r)
        gradient = objective - ridge * (x - center) - compute_duals(r) @ rows
        factor = factorize(rows, penalties * curvature / 2, ridge)
        newton_step = torch.cholesky_solve(gradient[:, None], factor)[:, 0]
        row_change = rows @ newton_step
        sign = (r / smooth_abs(r) - curvature * row_change).clamp(0.01 * sign - 0.99, 0.01 * sign + 0.99)
        losses = compute_loss(x + step_sizes * newton_step, r - step_sizes * row_change)
        step_size = step_sizes[losses.argmin()]
        x, r = x + step_size * newton_step, r - step_size * row_change
        if gradient @ newton_step < 0.05 * width:
            break
    # These slacks make duals / slacks the curvature of the loss, as in the interior-point method.
    slacks = smooth_abs(r) ** 2 / (smooth_abs(r) + r).clamp(min=1e-3 * width)
    return StepResult(x, compute_duals(r) / compute_duals(r).sum(), slacks)
