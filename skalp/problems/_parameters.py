"""Validation of the built-in problems' parameters."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_scalar

from ..mdp import Scenarios


def validate_integer(value: Any, name: str, min_value: int, max_value: int | None = None) -> None:
    check_scalar(value, name, numbers.Integral, min_val=min_value, max_val=max_value)


def validate_non_negative(problem: Any, *names: str, positive: bool = False) -> None:
    """Each named attribute must be finite and non-negative, or strictly positive if ``positive``."""
    for name in names:
        value = getattr(problem, name)
        if (
            not isinstance(value, numbers.Real)
            or not 0 <= float(value) < math.inf
            or (positive and not value)
        ):
            raise ValueError(
                f"{name} must be a finite number {'> 0' if positive else '>= 0'}, not {value!r}."
            )


def validate_discount(discount: Any) -> None:
    if not isinstance(discount, numbers.Real) or not 0 < float(discount) < 1:
        raise ValueError(f"discount must lie strictly between 0 and 1, not {discount!r}.")


def read_array(values: Any, name: str) -> NDArray[np.float64]:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} must contain finite numbers, not {values!r}.")
    return array


def read_demand(demand: Any) -> Any:
    """Return a distribution unchanged, and convert a sales history to equally likely scenarios."""
    if hasattr(demand, "rvs"):
        return demand
    if isinstance(demand, Scenarios):
        sales, labels = demand.values, None
    else:
        labels = demand.index if hasattr(demand, "iloc") else None
        sales = np.asarray(demand, dtype=object)
    if sales.ndim == 0 or not sales.size or sales.size != len(sales):
        raise ValueError(f"demand must be a distribution or sales in one column, not shape {sales.shape}.")
    for row, sale in enumerate(sales.ravel().tolist()):
        if not isinstance(sale, numbers.Number) or not 0 <= float(sale) < math.inf:  # type: ignore[arg-type]
            label = f" ({labels[row]})" if labels is not None and labels[row] != row else ""
            raise ValueError(f"demand is missing, negative or not a number in row {row}{label}: {sale!r}.")
    return demand if isinstance(demand, Scenarios) else Scenarios(sales.ravel().astype(float))
