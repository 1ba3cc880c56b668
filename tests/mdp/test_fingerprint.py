import pytest
from scipy import stats

import skalp
from skalp.mdp.fingerprint import compute_fingerprint, find_mismatch
from skalp.mdp.model import Model


def find_mismatched_attribute(first, second):
    return find_mismatch(compute_fingerprint(Model(first)), Model(second))


def test_two_instances_of_a_problem_match_in_any_units(shop, units):
    assert find_mismatched_attribute(shop(units), shop(units)) is None


def test_a_small_change_of_cost_is_detected_in_any_units(shop, units):
    unit, shift, cost_unit, cost_shift = units
    assert (
        find_mismatched_attribute(shop(units), shop((unit, shift, 1.001 * cost_unit, cost_shift))) == "cost"
    )


def test_equivalent_implementations_match(shop):
    assert (
        find_mismatched_attribute(shop(), shop(cost=lambda s, a, w: (a + (w - a - s).abs() + 2 * a).sum(-1)))
        is None
    )


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("discount", 0.951),
        ("state_space", skalp.Box([0], [41])),
        ("state_space", skalp.Box([0], [40], cuts=([1], 39))),
        ("action_space", skalp.Box([0], [10], integer=True)),
        ("action_space", skalp.Box([0, 0], [10, 10])),
        ("noise", stats.gamma(4.01)),
        ("noise", stats.norm(4, 2)),
        ("noise", [stats.gamma(4)] * 2),
        ("initial_state", [6]),
        ("initial_state", "uniform"),
        ("transition", lambda s, a, w: (s + a - w).clamp(0, 39)),
        ("action_limits", lambda s: (0, s)),
        ("action_sums", lambda s: ([[1]], s)),
    ],
)
def test_the_attribute_that_differs_is_named(shop, attribute, value):
    assert find_mismatched_attribute(shop(), shop(**{attribute: value})) == attribute
    assert find_mismatched_attribute(shop(**{attribute: value}), shop()) == attribute


def test_a_change_of_correlation_is_detected(shop):
    first, second = (shop(noise=stats.multivariate_normal(cov=[[1, c], [c, 1]])) for c in (0, 0.5))
    first.cost = second.cost = lambda s, a, w: w.prod(-1)
    assert find_mismatched_attribute(first, second) == "noise covariance"
