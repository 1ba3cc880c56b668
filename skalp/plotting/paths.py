"""Simulated paths under the fitted policy."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state, check_scalar

from .._tensors import create_generator
from ..estimators.base import BaseALP, get_fitted_model
from ..simulation.rollout import roll_out
from ._display import Display
from ._slices import Coordinate, find_coordinate_index, get_action_names, get_state_names


@dataclass(eq=False, repr=False)
class PathsDisplay(Display):
    """One coordinate of the state or action along simulated paths, and its mean over them.

    Attributes
    ----------
    paths : ndarray of shape (n_paths, n_periods)
    lines_ : list
        A line for each path.
    ax_, figure_
        The matplotlib objects.
    """

    paths: np.ndarray
    label: str

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseALP,
        coordinate: Coordinate = 0,
        *,
        n_paths: int = 20,
        n_periods: int = 40,
        random_state: Any = 0,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Follow the policy from the initial state.

        ``coordinate`` is a name, or a position in the state followed by the action. Displays with the same
        ``random_state`` show the same paths.
        """
        model = get_fitted_model(estimator).model
        names = get_state_names(model) + get_action_names(model)
        index = find_coordinate_index(coordinate, names)
        check_scalar(n_paths, "n_paths", Integral, min_val=1)
        check_scalar(n_periods, "n_periods", Integral, min_val=1)
        generator = create_generator(int(check_random_state(random_state).randint(2**31 - 1)), model.device)
        starts, noise = (
            model.draw_initial_states(n_paths, generator),
            model.draw_noise(generator, n_periods, n_paths),
        )
        columns = [
            step.pairs[:, index] for step in roll_out(model, lambda s, _: estimator.policy(s), starts, noise)
        ]
        return cls(torch.stack(columns, 1).numpy(force=True), names[index]).plot(ax, **style)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        self.lines_ = ax.plot(self.paths.T, **{"color": "C0", "alpha": 0.3, "linewidth": 0.8, **style})
        ax.plot(self.paths.mean(0), color="black", label=f"mean of {len(self.paths)} paths")
        ax.set(xlabel="period", ylabel=self.label)
        ax.legend()
