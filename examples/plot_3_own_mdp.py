"""
Your own MDP
============

A reservoir supplies a town. A shortfall costs its square, so it pays to ration before the water runs out.
The inflow is random, and a wet month tends to follow a wet month.
"""

import matplotlib.pyplot as plt
import scipy.stats
import torch

import skalp


class Reservoir(skalp.MDP):
    discount = 0.95
    state_space = skalp.Box([0, 0], [40, 20], names=["water", "inflow"])
    action_space = skalp.Box([0], [6], names=["release"])
    noise = scipy.stats.gamma(2)
    initial_state = [15, 5]

    def action_limits(self, s):
        return 0, s[..., :1]

    def transition(self, s, a, w):
        water, inflow = s.split(1, -1)
        inflow = (0.6 * inflow + w).clamp(max=20)
        return torch.cat([(water - a + inflow).clamp(max=40), inflow], -1)

    def cost(self, s, a, w):
        return (6 - a[..., 0]) ** 2


est = skalp.ConstraintViolationALP(random_state=0).fit(Reservoir())
print(est.score())

# %%
# What rationing is worth: compare with releasing all that the town wants while the water lasts.

print(est.evaluate(lambda s: s[:, 0].clip(max=6)))

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
skalp.PolicyDisplay.from_estimator(est, ax=axes[0])
skalp.PathsDisplay.from_estimator(est, "water", ax=axes[1])
plt.show()

# %%
# ``fit`` first runs :func:`skalp.check_mdp`, which reports modelling errors. Here the level is not clamped:


class UnboundedReservoir(Reservoir):
    def transition(self, s, a, w):
        return torch.cat([s[..., :1] - a + w, s[..., 1:]], -1)


try:
    skalp.check_mdp(UnboundedReservoir())
except ValueError as error:
    print(error)
