import torch
from scipy import stats

import skalp
from skalp._tensors import create_generator
from skalp.bounds.plan_search import optimize_plans
from skalp.fitting.budget import get_default_budget
from skalp.optimize.lbfgs import ProjectedLBFGS
from skalp.policies import GreedyPolicy
from skalp.simulation.plans import ImpulseResponsePreconditioner, PlanningProblem


class Integrator(skalp.MDP):
    """With the noise known, the state can be held at zero at no cost."""

    discount = 0.96
    state_space, action_space = skalp.Box([-100], [100]), skalp.Box([-5], [5])
    noise = stats.uniform(-1, 2)
    initial_state = [0]

    def transition(self, s, a, w):
        return (s + a + w).clamp(-100, 100)

    def cost(self, s, a, w):
        return s[..., 0] ** 2


def build_preconditioner(model, policy):
    return ImpulseResponsePreconditioner(model, policy, torch.zeros(1, 2).double(), create_generator(0))


def test_the_kernel_of_a_linear_policy_is_its_impulse_response(build_bellman):
    kernel = build_preconditioner(build_bellman(Integrator()).model, lambda s: -s / 2).kernel[0, 0]
    response = torch.tensor([1, -1 / 2, -1 / 4, -1 / 8, -1 / 16]) * 0.96 ** (torch.arange(5) / 2)
    torch.testing.assert_close(kernel, response.double(), rtol=0.1, atol=0)


def test_plans_converge_in_fewer_steps_with_the_preconditioner(build_bellman):
    bellman = build_bellman(Integrator())
    model, generator = bellman.model, create_generator(0)
    starts, noise = model.draw_initial_states(8, generator), model.draw_noise(generator, 60, 8)
    problem = PlanningProblem(bellman, starts, noise, 0.0)
    plans, preconditioner = problem.build_policy_plans(torch.neg), build_preconditioner(model, torch.neg)
    plain, preconditioned = (problem.create_optimizer(plans, p).run(25).value for p in (None, preconditioner))
    assert 0 <= preconditioned.max() < plain.min() / 100


def test_stalled_plans_are_charged_the_later_decrease_of_the_paired_plans(build_bellman):
    """Four restarts, and twelve plans whose objective stalls at 10 for 15 steps and then decreases to 9."""

    class ScriptedOptimizer(ProjectedLBFGS):
        def __init__(self):
            self.x, self.total_step_count = torch.zeros(16, 1), 0
            self.run(0)

        def run(self, step_count):
            self.total_step_count += step_count
            self.value = torch.full((len(self.x),), 10.0 if self.total_step_count <= 15 else 9.0)
            self.value[:4] += max(30 - self.total_step_count, 0)
            return self

        def select_rows(self, rows):
            self.x, self.value = self.x[rows], self.value[rows]
            return self

    bellman = build_bellman(Integrator())
    budget = get_default_budget(bellman.model, GreedyPolicy(bellman), 1e-4)
    _, values, optimization_error = optimize_plans(
        ScriptedOptimizer(), 4, budget, required_gain=0, max_gain=12
    )
    assert values[4:].mean() > 9 >= values[4:].mean() - optimization_error
