"""Any MDP as a Gymnasium environment."""

# Annotations stay strings, so that inspect.signature does not trigger the lazy import.
from __future__ import annotations

from .mdp import MDP
lazy from ._gymnasium import MDPEnv


def make_env(mdp: MDP, *, max_episode_steps: int | None = None) -> MDPEnv:
    """Wrap ``mdp`` as a ``gymnasium.Env``; this requires the extra ``skalp[gym]``.

    Observations are states, in the problem's own units, and the reward is minus the cost, undiscounted.

    If all actions are integers, the action space is a zero-based ``MultiDiscrete``: index ``i`` is the action
    ``i + env.action_offset``, where the offset is ``mdp.action_space.low``. An index outside the space raises
    a ``ValueError`` if its offset is not zero. Otherwise the action space is a ``Box`` in the problem's own
    units. An action that is infeasible in the state is rounded and clamped to a feasible one, which ``step``
    reports as ``info["action"]``, in the problem's own units.

    ``env.as_policy(agent)`` converts an agent's actions in the same way, for use with ``evaluate``.

    Parameters
    ----------
    mdp : MDP
    max_episode_steps : int, optional
        Episodes never terminate; they are truncated after this many steps. By default, when the
        cumulative discount reaches 0.001. It is stored in ``env.spec``, so
        ``gymnasium.make(env.spec, max_episode_steps=...)`` overrides it.

    Examples
    --------
    >>> import numpy as np, skalp
    >>> env = skalp.make_env(skalp.EnergyStorage(efficiency=1))
    >>> env.reset(seed=0)[0]
    array([ 2., 50.])
    >>> env.step([-1.0])[1]
    50.0
    >>> always_sell = env.as_policy(lambda observations: -np.ones((len(observations), 1)))
    >>> always_sell([[4, 50], [0.25, 50]]).tolist()
    [[-1.0], [-0.25]]
    """
    return MDPEnv(mdp, max_episode_steps)
