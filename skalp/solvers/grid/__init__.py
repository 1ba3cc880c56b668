"""The ALP with piecewise-linear features, for a few continuous coordinates beside any integer ones.

Policy iteration gives values that satisfy the Bellman equation at the vertices, but V may exceed ``T V``
inside a cell, and the ALP bound would charge the worst such violation in every period. So each vertex's cost
is lowered by a *margin* that covers its cells, and the errors count only as often as they are visited.
"""

from .solver import GridSolver, is_suited_to_grid

__all__ = ["GridSolver", "is_suited_to_grid"]
