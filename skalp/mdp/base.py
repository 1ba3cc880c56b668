"""The base class for user-defined MDPs."""

from typing import Any

from torch import Tensor

from .space import Box


class MDP:
    """A discounted Markov decision process whose expected cost is to be minimised.

    A subclass sets the attributes below and implements :meth:`transition` and :meth:`cost`. The other
    methods are optional. All take float64 tensors with one leading shape: states ``s`` (..., d),
    actions ``a`` (..., k) and noise ``w`` (..., m). They must not modify their inputs or draw random
    numbers.

    Attributes
    ----------
    discount : float
        Strictly between 0 and 1.
    state_space, action_space : Box
        Both bounded. No transition may leave ``state_space``.
    noise : distribution, list of distributions, Scenarios or None
        A univariate ``scipy.stats`` distribution, a multivariate normal, or a list of independent parts.
        It is sampled independently each period, after the action is chosen. With None, ``w`` is zero.
    initial_state : array-like of shape (d,) or (n, d), or "uniform"
        The state at which the bounds are evaluated. Rows are equally likely.

    Examples
    --------
    >>> import scipy.stats, skalp
    >>> class Shop(skalp.MDP):
    ...     discount = 0.95
    ...     state_space = skalp.Box([0], [40])
    ...     action_space = skalp.Box([0], [10], integer=True)
    ...     noise = scipy.stats.gamma(4)
    ...     initial_state = [5.0]
    ...
    ...     def transition(self, s, a, w):
    ...         return (s + a - w).clamp(0, 40)
    ...
    ...     def cost(self, s, a, w):
    ...         return (3 * a + (s + a - w).abs())[..., 0]
    >>> skalp.check_mdp(Shop())
    """

    discount: float
    state_space: Box
    action_space: Box
    noise: Any = None
    initial_state: Any

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        """The next state, shaped (..., d)."""
        raise NotImplementedError(f"{type(self).__name__} must define transition(s, a, w).")

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        """The cost of one period, shaped (...)."""
        raise NotImplementedError(f"{type(self).__name__} must define cost(s, a, w).")

    def action_limits(self, s: Tensor) -> tuple[Any, Any] | None:
        """Optional: ``(low, high)``, each broadcastable to (..., k), which restrict ``action_space``."""
        return None

    def action_sums(self, s: Tensor) -> tuple[Any, Any] | None:
        """Optional: ``(A, b)``, which require ``A @ a <= b``.

        ``A`` is a constant of shape (r, k), and no column may mix signs. ``b`` is broadcastable to
        (..., r) and may depend on the state.
        """
        return None

    def get_noise_probabilities(self, s: Tensor, a: Tensor) -> Tensor | None:
        """Optional: the probabilities (..., n) of the n values of the one :class:`Scenarios` in ``noise``.

        Use it for a probability that depends on the state or the action, such as a failure rate or a row
        of a Markov chain. They replace the probabilities of the ``Scenarios``, and sums over them are exact.
        """
        return None

    def expected_cost(self, s: Tensor, a: Tensor) -> Tensor | None:
        """Optional: the exact mean of :meth:`cost` over the noise, shaped (...)."""
        return None

    def quadrature(self, s: Tensor, a: Tensor, n_nodes: int) -> tuple[Tensor, Tensor] | None:
        """Optional: a quadrature rule for the noise at ``(s, a)``, with about ``n_nodes`` nodes.

        Returns nodes (..., q, m) and weights (..., q). Splitting the rule at the kinks of
        :meth:`transition` reduces the number of nodes needed. It must converge as ``n_nodes`` grows,
        and it is used for :meth:`cost` too unless :meth:`expected_cost` is given.
        """
        return None
