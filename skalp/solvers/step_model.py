"""The proximal step over a set of constraints, and its quadratic model at the solution."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..optimize.proximal_qp import StepProblem, StepResult, factorize


def build_step_problem(
    rows: Tensor,
    costs: Tensor,
    unit: float,
    objective: Tensor,
    ridge: Tensor,
    center: Tensor,
    tolerance: float,
) -> StepProblem:
    """The step with an intercept as its last variable. ``center`` and ``tolerance`` are in ``unit``."""
    return StepProblem(
        pad(rows, (0, 1), value=1.0),
        (costs - costs.min()) / unit,
        pad(objective, (0, 1), value=1.0),
        pad(ridge, (0, 1)),
        pad(center, (0, 1)),
        tolerance,
    )


class StepModel:
    """Estimates how the step's objective changes if a constraint or a feature is added or removed.

    ``unit`` is the problem's unit of cost, and ``ridge`` the penalty on a feature of unit ``roughness``.
    """

    def __init__(self, problem: StepProblem, result: StepResult, unit: float, ridge: float) -> None:
        self.problem, self.result, self.unit, self.ridge = problem, result, unit, ridge
        # Slacks are clamped at a typical binding one, since sampling will replace the very tightest rows.
        binding = result.duals.topk(min(3 * len(result.x), len(result.duals))).indices
        self.weights = result.duals / result.slacks.clamp(min=result.slacks[binding].median())
        self.factor = factorize(problem.rows, self.weights, problem.ridge)
        # One product with the inverse is far faster than a triangular solve for each row.
        identity = torch.ones_like(result.x).diag()
        self.whitening = torch.linalg.solve_triangular(self.factor.T, identity, upper=True)
        self.whitened = (problem.rows @ self.whitening).float()

    def compute_leverage(self) -> Tensor:
        """The influence of each constraint on the solution."""
        return self.whitened.norm(dim=1).square() * self.result.duals / self.result.slacks

    def select_columns(self, columns: Tensor, objective: Tensor, ridge: Tensor, count: int) -> Tensor:
        """Indices of ``count`` candidate columns, by forward selection on the Newton gain."""
        prices, root = objective - self.result.duals @ columns, self.weights.sqrt().float()[:, None]
        whitened, residuals = self.whitened * root, columns.float().mul_(root)
        explained = whitened.T @ residuals
        residuals.addmm_(whitened, explained, alpha=-1)

        # The Schur complement of the current columns, including their ridge penalty.
        penalized = self.whitening @ explained.double() * self.problem.ridge.sqrt()[:, None]
        gram = torch.addmm((residuals.T @ residuals).double(), penalized.T, penalized)
        curvature = gram.diagonal() + ridge
        selected: list[Tensor] = []
        eliminated = prices.new_zeros(0, len(prices))
        for _ in range(min(count, len(prices))):
            # The index stays a tensor, since reading a number would synchronize a GPU.
            j = (prices**2 / curvature.clamp(min=ridge)).nan_to_num(0.0).argmax(0, keepdim=True)
            pivot = curvature[j].clamp(min=ridge[j]).sqrt()
            row = (gram[j] - eliminated[:, j].T @ eliminated) / pivot
            prices = (prices - row[0] * prices[j] / pivot).index_fill_(0, j, 0)
            curvature = (curvature - row[0] ** 2).index_fill_(0, j, torch.inf)
            eliminated = torch.cat([eliminated, row])
            selected.append(j)
        return torch.cat(selected)

    def prune_features(self, count: int) -> tuple[Tensor, Tensor]:
        """Drop the ``count`` features of minimum loss; return the indices kept and their adjusted weights."""
        inverse, coef = torch.cholesky_inverse(self.factor)[:-1, :-1], self.result.x[:-1]
        is_kept = torch.ones_like(coef, dtype=torch.bool)
        for _ in range(count):
            loss = torch.where(is_kept, coef**2 / inverse.diagonal().clamp(min=1e-300), torch.inf)
            j = loss.argmin(0, keepdim=True)
            row = inverse[j][0]
            column = row / row[j]
            coef, inverse = coef - column * coef[j], torch.addr(inverse, column, row, alpha=-1)
            is_kept.index_fill_(0, j, False)
        return is_kept.nonzero()[:, 0], self.unit * coef[is_kept]
