"""Invariants of every sampler, on any space."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from skalp import Box, LangevinSampler, MALASampler
from skalp._tensors import create_generator
from skalp.samplers import SAMPLERS

parametrize_samplers = pytest.mark.parametrize("name", sorted(SAMPLERS))
hypothesis_settings = settings(derandomize=True, max_examples=25, deadline=None, database=None)
seeds = st.integers(0, 2**31)
temperatures = st.sampled_from([1e-8, 0.01, 1.0, 1e6])
step_sizes = st.sampled_from(["auto", 1e-4, 0.05, 10.0])


@st.composite
def draw_space(draw):
    """Boxes with integer coordinates, sides of zero width, cuts, and units far from one."""
    dim = draw(st.integers(1, 4))

    def draw_vector(elements):
        return np.array(draw(st.lists(elements, min_size=dim, max_size=dim)))

    integer = draw_vector(st.booleans())
    unit = np.where(integer, 1, draw_vector(st.sampled_from([1, 1e-6, 0.3, 1e6])))
    low = unit * draw_vector(st.integers(-20, 20))
    high = low + unit * draw_vector(st.sampled_from([4, 0, 1, 30]))
    rows = [draw_vector(st.sampled_from([1, -1, 2])) / unit for _ in range(draw(st.integers(0, 2)))]
    interior_point = np.where(integer, np.floor((low + high) / 2), (low + high) / 2)
    cuts = (rows, np.array(rows) @ interior_point + 0.25) if rows else None
    return Box(low, high, integer, cuts=cuts)


def create_quadratic_energy(space):
    """The minimizer is outside ``space``, which drives the chains to the boundary."""
    return lambda x: (((x - space.low.to(x)) / space.scale.to(x) - 1.2) ** 2).sum(1)


def run_sampler(name, space, seed, temperature=1.0, step_size="auto", energy=None, x0=None):
    sampler = SAMPLERS[name]()
    if "step_size" in sampler.get_params():
        sampler.set_params(n_steps=4, step_size=step_size)
    x0 = space.scatter(24, create_generator(seed + 1)) if x0 is None else x0
    return sampler.sample(
        energy or create_quadratic_energy(space),
        space,
        x0,
        temperature=temperature,
        generator=create_generator(seed),
    )


@parametrize_samplers
@hypothesis_settings
@given(draw_space(), seeds, temperatures, step_sizes)
def test_points_and_energy_evaluations_are_inside_the_space(name, space, seed, temperature, step_size):
    def energy(x):
        assert space.contains(x.detach()).all()
        return create_quadratic_energy(space)(x)

    points, info = run_sampler(name, space, seed, temperature, step_size, energy)
    assert space.contains(points).all()
    assert 0 <= info.acceptance_rate <= 1 and info.n_nan == 0


@parametrize_samplers
@hypothesis_settings
@given(draw_space(), seeds, temperatures)
def test_seed_determines_the_points_without_side_effects(name, space, seed, temperature):
    def get_global_state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )

    x0 = space.scatter(24, create_generator(0))
    before, start = get_global_state(), x0.clone()
    (first, info), (second, second_info) = (
        run_sampler(name, space, seed, temperature, x0=x0) for _ in range(2)
    )
    assert torch.equal(first, second) and info == second_info
    assert get_global_state() == before and torch.equal(x0, start)


@parametrize_samplers
def test_different_seeds_give_different_points(name):
    space, x0 = Box([0], [1]), torch.full((24, 1), 0.5)
    assert not torch.equal(*(run_sampler(name, space, seed, x0=x0)[0] for seed in (0, 1)))


@parametrize_samplers
@hypothesis_settings
@given(draw_space(), st.integers(1, 9), st.sampled_from([torch.float32, torch.float64]))
def test_shape_dtype_and_device_are_preserved(name, space, n, dtype):
    def energy(x):
        assert x.dtype == dtype
        return create_quadratic_energy(space)(x)

    x0 = space.sample(n, create_generator(0)).to(dtype)
    points, _ = run_sampler(name, space, 0, energy=energy, x0=x0)
    assert (points.shape, points.dtype, points.device) == (x0.shape, dtype, x0.device)
    assert space.contains(points).all() and not points.requires_grad


@parametrize_samplers
@pytest.mark.parametrize("convert", [list, np.array, pd.DataFrame])
def test_non_tensor_inputs_return_numpy_arrays(name, convert):
    space, rows = Box([0, 0], [4, 4]), [[1, 2], [4, 0]]
    points, _ = run_sampler(name, space, 0, x0=convert(rows))
    assert isinstance(points, np.ndarray)
    np.testing.assert_array_equal(points, run_sampler(name, space, 0, x0=torch.tensor(rows).double())[0])


@parametrize_samplers
@hypothesis_settings
@given(draw_space(), seeds, st.floats(-1e4, 1e4), step_sizes)
def test_points_are_invariant_to_an_energy_offset(name, space, seed, constant, step_size):
    shifted, _ = run_sampler(
        name, space, seed, 0.1, step_size, lambda x: create_quadratic_energy(space)(x) + constant
    )
    assert torch.equal(shifted, run_sampler(name, space, seed, 0.1, step_size)[0])


@parametrize_samplers
@hypothesis_settings
@given(seeds, st.floats(0.2, 0.6), st.sampled_from(["auto", 0.05]))
def test_a_nan_proposal_is_rejected_and_counted(name, seed, threshold, step_size):
    nan_counts = []

    def energy(x):
        nan_counts.append(int((x > threshold).sum()))
        return (-x).where(x <= threshold, torch.nan)[:, 0]

    x0 = torch.full((64, 1), threshold, dtype=torch.float64)
    points, info = run_sampler(name, Box([0], [1]), seed, 1.0, step_size, energy, x0)
    assert (points <= threshold).all() and (points < threshold).any()
    assert 0 < info.n_nan == sum(nan_counts)


@pytest.mark.parametrize("sampler", [LangevinSampler(), MALASampler()], ids=repr)
def test_a_nan_gradient_is_rejected_and_counted(sampler):
    def energy(x):
        return torch.where(x < 0.5, (0.5 - x).sqrt(), 0)[:, 0]

    x0 = torch.full((64, 1), 0.45)
    points, info = sampler.sample(energy, Box([0], [1]), x0, temperature=1.0, generator=create_generator(0))
    assert (points < 0.5).all() and info.n_nan > 0


@parametrize_samplers
def test_error_names_the_invalid_argument(name):
    space = Box([0, 0], [1, 1])
    for x0 in ([[0.5]], [0.5, 0.5], [[0.5, np.nan]]):
        with pytest.raises(ValueError, match="x0"):
            run_sampler(name, space, 0, x0=x0)
    for temperature in (0, -1, np.nan):
        with pytest.raises(ValueError, match="temperature"):
            run_sampler(name, space, 0, temperature)
