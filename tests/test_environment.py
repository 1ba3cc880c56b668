import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import skalp
from examples.benchmarks import other_fields


class MixedIntegerMDP(skalp.MDP):
    discount = 0.9
    state_space = skalp.Box([0, 0], [5, 1], [True, False])
    action_space = skalp.Box([-2, 0], [2, 1], [True, False], cuts=([1, 1], 2))
    initial_state = "uniform"

    def transition(self, s, a, w):
        return self.state_space.project(s + a)

    def cost(self, s, a, w):
        return (s * a).sum(-1)


class OffsetActionMDP(skalp.MDP):
    discount = 0.8
    state_space = skalp.Box([-9, -9], [9, 9], integer=True)
    action_space = skalp.Box([-3, 2], [3, 4], integer=True)
    initial_state = [0, 0]

    def transition(self, s, a, w):
        return (s + a).clamp(-9, 9)

    def cost(self, s, a, w):
        return s.abs().sum(-1)


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    "problem",
    [
        skalp.BackloggedInventory,
        skalp.PerishableInventory,
        skalp.LostSalesInventory,
        skalp.LinearQuadratic,
        skalp.EnergyStorage,
        skalp.QueueingNetwork,
        other_fields.Shop,
        MixedIntegerMDP,
        OffsetActionMDP,
    ],
)
def test_passes_gymnasiums_checks_and_stays_in_its_space(problem):
    env = skalp.make_env(problem())
    check_env(env)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(50):
        state = env.step(env.action_space.sample())[0]
        assert state in env.observation_space and env.mdp.state_space.contains(state)


def test_discounted_rewards_sum_to_the_negative_cost():
    mdp = skalp.LinearQuadratic(A=1.2, B=1, noise_covariance=0, discount=0.5)
    env, total = skalp.make_env(mdp, max_episode_steps=40), 0
    state, _ = env.reset(seed=0)
    for t in range(40):
        state, reward, terminated, truncated, _ = env.step(mdp.riccati().policy(state))
        total += 0.5**t * reward
        assert (terminated, truncated) == (False, t == 39)
    assert total == pytest.approx(-mdp.riccati().optimum)


def test_cost_and_transition_receive_the_same_noise():
    env = skalp.make_env(skalp.LostSalesInventory(1, demand=[1, 2, 3], max_stock=9))
    steps = set()
    for seed in range(30):
        env.reset(seed=seed, options={"state": [5]})
        state, reward = env.step([0])[:2]
        steps.add((state.item(), reward))
    assert steps == {(4, -4), (3, -3), (2, -2)}


def test_as_policy_converts_actions_as_step_does():
    env = skalp.make_env(skalp.QueueingNetwork())
    policy, states = env.as_policy(lambda s: s + 0.3), np.random.default_rng(0).integers(7, size=(20, 4))
    actions = policy(states)
    assert (actions % 1 == 0).all() and (actions[:, :2] + actions[:, 2:] <= 2).all()
    for state, action in zip(states, actions, strict=True):
        env.reset(options={"state": state})
        assert env.step(state + 0.3)[4]["action"].tolist() == action.tolist() == policy(state).tolist()


def test_an_unpickled_environment_works_in_a_vector_environment():
    env = skalp.make_env(skalp.BackloggedInventory())
    vector_env = gymnasium.vector.SyncVectorEnv([lambda: pickle.loads(pickle.dumps(env))] * 2)
    assert vector_env.reset(seed=7)[0][0] == env.reset(seed=7)[0]
    assert vector_env.step([[3], [3]])[1][0] == env.step([3])[1]


def count_episode_steps(env, max_step_count=200):
    env.reset(seed=0)
    return next((step for step in range(1, max_step_count) if env.step(np.array([3]))[3]), None)


@pytest.mark.parametrize(("argument", "expected"), [(None, 31), (np.int64(7), 7)])  # 0.8**31 < 1e-3 < 0.8**30
def test_the_step_limit_is_in_the_spec_and_gymnasium_can_override_it(argument, expected):
    env = skalp.make_env(skalp.LostSalesInventory(1, discount=0.8), max_episode_steps=argument)
    for override, limit in ((None, expected), (3, 3), (100, 100), (-1, None)):
        recreated = gymnasium.make(env.spec, max_episode_steps=override)
        assert recreated.spec.max_episode_steps == count_episode_steps(recreated) == limit
    assert env.spec.max_episode_steps == env.max_episode_steps == count_episode_steps(env) == expected


def test_zero_based_indices_reach_every_integer_action():
    env = skalp.make_env(OffsetActionMDP())
    assert env.action_space == gymnasium.spaces.MultiDiscrete([7, 3])
    # Stable-Baselines3 samples each index from range(nvec), regardless of start.
    indices = np.array(list(np.ndindex(*env.action_space.nvec)))
    expected = [[first, second] for first in range(-3, 4) for second in range(2, 5)]
    assert env.as_policy(lambda observations: indices)(np.zeros((21, 2))).tolist() == expected
    for index, action in zip(indices, expected, strict=True):
        env.reset()
        state, *_, info = env.step(index)
        assert state.tolist() == info["action"].tolist() == action


@pytest.mark.parametrize("action", [[-1, 2], [0, 4]])
def test_an_action_without_its_offset_subtracted_is_not_clamped(action):
    env = skalp.make_env(OffsetActionMDP())
    env.reset()
    with pytest.raises(ValueError, match=r"action_offset=\[-3.0, 2.0\]"):
        env.step(action)
    assert env.step(action - env.action_offset)[4]["action"].tolist() == action


def test_a_box_action_space_has_no_offset():
    env = skalp.make_env(MixedIntegerMDP())
    env.reset(seed=0)
    assert env.step([-2, 0.5])[4]["action"].tolist() == [-2, 0.5]


def test_without_gymnasium_the_signature_is_available_and_the_error_names_the_extra():
    code = """
import inspect, sys
sys.modules["gymnasium"] = None
import skalp
print(*inspect.signature(skalp.make_env).parameters)
try:
    skalp.make_env(skalp.EnergyStorage())
except ImportError as error:
    print(error)
"""
    parameters, message = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert parameters == "mdp max_episode_steps"
    assert "skalp[gym]" in message


def test_step_rejects_a_missing_reset_and_invalid_actions():
    env = skalp.make_env(skalp.EnergyStorage())
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])
    env.reset()
    for action, message in (([0, 0], "shape"), ([np.nan], "NaN")):
        with pytest.raises(ValueError, match=message):
            env.step(action)


def test_importing_skalp_loads_no_extra():
    code = "import sys, skalp; print(sorted({'gymnasium', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
