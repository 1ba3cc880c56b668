"""The ALP bound: ``optimum ≥ E V(s₀) + min slack / (1 − γ)``."""

from .base import BoundInputs, LowerBound


def compute_alp_bound(inputs: BoundInputs) -> LowerBound:
    analysis, criterion = inputs.alp, inputs.alp.bellman.model.criterion
    return LowerBound(
        method="alp",
        value=analysis.alp_bound,
        standard_error=analysis.initial_value.standard_error,
        quadrature_error=criterion.compute_total(analysis.minimum.quadrature_error),
        analysis=analysis,
        min_slack_weight=criterion.effective_horizon,
        visited_pairs=analysis.minimum.pairs[:0],  # It evaluates none of its own.
    )
