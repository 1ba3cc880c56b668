"""Helpers for the benchmark tables. A table is a function that yields a header and then its rows."""

import time
from typing import NamedTuple

import skalp


class Run(NamedTuple):
    estimator: skalp.ConstraintViolationALP
    bounds: skalp.Bounds
    fit_seconds: float
    score_seconds: float

    @property
    def seconds(self):
        return self.fit_seconds + self.score_seconds

    def format_cells(self):
        """Lower, upper, gap and seconds."""
        return (
            *(f"{bound:.2f}" for bound in self.bounds),
            format_percent(self.bounds.gap),
            f"{self.seconds:.1f}",
        )


def time_call(function, *args, **kwargs):
    start_time = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start_time


def fit_and_score(estimator, mdp):
    _, fit_seconds = time_call(estimator.fit, mdp)
    bounds, score_seconds = time_call(estimator.score)
    return Run(estimator, bounds, fit_seconds, score_seconds)


def run_default_solver(mdp, args, **settings):
    """Fit and score with the default solver."""
    settings = {"random_state": args.seed, "device": args.device, **settings}
    return fit_and_score(skalp.ConstraintViolationALP(**settings), mdp)


def select_names(names, args):
    return [name for name in names if not args.only or name in args.only]


def format_percent(fraction):
    return (
        "∞" if fraction == float("inf") else f"{fraction:.3%}" if abs(fraction) < 0.001 else f"{fraction:.2%}"
    )


def format_verdict(is_met):
    return "yes" if is_met else "**no**"
