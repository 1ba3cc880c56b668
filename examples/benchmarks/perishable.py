"""The gap on the papers' instances, and checks of both bounds."""

import numpy as np
import torch

import skalp
from examples.benchmarks import exact
from examples.benchmarks.instances import REFERENCE_RESULTS, create_instance
from examples.benchmarks.tables import format_percent, format_verdict, run_default_solver, select_names

GAP_TARGETS = {3: 0.0005, 5: 0.003, 10: 0.01}


def tabulate_instances(args):
    """The 36 instances, with defaults. Targets: gaps of 0.05%, 0.3% and 1% in 3-D, 5-D and 10-D."""
    yield "Instance", "Dim", "Known cost", "Lower", "Upper", "Gap", "Seconds", "Published gaps (%)", "Met"
    for name in select_names(REFERENCE_RESULTS, args):
        mdp, reference = create_instance(name), REFERENCE_RESULTS[name]
        run = run_default_solver(mdp, args)
        lower, upper = run.bounds
        is_valid = lower <= reference.cost + reference.uncertainty and (
            mdp.dim == 10 or upper >= reference.cost - reference.uncertainty
        )
        published = " / ".join("–" if gap is None else str(gap) for gap in reference[2:])
        verdict = format_verdict(is_valid and run.bounds.gap <= GAP_TARGETS[mdp.dim])
        yield name, mdp.dim, f"{reference.cost:.2f}", *run.format_cells(), published, verdict


def tabulate_fourier(args):
    """The README's call, with 300 Fourier features. Target: 0.75%."""
    yield "Instance", "Lower", "Upper", "Gap", "Seconds", "Met"
    run = run_default_solver(
        skalp.PerishableInventory(dim=5), args, basis=skalp.RandomFourierBasis(n_components=300)
    )
    yield "13", *run.format_cells(), format_verdict(run.bounds.gap <= 0.0075)


def simulate_discounted_costs(mdp, policy, starts, n_periods, rng):
    """One discounted sum of costs for each row of ``starts``, by the public interface alone."""
    s, total = torch.as_tensor(starts, dtype=torch.float64), 0.0
    for t in range(n_periods):
        a = torch.as_tensor(policy(s.numpy()))
        w = torch.as_tensor(mdp.noise.rvs(len(s), random_state=rng), dtype=s.dtype)[:, None]
        total, s = total + mdp.discount**t * mdp.cost(s, a, w).numpy(), mdp.transition(s, a, w)
    return total


def tabulate_simulation(args):
    """A plain simulation of summed costs beside the reported policy cost; ± is one standard error."""
    yield "Instance", "Reported", "Plain simulation", "Met"
    for name in select_names(["1", "13c", "19c"], args):
        mdp, rng = create_instance(name), np.random.default_rng(args.seed)
        run = run_default_solver(mdp, args)
        costs = simulate_discounted_costs(mdp, run.estimator.policy, [mdp.initial_state] * 10_000, 250, rng)
        error, reported, reported_error = costs.std() / 100, run.bounds.policy_cost, run.bounds.policy_cost_se
        verdict = format_verdict(abs(costs.mean() - reported) <= 3 * np.hypot(error, reported_error))
        yield name, f"{reported:.2f} ± {reported_error:.2f}", f"{costs.mean():.2f} ± {error:.2f}", verdict


def tabulate_excess_cost(args):
    """The policy's excess cost from each of 20 uniform states, over value iteration. Target: 1%."""
    yield "Instance", "Mean", "Worst", "Largest standard error", "Met"
    for name, n_paths in (("1", 2000), ("13", 20_000)):
        mdp, rng = create_instance(name), np.random.default_rng(args.seed)
        states = mdp.state_space.sample(20, torch.Generator().manual_seed(args.seed)).numpy()
        optimal, policy = exact.solve_perishable(mdp).value, run_default_solver(mdp, args).estimator.policy
        costs = simulate_discounted_costs(mdp, policy, states.repeat(n_paths, 0), 160, rng).reshape(
            20, n_paths
        )
        excess = costs / optimal(states)[:, None] - 1
        mean, max_excess, error = excess.mean(), excess.mean(1).max(), excess.std(1).max() / n_paths**0.5
        yield (
            name,
            format_percent(mean),
            format_percent(max_excess),
            format_percent(error),
            format_verdict(max_excess <= 0.01),
        )


TABLES = {
    "instances": tabulate_instances,
    "fourier": tabulate_fourier,
    "simulation": tabulate_simulation,
    "away": tabulate_excess_cost,
}
