"""How often the lower and upper bounds exclude a known optimum."""

import functools
import itertools
import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks import exact, other_fields
from examples.benchmarks.hard_cases import CASES
from examples.benchmarks.instances import REFERENCE_RESULTS, create_instance
from examples.benchmarks.random_mdps import generate_problem
from examples.benchmarks.tables import fit_and_score, format_percent, format_verdict, select_names

N_RUNS = 200
#: The relative accuracy of a random problem's optimum.
ORACLE_ERROR = 1e-9
SETTINGS = {
    "defaults": {},
    "tol=0.01": {"tol": 0.01},
    "4 features": {"basis": skalp.RandomSoftplusBasis(4)},
    "max_iter=1": {"max_iter": 1},
    "max_time=1": {"max_time": 1},
}


@functools.cache
def get_reference_problems():
    """Each problem with its optimum, and the uncertainty of that optimum."""
    growth, lost_sales = other_fields.EconomicGrowth(), skalp.LostSalesInventory(2)
    control = skalp.LinearQuadratic(2, 1, discount=0.9)
    return [
        (growth, other_fields.compute_growth_optimum(growth), 0),
        (lost_sales, exact.solve_on_lattice(lost_sales).optimum, 1e-7),
        (create_instance("1"), REFERENCE_RESULTS["1"].cost, REFERENCE_RESULTS["1"].uncertainty),
        (other_fields.Shop(), other_fields.compute_reference_optimum("shop"), 0.008),
        (control, control.riccati().optimum, 1e-4),
        (other_fields.Fishery(), other_fields.compute_reference_optimum("fishery"), 0.02),
        (skalp.BackloggedInventory(), 2152.20, 0.01),
        (create_instance("4"), REFERENCE_RESULTS["4"].cost, REFERENCE_RESULTS["4"].uncertainty),
    ]


def detect_bound_violations(mdp, optimum, uncertainty, settings, seed):
    """Whether the lower bound exceeds the optimum, and whether the upper bound is below it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        lower, upper = skalp.ConstraintViolationALP(random_state=seed, **settings).fit(mdp).score()
    return lower > optimum + uncertainty, upper < optimum - uncertainty


def tabulate_coverage(args):
    """Misses in 200 seeded runs on eight small problems. A 99% limit should miss at most 6 times a side."""
    yield "Fit", "Runs", "Lower above the optimum", "Upper below it", "Met"
    seeds, all_runs = itertools.count(args.seed), []
    for name, settings in SETTINGS.items():
        cases = get_reference_problems() * (N_RUNS // len(SETTINGS) // len(get_reference_problems()))
        runs = Parallel(n_jobs=2)(
            delayed(detect_bound_violations)(*case, settings, next(seeds)) for case in cases
        )
        all_runs += runs
        yield name, len(runs), *map(sum, zip(*runs, strict=True)), ""
    totals = [sum(side) for side in zip(*all_runs, strict=True)]
    yield "All", len(all_runs), *totals, format_verdict(max(totals) <= 6)


def score_problem(estimator, mdp):
    """The bounds, the solver's name and the seconds."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        run = fit_and_score(estimator, mdp)
    return run.bounds, getattr(estimator, "solver_", type(estimator).__name__), run.seconds


def tabulate_hard_cases(args):
    """Problems with a discontinuity, a rare event or a local minimum, with defaults on 10 seeds."""
    yield "Problem", "Optimum", "Solver", "False bounds", "Widest gap", "Median seconds"
    for name in select_names(CASES, args):
        case = CASES[name]()
        estimators = (skalp.ConstraintViolationALP(random_state=args.seed + i) for i in range(10))
        runs = Parallel(n_jobs=2)(delayed(score_problem)(estimator, case.mdp) for estimator in estimators)
        all_bounds, solvers, seconds = zip(*runs, strict=True)
        false_count = sum(not case.is_enclosed_by(bounds) for bounds in all_bounds)
        optimum, gap = f"{'≤ ' * (not case.is_attained)}{case.optimum:.6g}", max(b.gap for b in all_bounds)
        yield name, optimum, solvers[0], false_count, format_percent(gap), f"{np.median(seconds):.1f}"


def score_random_problem(seed, max_time=None):
    """The solver's name, and each bound's signed error (positive if invalid) as a fraction of the optimum.

    ``max_time`` does not apply to the default solver on an enumerable problem of up to 2¹⁵ pairs.
    """
    problem = generate_problem(seed)
    estimator_class = skalp.SampledALP if seed % 5 == 4 else skalp.ConstraintViolationALP
    pair_count = problem.mdp.state_space.n_points * problem.mdp.action_space.n_points
    if problem.is_enumerable and pair_count <= 2**15 and estimator_class is not skalp.SampledALP:
        max_time = None
    (lower, upper), solver, _ = score_problem(
        estimator_class(max_time=max_time, random_state=seed), problem.mdp
    )
    return solver, lower / problem.optimum - 1, 1 - upper / problem.optimum


def tabulate_random_mdps(args):
    """500 random problems with exact optima. Every fifth goes to SampledALP, and the rest to the default."""
    yield "Solver", "Problems", "False lower", "False upper", "Largest error", "Median width", "Width ≤ 2%"
    seeds = map(int, args.only) if args.only else range(args.seed, args.seed + 500)
    runs = Parallel(n_jobs=2)(delayed(score_random_problem)(seed, args.max_time) for seed in seeds)
    yield from summarise_errors(runs)


def summarise_errors(runs):
    for name in [*sorted({solver for solver, *_ in runs}), "All"]:
        errors = np.array([errors for solver, *errors in runs if name in (solver, "All")])
        widths, is_false = -errors.sum(1), errors > ORACLE_ERROR
        max_error = format_percent(errors.max()) if is_false.any() else "–"
        yield (
            name,
            len(errors),
            *is_false.sum(0),
            max_error,
            format_percent(np.median(widths)),
            (widths <= 0.02).sum(),
        )


TABLES = {
    "coverage": tabulate_coverage,
    "hard_cases": tabulate_hard_cases,
    "random_mdps": tabulate_random_mdps,
}
