"""The one loop of a fit: take a step, check whether to stop, and return the best model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from .._tensors import draw_seed
from ..bounds import Bounds
from ..bounds.evaluator import BoundEvaluator
from ..fitted_model import FittedModel, SolverState
from ..solvers.base import Solution, Solver, Task
from .finalize import build_fitted_model
from .options import OPTIONS
from .refinement import PenaltyRefinement, can_refine_penalty
from .stopping import Step, StopReason, Target, find_stop_reason

Record = dict[str, float]


class FitResult(NamedTuple):
    fitted: FittedModel
    history: list[Record]
    stop_reason: StopReason
    #: The model's bounds, if the fit computed any.
    bounds: Bounds | None


class Driver:
    """``start_time`` is on the deadlines' clock. ``report`` gets each iteration's record; True stops."""

    def __init__(
        self,
        solver: Solver,
        task: Task,
        target: Target,
        start_time: float,
        report: Callable[[Record], bool] = lambda record: False,
    ) -> None:
        self.solver, self.task, self.target, self.report = solver, task, target, report
        self.clock, self.start_time = target.deadline.clock, start_time
        self.history: list[Record] = []
        #: Each model whose bounds were computed, and the width after each of the solver's stages.
        self.evaluated: list[tuple[Bounds, FittedModel]] = []
        self.stage_widths: list[float] = []
        #: The solver's last solution, and its best since the last evaluation.
        self.latest: Solution | None = None
        self.pending: Solution | None = None

    def run(self) -> FitResult:
        try:
            return self._finish(self._iterate())
        except KeyboardInterrupt:  # A second Ctrl-C propagates, and discards the fit.
            if self.latest is None:
                raise
        self.target = replace(self.target, tol=None, atol=None)
        return self._finish(StopReason.INTERRUPTED)

    def build_model(self, solution: Solution, budget_factor: float, trains_policy: bool) -> FittedModel:
        if solution.build_model is not None:
            return solution.build_model()
        previous = self.evaluated[-1][1] if self.evaluated else self.task.warm_start
        previous_policy = previous.policy if previous else None
        return build_fitted_model(
            solution, self.task, self.target, budget_factor, trains_policy, previous_policy
        )

    def compute_bounds(self, fitted: FittedModel) -> Bounds:
        return BoundEvaluator(fitted).compute_bounds(draw_seed(self.task.generator))

    def _iterate(self) -> StopReason:
        for step in self._take_steps():
            is_stop_requested = not step.is_refinement and self.report(self.history[-1])
            if reason := find_stop_reason(step, len(self.history), self.stage_widths, self.task, self.target):
                return reason
            if is_stop_requested:
                return StopReason.CALLBACK
        assert self.latest is not None
        return StopReason.CONVERGED if self.latest.is_stage_complete else StopReason.MAX_TIME

    def _take_steps(self) -> Iterator[Step]:
        """The solver's iterations. Under a gap target each stage is evaluated, and one may be refined."""
        for solution in self.solver.iterate(self.task):
            elapsed = self.clock() - self.start_time
            seconds = elapsed - self.history[-1]["time"] if self.history else 0.0
            self.history.append({"iteration": len(self.history) + 1, "time": elapsed, **solution.record})
            self.latest, self.pending = solution, _select_better(self.pending, solution)
            bounds = None
            if solution.is_stage_complete and self.target.has_gap:
                bounds = self._evaluate_solution(solution)
                self.stage_widths.append(bounds.width)
                if self._should_refine(bounds):
                    refinement = PenaltyRefinement(self.evaluated[-1][1], self.task, self.target)
                    yield from refinement.iterate(bounds, self._evaluate_model)
                    if self.evaluated[-1][0].width < OPTIONS.refined_width_ratio * bounds.width:
                        return
            yield Step(seconds, is_stage_complete=solution.is_stage_complete, bounds=bounds)

    def _should_refine(self, bounds: Bounds) -> bool:
        """Once only, and not before the solver's default stage."""
        task, stage_count = self.task, len(self.stage_widths)
        is_due = len(self.evaluated) == stage_count >= (2 if task.uses_reduced_first_stage else 1)
        is_needed = len(self.history) != task.max_iter and not self.target.is_satisfied(bounds)
        required_seconds = OPTIONS.refinement_time_ratio * (self.clock() - self.start_time)
        has_time = self.target.deadline.remaining_seconds > required_seconds
        return is_due and is_needed and has_time and can_refine_penalty(bounds, task)

    def _evaluate_solution(self, solution: Solution) -> Bounds:
        is_reduced = self.task.uses_reduced_first_stage and self.task.warm_start is None
        factor = min((0.5 if is_reduced else 1) * 2 ** len(self.stage_widths), OPTIONS.max_budget_factor)
        return self._evaluate_model(self.build_model(solution, factor, self.solver.allows_network_policy))

    def _evaluate_model(self, fitted: FittedModel) -> Bounds:
        bounds = self.compute_bounds(fitted)
        self.history[-1].update(lower=bounds.lower, upper=bounds.upper)
        self.evaluated.append((bounds, fitted))
        self.pending = None
        return bounds

    def _finish(self, reason: StopReason) -> FitResult:
        assert self.latest is not None
        is_interrupted, bounds = reason is StopReason.INTERRUPTED, None
        if self.evaluated:
            if self.pending is not None and not (is_interrupted or self.target.deadline.has_expired):
                self._evaluate_solution(self.pending)
            bounds, fitted = min(self.evaluated, key=lambda entry: entry[0].width)
            if self.target.is_satisfied(bounds, 1.0):
                reason = StopReason.CONVERGED
            elif reason is StopReason.CONVERGED:
                reason = StopReason.STALLED
        else:
            trains_policy = self.solver.allows_network_policy and not is_interrupted
            fitted = self.build_model(self.pending or self.latest, 1.0, trains_policy)
        name = self.solver.name or type(self.solver).__name__
        state = SolverState(name, reason is StopReason.CONVERGED, self.latest.reference_gap)
        if not state.is_complete:
            self.history[-1]["stopped_early"] = 1
        return FitResult(replace(fitted, solver_state=state), self.history, reason, bounds)


def _select_better(best: Solution | None, latest: Solution) -> Solution:
    """The latest solution, unless the solver's own estimates show a clear regression."""

    def get_width(solution: Solution) -> float:
        return solution.record.get("upper_estimate", 0) - solution.record.get("lower_estimate", 0)

    if best is None or latest.is_stage_complete:
        return latest
    return best if get_width(latest) > 2 * get_width(best) > 0 else latest
