"""The samplers against distributions whose moments are known."""

import numpy as np
import pytest
import torch
from scipy import stats

from skalp import Box, LangevinSampler, MALASampler, MetropolisSampler, UniformSampler
from skalp._tensors import create_generator

SAMPLE_COUNT = 4000
SPACE = Box([0, -10], [2, 30])
MEAN, STD, TEMPERATURE = np.array([0.3, 22.0]), np.array([0.5, 8.0]), 3.0
TARGET = stats.truncnorm((SPACE.low.numpy() - MEAN) / STD, (SPACE.high.numpy() - MEAN) / STD, MEAN, STD)


def compute_gaussian_energy(x):
    return TEMPERATURE * (((x - torch.tensor(MEAN)) / torch.tensor(STD)) ** 2).sum(1) / 2


def draw_samples(sampler, energy=compute_gaussian_energy, space=SPACE):
    generator = create_generator(0)
    x0 = space.sample(SAMPLE_COUNT, generator)
    return sampler.sample(energy, space, x0, temperature=TEMPERATURE, generator=generator)[0].numpy()


def compute_max_error(points):
    """The largest error in a mean or a variance, in standard errors."""
    squares = (points - TARGET.mean()) ** 2
    errors = [
        (points.mean(0) - TARGET.mean()) / TARGET.std(),
        (squares.mean(0) - TARGET.var()) / squares.std(0),
    ]
    return np.abs(errors).max() * SAMPLE_COUNT**0.5


@pytest.mark.parametrize("sampler_class", [MALASampler, MetropolisSampler])
@pytest.mark.parametrize("step_size", ["auto", 0.03, 0.5])
def test_adjusted_samplers_give_a_truncated_gaussian(sampler_class, step_size):
    assert compute_max_error(draw_samples(sampler_class(n_steps=120, step_size=step_size))) < 4


def test_langevin_bias_decreases_with_the_step_size():
    # Projection leaves a bias that falls only as the square root of the step size.
    coarse, medium, fine = (
        compute_max_error(draw_samples(LangevinSampler(round(0.4 / size), size)))
        for size in (0.04, 0.004, 0.0002)
    )
    assert coarse > medium > fine and fine < 4


@pytest.mark.parametrize("sampler", [MALASampler(120), MetropolisSampler(120), UniformSampler()], ids=repr)
def test_frequencies_on_a_cut_lattice_match_the_target(sampler):
    space = Box([0, 0], [3, 2], integer=True, cuts=([[1, 1]], [3]))
    gradient = torch.tensor([1.5, -2.0], dtype=torch.float64)
    lattice = space.lattice()
    probabilities = (-(lattice @ gradient) / TEMPERATURE * (not isinstance(sampler, UniformSampler))).softmax(
        0
    )
    counts = (draw_samples(sampler, lambda x: x @ gradient, space)[:, None] == lattice.numpy()).all(2).sum(0)
    assert stats.chisquare(counts, SAMPLE_COUNT * probabilities.numpy()).pvalue > 1e-3
