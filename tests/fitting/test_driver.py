"""The scheduling of a fit, on a clock that advances only when a test says so."""

from dataclasses import replace

import pytest
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning

import skalp
from skalp import Bounds
from skalp._tensors import create_generator, without_autograd
from skalp.clock import Deadline
from skalp.fitted_model import FittedModel
from skalp.fitting import driver
from skalp.fitting.driver import Driver
from skalp.fitting.refinement import PenaltyRefinement
from skalp.fitting.stopping import StopReason, Target
from skalp.mdp.check import build_checked_model
from skalp.solvers.base import Solution, Solver, SolverSettings, Task
from skalp.solvers.bundle.schedule import plan_stages

MODEL = build_checked_model(skalp.BackloggedInventory(discount=0.5))


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


class ScriptedSolver(Solver):
    """Each iteration takes a second. A script entry is None, or the width of a complete stage's bounds."""

    def __init__(self, script):
        self.script = script

    def iterate(self, task):
        for width in self.script:
            if width is KeyboardInterrupt:
                raise KeyboardInterrupt
            task.deadline.clock.now += 1
            yield Solution(None, None, None, {"width": width}, is_stage_complete=width is not None)


class ScriptedDriver(Driver):
    """A model's ``min_slack`` holds the width of its bounds."""

    def build_model(self, solution, budget_factor, trains_policy):
        self.budget_factors = [*getattr(self, "budget_factors", []), budget_factor]
        return FittedModel(None, None, solution.record["width"] or 99)

    def compute_bounds(self, fitted):
        return Bounds(100, 100 + fitted.min_slack, alp_bound=0)


def create_driver(script, atol=None, max_time=float("inf"), **fields):
    clock = FakeClock()
    task = Task(MODEL, skalp.RandomSoftplusBasis(), create_generator(0), has_gap_target=bool(atol), **fields)
    task = replace(task, deadline=Deadline(max_time / 2, clock))
    return ScriptedDriver(ScriptedSolver(script), task, Target(None, atol, Deadline(max_time, clock)), 0)


@pytest.mark.parametrize(
    ("script", "settings", "expected_reason", "expected_count", "expected_width"),
    [
        ([None, None, 5], {}, StopReason.CONVERGED, 3, 5),
        ([None, None, 5], {"max_iter": 3}, StopReason.CONVERGED, 3, 5),
        ([None, None, 5], {"max_iter": 2}, StopReason.MAX_ITER, 2, 99),
        ([None] * 9 + [5], {"max_time": 8.8}, StopReason.MAX_TIME, 4, 99),
        ([None] * 9 + [5], {"max_time": 9.2}, StopReason.MAX_TIME, 5, 99),
        ([None, None], {}, StopReason.MAX_TIME, 2, 99),
        ([8, None, 0.8, 0.1], {"atol": 1}, StopReason.CONVERGED, 3, 0.8),
        ([8, 0.9, 0.1], {"atol": 1}, StopReason.CONVERGED, 3, 0.1),
        ([8, 0.9, 3], {"atol": 1}, StopReason.CONVERGED, 3, 0.9),
        ([8, 5, 4.8, 4.9, 0.1], {"atol": 1}, StopReason.STALLED, 4, 4.8),
        ([8, 5], {"atol": 1}, StopReason.STALLED, 2, 5),
        ([8, 5, 4], {"atol": 1, "max_iter": 2}, StopReason.MAX_ITER, 2, 5),
        ([None, KeyboardInterrupt], {}, StopReason.INTERRUPTED, 1, 99),
        ([8, None, KeyboardInterrupt], {"atol": 1}, StopReason.INTERRUPTED, 2, 8),
    ],
)
def test_the_stop_reason_and_the_selected_model(
    script, settings, expected_reason, expected_count, expected_width
):
    fitted, history, reason, _ = create_driver(script, **settings).run()
    assert (reason, len(history), fitted.min_slack) == (expected_reason, expected_count, expected_width)
    assert [record["time"] for record in history] == list(range(1, expected_count + 1))
    assert (
        fitted.solver_state.is_complete
        == (reason is StopReason.CONVERGED)
        == ("stopped_early" not in history[-1])
    )


def test_an_interrupt_before_the_first_solution_propagates():
    with pytest.raises(KeyboardInterrupt):
        create_driver([KeyboardInterrupt]).run()


def test_the_budget_of_the_bounds_doubles_with_each_stage():
    scripted = create_driver([64, 32, 16, 8, 4, 2, 1.5], atol=1)
    scripted.run()
    assert scripted.budget_factors == [0.5, 1, 2, 4, 8, 16, 16]


@pytest.mark.parametrize(
    ("widths", "max_time", "expected_reason", "expected_fractions", "expected_count"),
    [
        ([3, 1.01, 0.8], 100, StopReason.CONVERGED, [1, 1, 0.35], 2),
        ([3, 2.9], 100, StopReason.STALLED, [1, 1], 2),
        ([4.9], 100, StopReason.CONVERGED, [1], 3),
        ([3, 2], 24, StopReason.MAX_TIME, [1, 0.35], 2),
    ],
    ids=["short last stage", "no gain", "back to the solver", "deadline"],
)
def test_penalty_refinement_follows_the_default_stage(
    monkeypatch, widths, max_time, expected_reason, expected_fractions, expected_count
):
    fractions = []

    class ScriptedRefinement(PenaltyRefinement):
        def __init__(self, fitted, task, target):
            self.fitted, self.target = fitted, target

        def _run_stage(self, level, fraction):
            self.target.deadline.clock.now += 10
            fractions.append(fraction)
            return replace(self.fitted, min_slack=widths[len(fractions) - 1])

    monkeypatch.setattr(driver, "PenaltyRefinement", ScriptedRefinement)
    result = create_driver([8, 5, 0.5], 1, max_time, settings=SolverSettings(adapt_basis=True)).run()
    assert (result.stop_reason, len(result.history)) == (expected_reason, expected_count)
    assert fractions == expected_fractions


@without_autograd
def test_the_bundle_solver_shortens_basis_growth_before_constraint_generation():
    clock, generator = FakeClock(), create_generator(0)
    basis = skalp.RandomSoftplusBasis(60).fit(MODEL.states, generator)
    settings = SolverSettings(skalp.LangevinSampler(1), adapt_basis=True)
    task = Task(MODEL, basis, generator, settings, has_gap_target=True, deadline=Deadline(7, clock))
    feature_counts = []
    for solution in skalp.BundleSolver().iterate(task):
        feature_counts.append(solution.record["n_features"])
        assert not solution.is_stage_complete
        if task.deadline.has_expired:
            break
        clock.now += 1
    assert len(feature_counts) == 8 < plan_stages(task, 60)[0].growth_iterations
    assert feature_counts[0] < feature_counts[5] == feature_counts[-1]


def test_a_scikit_learn_callback_sees_each_iteration_and_can_stop_the_fit():
    class StopAfterTwo(FitCallback):
        task_names = ()

        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context):
            self.task_names += (context.task_name,)
            return len(self.task_names) == 2

    callback, mdp = StopAfterTwo(), skalp.LostSalesInventory(1, discount=0.5)
    estimator = skalp.ConstraintViolationALP(skalp.PolynomialBasis(), random_state=0).set_callbacks(callback)
    with pytest.warns(ConvergenceWarning, match="a callback stopped it"):
        estimator.fit(mdp)
    assert estimator.n_iter_ == 2 and callback.task_names == ("iteration", "iteration", "fit")
