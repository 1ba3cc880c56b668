"""Bounds against time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..bounds import Bounds
from ..estimators.base import BaseALP
from ._display import Display

_SERIES: dict[str, dict[str, Any]] = {
    "upper_estimate": {"label": "upper estimate", "color": "C1"},
    "objective": {"label": "solver's objective", "color": "C7", "linestyle": ":"},
    "lower_estimate": {"label": "lower estimate", "color": "C0"},
    "mcmc_estimate": {"label": "MCMC estimate", "color": "C4"},
    "upper": {"label": "upper bound, checked", "color": "C1", "linestyle": "none", "marker": "v"},
    "lower": {"label": "lower bound, checked", "color": "C0", "linestyle": "none", "marker": "^"},
}


@dataclass(eq=False, repr=False)
class ConvergenceDisplay(Display):
    """The convergence of a fit to the optimum.

    The lines are the solver's running estimates, which are not bounds and may cross the optimum. The
    markers, where a ``tol`` was checked, and the band from ``score`` are bounds.

    Attributes
    ----------
    history : list of dict
    bounds : Bounds or None
    lines_ : dict
        The line of each key of the history that was drawn.
    ax_, figure_
        The matplotlib objects.
    """

    history: list[dict[str, float]]
    bounds: Bounds | None = None

    @classmethod
    def from_estimator(cls, estimator: BaseALP, *, score: bool = True, ax: Any = None, **style: Any) -> Self:
        """Plot ``history_`` against time; with ``score``, also compute the final bounds and show them."""
        check_is_fitted(estimator)
        return cls(estimator.history_, estimator.score() if score else None).plot(ax, **style)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        self.lines_, visible_values = {}, list(self.bounds or ())
        for key, series_style in _SERIES.items():
            points = [(entry["time"], entry[key]) for entry in self.history if key in entry]
            if points:
                times, values = zip(*points, strict=True)
                marker_style = {"marker": "." if len(points) < 100 else None}
                (self.lines_[key],) = ax.plot(times, values, **{**marker_style, **series_style, **style})
                # Early estimates can be outliers that would dominate the y range.
                visible_values += values if key in ("lower", "upper") else values[len(values) // 4 :]
        if self.bounds is not None:
            ax.axhspan(*self.bounds, facecolor=("C2", 0.25), edgecolor="C2", label="final bounds")
        finite = [value for value in visible_values if np.isfinite(value)]
        if finite and np.ptp(finite) > 0:
            margin = 0.15 * np.ptp(finite)
            ax.set_ylim(min(finite) - margin, max(finite) + margin)
        ax.set(xlabel="seconds", ylabel="discounted cost")
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.legend()
