"""Time to a gap on large problems, beside value iteration and PIQP; and the time of everything else."""

import itertools
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
import torch

import skalp
from examples.benchmarks import exact
from examples.benchmarks.instances import REFERENCE_RESULTS, create_instance
from examples.benchmarks.tables import (
    fit_and_score,
    format_percent,
    format_verdict,
    run_default_solver,
    select_names,
    time_call,
)

#: The problem, its target gap and its time limit in seconds.
LARGE_PROBLEMS = {
    "20-D": (skalp.PerishableInventory(dim=20), 0.02, 180),
    "50-D": (skalp.PerishableInventory(dim=50), 0.05, 600),
}
GPU_PROBLEMS = {
    **{name: (create_instance(name), 0.003, 20) for name in ("19c", "20c", "23c")},
    "50-D": (LARGE_PROBLEMS["50-D"][0], 0.02, 120),
}


def tabulate_tight_tolerance(args):
    """The 10-D instances with tol=0.003 and max_time=300. The optimum is no higher than the known cost."""
    yield "Instance", "Known cost", "Lower", "Upper", "Gap", "Seconds", "Met"
    for name in select_names([name for name in REFERENCE_RESULTS if create_instance(name).dim == 10], args):
        run, reference_cost = (
            run_default_solver(create_instance(name), args, tol=0.003, max_time=300),
            REFERENCE_RESULTS[name].cost,
        )
        is_met = run.bounds.lower <= reference_cost and run.bounds.gap <= 0.003 and run.seconds <= 300
        yield name, f"{reference_cost:.2f}", *run.format_cells(), format_verdict(is_met)


def tabulate_large_problems(args):
    """More dimensions, with defaults."""
    yield from _tabulate_against_targets(LARGE_PROBLEMS, args, lambda gap: {})


def tabulate_time_limit(args):
    """Problems that need far longer, with max_time=5."""
    yield "Problem", "Seconds", "Gap"
    problems = {
        "3-D, discount 0.9999": skalp.PerishableInventory(3, discount=0.9999),
        "5-D, discount 0.999": skalp.PerishableInventory(5, discount=0.999),
        "10 queues, discount 0.999": skalp.QueueingNetwork(10, n_servers=2, discount=0.999),
        "lq_20x4": skalp.LinearQuadratic(20, 4),
    }
    for name in select_names(problems, args):
        run = run_default_solver(problems[name], args, max_time=5)
        yield name, f"{run.seconds:.1f}", format_percent(run.bounds.gap)


def tabulate_gpu(args):
    """Time to a gap, given as tol. It has rows only with --device cuda."""
    yield from _tabulate_against_targets(
        GPU_PROBLEMS if args.device != "cpu" else {}, args, lambda gap: {"tol": gap}
    )


def _tabulate_against_targets(problems, args, get_settings):
    yield "Problem", "Lower", "Upper", "Gap", "Seconds", "Target", "Met"
    for name in select_names(problems, args):
        mdp, gap, seconds = problems[name]
        run = run_default_solver(mdp, args, **get_settings(gap))
        verdict = format_verdict(run.bounds.gap <= gap and run.seconds <= seconds)
        yield name, *run.format_cells(), f"{100 * gap:g}% in {seconds} s", verdict


def tabulate_warm_start(args):
    """A refit after the holding cost rises by 10%. Target: 3 times faster than cold, at the same gap."""
    yield (
        "Instance",
        "Cold: fit + score (s)",
        "Gap",
        "Warm: fit + score (s)",
        "Gap",
        "Fit speed-up",
        "Overall",
    )
    for name in select_names(["1", "13c", "19c", "20c"], args):
        changed = create_instance(name, holding_cost=1.1 * create_instance(name).holding_cost)
        cold_run, warm_run = (
            run_default_solver(changed, args),
            fit_and_score(
                run_default_solver(create_instance(name), args, warm_start=True).estimator, changed
            ),
        )
        cells = [
            (f"{r.fit_seconds:.1f} + {r.score_seconds:.1f}", format_percent(r.bounds.gap))
            for r in (cold_run, warm_run)
        ]
        ratios = cold_run.fit_seconds / warm_run.fit_seconds, cold_run.seconds / warm_run.seconds
        yield name, *cells[0], *cells[1], *(f"{ratio:.1f}×" for ratio in ratios)


