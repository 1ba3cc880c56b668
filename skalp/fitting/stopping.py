"""When a fit stops, and why."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ..bounds import Bounds
from ..clock import Deadline
from ..solvers.base import Task
from .options import OPTIONS


class StopReason(Enum):
    """The values are the words of the ``ConvergenceWarning``."""

    CONVERGED = "it converged"
    STALLED = "progress stalled"
    MAX_ITER = "max_iter was reached"
    MAX_TIME = "max_time ran out"
    INTERRUPTED = "it was interrupted"
    CALLBACK = "a callback stopped it"


@dataclass(frozen=True)
class Target:
    tol: float | None = None
    atol: float | None = None
    #: For ``fit`` and ``score`` together.
    deadline: Deadline = field(default_factory=Deadline)

    @property
    def has_gap(self) -> bool:
        return self.tol is not None or self.atol is not None

    def is_satisfied(self, bounds: Bounds, factor: float = OPTIONS.safety_factor) -> bool:
        """Whether ``bounds`` are within ``factor`` times either tolerance."""
        return bounds.gap <= factor * (self.tol or 0) or bounds.width <= factor * (self.atol or 0)


class Step(NamedTuple):
    """The work between two checks: an iteration of the solver, or a stage of penalty refinement."""

    seconds: float
    is_refinement: bool = False
    is_stage_complete: bool = False
    #: The bounds after it, if they were computed.
    bounds: Bounds | None = None


def get_solver_seconds(max_time: float) -> float:
    """The part of ``max_time`` that the solver may use. The policy and the bounds get the rest."""
    return max(0.5 * max_time, 0.7 * max_time - 3)


def find_stop_reason(
    step: Step, iteration_count: int, stage_widths: list[float], task: Task, target: Target
) -> StopReason | None:
    """Why to stop after ``step``, or None to continue. ``stage_widths`` has each of the solver's stages."""
    if step.bounds is not None and target.is_satisfied(step.bounds):
        return StopReason.CONVERGED
    if step.is_refinement:  # In less time than the last stage took, the next would give wider bounds.
        return StopReason.MAX_TIME if target.deadline.remaining_seconds < step.seconds else None
    if len(stage_widths) > 3 and min(stage_widths[-2:]) > OPTIONS.stall_ratio * min(stage_widths[:-2]):
        return StopReason.STALLED
    # Stop if that is nearer to the deadline than the end of another iteration would be.
    if iteration_count != task.max_iter and task.deadline.remaining_seconds > step.seconds / 2:
        return None
    if step.is_stage_complete and not target.has_gap:
        return StopReason.CONVERGED
    return StopReason.MAX_ITER if iteration_count == task.max_iter else StopReason.MAX_TIME
