"""
Tuning λ and η
==============

``lam`` sets the sampler's temperature and ``eta`` the solver's step size. A search needs no
held-out data, since each candidate's bounds measure its quality.
"""

import matplotlib.pyplot as plt
import pandas as pd

import skalp

mdp = skalp.PerishableInventory(dim=3, discount=0.8)
est = skalp.ConstraintViolationALP(skalp.RandomSoftplusBasis(n_components=30), random_state=0)
grid = {"lam": [0.001, 0.1, 10], "eta": [0.01, 1, 100]}
search = skalp.GridSearch(est, grid).fit(mdp)  # n_jobs=-1 uses every core, with the same results

table = pd.DataFrame(search.cv_results_).sort_values("rank_test_score")
print(table[["param_lam", "param_eta", "lower", "upper", "gap"]].to_string(index=False))

# %%
# The best candidate's bounds have selection bias, so they are recomputed on independent random numbers.

print(search.best_params_, search.best_bounds_)

skalp.SearchDisplay.from_estimator(search)
plt.show()
