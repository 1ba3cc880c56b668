"""Reading the attributes of a user's MDP, within the size limits."""

from typing import Any

from ..criteria import Criterion, Discounted
from .base import MDP
from .space import Box

MAX_DIMENSION = 1000


def get_member(mdp: MDP, name: str) -> Any:
    if not hasattr(mdp, name):
        raise ValueError(f"{type(mdp).__name__} must set {name}.")
    return getattr(mdp, name)


def read_criterion(mdp: MDP) -> Criterion:
    return Discounted(get_member(mdp, "discount"))


def read_space(mdp: MDP, name: str) -> Box:
    space = get_member(mdp, name)
    if not isinstance(space, Box):
        raise TypeError(f"{name} must be a skalp.Box, not {space!r}.")
    if not space.width.isfinite().all():
        raise ValueError(f"{name} is unbounded: {space}. Give it finite limits and clamp to them.")
    if space.dim > MAX_DIMENSION:
        raise ValueError(f"{name} has {space.dim:,} dimensions, past the limit of {MAX_DIMENSION:,}.")
    if space.is_empty:
        raise ValueError(f"{name} is empty: its cuts leave no point in {space}.")
    return space
