"""A dense LP with far more constraints than variables, solved by constraint generation with HiGHS.

Each iteration adds some violated constraints and drops those with the largest slack. Both preserve the
dual feasibility of the simplex basis, so the dual simplex method is warm-started.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import highspy
import numpy as np

from .highs import add_rows, check_status, create_program, set_options

#: Ten times HiGHS's primal feasibility tolerance.
_FEASIBILITY_TOLERANCE = 1e-6


class Constraints(NamedTuple):
    """``rows @ x <= limits``."""

    rows: np.ndarray
    limits: np.ndarray


class Vertex(NamedTuple):
    x: np.ndarray
    #: The working set, as indices into the concatenated blocks, and its multipliers.
    working_set: np.ndarray
    duals: np.ndarray
    n_violated: int
    #: Whether ``x`` is optimal for the full LP.
    is_optimal: bool


def solve_lazily(
    objective: np.ndarray,
    bounds: np.ndarray,
    blocks: list[Constraints],
    initial_order: np.ndarray,
    get_remaining_seconds: Callable[[], float],
) -> Iterator[Vertex]:
    """Maximise ``objective @ x`` subject to ``|x| <= bounds`` and ``blocks``, yielding each iterate.

    ``initial_order`` ranks the constraints for the first working set. Stops at the optimum or on timeout.
    """
    n = len(objective)
    # Presolve finds no reductions in dense rows.
    highs = create_program(-objective, bounds, solver="simplex", presolve="off")
    offsets = np.cumsum([0] + [len(block.limits) for block in blocks])
    working_set, added, min_objective = initial_order[:0], np.sort(initial_order[: 3 * n]), np.inf
    while True:
        for (rows, limits), start, stop in zip(blocks, offsets, offsets[1:], strict=False):
            indices = added[(start <= added) & (added < stop)] - start
            add_rows(highs, rows[indices], limits[indices])
        working_set = np.append(working_set, added)
        if not _solve_relaxation(highs, get_remaining_seconds()):
            if min_objective == np.inf:
                yield Vertex(np.zeros(n), working_set, np.zeros(len(working_set)), 0, is_optimal=False)
            return
        solution = highs.getSolution()
        x = np.array(solution.col_value)
        slack = np.concatenate([limits - rows @ x for rows, limits in blocks])
        violated = np.setdiff1d(
            np.flatnonzero(slack < -_FEASIBILITY_TOLERANCE), working_set, assume_unique=True
        )
        yield Vertex(
            x, working_set, -np.array(solution.row_dual), len(violated), is_optimal=not len(violated)
        )
        if not len(violated):
            return
        # The most violated constraints are nearly redundant, so sample evenly by rank of violation.
        added = np.sort(violated[slack[violated].argsort()[:: -(-len(violated) // max(n, 50))]])
        # Rows are dropped only after the objective decreases, which prevents cycling.
        if objective @ x < min_objective - 1e-9:
            dropped = slack[working_set].argsort()[n + max(n, 50) :]
            dropped = np.sort(dropped[slack[working_set[dropped]] > _FEASIBILITY_TOLERANCE])
            check_status(highs.deleteRows(len(dropped), dropped.astype(np.int32)), "drop rows")
            working_set = np.delete(working_set, dropped)
        min_objective = min(min_objective, objective @ x)


def _solve_relaxation(highs: highspy.Highs, timeout: float) -> bool:
    """Solve the LP on the working set; False on timeout."""
    # HiGHS applies time_limit to the cumulative time of all runs.
    set_options(highs, time_limit=highs.getRunTime() + max(timeout, 0.0))
    check_status(highs.run(), "solve the LP")
    status = highs.getModelStatus()
    if status not in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kTimeLimit):
        raise RuntimeError(f"HiGHS did not solve the LP: {highs.modelStatusToString(status)}.")
    return status == highspy.HighsModelStatus.kOptimal
