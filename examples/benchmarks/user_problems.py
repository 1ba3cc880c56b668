"""Built-in problems, and problems written as a user would, against their true optima."""

import numpy as np

import skalp
from examples.benchmarks import exact, other_fields
from examples.benchmarks.tables import format_percent, format_verdict, run_default_solver, select_names

#: Optimal average costs for lead times 1 to 4 (Zipkin 2008): Poisson demand of mean 5, penalty 9.
ZIPKIN = {1: 5.44, 2: 6.09, 3: 6.53, 4: 6.84}
#: The target gap and the time limit in seconds, where they are not 1% and 120.
TARGETS = {"lq_20x4": (0.02, 300), "lost_sales_10": (0.03, 300), "plain_perishable": (0.005, 120)}


def _compute_lattice_optimum(mdp):
    return exact.solve_on_lattice(mdp).optimum


def _compute_riccati_optimum(mdp):
    return mdp.riccati().optimum


def _build_cases():
    """Each problem, and a function that gives its optimum."""
    sales = np.random.default_rng(0).negative_binomial(6, 0.55, 365)
    return {
        "backlogged": (skalp.BackloggedInventory(), lambda mdp: 2152.20),
        "sales_history": (
            skalp.PerishableInventory(demand=sales),
            lambda m: exact.solve_perishable(m, extrapolate=False).optimum,
        ),
        "lost_sales_4": (skalp.LostSalesInventory(4), _compute_lattice_optimum),
        "lost_sales_6": (skalp.LostSalesInventory(6), lambda mdp: exact.solve_lost_sales(mdp).optimum),
        "lost_sales_10": (skalp.LostSalesInventory(10), None),
        "lq_6x2": (skalp.LinearQuadratic(6, 2), _compute_riccati_optimum),
        "lq_20x4": (skalp.LinearQuadratic(20, 4), _compute_riccati_optimum),
        "energy_storage": (
            skalp.EnergyStorage(),
            lambda mdp: exact.solve_by_interpolation(mdp, [5, 801], 3).optimum,
        ),
        "queueing": (skalp.QueueingNetwork(), _compute_lattice_optimum),
        **{
            name: (mdp_class(), lambda _, name=name: other_fields.compute_reference_optimum(name))
            for name, mdp_class in other_fields.PROBLEMS.items()
        },
    }


def tabulate_problems(args):
    """Defaults. Targets: 1% in 2 minutes; 2% and 3% in 5 for the largest; 0.5% for plain_perishable."""
    yield "Problem", "States × actions", "Optimum", "Lower", "Upper", "Gap", "Seconds", "Met"
    cases = _build_cases()
    for name in select_names(cases, args):
        mdp, compute_optimum = cases[name]
        run, optimum = run_default_solver(mdp, args), compute_optimum and compute_optimum(mdp)
        gap, seconds = TARGETS.get(name, (0.01, 120))
        tolerance = 1e-4 * abs(optimum or 0)  # discretization error
        is_enclosed = (
            not compute_optimum or run.bounds.lower - tolerance <= optimum <= run.bounds.upper + tolerance
        )
        yield (
            *(
                name,
                f"{mdp.state_space.dim} × {mdp.action_space.dim}",
                f"{optimum:.2f}" if compute_optimum else "unknown",
            ),
            *(
                *run.format_cells(),
                format_verdict(is_enclosed and run.bounds.gap <= gap and run.seconds <= seconds),
            ),
        )


def compute_long_run_cost(mdp, policy):
    """The exact mean cost per period of ``policy`` on a lattice."""

    class FixedPolicyMDP(skalp.MDP):
        discount, state_space, action_space = mdp.discount, mdp.state_space, mdp.action_space
        noise, initial_state, transition, cost = mdp.noise, mdp.initial_state, mdp.transition, mdp.cost

        def action_limits(self, s):
            return (policy(s),) * 2

    return exact.solve_on_lattice(FixedPolicyMDP()).long_run_cost()


def tabulate_zipkin(args):
    """The long-run cost of the lost-sales policy fitted at discount 0.99. Target: within 0.5% of Zipkin's."""
    yield "Lead time", "Published optimum", "Policy", "Excess", "Met"
    for lead_time, published in ZIPKIN.items():
        mdp = skalp.LostSalesInventory(lead_time, discount=0.99)
        cost = compute_long_run_cost(mdp, run_default_solver(mdp, args).estimator.policy)
        yield (
            lead_time,
            published,
            f"{cost:.3f}",
            format_percent(cost / published - 1),
            format_verdict(cost <= 1.005 * published),
        )


TABLES = {"problems": tabulate_problems, "zipkin": tabulate_zipkin}
