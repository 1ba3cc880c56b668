"""The perfect-information problem: the best plan of actions for a known path of noise."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._tensors import compute_gradient, draw_normal, draw_uniform, sample_rows
from ..bellman import BellmanOperator
from ..mdp.model import Model
from ..optimize.lbfgs import ProjectedLBFGS
from .rollout import ActionFunction, roll_out, roll_out_policy

_RESPONSE_PERIOD_COUNT = 5


class PlanningProblem:
    """Minimize ``Σ γᵗ (slack − slack_offset)`` on each path of ``noise`` (horizon, path_count, m).

    A plan is a row of relative actions, period after period. A batch of n plans is for the first n paths.
    """

    def __init__(self, bellman: BellmanOperator, starts: Tensor, noise: Tensor, slack_offset: float) -> None:
        self.bellman, self.model, self.slack_offset = bellman, bellman.model, slack_offset
        self.starts, self.noise, self.horizon = starts, noise, len(noise)
        self.period_weights = self.model.criterion.get_weight(torch.arange(self.horizon).to(starts))

    def select_paths(self, rows: Tensor | slice) -> PlanningProblem:
        return PlanningProblem(self.bellman, self.starts[rows], self.noise[:, rows], self.slack_offset)

    def build_policy_plans(self, policy: ActionFunction) -> Tensor:
        pairs = torch.stack(roll_out_policy(self.model, policy, self.starts, self.noise), 1)
        return self.model.to_relative(pairs)[..., self.model.d :].flatten(1)

    def compute_points(self, plans: Tensor) -> Tensor:
        """The states and relative actions that ``plans`` visit, shaped (n · horizon, d + k)."""
        model, actions, starts = (
            self.model,
            plans.view(len(plans), self.horizon, -1),
            self.starts[: len(plans)],
        )
        by_period, noise = actions.unbind(1), self.noise[:-1, : len(plans)]
        steps = roll_out(model, lambda s, t: model.actions.to_absolute(s, by_period[t]), starts, noise)
        states = torch.stack([starts, *(step.next_states for step in steps)], 1)
        return torch.cat([states, actions], 2).flatten(0, 1)

    def compute_pairs(self, plans: Tensor) -> Tensor:
        return self.model.to_absolute(self.compute_points(plans))

    def sum_periods(self, values: Tensor) -> Tensor:
        return values.view(-1, self.horizon) @ self.period_weights

    def compute_objective(self, plans: Tensor) -> Tensor:
        return self.sum_periods(self.bellman.compute_slack(self.compute_pairs(plans)) - self.slack_offset)

    def create_optimizer(
        self,
        plans: Tensor,
        preconditioner: ImpulseResponsePreconditioner | None = None,
        stage_cost: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None,
    ) -> ProjectedLBFGS:
        """``stage_cost`` maps points to values and gradients, and replaces the slack in the objective."""

        def evaluate(plans: Tensor) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                plans = plans.detach().requires_grad_()
                points = self.compute_points(plans)
                cost, gradient = (stage_cost or self._differentiate_slack)(points.detach())
                linearized = self.sum_periods((points * gradient).sum(1))
                return self.sum_periods(cost), compute_gradient(linearized, plans)

        box = self.model.actions.box
        clamp = partial(torch.clamp, min=box.low.repeat(self.horizon), max=box.high.repeat(self.horizon))
        # In these units every period has about the same curvature.
        scale = (box.width / self.period_weights.sqrt()[:, None]).flatten()
        return ProjectedLBFGS(evaluate, clamp, plans, scale, memory=20, precondition=preconditioner)

    def build_restart_plans(self, local_minima: Tensor, generator: Generator) -> Tensor:
        """Plans unlike a policy's: steer to a local minimum's state, repeat its action, or a random one.

        The first two find narrow minima of the cost, which no descent from elsewhere would.
        """
        model, index = self.model, torch.arange(len(self.starts), device=local_minima.device)
        targets = model.to_relative(local_minima[(index // 3) ** 2 % len(local_minima)])
        kind = index[:, None] % 3
        # Half of these coordinates lie on a limit.
        random_actions = model.actions.box.from_unit(2 * draw_uniform(generator, len(index), model.k) - 0.5)
        constant = torch.where(kind == 2, random_actions, targets[:, model.d :]).repeat(1, self.horizon)
        targets = targets.repeat_interleave(self.horizon, 0)
        weights = (torch.arange(model.pairs.dim, device=index.device) < model.d) / model.pairs.scale**2

        def measure_distance(points: Tensor) -> tuple[Tensor, Tensor]:
            gradient = (points - targets) * weights
            return (gradient * (points - targets)).sum(1) / 2, gradient

        steered = self.create_optimizer(constant, stage_cost=measure_distance).run(10).x
        return torch.where(kind == 0, steered, constant)

    def _differentiate_slack(self, points: Tensor) -> tuple[Tensor, Tensor]:
        slack, gradient = self.bellman.compute_slack_and_gradient(points)
        return slack - self.slack_offset, gradient


class ImpulseResponsePreconditioner:
    """The mean response of a policy's next few actions to a change in one.

    A change that later actions compensate has low curvature, so plans take longer steps along it. The minima
    are unchanged.
    """

    def __init__(self, model: Model, policy: ActionFunction, pairs: Tensor, generator: Generator) -> None:
        n, k, scale = 128, model.k, model.actions.box.scale
        x = sample_rows(pairs, n, generator)
        s, a = model.split(x)
        perturbed = model.actions.clamp(s, a + 0.05 * scale * draw_normal(generator, n, k))
        both = torch.cat([torch.cat([s, perturbed], 1), x])
        noise = model.draw_noise(generator, _RESPONSE_PERIOD_COUNT, n).repeat(1, 2, 1)
        later = roll_out_policy(model, policy, model.step(*model.split(both), noise[0]), noise[1:])
        changed, baseline = (model.to_relative(torch.stack([both, *later]))[..., model.d :] / scale).chunk(
            2, 1
        )
        changes = changed - baseline
        gram = changes[0].T @ changes[0] + 0.02 * torch.eye(k).to(x)
        response = torch.linalg.solve(gram, changes[0].T @ changes[1:])
        lag_weights = model.criterion.get_weight(torch.arange(_RESPONSE_PERIOD_COUNT).to(x) / 2)
        #: Indexed by the changed coordinate, the responding one and the lag; in the optimizer's units.
        self.kernel = torch.cat([torch.eye(k).to(x)[None], response]).permute(1, 2, 0) * lag_weights

    def __call__(self, gradients: Tensor) -> Tensor:
        # Products with windows, since torch's convolutions are not deterministic on a GPU.
        by_period, lag = gradients.view(len(gradients), -1, len(self.kernel)), _RESPONSE_PERIOD_COUNT - 1
        future = pad(by_period, (0, 0, 0, lag)).unfold(1, lag + 1, 1)
        impulses = future.flatten(2) @ self.kernel.flatten(1).T
        past = pad(impulses, (0, 0, lag, 0)).unfold(1, lag + 1, 1)
        steps = past.flatten(2) @ self.kernel.flip(2).transpose(0, 1).flatten(1).T
        return steps.flatten(1) + 0.05 * gradients  # The second term keeps it positive definite.
