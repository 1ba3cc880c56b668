"""The grid solver's stages: refine the grid, and then eliminate the violations that remain."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...basis import Basis, GridBasis
from ...mdp.model import Model
from ..base import Solution, Solver, Task
from .options import OPTIONS
from .state import GridState


def _count_initial_vertices(model: Model) -> float:
    """Infinite where no grid applies."""
    states = model.states
    continuous_count = int((~states.integer & (states.width > 0)).sum())
    if states.is_cut or continuous_count > OPTIONS.max_dim:
        return math.inf
    return float((states.width[states.integer] + 1).prod()) * 5**continuous_count


def is_suited_to_grid(model: Model) -> bool:
    """Whether a grid is expected to beat ridge features, which fit an integer coordinate poorly."""
    is_continuous = ~model.pairs.integer & (model.pairs.width > 0)
    is_mixed = bool((model.pairs.integer & (model.pairs.width > 0)).any() and is_continuous.any())
    continuous_count = int(is_continuous[: model.d].sum())
    # Margins make the Q-function multimodal, which defeats a local search over several actions.
    has_simple_actions = model.k == 1 or model.actions.box.n_points <= 64
    has_room = _count_initial_vertices(model) * 8**continuous_count <= OPTIONS.max_vertex_count / 2
    is_regular = not model.switches.is_discontinuous_in_pair.any()
    return is_mixed and continuous_count <= 2 and has_simple_actions and has_room and is_regular


class GridSolver(Solver):
    """Policy iteration with multilinear interpolation, on a grid that is refined where the error is."""

    name, uses_settings = "grid", False

    def create_basis(self, model: Model) -> Basis:
        if _count_initial_vertices(model) > OPTIONS.max_vertex_count:
            raise ValueError(
                f'solver="grid" needs a state_space without cuts, of at most {OPTIONS.max_dim} continuous '
                f'coordinates and {OPTIONS.max_vertex_count:,} vertices, not {model.states}; use "auto".'
            )
        return GridBasis().fit(model.states)

    def iterate(self, task: Task) -> Iterator[Solution]:
        state = GridState(task)
        for stage in range(OPTIONS.stage_count if task.has_gap_target else 1):
            yield from _run_stage(state, OPTIONS.stage_factor**stage)


def _run_stage(state: GridState, factor: float) -> Iterator[Solution]:
    """If ``max_iter`` or the deadline does not allow the whole stage, refinement is shortened first."""
    task, deadline = state.task, state.task.deadline.take_fraction(0.25)
    last_iteration = (task.max_iter or math.inf) - min((task.max_iter or 0) // 3, 3)
    while True:
        solution = state.fit_margins()
        budget = factor * OPTIONS.evaluation_count * min(factor * state.relative_gap / OPTIONS.target_gap, 1)
        max_count = min(budget / state.evaluations_per_vertex, OPTIONS.max_vertex_count)
        is_complete = (
            len(state.values) > max_count / 1.3 or not state.basis.continuous_axes_ or not state.can_improve
        )
        yield solution
        if is_complete or deadline.has_expired or state.iteration_count >= last_iteration:
            break
        state.refine(max_count)

    candidates = []
    for count in range(1, OPTIONS.max_generation_count + 1):
        solution, is_feasible = state.eliminate_violations()
        candidates.append(solution)
        has_converged = is_feasible or count == OPTIONS.max_generation_count
        if has_converged or task.deadline.has_expired or state.iteration_count == task.max_iter:
            best = max(candidates, key=lambda candidate: candidate.record["lower_estimate"])
            yield replace(best, is_stage_complete=has_converged and is_complete)
            return
        yield solution
