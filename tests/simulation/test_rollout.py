import pytest
import torch
from scipy import signal, stats

import skalp
from skalp._tensors import create_generator
from skalp.simulation.rollout import roll_out_in_segments


class Integrator(skalp.MDP):
    discount = 0.99
    state_space, action_space = skalp.Box([-1000], [1000]), skalp.Box([-1000], [1000])
    noise = stats.uniform(-1, 2)
    initial_state = [0]

    def transition(self, s, a, w):
        return (s + a + w).clamp(-1000, 1000)

    def cost(self, s, a, w):
        return s[..., 0] ** 2


@pytest.mark.parametrize("period_count", [1, 100, 2017])
@pytest.mark.parametrize("autocorrelation", [0.0, 0.5, 0.9, 0.99, 1.0])
def test_concatenated_segments_equal_the_autoregression(build_bellman, autocorrelation, period_count):
    model = build_bellman(Integrator()).model
    s, noise = (
        torch.tensor([[30.0], [-7.0], [0.0]]).double(),
        model.draw_noise(create_generator(0), period_count, 3),
    )
    states = torch.stack(roll_out_in_segments(model, lambda s: (autocorrelation - 1) * s, s, noise))[..., :1]
    expected = signal.lfilter([1], [1, -autocorrelation], torch.cat([s[None], noise[:-1]]).numpy(), axis=0)
    assert states.numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("autocorrelation", "max_call_count"), [(0.5, 300), (1.0, 2017)])
def test_segments_save_calls_if_paths_couple_and_add_none_otherwise(
    build_bellman, autocorrelation, max_call_count
):
    model, batch_sizes = build_bellman(Integrator()).model, []

    def get_actions(s):
        batch_sizes.append(len(s))
        return (autocorrelation - 1) * s

    roll_out_in_segments(
        model, get_actions, torch.ones(3, 1).double(), model.draw_noise(create_generator(0), 2017, 3)
    )
    assert len(batch_sizes) <= max_call_count
