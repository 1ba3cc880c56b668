import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from skalp import Box
from skalp._tensors import create_generator, draw_normal

property_settings = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@st.composite
def generate_boxes(draw, n_cuts=(0, 3), lattice=True):
    """Boxes in any units, some with zero-width sides, whose cuts all contain one point drawn beforehand."""
    dim = draw(st.integers(1, 4))

    def draw_vector(elements):
        return np.array(draw(st.lists(elements, min_size=dim, max_size=dim)))

    integer = draw_vector(st.booleans()) & lattice
    unit = np.where(integer, 1, draw_vector(st.sampled_from([1, 1e-6, 0.3, 1e6])))
    low, width = draw_vector(st.integers(-20, 20)), draw_vector(st.sampled_from([4, 0, 1, 9]))
    feasible_point = low + np.round(width * draw_vector(st.sampled_from([0.5, 0, 0.2, 1])))
    rows = [draw_vector(st.integers(-3, 3)) for _ in range(draw(st.integers(*n_cuts)))]
    rows = np.array([row if row.any() else row + 1 for row in rows]).reshape(-1, dim)
    limits = rows @ feasible_point + [draw(st.sampled_from([2, 0, 0.5])) for _ in rows]
    return Box(low * unit, (low + width) * unit, integer, cuts=(rows / unit, limits) if len(rows) else None)


def sample_near(box, n=40):
    return box.low + box.scale * (0.5 + draw_normal(create_generator(0), n, box.dim))


def assert_inside(box, x):
    assert ((box.low <= x) & (x <= box.high)).all()
    assert (x[:, box.integer] % 1 == 0).all()
    assert (x @ box.cut_matrix.T <= box.cut_limits + 1e-7).all()
    assert box.contains(x).all()


@property_settings
@given(generate_boxes())
def test_projections_and_draws_lie_in_the_box(box):
    for x in (
        box.project(sample_near(box)),
        box.sample(20, create_generator(0)),
        box.scatter(20, create_generator(0)),
    ):
        assert_inside(box, x)


@property_settings
@given(generate_boxes())
def test_projection_is_the_identity_on_the_box(box):
    x = box.sample(20, create_generator(0))
    assert ((box.project(x) - x).abs() <= 1e-9 * box.scale).all()


@property_settings
@given(generate_boxes(n_cuts=(0, 1), lattice=False))
def test_projection_is_nearest(box):
    """The projection maximises the inner product with the residual ``point - projected`` over the box."""
    x = sample_near(box, 4)
    low, scale, matrix = box.low.numpy(), box.scale.numpy(), box.cut_matrix.numpy()
    for point, projected in zip(x.numpy(), box.project(x).numpy(), strict=True):
        direction = (point - projected) / scale
        bounds = [(0, upper) for upper in box.width.numpy() / scale]
        result = optimize.linprog(
            -direction, matrix * scale, box.cut_limits.numpy() - matrix @ low, bounds=bounds
        )
        assert -result.fun <= direction @ ((projected - low) / scale) + 1e-7


def test_projection_on_a_lattice_rounds():
    box = Box([0, 0, 2], [5, 5, 2], [True, False, False])
    assert box.project([[2.6, 2.6, 0], [-3, 9, 7]]).tolist() == [[3, 2.6, 2], [0, 5, 2]]


def test_contains_accepts_the_boundary_and_rejects_small_violations():
    box = Box([0, 0, 1], [4, 4, 1], [True, False, False], cuts=([1, 1, 0], 6))
    assert box.contains([[0, 0, 1], [4, 2, 1], [2, 4, 1]]).all()
    outside = [[0, -1e-6, 1], [4, 2.0001, 1], [0.5, 0, 1], [0, 0, 1.0001], [0, np.nan, 1], [0, np.inf, 1]]
    assert not box.contains(outside).any()


def test_projection_preserves_shape_dtype_and_input():
    box = Box([0, 0], [4, 4], cuts=([1, 1], 4))
    x = torch.full((3, 5, 2), 4.0, dtype=torch.float32)
    projected = box.project(x)
    assert projected.dtype == x.dtype and torch.equal(projected, torch.full_like(x, 2))
    assert (x == 4).all()


def test_samples_are_uniform_in_each_coordinate():
    x = Box([-1, 2], [3, 5], [False, True]).sample(4000, create_generator(0)).numpy()
    assert stats.kstest(x[:, 0], stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.chisquare(np.bincount(x[:, 1].astype(int))[2:]).pvalue > 1e-3


@pytest.mark.parametrize("dim", [2, 8])
def test_samples_are_uniform_on_a_simplex_of_small_volume(dim):
    x = Box([0] * dim, [1] * dim, cuts=([1] * dim, 1)).sample(2000, create_generator(0)).numpy()
    assert stats.kstest(x[:, 0], stats.beta(1, dim).cdf).pvalue > 1e-3
    assert stats.kstest(x.sum(1), stats.beta(dim, 1).cdf).pvalue > 1e-3


def test_samples_are_uniform_on_a_cut_lattice():
    box = Box([0] * 3, [9] * 3, True, cuts=([1, 1, 1], 2))
    points, counts = box.sample(3000, create_generator(0)).unique(dim=0, return_counts=True)
    assert len(points) == 10 and torch.equal(points, box.lattice())
    assert stats.chisquare(counts).pvalue > 1e-3


def test_scatter_reaches_every_corner():
    box = Box([0] * 3, [1] * 3)
    x = box.scatter(2000, create_generator(0))
    assert len(x[(x % 1 == 0).all(1)].unique(dim=0)) == 8


def test_integer_bounds_are_rounded_inward():
    box = Box([0.5, 0.5], [3.5, 3.5], [True, False])
    assert (box.low.tolist(), box.high.tolist()) == ([1, 0.5], [3, 3.5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"low": [0, 0], "high": [1]}, "equal length"),
        ({"low": [2], "high": [1]}, "empty"),
        ({"low": [np.nan], "high": [1]}, "empty"),
        ({"low": [0.2], "high": [0.8], "integer": True}, "empty"),
        ({"low": ["a"], "high": [1]}, "array of numbers"),
        ({"low": [0, 0], "high": [1, 1], "integer": [True]}, r"mask of 2 booleans, not \[True\]"),
        ({"low": [0, 0], "high": [1, 1], "cuts": ([[1]], [1])}, r"cuts must be.*not \(1, 1\)"),
        ({"low": [0], "high": [1], "cuts": ([[0]], [1])}, "all zero; row 0"),
        ({"low": [0], "high": [1], "names": ["a", "b"]}, "names"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        Box(**arguments)


def test_projection_on_a_cut_of_a_thousand_coordinates():
    box = Box([0] * 1000, [1] * 1000, cuts=([[1] * 1000], [100]))
    assert box.project(torch.ones(2000, 1000, dtype=torch.float64)).numpy() == pytest.approx(0.1)
