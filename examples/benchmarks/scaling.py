"""How time and memory grow. Each row runs in a new process, so its peak memory is its own."""

import multiprocessing
import pathlib
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import skalp
from examples.benchmarks.tables import format_percent, run_default_solver, select_names, time_call


def _measure_dimension(size, args):
    return run_default_solver(skalp.PerishableInventory(dim=size), args).format_cells()[2:]


def _measure_features(size, args):
    return run_default_solver(
        skalp.PerishableInventory(dim=4), args, basis=skalp.RandomSoftplusBasis(size)
    ).format_cells()[2:]


def _measure_scenarios(size, args):
    demand = np.random.default_rng(0).gamma(6, 0.8, size)
    return run_default_solver(skalp.PerishableInventory(demand=demand), args).format_cells()[2:]


def _measure_policy_batch(size, args):
    run = run_default_solver(skalp.PerishableInventory(dim=10), args)
    states = np.random.default_rng(0).uniform(0, 10, (size, 10))
    return format_percent(run.bounds.gap), f"{time_call(run.estimator.policy, states)[1]:.2f}"


SCALING_CASES = {
    "dimension": (_measure_dimension, (2, 4, 8, 16)),
    "features": (_measure_features, (100, 300, 1000)),
    "scenarios": (_measure_scenarios, (100, 10_000, 1_000_000)),
    "policy_batch": (_measure_policy_batch, (1_000_000,)),
}


def _run_with_peak_memory(function, size, args):
    cells = function(size, args)
    # Linux's high-water mark; getrusage would inherit the parent's.
    kilobytes = re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    return *cells, int(kilobytes) // 1024


def tabulate_scaling(args):
    """Perishable inventory as one size grows: features in 4-D, scenarios in 3-D, the batch in 10-D."""
    yield "What grows", "Size", "Gap", "Seconds", "Peak MB"
    for name in select_names(SCALING_CASES, args):
        function, sizes = SCALING_CASES[name]
        for size in sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                yield name, f"{size:,}", *process.submit(_run_with_peak_memory, function, size, args).result()


TABLES = {"growth": tabulate_scaling}
