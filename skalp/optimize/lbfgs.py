"""Batched projected L-BFGS for many small problems."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .._cuda_graph import GraphedFunction

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]

_FINITE_DIFFERENCE_STEP = 1e-7
_MAX_STEP = 0.3


class ProjectedLBFGS:
    """Minimises each row of ``x`` independently, with one evaluation of ``objective`` per step.

    There is no inner line search, so the rows need no synchronisation. After a rejected step a row keeps
    its iterate, updates its curvature estimate and reduces its step size.

    ``scale`` is the length scale of each coordinate, or zero for a fixed coordinate.
    ``precondition`` multiplies scaled gradients by an approximate inverse Hessian, up to a factor.
    """

    def __init__(
        self,
        objective: Objective,
        project: Callable[[Tensor], Tensor],
        x: Tensor,
        scale: Tensor,
        *,
        memory: int = 8,
        initial_step_size: float = 0.05,
        precondition: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.scale, self.memory, self.precondition = scale, memory, precondition
        self.inverse_scale = torch.where(scale > 0, 1 / scale, 0.0)
        self._evaluate = GraphedFunction(partial(_evaluate, objective, project, scale, self.inverse_scale))
        self.x, self.value, self.gradient = self._evaluate(x)
        self.inverse_curvature = initial_step_size / self.gradient.norm(dim=1, keepdim=True).clamp(min=1e-300)
        self.step_size = torch.ones_like(self.inverse_curvature)
        self.history: list[tuple[Tensor, Tensor, Tensor]] = []

    def run(self, step_count: int) -> ProjectedLBFGS:
        for _ in range(step_count):
            self._take_step()
        return self

    def select_rows(self, rows: Tensor) -> ProjectedLBFGS:
        """Discard all rows except ``rows``."""
        for name in ("x", "value", "gradient", "inverse_curvature", "step_size"):
            setattr(self, name, getattr(self, name)[rows])
        self.history = [(step[rows], change[rows], scaled[rows]) for step, change, scaled in self.history]
        return self

    def _compute_direction(self) -> Tensor:
        direction, weights = self.gradient.clone(), []
        for _, change, scaled_step in reversed(self.history):
            weights.append(_dot(scaled_step, direction))
            direction.addcmul_(weights[-1], change, value=-1)
        if self.precondition:
            direction = self.precondition(direction * (self.gradient != 0))
        direction *= self.inverse_curvature
        for (displacement, change, scaled_step), weight in zip(self.history, reversed(weights), strict=True):
            direction.addcmul_(_dot(change, direction), scaled_step, value=-1).addcmul_(weight, displacement)
        direction *= self.gradient != 0
        is_descent = _dot(direction, self.gradient) > 0
        return torch.where(is_descent, direction, self.inverse_curvature * self.gradient)

    def _take_step(self) -> None:
        step = self.step_size * self._compute_direction()
        step = step / (step.abs().amax(1, keepdim=True) / _MAX_STEP).clamp(min=1)
        trial, value, gradient = self._evaluate(self.x - step.nan_to_num(0.0, 0.0, 0.0) * self.scale)

        displacement = (trial - self.x) * self.inverse_scale
        change = (gradient - self.gradient) * ((gradient != 0) & (displacement != 0))
        curvature = _dot(displacement, change)
        change_norm_squared, step_norm_squared = _dot(change, change), _dot(displacement, displacement)
        is_convex = curvature > 1e-6 * (change_norm_squared * step_norm_squared).sqrt()
        self.history = [
            *self.history[1 - self.memory :],
            (displacement, change, torch.where(is_convex, displacement / curvature, 0.0)),
        ]

        is_accepted = (value < self.value)[:, None]
        fallback = self.inverse_curvature * torch.where(is_accepted, 3.0, 1.0)
        secant_estimate = (step_norm_squared / change_norm_squared).sqrt()
        if self.precondition:
            secant_estimate *= change_norm_squared / _dot(change, self.precondition(change))
        self.inverse_curvature = torch.where(is_convex, secant_estimate, fallback)
        self.step_size = torch.where(is_accepted, (3 * self.step_size).clamp(max=1), 0.4 * self.step_size)
        self.x = torch.where(is_accepted, trial, self.x)
        self.gradient = torch.where(is_accepted, gradient, self.gradient)
        self.value = torch.where(is_accepted[:, 0], value, self.value)


def _evaluate(
    objective: Objective, project: Callable[[Tensor], Tensor], scale: Tensor, inverse_scale: Tensor, x: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The projection of ``x``, its objective value, and its scaled projected gradient."""
    x = project(x)
    value, gradient = objective(x)
    gradient = gradient * scale
    epsilon = _FINITE_DIFFERENCE_STEP / gradient.abs().amax(1, keepdim=True).clamp(min=1e-200)
    target = x - epsilon * gradient * scale
    projected = gradient + (target - project(target)) * inverse_scale / epsilon
    return x, value, torch.where(projected.abs() > 1e-3 * gradient.abs(), projected, 0.0)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
