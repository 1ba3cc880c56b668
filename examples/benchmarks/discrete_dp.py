"""The exact solver beside QuantEcon."""

import os
import subprocess

import torch

import skalp
from examples.benchmarks import quantecon_script as script
from examples.benchmarks.tables import run_default_solver, select_names


class IntegerPerishable(skalp.MDP):
    discount, noise = script.DISCOUNT, skalp.Scenarios(script.DEMAND, script.PROBABILITIES)
    action_space = skalp.Box([0], [script.MAX_ORDER], integer=True)

    def __init__(self, lifetime, lead_time):
        self.lifetime, dim = lifetime, lifetime + lead_time - 1
        self.state_space, self.initial_state = (
            skalp.Box([0] * dim, [script.MAX_ORDER] * dim, integer=True),
            [5] * dim,
        )

    def transition(self, s, a, w):
        return script.compute_next_state(torch, self.lifetime, s, a, w)

    def cost(self, s, a, w):
        return script.compute_cost(self.lifetime, s, a, w)


def tabulate_quantecon(args):
    """QuantEcon's DiscreteDP, run by the interpreter that QUANTECON_PYTHON names. Best seconds of 3."""
    yield "Problem", "States", "QuantEcon", "Seconds", "skalp", "Seconds", "Speed-up"
    interpreter = os.environ.get("QUANTECON_PYTHON")
    for name in select_names(script.PROBLEMS, args) if interpreter else ():
        runs, results = [], []
        for _ in range(3):
            runs.append(run_default_solver(IntegerPerishable(*script.PROBLEMS[name]), args))
            results.append(
                list(map(float, subprocess.check_output([interpreter, script.__file__, name]).split()))
            )
        run, (optimum, seconds) = (
            min(runs, key=lambda run: run.seconds),
            min(results, key=lambda result: result[1]),
        )
        cells = f"{optimum:.5f}", f"{seconds:.2f}", f"{run.bounds.lower:.5f}", f"{run.seconds:.2f}"
        yield name, f"{len(run.estimator.coef_):,}", *cells, f"{seconds / run.seconds:.1f}"


TABLES = {"quantecon": tabulate_quantecon}
