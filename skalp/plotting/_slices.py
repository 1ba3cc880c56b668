"""Coordinates by name, and grids over one or two of them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import check_scalar
from torch import Tensor
lazy from matplotlib.ticker import MaxNLocator

from ..mdp import Box
from ..mdp.model import Model

Coordinate = str | int


def get_state_names(model: Model) -> list[str]:
    return list(model.states.names or (f"s[{i}]" for i in range(model.d)))


def get_action_names(model: Model) -> list[str]:
    return list(model.actions.box.names or (f"a[{j}]" for j in range(model.k)))


def find_coordinate_index(coordinate: Coordinate, names: list[str]) -> int:
    if coordinate in names:
        return names.index(str(coordinate))
    if isinstance(coordinate, Integral) and 0 <= int(coordinate) < len(names):
        return int(coordinate)
    raise ValueError(f"Unknown coordinate {coordinate!r}; give one of {names}, or its index.")


def read_base_state(model: Model, at: Any) -> Tensor:
    """The state that a slice passes through: by default, the mean initial state."""
    if at is not None:
        state = model.read_states(at, "state `at`").detach()
        if state.ndim != 1:
            raise ValueError(f"at must be one state, not an array of shape {tuple(state.shape)}.")
    elif model.initial_states is not None:
        state = model.initial_states.mean(0)
    else:
        state = (model.states.low + model.states.high) / 2
    return model.states.project(state)


class Slice(NamedTuple):
    #: The coordinates that vary, with their names and grids.
    indices: list[int]
    labels: list[str]
    grids: list[np.ndarray]
    #: Every point of the grid (n, dim), the last coordinate varying fastest.
    points: Tensor
    #: The values of the other coordinates, as text.
    caption: str

    def fill(self, inside: Tensor, values: Any) -> np.ndarray:
        """``values`` at the points ``inside``, and NaN elsewhere, in the grid's shape."""
        table = np.full(len(self.points), np.nan)
        table[inside.cpu().numpy()] = torch.as_tensor(values).cpu().numpy()
        return table.reshape([len(grid) for grid in self.grids])


def make_slice(
    space: Box, names: list[str], coordinates: Coordinate | Sequence[Coordinate], at: Tensor, resolution: int
) -> Slice:
    check_scalar(resolution, "resolution", Integral, min_val=2, max_val=2000)
    coordinate_list: Any = [coordinates] if np.ndim(coordinates) == 0 else coordinates
    indices = [find_coordinate_index(coordinate, names) for coordinate in coordinate_list]
    if len(indices) not in (1, 2) or len(set(indices)) < len(indices):
        raise ValueError(f"coordinates must be one coordinate or two different ones, not {coordinates!r}.")
    grids = [np.linspace(float(space.low[i]), float(space.high[i]), resolution) for i in indices]
    grids = [np.unique(g.round() if space.integer[i] else g) for i, g in zip(indices, grids, strict=True)]
    varying = torch.cartesian_prod(*map(at.new_tensor, grids)).view(-1, len(indices))
    points = at.repeat(len(varying), 1)
    points[:, indices] = varying
    fixed = [f"{name} = {float(at[i]):.4g}" for i, name in enumerate(names) if i not in indices]
    caption = ", ".join(fixed[:3] + ["…"] * (len(fixed) > 3))
    return Slice(indices, [names[i] for i in indices], grids, points, caption)


def draw_slice(
    ax: Any,
    grids: list[np.ndarray],
    values: np.ndarray,
    labels: list[str],
    quantity: str,
    style: dict[str, Any],
) -> Any:
    """A line over one coordinate, or colours over two."""
    integer_flags = [not (grid % 1).any() for grid in grids]
    for axis, is_integer in zip((ax.xaxis, ax.yaxis), integer_flags, strict=False):
        if is_integer:
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if len(grids) == 1:
        ax.set(xlabel=labels[0], ylabel=quantity)
        return ax.plot(grids[0], values, **{"marker": "o" if integer_flags[0] else None, **style})[0]
    mesh = ax.pcolormesh(*grids, values.T, **{"shading": "nearest", "rasterized": True, **style})
    ax.figure.colorbar(mesh, ax=ax, label=quantity)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return mesh
