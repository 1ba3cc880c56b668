"""HiGHS helpers for the linear and quadratic programs."""

from typing import Any

import highspy
import numpy as np


def check_status(status: highspy.HighsStatus, action: str) -> None:
    """Raise on an error only: HiGHS warns when it drops tiny entries or stops at a limit."""
    if status == highspy.HighsStatus.kError:
        raise RuntimeError(f"HiGHS failed to {action}.")


def set_options(highs: highspy.Highs, **options: Any) -> None:
    for name, value in options.items():
        check_status(highs.setOptionValue(name, value), f"set {name}")


def create_program(costs: np.ndarray, bounds: np.ndarray, **options: Any) -> highspy.Highs:
    """A program with no rows and no logging that minimises ``costs @ x`` over ``|x| <= bounds``."""
    highs = highspy.Highs()
    set_options(highs, output_flag=False, **options)
    empty = np.zeros(0, np.int32)
    status = highs.addCols(len(costs), costs, -bounds, bounds, 0, empty, empty, np.zeros(0))
    check_status(status, "add columns")
    return highs


def add_rows(highs: highspy.Highs, rows: np.ndarray, limits: np.ndarray) -> None:
    """Add the dense constraints ``rows @ x <= limits``."""
    m, n = rows.shape
    starts, columns = n * np.arange(m, dtype=np.int32), np.tile(np.arange(n, dtype=np.int32), m)
    status = highs.addRows(m, np.full(m, -np.inf), limits, m * n, starts, columns, rows.ravel())
    check_status(status, "add rows")
