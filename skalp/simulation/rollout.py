"""The one loop over periods, and the ways in which simulations use it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .. import validity
from .._cuda_graph import GraphedFunction
from ..mdp.model import Model

#: Maps states (n, d) to feasible actions (n, k).
ActionFunction = Callable[[Tensor], Tensor]
#: A function of the states and the index of the period.
PeriodFunction = Callable[[Tensor, int], Tensor]

_MAX_SWEEP_COUNT = 4
_MIN_SEGMENT_COUNT = 4


class Transition(NamedTuple):
    states: Tensor
    actions: Tensor
    next_states: Tensor

    @property
    def pairs(self) -> Tensor:
        return torch.cat([self.states, self.actions], 1)


def roll_out(
    model: Model,
    get_actions: PeriodFunction,
    states: Tensor,
    noise: Iterable[Tensor],
    *,
    restart: PeriodFunction | None = None,
    is_stationary: bool = False,
) -> Iterator[Transition]:
    """One transition for each period of ``noise``. If a period has fewer rows, the first paths continue.

    ``restart`` may replace the next states. ``is_stationary`` declares that ``get_actions`` ignores the
    period and draws no random numbers, so that a GPU can replay it.
    """

    def compute_transition(s: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        a = get_actions(s, period)
        return a, model.step(s, a, w)

    advance = GraphedFunction(compute_transition) if is_stationary else compute_transition
    for period, w in enumerate(noise):
        states = states[: len(w)] if len(w) < len(states) else states
        transition = Transition(states, *advance(states, w))
        states = restart(transition.next_states, period) if restart else transition.next_states
        yield transition


def roll_out_policy(
    model: Model, policy: ActionFunction, states: Tensor, noise: Iterable[Tensor]
) -> list[Tensor]:
    """The pairs that ``policy`` visits in each period."""
    return [step.pairs for step in roll_out(model, lambda s, _: policy(s), states, noise, is_stationary=True)]


def roll_out_in_segments(model: Model, policy: ActionFunction, states: Tensor, noise: Tensor) -> list[Tensor]:
    """As :func:`roll_out_policy`, in far fewer calls, for a few long paths with ``noise`` (periods, n, m).

    Paths from different states usually couple. So all segments run in parallel from a guess, and again from
    the end of the previous segment. A segment is kept only if it connects to those kept before it.
    """
    length, path_count = max(round(2 * len(noise) ** 0.5), 32), len(states)
    visited: list[Tensor] = []
    starts = states.expand(len(noise) // length, -1, -1)
    for _ in range(_MAX_SWEEP_COUNT):
        if len(starts) < _MIN_SEGMENT_COUNT:
            break
        segments = noise[: len(starts) * length].unflatten(0, (-1, length)).transpose(0, 1).flatten(1, 2)
        pairs = torch.stack(roll_out_policy(model, policy, starts.flatten(0, 1), segments))
        ends = model.step(*model.split(pairs[-1]), segments[-1]).view_as(starts)
        is_connected = (ends[:-1] - starts[1:]).abs() <= validity.SEGMENT_TOLERANCE * model.states.scale
        kept_count = 1 + int(is_connected.flatten(1).all(1).cumprod(0).sum())
        visited += pairs.unflatten(1, (-1, path_count))[:, :kept_count].transpose(0, 1).flatten(0, 1).unbind()
        states, starts, noise = ends[kept_count - 1], ends[kept_count - 1 : -1], noise[kept_count * length :]
    return visited + roll_out_policy(model, policy, states, noise)
