"""An independent check of the minimum slack, by projected Adam. It shares no code with skalp's search.

It takes V from the fitted basis and weights, and the expectations from the problem's own closed forms.
"""

import torch

from examples.benchmarks.instances import create_instance
from examples.benchmarks.tables import format_percent, run_default_solver, select_names

START_COUNT = 30_000
#: Each phase's step count, initial learning rate (as a fraction of the width) and quadrature node count.
#: The best quarter of the pairs continues to the next phase.
PHASES = ((30, 0.06, 8), (40, 0.03, 12), (60, 0.01, 16), (80, 0.002, 32))


def compute_slack(estimator, pairs, node_count):
    mdp, coef = estimator.mdp_, torch.from_numpy(estimator.coef_)
    # The first phases only rank the starts, for which float32 is enough.
    dtype = torch.float32 if node_count < 32 else torch.float64

    def compute_value(s):
        return (estimator.basis_.transform(s.to(dtype)) @ coef.to(dtype)).double() + estimator.intercept_

    s, a = pairs[:, :-1], pairs[:, -1:]
    nodes, weights = mdp.quadrature(s, a, node_count)
    next_states = mdp.transition(*(part[:, None].expand(-1, weights.shape[1], -1) for part in (s, a)), nodes)
    return (
        mdp.expected_cost(s, a)
        + mdp.discount * (compute_value(next_states) * weights).sum(1)
        - compute_value(s)
    )


def find_min_slack(estimator, seed):
    """The minimum slack of a perishable inventory fit, with many starts on the faces of the space."""
    mdp, generator = estimator.mdp_, torch.Generator().manual_seed(seed)
    spaces = mdp.state_space, mdp.action_space
    low, high = (torch.cat([getattr(space, limit) for space in spaces]) for limit in ("low", "high"))

    def map_to_pairs(unit):
        pairs = low + unit * (high - low)
        min_net_stock = -mdp.max_order - pairs[:, 1 : mdp.lifetime - 1].sum(1, keepdim=True)
        return torch.cat([pairs[:, :1].maximum(min_net_stock), pairs[:, 1:]], 1)

    unit, draws = torch.rand(2, START_COUNT, len(low), generator=generator, dtype=torch.float64)
    unit = torch.where(draws < torch.linspace(0, 1, START_COUNT)[:, None], unit.round(), unit)
    for step_count, learning_rate, node_count in PHASES:
        optimizer = torch.optim.Adam([unit.requires_grad_()], learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
        for _ in range(step_count):
            optimizer.zero_grad()
            for batch in unit.split(256):
                compute_slack(estimator, map_to_pairs(batch), node_count).sum().backward()
            optimizer.step()
            schedule.step()
            unit.data.clamp_(0, 1)
        unit = unit.detach()
        slack = torch.cat(
            [compute_slack(estimator, map_to_pairs(batch), node_count) for batch in unit.split(256)]
        )
        unit = unit[slack.argsort()[: len(unit) // 4]]
    return float(compute_slack(estimator, map_to_pairs(unit), 256).min())


def tabulate_audit(args):
    """The ALP bound beside the one that projected Adam gives from 30,000 starts."""
    yield "Instance", "ALP bound", "By Adam", "Excess"
    for name in select_names(["13", "18c", "14c", "19", "20c"], args):
        run = run_default_solver(create_instance(name), args)
        estimator, mdp, bound = run.estimator, run.estimator.mdp_, run.bounds.alp_bound
        audited = estimator.value(mdp.initial_state) + find_min_slack(estimator, args.seed) / (
            1 - mdp.discount
        )
        yield name, f"{bound:.2f}", f"{audited:.2f}", format_percent(bound / audited - 1)


TABLES = {"audit": tabulate_audit}
