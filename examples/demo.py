"""The README's example."""

from skalp import ConstraintViolationALP, PerishableInventory, RandomFourierBasis

est = ConstraintViolationALP(sampler="langevin", basis=RandomFourierBasis(n_components=300), random_state=0)
est.fit(PerishableInventory(dim=5))
print(est.policy([5, 5, 5, 5, 5]))
print(est.score())
