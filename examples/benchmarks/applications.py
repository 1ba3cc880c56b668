"""Small problems from several fields, written as a user would with only ``transition`` and ``cost``.

A finite horizon is a date in the state that ends in an absorbing value. The option values are from Andersen
and Broadie (2004) and Longstaff and Schwartz (2001). The others are from dynamic programming written for
each problem: exact for the integer ones, and on a fine grid for the rest.
"""

import math

import numpy as np
import torch
from scipy import signal, stats

import skalp
from examples.benchmarks.tables import format_percent, run_default_solver, select_names


def look_up(table, index):
    return torch.as_tensor(table).to(index)[index.long()]


class CrissCross(skalp.MDP):
    """A uniformized criss-cross queueing network at load 0.9."""

    discount, initial_state = 0.999, [0, 0, 0]
    state_space, action_space = skalp.Box([0] * 3, [20] * 3, integer=True), skalp.Box([0], [1], integer=True)
    noise = skalp.Scenarios(np.eye(5), np.array([0.9, 0.9, 2, 2, 1]) / 6.8)

    def transition(self, s, a, w):
        moved = w[..., 2] * a[..., 0] * (s[..., 0] > 0) * (s[..., 1] < 20)
        changes = [w[..., 0] - moved, moved - w[..., 4], w[..., 1] - w[..., 3] * (1 - a[..., 0])]
        return (s + torch.stack(changes, -1)).clamp(0, 20)

    def cost(self, s, a, w):
        return s.sum(-1)


class DualSourcing(skalp.MDP):
    """The actions are an expedited order and a regular one with lead time 3."""

    discount, initial_state, noise = 0.98, [4, 2, 2], stats.randint(0, 5)
    state_space = skalp.Box([-4, 0, 0], [14, 4, 4], integer=True)
    action_space = skalp.Box([0, 0], [8, 4], integer=True)

    def transition(self, s, a, w):
        stock = (s[..., 0] + a[..., 0] - w[..., 0] + s[..., 1]).clamp(-4, 14)
        return torch.stack([stock, s[..., 2], a[..., 1]], -1)

    def cost(self, s, a, w):
        net_stock = s[..., 0] + a[..., 0] - w[..., 0]
        return 10 * a[..., 0] + torch.maximum(5 * net_stock, -495 * net_stock)


class NetworkRevenue(skalp.MDP):
    """The state is the seats on 4 legs, the period and the requested product. Revenue is undiscounted."""

    discount, initial_state = 0.98, [6, 6, 6, 6, 0, 0]
    state_space = skalp.Box([0] * 6, [6, 6, 6, 6, 40, 15], integer=True)
    action_space = skalp.Box([0], [1], integer=True)
    noise = skalp.Scenarios(np.arange(16), np.repeat([0.75, 0.25], 8) / 8)
    usage = np.tile(np.r_[np.eye(4), [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]], (2, 1))
    fares = np.outer([1, 3], [40, 55, 50, 35, 80, 65, 90, 75.0]).ravel()

    def action_limits(self, s):
        is_available = (s[..., :4] >= look_up(self.usage, s[..., 5])).all(-1) & (s[..., 4] < 40)
        return 0, is_available[..., None].to(s)

    def transition(self, s, a, w):
        seats = s[..., :4] - a * look_up(self.usage, s[..., 5])
        return torch.cat([seats, (s[..., 4:5] + 1).clamp(max=40), w], -1)

    def cost(self, s, a, w):
        return -a[..., 0] * look_up(self.fares, s[..., 5]) / self.discount ** s[..., 4]


class ConsumptionSavings(skalp.MDP):
    """The state is the assets and a Markov income level."""

    discount, initial_state, noise = 0.96, [1, 1], stats.uniform()
    state_space, action_space = skalp.Box([0, 0], [20, 2], integer=[False, True]), skalp.Box([0.1], [5])
    thresholds = np.cumsum([[0.7, 0.2], [0.1, 0.8], [0.1, 0.2]], 1)

    def compute_cash(self, s):
        return 1.02 * s[..., :1] + look_up(np.array([0.3, 1.0, 1.7]), s[..., 1:])

    def action_limits(self, s):
        return 0.1, self.compute_cash(s)

    def transition(self, s, a, w):
        level = (w > look_up(self.thresholds, s[..., 1])).sum(-1, keepdim=True)
        return torch.cat([(self.compute_cash(s) - a).clamp(0, 20), level], -1)

    def cost(self, s, a, w):
        return 1 / a[..., 0]


