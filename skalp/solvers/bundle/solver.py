"""The bundle solver's stages: basis growth, and then constraint generation alone."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..._private_api import StrOptions
from ...bellman import count_features
from ...optimize.proximal_qp import solve_by_interior_point, solve_by_piqp
from ..base import Solution, Solver, Task
from .iteration import BundleState
from .options import OPTIONS
from .refit import RefitMonitor
from .schedule import Stage, plan_stages


class BundleSolver(Solver):
    """The default solver: it keeps the sampled constraints, and takes proximal steps over them.

    With this solver ``lam`` is the sampling temperature, as a multiple of the tolerance to which each step
    is solved (1 for "auto"). ``eta`` is the length of the proximal step: moving the weights by their own
    norm is penalized by about the current gap divided by ``eta`` (3 for "auto").

    Parameters
    ----------
    step : {"interior-point", "piqp"}
        What solves each step: skalp's own method, which runs on any torch device, or PIQP.
    """

    name, can_adapt_basis, allows_network_policy = "bundle", True, True
    _parameter_constraints = {"step": [StrOptions({"interior-point", "piqp"})]}

    def __init__(self, step: str = "interior-point") -> None:
        self.step = step

    def iterate(self, task: Task) -> Iterator[Solution]:
        self._validate_params()
        for name in ("lam", "eta"):
            if callable(getattr(task.settings, name)):
                raise ValueError(f'{name} may be a schedule only with solver="psmd".')
        state = BundleState(task, solve_by_piqp if self.step == "piqp" else solve_by_interior_point)
        monitor = RefitMonitor(task.warm_start)
        feature_count = max(count_features(task.basis, task.model), len(state.bellman.coef))
        for stage in plan_stages(task, feature_count):
            if monitor.exceeds_reference_gap or not stage.is_conditional:
                for solution in _run_stage(state, stage):
                    yield monitor.review(solution, stage)


def _run_stage(state: BundleState, stage: Stage) -> Iterator[Solution]:
    """If ``max_iter`` or the deadline does not allow the whole stage, basis growth is shortened first."""
    task, model = state.task, state.task.model
    available_count = math.inf if task.max_iter is None else task.max_iter - state.iteration_count
    planned_count = stage.growth_iterations + stage.generation_iterations
    growth_count = int(stage.growth_iterations * min(1, available_count / planned_count))
    deadline = task.deadline.take_fraction(OPTIONS.growth_time_fraction)
    violations: list[float] = []
    while not (has_converged := _has_growth_converged(state, stage, violations)):
        if len(violations) == growth_count or deadline.has_expired:
            break
        missing_count = stage.feature_count - len(state.bellman.coef)
        rate = missing_count / max(0.6 * growth_count - len(violations), 1)
        new_count = min(
            math.ceil(max(rate, OPTIONS.replaced_fraction * stage.feature_count)), stage.feature_count
        )
        yield state.grow(stage, new_count if task.settings.adapt_basis and state.iteration_count >= 2 else 0)
        violations.append(state.violation / state.cost_std)
    is_complete = len(violations) == stage.growth_iterations or (
        has_converged and len(violations) < growth_count
    )

    is_large = model.continuity.is_global and model.pairs.dim > OPTIONS.max_enforced_dim
    if is_large and len(violations) > 30 and min(violations[-8:]) > OPTIONS.max_enforced_violation:
        yield replace(state.generate_constraints(stage), is_stage_complete=is_complete)
    else:
        yield from _eliminate_violations(state, stage, is_complete)


def _has_growth_converged(state: BundleState, stage: Stage, violations: list[float]) -> bool:
    """``violations`` has the stage's iterations so far, in units of ``state.cost_std``."""
    if state.iteration_count > 3 and state.policy_gap + state.violation < state.gap_tolerance:
        return True
    if len(state.bellman.coef) < stage.feature_count or len(violations) <= 3:
        return False
    # New features keep creating violations that the next phase removes, so the recent minimum counts.
    return state.policy_gap + state.cost_std * min(violations[-4:]) < 3 * state.gap_tolerance


def _eliminate_violations(state: BundleState, stage: Stage, is_growth_complete: bool) -> Iterator[Solution]:
    """Generate constraints until violations are small. The last solution is the best that was searched."""
    task, min_count, is_continuous = state.task, stage.generation_iterations, state.model.continuity.is_global
    max_count = min_count + (2 if is_continuous else 2 * min_count)
    candidates: list[Solution] = []
    for i in range(max_count):
        is_global_search = i >= min_count // 2
        multiplier = OPTIONS.proximal_multiplier * (1 if is_continuous else OPTIONS.proximal_growth) ** i
        solution = state.generate_constraints(stage, multiplier, is_global_search)
        candidates += [solution] if is_global_search else []
        is_feasible = state.violation < max(0.1 * state.policy_gap, state.gap_tolerance / 4)
        has_converged = i + 1 == max_count or (is_feasible and i + 1 >= min_count)
        if has_converged or state.iteration_count == task.max_iter or task.deadline.has_expired:
            best = max(candidates or [solution], key=state.estimate_lower_bound)
            is_complete = has_converged and is_growth_complete
            yield replace(solution, bellman=best.bellman, record=best.record, is_stage_complete=is_complete)
            return
        yield solution
