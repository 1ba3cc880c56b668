import highspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from skalp import Box
from skalp.optimize import projection
from skalp.optimize.projection import Polytope

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(1, 20)
scales = st.sampled_from([1e-6, 1e-2, 1.0, 1e3, 1e6])
property_settings = settings(derandomize=True, deadline=None, max_examples=100)


@property_settings
@given(seeds, sizes, scales)
def test_projection_onto_a_box_clips(seed, n, scale):
    rng = np.random.default_rng(seed)
    low = scale * rng.normal(size=n)
    high = low + scale * rng.choice([0, 0.5, 3, np.inf], n)
    point = 3 * scale * rng.normal(size=n)
    nearest = Polytope.from_box(Box(low, high)).project(point)
    np.testing.assert_allclose(nearest, point.clip(low, high), rtol=0, atol=1e-8 * scale)


@property_settings
@given(seeds, sizes, sizes, scales, st.booleans())
def test_projection_satisfies_the_kkt_conditions(seed, n, n_cuts, scale, degenerate):
    rng = np.random.default_rng(seed)
    rows, feasible_point = rng.normal(size=(n_cuts, n)), scale * rng.normal(size=n)
    margins = scale * rng.random(n_cuts) * (rng.random(n_cuts) < 0.5 if degenerate else 1)
    polytope = Polytope(rows, rows @ feasible_point + margins)
    point = feasible_point + 5 * scale * rng.normal(size=n)

    nearest = polytope.project(point)
    slack = (polytope.limits - polytope.rows @ nearest) / scale
    assert slack.min() > -1e-7
    # The step is a non-negative combination of the normals of the active constraints.
    normals = np.vstack([polytope.rows[slack < 1e-7], np.zeros(n)])
    assert nnls(normals.T, (point - nearest) / scale)[1] < 1e-6


def test_transformed_point_is_constrained_to_the_box():
    polytope = Polytope.from_box(
        Box([-np.inf, -np.inf], [2, np.inf]), transform=np.array([[1.0, 1.0], [0.0, 1.0]])
    )
    np.testing.assert_allclose(polytope.project(np.array([3.0, 3.0])), [1, 1])


def test_empty_polytope_raises():
    with pytest.raises(ValueError, match="theta_set is empty"):
        Polytope.from_box(Box([0, 0], [1, 1], cuts=([[1, 1]], [-1]))).project(np.zeros(2))


@pytest.mark.parametrize("perturbation", [0, 1e-9, 1e-7, 1e-5])
def test_cone_with_nearly_parallel_faces_matches_the_moreau_decomposition(perturbation):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n = rng.integers(2, 13)
        rows = rng.integers(-1, 2, (3 * n, n)).astype(float)
        rows = rows[rows.any(1)][:n]
        rows = np.vstack([rows, rows + perturbation * rng.normal(size=rows.shape)])
        vertex = rng.integers(-2, 3, n)
        point = vertex + 5 * rng.normal(size=n)
        expected = point - rows.T @ nnls(rows.T, point - vertex, maxiter=10_000)[0]
        actual = Polytope(rows, rows @ vertex).project(point)
        # The condition number of the problem is proportional to 1 / perturbation.
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 / (perturbation or 1))


@property_settings
@given(seeds, sizes, scales, st.sampled_from([1e-7, 1e-5, 1e-3]), st.sampled_from([1, -1]))
def test_nearly_parallel_or_opposite_faces_give_the_constructed_kkt_point(seed, m, scale, perturbation, sign):
    rng = np.random.default_rng(seed)
    rows, expected = rng.normal(size=(m, 2 * m + 1)), rng.normal(size=2 * m + 1)
    rows = np.vstack([rows, sign * rows + perturbation * rng.normal(size=rows.shape)])
    is_active = rng.random(2 * m) < 0.6
    multipliers = is_active * rng.random(2 * m) * (rng.random(2 * m) < 0.7)
    if sign < 0:  # The edge between two nearly opposite faces has large multipliers.
        multipliers += np.tile(is_active[:m] & is_active[m:], 2) / perturbation
    limits = rows @ expected + ~is_active * perturbation * rng.random(2 * m)

    actual = Polytope(rows, scale * limits).project(scale * (expected + multipliers @ rows)) / scale
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 / perturbation)
    assert (rows @ actual - limits).max() < 1e-11


def test_emptiness_is_distinguished_from_rounding():
    rows = np.array([[-1.0, 0], [0, -1], [1, 1]])
    actual = Polytope(rows, np.array([-0.1, -0.2, 0.3 - 1e-13])).project(np.ones(2))
    np.testing.assert_allclose(actual, [0.1, 0.2])
    with pytest.raises(ValueError, match="theta_set is empty"):
        Polytope(rows, np.array([-0.1, -0.2, 0.3 - 1e-8])).project(np.ones(2))


@pytest.mark.parametrize("failure", [None, "iteration_limit", "wrong_active_set"])
def test_nnls_runs_only_if_highs_fails(monkeypatch, failure):
    calls, create_program = [], projection.create_program
    monkeypatch.setattr(projection, "nnls", lambda *args, **kwargs: calls.append(1) or nnls(*args, **kwargs))
    if failure == "iteration_limit":
        monkeypatch.setattr(
            projection,
            "create_program",
            lambda *args, **options: create_program(*args, **options | {"qp_iteration_limit": 0}),
        )
    elif failure == "wrong_active_set":
        monkeypatch.setattr(projection, "_solve_qp", lambda rows, limits: np.ones(len(rows)))
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 10))
    # The first three faces pass through the origin, and the point is in their normal cone.
    actual = Polytope(rows, np.repeat([0.0, 1.0], [3, 27])).project(50 * rows[:3].sum(0))
    np.testing.assert_allclose(actual, 0, atol=1e-10)
    assert bool(calls) == bool(failure)


def test_highs_is_called_only_for_an_infeasible_point(monkeypatch):
    runs, run = [], highspy.Highs.run
    monkeypatch.setattr(highspy.Highs, "run", lambda self: runs.append(1) or run(self))
    polytope = Polytope.from_box(Box([0, 0], [1, 1]))
    assert polytope.project(np.array([0.5, 1.0])).tolist() == [0.5, 1.0]
    assert not runs
    polytope.project(np.array([0.5, 2.0]))
    assert len(runs) == 1
