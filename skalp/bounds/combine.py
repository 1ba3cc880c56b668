"""Choosing the two ends of ``Bounds`` from the lower bounds and a policy's cost."""

from .base import LowerBound
from .policy_cost import PolicyCost
from .result import Bounds


def combine_bounds(
    alp: LowerBound, alternatives: list[LowerBound], cost: PolicyCost, fitted_cost: PolicyCost
) -> Bounds:
    """The highest lower bound that no simulation refutes, and the upper limit of ``cost``.

    ``fitted_cost`` is the cost of the fitted policy. ``cost`` is the same, or that of the policy that the
    user passed to ``evaluate``.

    Each end has its own one-sided level of 99%. A maximum of bounds fails if any of them does. The only
    sampling error of ``alp`` is that of E V(s₀), which gets ``INITIAL_VALUE_SIGMAS``, so one alternative can
    use ``CONFIDENCE_LEVEL``. A second one with sampling error would have to share it.
    """
    # No policy costs less than the optimum, so an alternative above a policy's cost is false. Dropping it
    # leaves a valid result, and `hindsight_bound=None` reports it.
    lowest_cost = min(cost.upper_limit, fitted_cost.upper_limit)
    unrefuted = [bound for bound in alternatives if bound.value < lowest_cost]
    best = max([alp, *unrefuted], key=lambda bound: bound.value)

    # A simulated cost is E V(s₀) plus a total of slacks, and `alp` has been lowered to the lowest of those
    # slacks. So the ends can cross only through quadrature or rounding error in the cost. The limit that
    # needs no simulation then replaces it; the second term only keeps the ends in order.
    upper = cost.upper_limit
    if upper < alp.value:
        upper = max(cost.worst_case, alp.value + (alp.value - upper))

    return Bounds(
        best.value,
        upper,
        policy_cost=cost.mean,
        policy_cost_se=cost.standard_error,
        lower_method=best.method,
        lower_se=best.standard_error,
        alp_bound=alp.value,
        hindsight_bound=best.value if best.method == "hindsight" else None,
        quadrature_error=max(cost.quadrature_error, best.quadrature_error),
    )
