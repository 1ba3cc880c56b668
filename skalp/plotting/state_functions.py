"""The policy and the value function, over one or two coordinates of the state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from ..estimators.base import BaseALP, get_fitted_model
from ..mdp.model import Model
from ._display import Display
from ._slices import (
    Coordinate,
    draw_slice,
    find_coordinate_index,
    get_action_names,
    get_state_names,
    make_slice,
    read_base_state,
)


@dataclass(eq=False, repr=False)
class _StateFunctionDisplay(Display):
    grids: list[np.ndarray]
    values: np.ndarray
    labels: list[str]
    quantity: str
    caption: str = ""

    @classmethod
    def _tabulate(
        cls,
        function: Callable[[Tensor], Tensor],
        quantity: str,
        model: Model,
        coordinates: Any,
        at: Any,
        resolution: int,
    ) -> Self:
        if coordinates is None:
            coordinates = model.states.width.nonzero()[:2, 0].tolist() or 0
        cut = make_slice(
            model.states, get_state_names(model), coordinates, read_base_state(model, at), resolution
        )
        inside = model.states.contains(cut.points)
        return cls(
            cut.grids,
            cut.fill(inside, function(cut.points[inside]).detach()),
            cut.labels,
            quantity,
            cut.caption,
        )

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        self.artist_ = draw_slice(ax, self.grids, self.values, self.labels, self.quantity, style)
        ax.set_title(self.caption, fontsize="medium")


class PolicyDisplay(_StateFunctionDisplay):
    """A slice of the policy: a line over one coordinate of the state, or colours over two.

    Attributes
    ----------
    grids : list of ndarray
        The values of each coordinate that varies.
    values : ndarray
        The action, with an axis for each grid; NaN outside the state space.
    ax_, figure_, artist_
        The matplotlib objects.
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseALP,
        coordinates: Coordinate | Sequence[Coordinate] | None = None,
        *,
        action: Coordinate = 0,
        at: Any = None,
        resolution: int = 60,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Plot one ``action`` against ``coordinates``, each a name or a position; by default the first two.

        The other coordinates are those of the state ``at``, by default the initial state.
        """
        model = get_fitted_model(estimator).model
        names = get_action_names(model)
        j = find_coordinate_index(action, names)
        display = cls._tabulate(
            lambda s: estimator.policy(s)[:, j], names[j], model, coordinates, at, resolution
        )
        return display.plot(ax, **style)


class ValueDisplay(_StateFunctionDisplay):
    """A slice of the value function, with the attributes of :class:`PolicyDisplay`."""

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseALP,
        coordinates: Coordinate | Sequence[Coordinate] | None = None,
        *,
        at: Any = None,
        resolution: int = 60,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Plot the value against ``coordinates``, each a name or a position; by default the first two.

        The other coordinates are those of the state ``at``, by default the initial state.
        """
        return cls._tabulate(
            estimator.value, "value", get_fitted_model(estimator).model, coordinates, at, resolution
        ).plot(ax, **style)
