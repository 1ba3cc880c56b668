"""The slack that the sampler explores."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state, check_scalar
from torch import Tensor
lazy from matplotlib.colors import PowerNorm

from .._tensors import create_generator, sample_rows, without_autograd
from ..estimators.base import BaseALP, get_fitted_model
from ..mdp import Box
from ..samplers import SAMPLERS, Sampler
from ..solvers.base import run_sampler
from ..validity import FEASIBILITY_TOLERANCE
from ._display import Display
from ._slices import Coordinate, draw_slice, get_action_names, get_state_names, make_slice, read_base_state


@dataclass(eq=False, repr=False)
class ViolationDisplay(Display):
    """The slack of the Bellman inequality over two coordinates, with a sampler's points on it.

    Slack is measured from the minimum that the fit found. Where it is near zero, any rise in the value
    function would violate a constraint, so that is where a sampler should go.

    Attributes
    ----------
    grids : list of ndarray
        The values of the two coordinates.
    slack : ndarray
        With an axis for each grid; NaN where the state or the action is not allowed.
    points : ndarray of shape (n, 2)
    point_slack : ndarray of shape (n,)
    ax_, figure_, artist_, scatter_
        The matplotlib objects.
    """

    grids: list[np.ndarray]
    slack: np.ndarray
    points: np.ndarray
    point_slack: np.ndarray
    labels: list[str]
    caption: str = ""

    @classmethod
    @without_autograd
    def from_estimator(
        cls,
        estimator: BaseALP,
        coordinates: Sequence[Coordinate] | None = None,
        *,
        at: Any = None,
        sampler: str | Sampler | None = None,
        temperature: float | None = None,
        n_points: int = 200,
        resolution: int = 80,
        random_state: Any = 0,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Plot the slack on a slice, and run a sampler once within that slice from uniform starts.

        Parameters
        ----------
        estimator : fitted estimator
        coordinates : pair of str or int, optional
            Names, or positions in the state followed by the action. By default the first of each.
        at : array-like, optional
            The state that, with the policy's action there, sets the other coordinates. By default the
            initial state.
        sampler : str or Sampler, optional
            By default the estimator's own, or uniform points if it has none.
        temperature : float, optional
            In units of cost. By default a twentieth of the median slack above the slice's minimum.
        """
        fitted = get_fitted_model(estimator)
        model, bellman, min_slack = fitted.model, fitted.alp.bellman, fitted.min_slack
        check_scalar(n_points, "n_points", Integral, min_val=1)
        state = read_base_state(model, at)
        anchor, names = (
            torch.cat([state, estimator.policy(state)]),
            get_state_names(model) + get_action_names(model),
        )
        section = make_slice(
            model.pairs, names, (0, model.d) if coordinates is None else coordinates, anchor, resolution
        )
        if len(section.indices) != 2:
            raise ValueError(f"coordinates must be two different coordinates, not {coordinates!r}.")

        def is_feasible(x: Tensor) -> Tensor:
            return model.pairs.contains(x) & (
                model.actions.compute_violation(*model.split(x)) <= FEASIBILITY_TOLERANCE
            )

        def compute_energy(x: Tensor) -> Tensor:
            return bellman.compute_energy(model.to_relative(x)).where(is_feasible(x.detach()), torch.nan)

        inside = is_feasible(section.points)
        if not inside.any():
            raise ValueError("No point of this slice's grid is feasible; change `at` or raise `resolution`.")
        slack = bellman.compute_slack(section.points[inside]) - min_slack
        if temperature is None:
            temperature = float(slack.median() - slack.min()) / 20 or 1.0

        generator = create_generator(int(check_random_state(random_state).randint(2**31 - 1)), model.device)
        plane = Box(section.points.amin(0), section.points.amax(0), model.pairs.integer).to(model.device)
        starts = sample_rows(section.points[inside], n_points, generator)
        chosen = _read_sampler(getattr(estimator, "sampler", "uniform") if sampler is None else sampler)
        points = run_sampler(chosen, compute_energy, plane, starts, temperature, generator)
        points = points[is_feasible(points)]
        point_slack = (
            (bellman.compute_slack(points) - min_slack if len(points) else points[:, 0]).cpu().numpy()
        )
        shown = points[:, section.indices].cpu().numpy()
        return cls(
            section.grids, section.fill(inside, slack), shown, point_slack, section.labels, section.caption
        ).plot(ax, **style)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        # The power gives most of the colours to low slacks, which are what matters.
        options = {"norm": PowerNorm(0.4, style.get("vmin"), style.get("vmax"))}
        options.update({key: value for key, value in style.items() if key not in ("vmin", "vmax")})
        self.artist_ = draw_slice(ax, self.grids, self.slack, self.labels, "slack", options)
        self.scatter_ = ax.scatter(*self.points.T, s=12, color="white", edgecolors="black", linewidths=0.4)
        ax.set_title(self.caption, fontsize="medium")


def _read_sampler(sampler: str | Sampler) -> Sampler:
    if isinstance(sampler, Sampler):
        return sampler
    if sampler not in SAMPLERS:
        raise ValueError(f"Unknown sampler {sampler!r}; the choices are {sorted(SAMPLERS)}.")
    return SAMPLERS[sampler]()
