"""
Quick start
===========

Order a perishable product that arrives after two periods and expires after two. One fit gives a policy, and
one call bounds how far that policy can be from the optimum.
"""

import matplotlib.pyplot as plt

import skalp

est = skalp.ConstraintViolationALP(random_state=0)
est.fit(skalp.PerishableInventory(dim=3))
print("With 2 old units, 4 fresh ones and 5 on the way, order", est.policy([2, 4, 5]))

# %%
# No policy costs less than ``lower``, and this one costs no more than ``upper``.

bounds = est.score()
print(bounds)

# %%
# The lines are the solver's running estimates. Only the band is a pair of bounds.

skalp.ConvergenceDisplay(est.history_, bounds).plot()

# %%
# The policy and the value function, with no fresh stock on the shelf. Negative stock is a backlog.

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
skalp.PolicyDisplay.from_estimator(est, ["stock_0", "due_1"], at=[0, 0, 0], ax=axes[0])
skalp.ValueDisplay.from_estimator(est, ["stock_0", "due_1"], at=[0, 0, 0], ax=axes[1])

# %%
# Simulated paths under the policy.

_, axes = plt.subplots(2, sharex=True, layout="constrained")
skalp.PathsDisplay.from_estimator(est, "stock_0", ax=axes[0])
skalp.PathsDisplay.from_estimator(est, "order", ax=axes[1])
plt.show()