def tabulate_value_iteration(args):
    """Value iteration on a grid, written for this problem's structure, beside skalp."""
    yield "Instance", "Method", "Error, or gap", "Seconds"
    for name, steps in (("1", (1, 0.25)), ("13c", (1, 0.5))):
        mdp = create_instance(name)
        for step in steps:
            solution, seconds = time_call(exact.solve_perishable, mdp, step, extrapolate=False)
            yield (
                name,
                f"Grid of step {step}",
                format_percent(solution.optimum / REFERENCE_RESULTS[name].cost - 1),
                f"{seconds:.1f}",
            )
        yield name, "skalp", *run_default_solver(mdp, args).format_cells()[2:]


def tabulate_proximal_step(args):
    """skalp's own proximal step beside PIQP's, end to end, as means over three seeds."""
    yield "Instance", "Own: gap", "Seconds", "PIQP: gap", "Seconds"
    for name in select_names(["1", "13c", "19c"], args):
        results = []
        for seed, method in itertools.product(range(args.seed, args.seed + 3), ("interior-point", "piqp")):
            run = run_default_solver(
                create_instance(name), args, solver=skalp.BundleSolver(method), random_state=seed
            )
            results.append((run.bounds.gap, run.seconds))
        interior_point, piqp = (
            (format_percent(gap), f"{s:.1f}") for gap, s in np.reshape(results, (3, 2, 2)).mean(0)
        )
        yield name, *interior_point, *piqp


def tabulate_components(args):
    """Each sampler and basis, on instance 16."""
    yield "Part", "Lower", "Upper", "Gap", "Seconds"
    mdp = create_instance("16")
    for sampler in ("langevin", "mala", "metropolis", "uniform"):
        yield f'sampler="{sampler}"', *run_default_solver(mdp, args, sampler=sampler).format_cells()
    for basis in (
        skalp.RandomFourierBasis(),
        skalp.PolynomialBasis(4),
        skalp.FunctionBasis(_compute_hinge_features),
    ):
        yield type(basis).__name__, *run_default_solver(mdp, args, basis=basis).format_cells()


def _compute_hinge_features(s):
    return (s.cumsum(-1)[..., None] - torch.linspace(-10, 40, 21).to(s)).relu().square().flatten(-2)


def tabulate_call_times(args):
    """Other calls, on instance 19c unless stated. Targets for policy: 1 ms a state, 20,000 a second."""
    yield "Call", "Time"
    mdp = create_instance("19c")
    est = run_default_solver(mdp, args).estimator
    states = mdp.state_space.sample(100_000, torch.Generator()).numpy()
    yield "policy, one state", f"{time_call(lambda: [est.policy(s) for s in states[:1000]])[1]:.2f} ms"
    for method in (est.policy, est.value):
        yield (
            f"{method.__name__}, a batch",
            f"{len(states) / time_call(method, states)[1]:,.0f} states a second",
        )
    _, seconds = time_call(est.evaluate, lambda s: np.clip(40 - s.sum(1), 0, 10))
    yield "evaluate, a base-stock rule", f"{seconds:.1f} s"
    with tempfile.TemporaryDirectory() as directory:
        path = pathlib.Path(directory, "model.skalp")
        yield "save", f"{time_call(est.save, path)[1]:.2f} s"
        yield "load", f"{time_call(skalp.load, path)[1]:.2f} s"
    for n_jobs in (1, 2):
        search = skalp.GridSearch(
            skalp.ConstraintViolationALP(random_state=0), {"eta": [1, 2, 4, 8]}, n_jobs=n_jobs
        )
        yield (
            f"GridSearch, 4 candidates on instance 1, n_jobs={n_jobs}",
            f"{time_call(search.fit, create_instance('1'))[1]:.0f} s",
        )
    for modules in ("skalp", "torch, sklearn.base, scipy.stats"):
        _, seconds = time_call(subprocess.run, [sys.executable, "-c", f"import {modules}"], check=True)
        yield f"import {modules}", f"{seconds:.1f} s"


TABLES = {
    "tight": tabulate_tight_tolerance,
    "large": tabulate_large_problems,
    "time_limit": tabulate_time_limit,
    "gpu": tabulate_gpu,
    "warm": tabulate_warm_start,
    "value_iteration": tabulate_value_iteration,
    "step": tabulate_proximal_step,
    "parts": tabulate_components,
    "calls": tabulate_call_times,
}
