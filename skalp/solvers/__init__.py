"""Ways to find the weights of the value function."""

from ..mdp.model import Model
from .base import Solver
from .bundle import BundleSolver
from .exact import ExactSolver, is_affordable
from .grid import GridSolver, is_suited_to_grid
from .psmd import PSMDSolver

SOLVERS: dict[str, type[Solver]] = {
    kind.name: kind for kind in (BundleSolver, ExactSolver, GridSolver, PSMDSolver)
}

__all__ = ["BundleSolver", "ExactSolver", "GridSolver", "PSMDSolver", "Solver", "select_solver"]


def select_solver(model: Model, max_time: float | None) -> Solver:
    """The solver that ``solver="auto"`` stands for."""
    if is_affordable(model, max_time):
        return ExactSolver()
    return GridSolver() if is_suited_to_grid(model) else BundleSolver()
