"""Euclidean projection onto a polytope, by HiGHS's active-set QP solver.

On nearly parallel faces that solver can cycle, report a feasible QP as infeasible, or return an inaccurate
solution as optimal. Its result is therefore checked against the KKT conditions. If the check fails, the
active set is recomputed from the dual problem by non-negative least squares (NNLS).
"""

from typing import Self

import highspy
import numpy as np
from scipy.optimize import nnls

from ..mdp import Box
from .highs import add_rows, check_status, create_program

#: Relative rounding error of a slack. Kept tight: a violation v of faces at an angle t moves x by v / t.
_SLACK_RTOL = 4 * np.finfo(float).eps
#: The polytope is empty if it has no point after ``limits`` are relaxed by this relative amount.
_FEASIBILITY_TOLERANCE = 1e-11
#: A relative stationarity residual bounds the relative error, since projection is non-expansive.
_STATIONARITY_TOLERANCE = 1e-9
#: Unit normals with a smaller relative singular value are linearly dependent up to rounding.
_RANK_TOLERANCE = 1e-13


class Polytope:
    """The points with ``rows @ x <= limits``.

    Examples
    --------
    >>> Polytope.from_box(Box([0, 0], [4, 4], cuts=([[1, 1]], [4]))).project(np.array([4.0, 4.0])).round(6)
    array([2., 2.])
    """

    def __init__(self, rows: np.ndarray, limits: np.ndarray) -> None:
        norm = np.linalg.norm(rows, axis=1)
        self.rows, self.limits = rows / norm[:, None], limits / norm

    @classmethod
    def from_box(cls, box: Box, transform: np.ndarray | None = None) -> Self:
        """The points x for which ``transform @ x`` lies in ``box``, whose bounds may be infinite."""
        identity = np.eye(box.dim)
        rows = np.vstack([identity, -identity, box.cut_matrix.cpu().numpy()])
        limits = np.concatenate([side.cpu().numpy() for side in (box.high, -box.low, box.cut_limits)])
        rows, limits = rows[limits < np.inf], limits[limits < np.inf]
        return cls(rows if transform is None else rows @ transform, limits)

    def project(self, point: np.ndarray) -> np.ndarray:
        """The point nearest to ``point``. Only violated constraints are added to the QP, to keep it small."""
        slack = self.limits - self.rows @ point
        magnitude = np.abs(self.limits) + np.linalg.norm(point)
        is_included, step = np.zeros(len(slack), bool), np.zeros_like(point)
        while (is_violated := ~is_included & (self.rows @ step > slack + _SLACK_RTOL * magnitude)).any():
            is_included |= is_violated
            step = _find_shortest_step(self.rows[is_included], slack[is_included], magnitude[is_included])
        return point + step


def _find_shortest_step(rows: np.ndarray, slack: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """The shortest x with ``rows @ x <= slack``; ``magnitude`` scales the rounding error of ``slack``."""
    multipliers = _solve_qp(rows, slack)
    if multipliers is not None:
        is_active = multipliers > 0
        # Solving the active set again removes the error that HiGHS's tolerances leave.
        step = np.linalg.lstsq(rows[is_active], slack[is_active])[0]
        residual, norm = rows @ step - slack, np.linalg.norm(step)
        error = np.where(is_active, np.abs(residual), residual)
        is_stationary = np.linalg.norm(step + multipliers @ rows) <= _STATIONARITY_TOLERANCE * norm
        if is_stationary and (error <= _SLACK_RTOL * (magnitude + len(step) * norm)).all():
            return step
    # Rounding can make a polytope with no interior empty, so the limits are relaxed.
    for tolerance in (_SLACK_RTOL, _FEASIBILITY_TOLERANCE):
        limits = slack + tolerance * magnitude
        step = _solve_nnls(rows, limits)
        # Large multipliers cancel in step, so one iterative refinement restores its feasibility.
        if step is not None and (correction := _solve_nnls(rows, limits - rows @ step)) is not None:
            return step + correction
    raise ValueError("theta_set is empty: no weights satisfy all of its bounds and cuts.")


def _solve_qp(rows: np.ndarray, limits: np.ndarray) -> np.ndarray | None:
    """The multipliers of ``min |x|² / 2`` with ``rows @ x <= limits``, or None unless HiGHS is optimal."""
    reduced = np.linalg.qr(rows.T, mode="r")  # x lies in the span of the rows.
    n = len(reduced)
    scale = -limits.min() / 1000  # HiGHS's thresholds are absolute, and it stalls on steps as short as 1.
    # The solver can cycle, hence the iteration limit. A definite Hessian needs no regularisation.
    highs = create_program(
        np.zeros(n),
        np.full(n, np.inf),
        qp_iteration_limit=1000 + 100 * len(rows),
        qp_nullspace_limit=n + 1,
        qp_regularization_value=0.0,
    )
    add_rows(highs, reduced.T, limits / scale)
    diagonal = np.arange(n + 1, dtype=np.int32)
    triangular = int(highspy.HessianFormat.kTriangular)
    check_status(highs.passHessian(n, n, triangular, diagonal, diagonal[:n], np.ones(n)), "set the Hessian")
    has_failed = highs.run() == highspy.HighsStatus.kError
    if has_failed or highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None
    return scale * np.maximum(-np.array(highs.getSolution().row_dual), 0)


def _solve_nnls(rows: np.ndarray, limits: np.ndarray) -> np.ndarray | None:
    """The solution of the QP in :func:`_solve_qp`, or None if it is infeasible.

    This is the least-distance reduction to NNLS, whose residual norm is ``1 / sqrt(1 + |x / scale|²)``.
    """
    scale = -limits.min()
    if scale <= 0:
        return np.zeros(rows.shape[1])
    matrix = np.vstack([rows.T, limits / scale])
    weights, residual_norm = nnls(matrix, np.append(np.zeros(rows.shape[1]), -1), maxiter=100 * len(rows))
    if residual_norm <= _RANK_TOLERANCE * weights.sum():
        return None
    return -scale / residual_norm**2 * weights @ rows
