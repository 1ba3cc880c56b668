"""
Langevin against Metropolis
===========================

The solver learns from the state-action pairs of minimum slack, and a sampler has to find them. Langevin
dynamics follows the slack's gradient; Metropolis accepts or rejects random proposals.
"""

import matplotlib.pyplot as plt
import torch

import skalp

est = skalp.ConstraintViolationALP(random_state=0).fit(skalp.BackloggedInventory())
samplers = {"Langevin": skalp.LangevinSampler, "Metropolis": skalp.MetropolisSampler}

# %%
# With one state and one action, the slack can be plotted in full. Each sampler takes five steps from
# the same uniform starts.

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (name, sampler_class) in zip(axes, samplers.items(), strict=True):
    display = skalp.ViolationDisplay.from_estimator(
        est, sampler=sampler_class(n_steps=5), temperature=0.5, ax=ax
    )
    ax.set_title(f"{name}: mean slack {display.point_slack.mean():.1f}")

# %%
# In more dimensions
# ------------------
# Samplers accept any energy function. On a quadratic, a random walk needs more steps as the dimension
# grows. A Langevin step costs more, because it needs a gradient too. Given enough steps Metropolis samples
# the target exactly, while Langevin's automatic step sizes slightly raise its effective temperature.


def compute_quadratic_energy(x):
    return x.square().mean(1)


step_counts = [1, 3, 10, 30, 100, 300]
_, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, dim in zip(axes, [2, 50], strict=True):
    space, generator = skalp.Box([-1] * dim, [1] * dim), torch.Generator().manual_seed(0)
    starts = space.sample(200, generator)
    for name, sampler_class in samplers.items():
        final_points = [
            sampler_class(n).sample(
                compute_quadratic_energy, space, starts, temperature=1e-3 / dim, generator=generator
            )[0]
            for n in step_counts
        ]
        ax.loglog(
            step_counts,
            [compute_quadratic_energy(points).mean() for points in final_points],
            marker="o",
            label=name,
        )
    ax.set(title=f"{dim} dimensions", xlabel="steps", ylabel="mean energy")
    ax.legend()
plt.show()
