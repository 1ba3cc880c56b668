"""Random factored problems, against dense policy iteration that calls the model at every pair and outcome."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import skalp

SIZES, ACTION_COUNT = (3, 4, 2), 3
LOW = np.array([-1, 0, 5, 2])


class RandomFactored(skalp.MDP):
    """Each output is a random table over a random subset of the state, the action and two noises."""

    state_space = skalp.Box(LOW[:3], LOW[:3] + SIZES - 1, integer=True)
    action_space = skalp.Box(LOW[3:], LOW[3:] + ACTION_COUNT - 1, integer=True)

    def __init__(self, seed):
        rng, shape = np.random.default_rng(seed), np.array([*SIZES, ACTION_COUNT, 2, 3])
        self.discount, self.is_controlled = rng.choice([0.5, 0.95, 0.9999]), rng.random() < 0.4
        self.initial_state = "uniform" if rng.random() < 0.3 else [0, 1, 5]
        self.probabilities = rng.dirichlet(np.ones(3), SIZES[1] if self.is_controlled else 1)
        self.noise = [skalp.Scenarios([0, 1], [0.3, 0.7]), skalp.Scenarios([0, 1, 2], self.probabilities[0])]
        if self.is_controlled:
            self.noise[0] = stats.bernoulli(0.7)
        self.scopes = [np.flatnonzero(rng.random(6) < 0.4) for _ in range(4)]
        self.tables = [
            torch.tensor(rng.integers(n, size=shape[scope]))
            for n, scope in zip((*SIZES, 100), self.scopes, strict=True)
        ]
        self.is_limited = rng.random() < 0.5

    def look_up(self, output, s, a, w):
        x = torch.cat([s - s.new_tensor(LOW[:3]), a - LOW[3], w], -1).long()
        return self.tables[output][tuple(x[..., j] for j in self.scopes[output])] + torch.zeros_like(
            s[..., 0]
        )

    def action_limits(self, s):
        return (2, 3 + s[..., :1]) if self.is_limited else None

    def get_noise_probabilities(self, s, a):
        return s.new_tensor(self.probabilities)[s[..., 1].long()] if self.is_controlled else None

    def transition(self, s, a, w):
        return torch.stack([self.look_up(j, s, a, w) + LOW[j] for j in range(3)], -1)

    def cost(self, s, a, w):
        return self.look_up(3, s, a, w) - 30 + 7 * (a[..., 0] - 2) * (s[..., 1] - 1.5)


def build_dense_tables(mdp):
    states = list(itertools.product(*(range(low, low + n) for low, n in zip(LOW, SIZES, strict=False))))
    costs, transitions = (
        np.zeros((len(states), ACTION_COUNT)),
        np.zeros((len(states), ACTION_COUNT, len(states))),
    )
    cases = list(itertools.product(range(len(states)), range(ACTION_COUNT), range(2), range(3)))
    s, a, w = torch.tensor([(*states[i], 2 + j, u, v) for i, j, u, v in cases]).double().split([3, 1, 2], 1)
    for (i, j, u, v), cost, reached in zip(
        cases, mdp.cost(s, a, w).tolist(), mdp.transition(s, a, w).tolist(), strict=True
    ):
        probability = (0.3, 0.7)[u] * mdp.probabilities[states[i][1] * mdp.is_controlled, v]
        costs[i, j] += np.inf if mdp.is_limited and j > 1 + states[i][0] else probability * cost
        transitions[i, j, states.index(tuple(reached))] += probability
    is_initial = np.array([mdp.initial_state in ("uniform", list(state)) for state in states])
    return np.array(states), costs, transitions, is_initial / is_initial.sum()


@pytest.mark.parametrize("seed", range(20))
def test_score_and_evaluate_are_exact(seed):
    mdp = RandomFactored(seed)
    states, costs, transitions, initial = build_dense_tables(mdp)
    rows = np.arange(len(states))

    def evaluate(actions):
        return np.linalg.solve(
            np.eye(len(rows)) - mdp.discount * transitions[rows, actions], costs[rows, actions]
        )

    values = lowest_action_values = evaluate(0 * rows)
    for _ in range(20):
        values = evaluate((costs + mdp.discount * transitions @ values).argmin(1))

    estimator = skalp.ConstraintViolationALP().fit(mdp)
    bounds, other = estimator.score(), estimator.evaluate(lambda s: np.full(len(s), 2))
    scale = 100 / (1 - mdp.discount)
    rounding = 1e-15 * scale / (1 - mdp.discount)  # of the reference
    assert bounds.lower_method == other.lower_method == "exact" and other.lower == bounds.lower
    assert (
        bounds.lower - rounding <= initial @ values <= bounds.upper + rounding and bounds.width < 1e-7 * scale
    )
    assert initial @ evaluate(estimator.policy(states)[:, 0].astype(int) - 2) <= bounds.upper + rounding
    assert -rounding <= other.upper - initial @ lowest_action_values < 1e-7 * scale
