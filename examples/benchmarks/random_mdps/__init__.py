"""Seeded random MDPs with exact optima, for testing that skalp's bounds are valid.

A problem is a weighted sum of independent blocks, so its optimum is the weighted sum of theirs.
No optimum uses skalp's code. Probabilities are those of real arithmetic, not of float64 samples.
"""

from examples.benchmarks.random_mdps.generator import Problem, generate_problem

__all__ = ["Problem", "generate_problem"]
