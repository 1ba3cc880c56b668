"""
How far from optimal is a learned policy?
=========================================

A learning curve that flattens does not say whether the agent is optimal or stuck. A lower bound does. Here
Q-learning trains in a Gymnasium environment, and ``evaluate`` bounds its gap during training.
"""

import matplotlib.pyplot as plt
import numpy as np

import skalp

mdp = skalp.LostSalesInventory(lead_time=2, discount=0.9)
est = skalp.ConstraintViolationALP(random_state=0).fit(mdp)

# %%
# The agent can be any function from a batch of states to a batch of actions.

env, rng = skalp.make_env(mdp), np.random.default_rng(0)
q = np.zeros([*(mdp.state_space.high + 1).int().tolist(), int(mdp.max_order) + 1])
visit_counts = np.zeros_like(q)


def select_greedy_actions(states):
    return q[tuple(states.astype(int).T)].argmax(1)


results = {}
state, _ = env.reset(seed=0)
for step in range(1, 100_001):
    action = rng.integers(q.shape[-1]) if rng.random() < 0.2 else select_greedy_actions(state[None])[0]
    index = (*state.astype(int), action)
    state, reward, _, truncated, _ = env.step([action])
    visit_counts[index] += 1
    q[index] += (reward + mdp.discount * q[tuple(state.astype(int))].max() - q[index]) / visit_counts[
        index
    ] ** 0.6
    if truncated:
        state, _ = env.reset()
    if step in (1000, 3000, 10_000, 30_000, 100_000):
        results[step] = est.evaluate(select_greedy_actions)
        print(f"After {step:7,} steps the agent is at most {results[step].gap:.1%} above the optimum.")

# %%
# The optimum lies in the band, so the distance down to it is what more training could still gain.

_, ax = plt.subplots(layout="constrained")
costs, standard_errors = zip(
    *((bounds.policy_cost, bounds.policy_cost_se) for bounds in results.values()), strict=True
)
ax.errorbar(list(results), costs, standard_errors, marker="o", label="Q-learning")
ax.axhspan(*est.score(), color="C2", label="bounds on the optimum")
ax.set(xscale="log", xlabel="training steps", ylabel="discounted cost")
ax.legend()
plt.show()
