"""The environment behind ``make_env``, apart from it so that Gymnasium stays optional."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_scalar
from torch import Tensor

from ._tensors import as_tensor, create_generator
from .mdp import MDP, Box
from .mdp.check import build_checked_model

try:
    import gymnasium
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "make_env requires Gymnasium. Install the extra skalp[gym].", name=error.name
    ) from error

Array = NDArray[np.float64]


class MDPEnv(gymnasium.Env):
    """See :func:`skalp.make_env`."""

    def __init__(self, mdp: MDP, max_episode_steps: int | None = None) -> None:
        self.mdp, self._model = mdp, build_checked_model(mdp)
        if max_episode_steps is None:
            max_episode_steps = self._model.criterion.get_truncation_horizon(1e-3)
        check_scalar(max_episode_steps, "max_episode_steps", numbers.Integral, min_val=1)
        self.observation_space = _convert_box(mdp.state_space)
        actions = mdp.action_space
        if actions.integer.all():
            # Stable-Baselines3 ignores MultiDiscrete.start, so the space is zero-based.
            self.action_space = gymnasium.spaces.MultiDiscrete((actions.width + 1).long().numpy())
            self.action_offset = actions.low.numpy().copy()
        else:
            self.action_space, self.action_offset = _convert_box(actions), np.zeros(actions.dim)
        self.spec = gymnasium.envs.registration.EnvSpec(
            "skalp/MDP-v0", functools.partial(MDPEnv, mdp), max_episode_steps=int(max_episode_steps)
        )
        self._state: Tensor | None = None
        self._step_count = 0

    @property
    def max_episode_steps(self) -> int | None:
        """The spec's step limit. ``gymnasium.make`` sets it to None and adds a ``TimeLimit`` wrapper."""
        return self.spec.max_episode_steps

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        """Start from the MDP's initial state, or from ``options["state"]``."""
        super().reset(seed=seed)
        if options and "state" in options:
            start = self._model.read_states(options["state"]).reshape(1, self._model.d)
        else:
            start = self._model.draw_initial_states(1, create_generator(int(self.np_random.integers(2**31))))
        self._step_count = 0
        return self._move_to(start), {}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        s, a = self._state, self._make_feasible(self._state, action)
        w = torch.from_numpy(self._model.noise.draw(1, self.np_random))
        reward = -float(self._model.compute_cost(s, a, w))
        self._step_count += 1
        truncated = self.max_episode_steps is not None and self._step_count >= self.max_episode_steps
        return self._move_to(self._model.step(s, a, w)), reward, False, truncated, {"action": a[0].numpy()}

    def as_policy(self, agent: Callable[[Array], Any]) -> Callable[[Any], Array]:
        """Turn ``agent``, which maps observations (n, d) to actions (n, k), into a feasible policy.

        ``agent`` returns actions as ``step`` takes them, and the policy returns them in the MDP's units.
        With Stable-Baselines3, ``agent`` is ``lambda s: model.predict(s, deterministic=True)[0]``.
        """

        def policy(states: Any) -> Array:
            s = self._model.read_states(states).detach()
            rows = s.reshape(-1, self._model.d)
            actions = self._make_feasible(rows, agent(rows.numpy().copy()))
            return actions.reshape(*s.shape[:-1], self._model.k).numpy()

        return policy

    def _make_feasible(self, s: Tensor, actions: Any) -> Tensor:
        a, shape = as_tensor(actions, "action").detach().cpu(), (len(s), self._model.k)
        if a.squeeze().shape != tuple(n for n in shape if n != 1):
            raise ValueError(f"Expected actions of shape {shape} for {len(s)} states, not {tuple(a.shape)}.")
        if a.isnan().any():
            raise ValueError("An action has NaN.")
        a, offset = a.reshape(shape), torch.from_numpy(self.action_offset)
        # Clamping would hide an action that was passed in the MDP's units instead of as an index.
        is_invalid = (offset != 0) & ((a.round() < 0) | (a.round() > self._model.actions.box.width))
        if is_invalid.any():
            raise ValueError(
                f"The action index {a[is_invalid.any(1)][0].tolist()} is outside {self.action_space}. "
                f"Subtract action_offset={offset.tolist()} from an action in the MDP's units."
            )
        return self._model.actions.clamp(s, a + offset)

    def _move_to(self, state: Tensor) -> Array:
        # Rounding can leave a state just outside, and Gymnasium's spaces allow for none.
        self._state = self._model.states.project(state)
        return self._state[0].numpy().copy()


def _convert_box(box: Box) -> gymnasium.Space:
    return gymnasium.spaces.Box(box.low.numpy(), box.high.numpy(), dtype=np.float64)
