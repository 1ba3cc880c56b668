"""Linear dynamics, quadratic costs and normal noise: a problem of any size with a known optimum."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg, stats
from torch import Tensor

from ..mdp import Box
from ._base import ParametricMDP
from ._parameters import read_array, validate_discount, validate_integer, validate_non_negative

Array = NDArray[np.float64]

#: Clamping a normal at this many standard deviations changes its variance by about 1e-6, relative.
_STD_COUNT = 5
_TRANSIENT_PERIODS = 200


class RiccatiSolution(NamedTuple):
    """Without clamping, the cost from ``s`` is ``s @ matrix @ s + constant``, by the action ``-gain @ s``."""

    #: The optimal cost from the initial state.
    optimum: float
    gain: Array
    matrix: Array
    constant: float

    def value(self, states: Any) -> Array:
        """The optimal cost from each of ``states``, shaped (..., d)."""
        s = np.asarray(states, dtype=float)
        return (s @ self.matrix * s).sum(-1) + self.constant

    def policy(self, states: Any) -> Array:
        """The optimal action in each of ``states``, shaped (..., d)."""
        return -np.asarray(states, dtype=float) @ self.gain.T


@dataclass(eq=False)
class LinearQuadratic(ParametricMDP):
    """Control ``s' = A s + B a + w`` at a cost of ``s Q s + a R a`` per period.

    States and actions are clamped to boxes that extend five standard deviations beyond their mean in every
    period under the optimal policy, so the optimum is the value that :meth:`riccati` returns.

    Parameters
    ----------
    n_states, n_actions : int, optional
        By default the shapes of ``A`` and ``B``; without those, 4 states and an action for every two.
    A : array-like of shape (n_states, n_states), optional
        By default a chain: each state keeps 0.7 of itself, gains 0.3 of the one before and loses 0.1 of
        the one after.
    B : array-like of shape (n_states, n_actions), optional
        By default each action drives one state, evenly spaced from the first.
    Q, R, noise_covariance : array-like, optional
        Symmetric and positive semi-definite; ``R`` positive definite. By default the identity.
    discount : float, default 0.95
    box_scale : float, default 1
        Multiplies the size of both boxes.
    initial_state : array-like, optional
        A point or rows of points. By default 1 in every coordinate.

    Examples
    --------
    >>> LinearQuadratic(n_states=20, n_actions=4).riccati().gain.shape
    (4, 20)
    >>> round(LinearQuadratic(A=[[1]], B=[[1]], discount=0.5).riccati().optimum, 3)
    2.828
    """

    n_states: Any = None
    n_actions: Any = None
    _: KW_ONLY
    A: Any = None
    B: Any = None
    Q: Any = None
    R: Any = None
    noise_covariance: Any = None
    discount: float = 0.95
    box_scale: float = 1.0
    initial_state: Any = None

    _noise_parameters = ("noise_covariance",)

    def _derive_attributes(self) -> None:
        validate_discount(self.discount)
        validate_non_negative(self, "box_scale", positive=True)
        self._resolve_matrices()
        d = self.n_states
        if self.initial_state is None:
            self.initial_state = [1.0] * d
        self._starts = np.atleast_2d(read_array(self.initial_state, "initial_state"))
        if self._starts.shape[1:] != (d,):
            raise ValueError(
                f"initial_state must have shape ({d},) or (n, {d}), not {np.shape(self.initial_state)}."
            )
        self.noise = stats.multivariate_normal(np.zeros(d), self.noise_covariance, allow_singular=True)

        state_high, action_high = np.split(self.box_scale * self._compute_half_widths(), [d])
        self.state_space = Box(-state_high, state_high, names=[f"state_{i}" for i in range(d)])
        self.action_space = Box(
            -action_high, action_high, names=[f"action_{j}" for j in range(self.n_actions)]
        )
        self._A, self._B, self._Q, self._R = (torch.tensor(m) for m in (self.A.T, self.B.T, self.Q, self.R))

    def _resolve_matrices(self) -> None:
        for name in ("A", "B", "Q", "R", "noise_covariance"):
            if getattr(self, name) is not None:
                setattr(self, name, np.atleast_2d(read_array(getattr(self, name), name)))
        if self.n_states is None:
            given = (m for m in (self.A, self.B, self.Q, self.noise_covariance) if m is not None)
            self.n_states = next(map(len, given), 4)
        validate_integer(self.n_states, "n_states", 1, 1000)
        if self.n_actions is None:
            given = (m for m in (self.B, self.R) if m is not None)
            self.n_actions = next((m.shape[1] for m in given), (self.n_states + 1) // 2)
        validate_integer(self.n_actions, "n_actions", 1, 1000)

        d, k = self.n_states, self.n_actions
        defaults = {
            "A": 0.7 * np.eye(d) + 0.3 * np.eye(d, k=-1) - 0.1 * np.eye(d, k=1),
            "B": np.eye(d)[:, np.arange(k) * d // k],
            "Q": np.eye(d),
            "R": np.eye(k),
            "noise_covariance": np.eye(d),
        }
        for name, default in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, default)
            elif getattr(self, name).shape != default.shape:
                raise ValueError(f"{name} must have shape {default.shape}, not {getattr(self, name).shape}.")
        for name in ("Q", "R", "noise_covariance"):
            _validate_definite(getattr(self, name), name, strictly=name == "R")

    def riccati(self) -> RiccatiSolution:
        """The exact solution without clamping: its ``optimum``, ``gain``, ``value(s)`` and ``policy(s)``."""
        covariance = getattr(self.noise, "cov", None)
        if not isinstance(covariance, np.ndarray) or np.any(self.noise.mean):
            raise ValueError(
                f"riccati requires noise to be a multivariate normal with mean zero, not {self.noise!r}. "
                "Assign noise_covariance instead of noise."
            )
        A, B = np.sqrt(self.discount) * self.A, np.sqrt(self.discount) * self.B
        try:
            matrix = linalg.solve_discrete_are(A, B, self.Q, self.R)
        except linalg.LinAlgError as error:
            raise ValueError(f"No policy has a finite cost: B cannot stabilise A. {error}") from error
        gain = np.linalg.solve(self.R + B.T @ matrix @ B, B.T @ matrix @ A)
        constant = float(np.trace(matrix @ covariance)) * self.discount / (1 - self.discount)
        initial_cost = float((self._starts @ matrix * self._starts).sum(1).mean())
        return RiccatiSolution(initial_cost + constant, gain, matrix, constant)

    def _compute_half_widths(self) -> Array:
        """The half-width of each state, then each action coordinate, under the optimal policy."""
        gain = self.riccati().gain
        closed_loop = self.A - self.B @ gain
        if (spectral_radius := np.abs(np.linalg.eigvals(closed_loop)).max()) >= 1:
            raise ValueError(
                "The state is unbounded under the optimal policy: A - B @ gain has spectral radius "
                f"{spectral_radius:.6g}. Check that (A, B) is controllable, or increase Q or discount."
            )
        output_matrix = np.vstack([np.eye(self.n_states), gain])
        stationary = linalg.solve_discrete_lyapunov(closed_loop, self.noise_covariance)
        half_widths = _STD_COUNT * np.sqrt((output_matrix @ stationary * output_matrix).sum(1).clip(0))
        variance = np.zeros(len(output_matrix))
        for _ in range(_TRANSIENT_PERIODS):
            mean = np.abs(output_matrix @ self._starts.T).max(1)
            half_widths = np.maximum(half_widths, mean + _STD_COUNT * np.sqrt(variance))
            variance += (output_matrix @ self.noise_covariance * output_matrix).sum(1).clip(0)
            output_matrix = output_matrix @ closed_loop
        return half_widths

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        box = self.state_space
        return (s @ self._A.to(s) + a @ self._B.to(s) + w).clamp(box.low.to(s), box.high.to(s))

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        return self.expected_cost(s, a)

    def expected_cost(self, s: Tensor, a: Tensor) -> Tensor:
        return (s @ self._Q.to(s) * s).sum(-1) + (a @ self._R.to(s) * a).sum(-1)


def _validate_definite(matrix: Array, name: str, *, strictly: bool) -> None:
    tolerance = 1e-12 * np.abs(matrix).max()
    min_eigenvalue = np.linalg.eigvalsh(matrix)[0]
    asymmetry = np.abs(matrix - matrix.T).max()
    if asymmetry > tolerance or (min_eigenvalue <= 0 if strictly else min_eigenvalue < -tolerance):
        raise ValueError(
            f"{name} must be symmetric and positive {'' if strictly else 'semi-'}definite; its minimum "
            f"eigenvalue is {min_eigenvalue:.6g} and max |{name} - {name}.T| is {asymmetry:.6g}."
        )
