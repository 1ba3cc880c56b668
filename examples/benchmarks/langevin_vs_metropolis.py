"""Langevin against Metropolis under PSMD on ``BackloggedInventory``, after Marcante (2023), Figures 3 to 7.

    python examples/benchmarks/langevin_vs_metropolis.py --output langevin_vs_metropolis.png

For each sampler it plots the bounds and the gap against iterations, and the sampled points.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch

import skalp

SAMPLERS = {"Langevin": skalp.LangevinSampler, "Metropolis": skalp.MetropolisSampler}


def compute_bounds_by_iteration(mdp, sampler, iterations, seed):
    """Valid bounds after each number of iterations, and the longest fit."""
    estimator = skalp.ConstraintViolationALP(
        skalp.PolynomialBasis(2), solver="psmd", sampler=sampler, random_state=seed
    )
    return [estimator.set_params(max_iter=n).fit(mdp).score() for n in iterations], estimator


def create_slack_function(estimator):
    """The fitted slack as a function of pairs, with the demand at evenly spaced quantiles."""
    mdp = estimator.mdp_
    demand = torch.tensor(mdp.demand.ppf((np.arange(100) + 0.5) / 100))[:, None]

    def compute_slack(pairs):
        s, a, w = torch.broadcast_tensors(pairs[:, None, :1], pairs[:, None, 1:], demand)
        action_values = mdp.cost(s, a, w) + mdp.discount * estimator.value(mdp.transition(s, a, w))
        return action_values.mean(1) - estimator.value(pairs[:, :1])

    return compute_slack


def plot_bounds(axes, iterations, bounds, history):
    estimates = [
        (entry["iteration"], entry["mcmc_estimate"]) for entry in history if "mcmc_estimate" in entry
    ]
    axes.plot(iterations, [b.upper for b in bounds], "o-", label="upper bound")
    axes.plot(iterations, [b.lower for b in bounds], "o-", label="lower bound")
    axes.plot(iterations, [b.alp_bound for b in bounds], "o-", label="ALP bound")
    axes.plot(*zip(*estimates, strict=True), "k:", label="equation 4.17 (not a bound)")
    axes.set(xlabel="iteration", ylabel="cost", xscale="log", xlim=(0.9 * iterations[0], None))
    axes.legend()


def plot_gaps(axes, iterations, bounds):
    axes.loglog(iterations, [100 * b.gap for b in bounds], "o-", label="valid gap")
    axes.axhline(1.75, color="k", linestyle=":", label="the thesis's final gap")
    axes.set(xlabel="iteration", ylabel="gap (%)")
    axes.legend()


def plot_points(axes, estimator, sampler, seed):
    """Chains of equal length from uniform starts, at a temperature of 0.01 times the slack's std."""
    slack, generator = create_slack_function(estimator), torch.Generator().manual_seed(seed)
    space = estimator.mdp_.state_space.times(estimator.mdp_.action_space)
    grid_axes = [
        torch.linspace(low, high, 60).double() for low, high in zip(space.low, space.high, strict=True)
    ]
    surface = slack(torch.cartesian_prod(*grid_axes)).view(60, 60)
    starts, temperature = space.sample(200, generator), 0.01 * float(surface.std())
    points, _ = sampler.sample(slack, space, starts, temperature=temperature, generator=generator)
    plt.colorbar(axes.contourf(*grid_axes, surface.T, levels=20), label="slack")
    axes.scatter(*points.T, s=6, color="white", clip_on=False)
    axes.set(xlabel="stock", ylabel="order")


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", default="langevin_vs_metropolis.png")
    parser.add_argument("--iterations", nargs="+", type=int, default=[10, 30, 100, 300, 1000])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    iterations = sorted(args.iterations)

    figure, grid = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    print("| Sampler | Iterations | Lower | Upper | Valid gap | ALP bound |\n|" + " --- |" * 6)
    for (name, sampler), row in zip(SAMPLERS.items(), grid, strict=True):
        bounds, estimator = compute_bounds_by_iteration(
            skalp.BackloggedInventory(), sampler(), iterations, args.seed
        )
        for n, b in zip(iterations, bounds, strict=True):
            print(f"| {name} | {n} | {b.lower:.1f} | {b.upper:.1f} | {b.gap:.2%} | {b.alp_bound:.1f} |")
        plot_bounds(row[0], iterations, bounds, estimator.history_)
        plot_gaps(row[1], iterations, bounds)
        plot_points(row[2], estimator, sampler(n_steps=20), args.seed)
        for axes, title in zip(row, ("bounds", "gap", "200 chains after 20 steps"), strict=True):
            axes.set_title(f"{name}: {title}")
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
