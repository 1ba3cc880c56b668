import math
import pickle

import pytest

from skalp import Bounds


@pytest.mark.parametrize(
    ("lower", "upper", "gap"), [(100, 102, 0.02), (-102, -100, 0.02), (-1, 1, math.inf), (0, 1, math.inf)]
)
def test_the_gap_is_relative_to_the_bound_nearer_zero(lower, upper, gap):
    bounds = Bounds(lower, upper)
    assert (tuple(bounds), bounds.width, bounds.gap) == ((lower, upper), upper - lower, gap)


def test_repr_has_enough_digits_to_distinguish_the_bounds():
    assert repr(Bounds(1e6, 1e6 + 0.0125)) == "Bounds(lower=1000000, upper=1000000.0125, gap=1.25e-06%)"


def test_pickling_preserves_the_attributes():
    bounds = Bounds(1, 2, policy_cost=1.5, policy_cost_se=0.1, lower_method="hindsight", alp_bound=0.5)
    unpickled = pickle.loads(pickle.dumps(bounds))
    assert (unpickled, vars(unpickled)) == (bounds, vars(bounds))
