"""Time PSMD, FALP and self-guided ALP, and compare them with the default solver.

Published figures are from Marcante (2023), sections 5.1.2 and 5.3 and Table VII, and from Pakiman,
Nadarajah, Soheili and Lin (Management Science 71(4), 2025), Table 4.
"""

import functools

import skalp
from examples.benchmarks.instances import create_instance
from examples.benchmarks.tables import fit_and_score, format_percent, format_verdict, select_names

#: The papers' numbers of Fourier features. "c" marks the cheaper purchase cost of Pakiman et al.
FEATURE_COUNTS = {"1": 150, "13c": 300, "19c": 600}
METHODS = {"bundle": "Default solver", "psmd": "PSMD", "falp": "FALP", "fglp": "Self-guided ALP"}
#: The fits that have a target: its limit in seconds, and the published time.
FIT_TARGETS = {
    ("psmd", "1"): (120, "84 min on a T4"),
    ("psmd", "13c"): (120, "88 min on a T4"),
    ("psmd", "19c"): (120, "93 min on a T4"),
    ("falp", "1"): (40, ""),
    ("falp", "13c"): (100, ""),
    ("falp", "19c"): (200, "33 min"),
    ("fglp", "19c"): (600, "74 min"),
}
PUBLISHED_ITERATIONS = {"1": "5.0 s on a T4", "13c": "5.3 s on a T4", "19c": "5.6 s on a T4"}
PUBLISHED_GAPS = {
    ("psmd", "1"): "0.5%",
    ("psmd", "13c"): "18.8% (instance 13)",
    ("psmd", "19c"): "14.1% (instance 19)",
    ("falp", "1"): "0.1%",
    ("falp", "13c"): "19.6%",
    ("falp", "19c"): "13.0%",
    ("fglp", "19c"): "7.4%",
}


def format_mcmc_cells(result):
    """Equation 4.17, and the gap that the papers would report from it."""
    estimate = result.estimator.history_[-1].get("mcmc_estimate")
    if estimate is None:
        return "", ""
    return f"{estimate:.1f}", format_percent(skalp.Bounds(estimate, result.bounds.policy_cost).gap)


@functools.cache
def run_method(method, instance, seed):
    basis = skalp.RandomFourierBasis(FEATURE_COUNTS[instance])
    estimator = {
        "bundle": skalp.ConstraintViolationALP(),
        "psmd": skalp.ConstraintViolationALP(basis, solver="psmd", max_iter=1000),
        "falp": skalp.SampledALP(basis, n_constraints=200_000),
        "fglp": skalp.SelfGuidedALP(basis, n_constraints=200_000),
    }[method]
    return fit_and_score(estimator.set_params(random_state=seed), create_instance(instance))


def tabulate_backlogged(args):
    """PSMD on BackloggedInventory with the basis 1, s, s². Target: a valid gap of 1.75% in 60 s."""
    yield "Sampler", "Lower", "Upper", "Valid gap", "Eq. 4.17", "Its gap", "Fit and score (s)", "Met"
    for sampler in ("langevin", "metropolis"):
        estimator = skalp.ConstraintViolationALP(
            skalp.PolynomialBasis(2), solver="psmd", sampler=sampler, random_state=args.seed
        )
        result = fit_and_score(estimator, skalp.BackloggedInventory())
        bounds, seconds = result.bounds, result.seconds
        bound_cells = (f"{bound:.1f}" for bound in bounds)
        verdict = format_verdict(bounds.gap <= 0.0175 and seconds < 60)
        yield (
            sampler,
            *bound_cells,
            format_percent(bounds.gap),
            *format_mcmc_cells(result),
            f"{seconds:.1f}",
            verdict,
        )


def tabulate_iteration_time(args):
    """One PSMD iteration with 1,000 Langevin steps, H = 10 and N = 50, as the mean of 20. Target: 1 s."""
    yield "Instance", "Features", "Seconds", "Published", "Met"
    for instance in select_names(FEATURE_COUNTS, args):
        estimator = skalp.ConstraintViolationALP(
            skalp.RandomFourierBasis(FEATURE_COUNTS[instance]),
            solver=skalp.PSMDSolver(n_pairs=10, n_next_states=50),
            sampler=skalp.LangevinSampler(n_steps=1000),
            max_iter=21,  # The first includes the setup time.
            random_state=args.seed,
        )
        history = estimator.fit(create_instance(instance)).history_
        seconds = (history[-1]["time"] - history[0]["time"]) / 20
        yield (
            instance,
            FEATURE_COUNTS[instance],
            f"{seconds:.2f}",
            PUBLISHED_ITERATIONS[instance],
            format_verdict(seconds <= 1),
        )


def tabulate_fit_times(args):
    """Time to fit: 1,000 iterations of PSMD, and 200,000 constraints for the others."""
    yield "Method", "Instance", "Features", "Fit (s)", "Target (s)", "Published", "Met"
    for (method, instance), (target, published) in FIT_TARGETS.items():
        if instance in select_names(FEATURE_COUNTS, args):
            seconds = run_method(method, instance, args.seed).fit_seconds
            verdict = format_verdict(seconds <= target)
            yield (
                METHODS[method],
                instance,
                FEATURE_COUNTS[instance],
                f"{seconds:.1f}",
                target,
                published,
                verdict,
            )


def tabulate_comparison(args):
    """Every method side by side. Equation 4.17 is not a bound; the published gaps are of its kind."""
    yield (
        *("Instance", "Method", "Lower", "Upper", "Valid gap", "ALP bound"),
        *("Eq. 4.17", "Its gap", "Published gap", "Fit (s)", "Score (s)"),
    )
    for instance in select_names(FEATURE_COUNTS, args):
        for method in [m for m in METHODS if m == "bundle" or (m, instance) in FIT_TARGETS]:
            result = run_method(method, instance, args.seed)
            bounds = result.bounds
            yield (
                *(
                    instance,
                    METHODS[method],
                    f"{bounds.lower:.1f}",
                    f"{bounds.upper:.1f}",
                    format_percent(bounds.gap),
                ),
                *(
                    f"{bounds.alp_bound:.1f}",
                    *format_mcmc_cells(result),
                    PUBLISHED_GAPS.get((method, instance), ""),
                ),
                *(f"{result.fit_seconds:.1f}", f"{result.score_seconds:.1f}"),
            )


TABLES = {
    "backlogged": tabulate_backlogged,
    "iteration": tabulate_iteration_time,
    "times": tabulate_fit_times,
    "compare": tabulate_comparison,
}
