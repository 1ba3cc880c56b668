"""Base class of the displays."""

from typing import Any, Self

lazy import matplotlib.pyplot as plt


class Display:
    def plot(self, ax: Any = None, **style: Any) -> Self:
        """Draw on ``ax``, or on a new figure, and set ``ax_`` and ``figure_``.

        Other keyword arguments are passed to the matplotlib call that draws the data.
        """
        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_, style)
        return self

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        raise NotImplementedError
