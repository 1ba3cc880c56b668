"""Converting the header of an older file to the current format, one format at a time.

A migration sees encoded values only, so it does not depend on any class.
"""

from collections.abc import Callable
from typing import Any

from .schema import FORMAT, Record


def migrate_header(header: Record) -> Record:
    for version in range(header["format"], FORMAT):
        header = _MIGRATIONS[version](header)
    return header | {"format": FORMAT}


def _unpack(tree: Any) -> Any:
    """An encoded dictionary as a plain one, recursively. Other values stay encoded."""
    match tree:
        case ["dict", items]:
            return {key: _unpack(value) for key, value in items}
    return tree


def _migrate_from_3(header: Record) -> Record:
    """Replace the dump of the estimator's attributes by an explicit record."""
    fit, last_iteration = _unpack(header["fit"]), _unpack(header["history"][1][-1])
    budget_keys = {
        "resolution": "absolute_tolerance",
        "n_starts": "start_count",
        "pilot_paths": "pilot_path_count",
        "least_paths": "min_path_count",
        "most_paths": "max_path_count",
        "hindsight_paths": "plan_count",
        "hindsight_horizon": "plan_horizon",
        "hindsight_steps": "plan_step_count",
    }
    network_keys = {
        "linear": "linear_weight",
        "bias": "linear_bias",
        "first": "hidden_1_weight",
        "first_bias": "hidden_1_bias",
        "second": "hidden_2_weight",
        "second_bias": "hidden_2_bias",
        "last": "output_weight",
        "centre": "input_mean",
        "spread": "input_scale",
        "origin": "output_mean",
        "reach": "output_scale",
    }

    def convert_rule(rule: Any) -> Record:
        return dict(zip(("node_count", "dtype"), rule[1], strict=True))

    def convert_approximation(old: Record) -> Record:
        budget = {"max_horizon": 2**30, "check_count": 256}  # Formats 1 and 2 have no such limits.
        budget |= {budget_keys.get(key, key): value for key, value in old["effort"].items()}
        kept = {key: old[key] for key in ("coef", "pairs", "weights", "basis") if key in old}
        return kept | convert_rule(old["rule"]) | {"budget": budget}

    if "network" in fit:
        policy = {"type": "network", "state": {network_keys[key]: v for key, v in fit["network"].items()}}
    else:
        policy = {"type": "greedy", "state": convert_rule(fit["greedy_rule"]) | {"refinements": fit["depth"]}}
    model = {
        "alp": convert_approximation(fit),
        "penalty": convert_approximation(fit["penalty"]) if "penalty" in fit else None,
        "policy": policy,
        "min_slack": fit["least_slack"],
        "solver": {
            "name": _infer_solver_name(header),
            "is_complete": "stopped_early" not in last_iteration,
            "reference_gap": last_iteration.get("usual_gap"),
        },
        "score_seed": header["seed"],
        "continuous_coordinates": header["smooth"],  # One flag stands for every coordinate.
    }
    kept = {
        key: header[key]
        for key in ("estimator", "params", "mdp", "basis", "user_basis", "history")
        if key in header
    }
    renamed = {"required_arguments": "needs", "fingerprint": "identity", "basis_probes": "probes"}
    return kept | {new: header[old] for new, old in renamed.items()} | {"model": model}


def _infer_solver_name(header: Record) -> str:
    if header.get("basis", [])[:2] == ["object", "TabularBasis"]:
        return "exact"
    match header["params"].get("solver", header["needs"].get("solver", "sampled")):
        case "auto" | ["object", "BundleSolver", *_]:
            return "bundle"
        case ["object", "PSMDSolver", *_]:
            return "psmd"
        case name:
            return name


#: Formats 2 and 3 only added optional keys.
_MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: dict, 2: dict, 3: _migrate_from_3}
