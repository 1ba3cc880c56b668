"""The one check of a quadrature rule: a comparison with independent, randomized reference rules."""

from collections.abc import Callable, Iterable

import torch
from scipy import stats
from torch import Tensor

from . import validity
from .bellman import BellmanOperator

REPLICATE_COUNT = 6


def evaluate_with_reference_rules(
    bellman: BellmanOperator,
    evaluate: Callable[[BellmanOperator], Tensor],
    tolerance: float,
    first_result: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean of ``evaluate`` over reference rules, and a limit on the error of each entry.

    Two rules suffice if the limit that they give is within ``tolerance``.
    """
    results = [evaluate(bellman.with_reference_rule()) if first_result is None else first_result]
    results.append(evaluate(bellman.with_reference_rule(1)))
    error = validity.REFERENCE_DIFFERENCE_FACTOR * (results[0] - results[1]).abs()
    if error.max() <= tolerance:
        return (results[0] + results[1]) / 2, error
    results += [evaluate(bellman.with_reference_rule(i)) for i in range(2, REPLICATE_COUNT)]
    return combine_replicates(results)


def combine_replicates(results: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean of independent reference rules, and a confidence limit on the error of each entry."""
    table = torch.stack(list(results))
    quantile = float(stats.t.ppf(validity.REFERENCE_CONFIDENCE_LEVEL, len(table) - 1))
    return table.mean(0), quantile * table.std(0) / len(table) ** 0.5


def estimate_quadrature_bias(
    bellman: BellmanOperator, pairs: Tensor, weights: Tensor, tolerance: float
) -> tuple[float, float]:
    """What the rule and its dtype omit from ``weights @ slack``, and a limit on the error of that figure.

    The weighted ``pairs`` are independent draws.
    """
    slack = bellman.compute_slack(pairs)
    terms = weights * (bellman.with_reference_rule().compute_slack(pairs, checked=True) - slack)
    bias, reference_error = evaluate_with_reference_rules(
        bellman, lambda reference: weights @ (reference.compute_slack(pairs) - slack), tolerance, terms.sum()
    )
    sampling_error = validity.QUADRATURE_BIAS_SIGMAS * float(terms.std().nan_to_num(0)) * len(terms) ** 0.5
    shared_error = validity.SHARED_BIAS_FRACTION * abs(float(bias))
    return float(bias), shared_error + sampling_error + float(reference_error)
