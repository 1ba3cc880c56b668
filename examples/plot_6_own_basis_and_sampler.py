"""
Your own basis and sampler
==========================

Both are small classes in scikit-learn's style: the constructor only stores its parameters, so that they can
be tuned.
"""

import matplotlib.pyplot as plt
import torch

import skalp


class Hinges(skalp.Basis):
    """Piecewise linear features with evenly spaced knots in each coordinate."""

    def __init__(self, n_knots=8):
        self.n_knots = n_knots

    def fit(self, space, generator):
        fractions = torch.arange(self.n_knots).to(space.low) / self.n_knots
        self.knots_ = space.low[:, None] + space.width[:, None] * fractions
        return self

    def transform(self, s):
        return (s[..., None] - self.knots_).relu().flatten(-2)


class Tournament(skalp.Sampler):
    """Selects among each point and ``n_proposals`` uniform points, with Boltzmann probabilities."""

    def __init__(self, n_proposals=4):
        self.n_proposals = n_proposals

    def sample(self, energy, space, x0, *, temperature, generator):
        candidates = torch.stack(
            [x0] + [space.sample(len(x0), generator) for _ in range(self.n_proposals)], 1
        )
        energies = energy(candidates.flatten(0, 1)).view(len(x0), -1)
        selected_indices = torch.multinomial((-energies / temperature).softmax(1), 1, generator=generator)
        return candidates.take_along_dim(selected_indices[..., None], 1)[:, 0], {}


est = skalp.ConstraintViolationALP(Hinges(), sampler=Tournament(), random_state=0)
search = skalp.GridSearch(est, {"basis__n_knots": [2, 4, 16]}).fit(skalp.BackloggedInventory(discount=0.8))
for params, gap in zip(search.cv_results_["params"], search.cv_results_["gap"], strict=True):
    print(params, f"gap {gap:.2%}")

# %%
# The bounds use a search of their own, never the sampler. A poor basis or sampler shows as a wide gap.

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
skalp.ValueDisplay.from_estimator(search.best_estimator_, ax=axes[0])
skalp.ViolationDisplay.from_estimator(search.best_estimator_, ax=axes[1])
plt.show()
