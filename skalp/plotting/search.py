"""A heat map of a search over two parameters."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._display import Display

_SYMBOLS = {"lam": "λ (lam)", "eta": "η (eta)"}


@dataclass(eq=False, repr=False)
class SearchDisplay(Display):
    """The width of the bounds for each pair of values of two parameters. The narrowest is in bold.

    Attributes
    ----------
    widths : ndarray of shape (len(y_values), len(x_values))
        The minimum width over any other parameters; NaN where no candidate succeeded.
    x_values, y_values : list
    ax_, figure_, artist_
        The matplotlib objects.
    """

    widths: np.ndarray
    x_values: list
    y_values: list
    labels: tuple[str, str]

    @classmethod
    def from_estimator(
        cls, search: Any, x: str = "lam", y: str = "eta", *, ax: Any = None, **style: Any
    ) -> Self:
        """Plot a fitted :class:`GridSearch`, or a scikit-learn search that has the default ``scoring``."""
        check_is_fitted(search, "cv_results_")
        if getattr(search, "scoring", None) is not None:
            raise ValueError(f"SearchDisplay requires the default scoring, not scoring={search.scoring!r}.")
        results = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
        rows = [(params[x], params[y], -score) for params, score in results if x in params and y in params]
        if not rows:
            varied = sorted({name for params in search.cv_results_["params"] for name in params})
            raise ValueError(f"The search did not vary both {x!r} and {y!r}; it varied {varied}.")
        xs, ys = (_sort_distinct([row[i] for row in rows]) for i in range(2))
        widths = np.full((len(ys), len(xs)), np.nan)
        for x_value, y_value, width in rows:
            cell = ys.index(y_value), xs.index(x_value)
            widths[cell] = np.fmin(widths[cell], width)
        return cls(widths, xs, ys, (_SYMBOLS.get(x, x), _SYMBOLS.get(y, y))).plot(ax, **style)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        min_width, max_width = np.nanmin(self.widths), np.nanmax(self.widths)
        norm = "log" if max_width > 10 * min_width > 0 else "linear"
        default_style = {"origin": "lower", "aspect": "auto", "norm": norm}
        self.artist_ = image = ax.imshow(self.widths, **{**default_style, **style})
        ax.figure.colorbar(image, ax=ax, label="width of the bounds")
        for (row, column), width in np.ndenumerate(self.widths):
            is_finite = np.isfinite(width)
            is_dark = is_finite and np.dot(image.to_rgba(width)[:3], [0.3, 0.6, 0.1]) < 0.5
            ax.text(
                column,
                row,
                f"{width:.3g}" if is_finite else "–",
                ha="center",
                va="center",
                color="white" if is_dark else "black",
                fontweight="bold" if width == min_width else "normal",
            )
        ax.set_xticks(range(len(self.x_values)), [_format_tick(value) for value in self.x_values])
        ax.set_yticks(range(len(self.y_values)), [_format_tick(value) for value in self.y_values])
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1])


def _sort_distinct(values: list) -> list:
    """The distinct values: numbers in ascending order, then the others in their original order."""
    distinct = [value for i, value in enumerate(values) if value not in values[:i]]
    return sorted(distinct, key=lambda value: float(value) if isinstance(value, Real) else np.inf)


def _format_tick(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