class SeasonalBattery(skalp.MDP):
    """The state is the charge, the price's residual and the hour. A synthetic year gives the price model."""

    discount, initial_state = 0.99, [2, 0, 0]
    state_space = skalp.Box([0, -50, 0], [4, 50, 23], integer=[False, False, True])
    action_space = skalp.Box([-1], [1])

    def __init__(self):
        hours, shocks = np.arange(8760) % 24, 5 * np.random.default_rng(0).standard_t(5, 8760)
        prices = 50 + 15 * np.sin((hours - 12) * np.pi / 12) + 12 * np.cos((hours - 7) * np.pi / 6)
        prices += signal.lfilter([1], [1, -0.8], shocks)
        self.profile = prices.reshape(-1, 24).mean(0)
        residuals = prices - self.profile[hours]
        self.persistence = np.corrcoef(residuals[1:], residuals[:-1])[0, 1]
        self.noise = skalp.Scenarios(residuals[1:] - self.persistence * residuals[:-1])

    def action_limits(self, s):
        return -s[..., :1], 4 - s[..., :1]

    def transition(self, s, a, w):
        residual = (self.persistence * s[..., 1:2] + w).clamp(-50, 50)
        return torch.cat([(s[..., :1] + a).clamp(0, 4), residual, (s[..., 2:] + 1) % 24], -1)

    def cost(self, s, a, w):
        return (look_up(self.profile, s[..., 2]) + s[..., 1]) * torch.maximum(a / 0.9, a * 0.9)[..., 0]


class BermudanOption(skalp.MDP):
    """The state is the prices and the date. Exercise moves to the absorbing date."""

    action_space = skalp.Box([0], [1], integer=True)

    def __init__(self, payoff, prices, limits, rate, dividend, maturity, date_count):
        count, self.step, self.end = len(prices), maturity / date_count, date_count + 1
        self.payoff, self.drift, self.limits = payoff, rate - dividend - 0.2**2 / 2, limits
        self.discount, self.initial_state = math.exp(-rate * self.step), [*prices, 0]
        low, high = [limits[0]] * count + [0], [limits[1]] * count + [self.end]
        self.state_space, self.noise = (
            skalp.Box(low, high, integer=[False] * count + [True]),
            [stats.norm()] * count,
        )

    def transition(self, s, a, w):
        prices = s[..., :-1] * torch.exp(self.drift * self.step + 0.2 * self.step**0.5 * w)
        date = torch.where(a > 0, self.end, (s[..., -1:] + 1).clamp(max=self.end))
        return torch.cat([prices.clamp(*self.limits), date], -1)

    def cost(self, s, a, w):
        return -a[..., 0] * (s[..., -1] < self.end) * self.payoff(s[..., :-1]).clamp(min=0)


#: Each problem's constructor and its optimum.
PROBLEMS = {
    "dual_sourcing": (DualSourcing, 1004.2615),
    "criss_cross": (CrissCross, 9977.74),
    "network_revenue": (NetworkRevenue, -2001.6687),
    "lost_sales_6": (lambda: skalp.LostSalesInventory(6), 142.37),
    "savings": (ConsumptionSavings, 27.190),
    "battery": (SeasonalBattery, -501.04),
    "put": (lambda: BermudanOption(lambda p: 40 - p[..., 0], [36], (10, 90), 0.06, 0, 1, 50), -4.478),
    "max_call": (
        lambda: BermudanOption(lambda p: p.amax(-1) - 100, [100] * 2, (10, 400), 0.05, 0.1, 3, 9),
        -13.902,
    ),
}


def tabulate_applications(args):
    """Small integer and mixed problems, with defaults."""
    yield "Problem", "Solver", "States or vertices", "Optimum", "Lower", "Upper", "Gap", "Seconds"
    for name in select_names(PROBLEMS, args):
        create_problem, optimum = PROBLEMS[name]
        run = run_default_solver(create_problem(), args)
        gap = format_percent(run.bounds.gap) if run.bounds.gap > 1e-5 else f"{run.bounds.gap:.0e}"
        bounds, size = (f"{bound:.4f}" for bound in run.bounds), f"{len(run.estimator.coef_):,}"
        yield name, run.estimator.solver_, size, optimum, *bounds, gap, f"{run.seconds:.1f}"


TABLES = {"applications": tabulate_applications}
