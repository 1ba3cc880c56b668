"""The result of ``score`` and ``evaluate``."""

import math
from typing import Any, Self


class Bounds(tuple):
    """``(lower, upper)`` on the optimal cost, each a one-sided 99% limit where it is estimated.

    Attributes
    ----------
    policy_cost, policy_cost_se : float
        The simulated cost of the policy behind ``upper``, and its standard error.
    lower_method : {"alp", "exact", "hindsight"}
        The source of ``lower``. Under "exact" neither end has any sampling error.
    lower_se : float
        The standard error of ``lower``; zero for the ALP bound from listed initial states.
    alp_bound : float
    hindsight_bound : float or None
        None unless it is ``lower``: it may not apply, fail a check, or be below ``alp_bound``.
    quadrature_error : float
        The larger of the amounts by which the two ends were widened for inexact expectations.

    Examples
    --------
    >>> bounds = Bounds(100.0, 101.0)
    >>> lower, upper = bounds
    >>> bounds.width, bounds.gap
    (1.0, 0.01)
    """

    policy_cost: float
    policy_cost_se: float
    lower_method: str
    lower_se: float
    alp_bound: float
    hindsight_bound: float | None
    quadrature_error: float

    def __new__(
        cls,
        lower: float,
        upper: float,
        *,
        policy_cost: float = math.nan,
        policy_cost_se: float = math.nan,
        lower_method: str = "alp",
        lower_se: float = 0.0,
        alp_bound: float = math.nan,
        hindsight_bound: float | None = None,
        quadrature_error: float = 0.0,
    ) -> Self:
        self = super().__new__(cls, (float(lower), float(upper)))
        self.policy_cost, self.policy_cost_se = policy_cost, policy_cost_se
        self.lower_method, self.lower_se = lower_method, lower_se
        self.alp_bound, self.hindsight_bound = alp_bound, hindsight_bound
        self.quadrature_error = quadrature_error
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    @property
    def lower(self) -> float:
        return self[0]

    @property
    def upper(self) -> float:
        return self[1]

    @property
    def width(self) -> float:
        """``upper - lower``."""
        return self.upper - self.lower

    @property
    def gap(self) -> float:
        """The width as a fraction of the end nearer zero; infinite when the pair encloses zero."""
        if self.lower <= 0 <= self.upper:
            return math.inf
        return self.width / min(abs(self.lower), abs(self.upper))

    def item(self) -> float:
        """Minus the width: the one number by which scikit-learn's searches rank."""
        return -self.width

    def _format(self, value: float) -> str:
        """Enough digits to show the width to three figures."""
        size = max(abs(self.lower), abs(self.upper))
        ratio = size / self.width if 0 < self.width < math.inf else 1e4
        return f"{value:.{min(max(3 + math.ceil(math.log10(max(ratio, 1))), 6), 15)}g}"

    def _get_rows(self) -> dict[str, str]:
        rows = {
            "lower": self._format(self.lower),
            "upper": self._format(self.upper),
            "gap": f"{100 * self.gap:.3g}%" if self.gap < math.inf else "inf",
        }
        if not math.isnan(self.policy_cost):
            rows["policy_cost"] = f"{self._format(self.policy_cost)} ± {self.policy_cost_se:.2g}"
            rows["lower_method"] = self.lower_method
        return rows

    def __repr__(self) -> str:
        return "Bounds(" + ", ".join(f"{name}={text}" for name, text in self._get_rows().items()) + ")"

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in self._get_rows().items())
        return f"<table><caption>Bounds on the optimal cost</caption>{rows}</table>"
