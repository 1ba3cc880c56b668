"""Constraint-violation learning as a proximal bundle method, with a basis that grows.

The ALP is ``max E V(s₀) + min slack / (1 − γ)``. Each iteration takes a proximal step over the pooled
constraints, samples violated ones, pools them, and grows the basis. Every tolerance is a fraction of the
current gap or of the costs' standard deviation, so units do not matter.
"""

from .solver import BundleSolver

__all__ = ["BundleSolver"]
