"""The current file format. Every key that skalp's own objects have in a file is a literal here.

Renaming a class or an attribute changes only the code side of these tables. Changing a key needs a new
``FORMAT`` and a migration. Constructor parameters are public, so they are stored under their own names.
"""

from typing import Any, NamedTuple

from .. import basis, problems, samplers, solvers
from ..bellman import create_operator
from ..fitted_model import Approximation, EvaluationBudget, FittedModel, SolverState
from ..mdp.model import Model
from ..policies import POLICY_TYPES

FORMAT = 4

#: A tree of plain dictionaries. The codec encodes its leaves.
Record = dict[str, Any]


class ObjectType(NamedTuple):
    kind: type
    #: For each key in the file, the attribute that holds that part of the state.
    attributes: dict[str, str] = {}


_SCALING = {"centre_": "centre_", "radius_": "radius_"}
_RIDGE = _SCALING | {"weights_": "weights_", "offsets_": "offsets_"}
# Defaults are saved as values, so the file also records which of them follow later assignments.
_PROBLEM = {"_defaulted_names": "_defaulted_names"}

#: The only classes that a file can instantiate.
OBJECT_TYPES = {
    "FunctionBasis": ObjectType(basis.FunctionBasis),
    "GridBasis": ObjectType(basis.GridBasis, {"knots_": "knots_", "continuous_axes_": "continuous_axes_"}),
    "PolynomialBasis": ObjectType(basis.PolynomialBasis, _SCALING | {"factors_": "factors_"}),
    "RandomFourierBasis": ObjectType(basis.RandomFourierBasis, _RIDGE),
    "RandomSoftplusBasis": ObjectType(basis.RandomSoftplusBasis, _RIDGE),
    "TabularBasis": ObjectType(basis.TabularBasis, {"space_": "space_"}),
    "BackloggedInventory": ObjectType(problems.BackloggedInventory, _PROBLEM),
    "EnergyStorage": ObjectType(problems.EnergyStorage, _PROBLEM),
    "LinearQuadratic": ObjectType(problems.LinearQuadratic, _PROBLEM),
    "LostSalesInventory": ObjectType(problems.LostSalesInventory, _PROBLEM),
    "PerishableInventory": ObjectType(problems.PerishableInventory, _PROBLEM),
    "QueueingNetwork": ObjectType(problems.QueueingNetwork, _PROBLEM),
    "LangevinSampler": ObjectType(samplers.LangevinSampler),
    "MALASampler": ObjectType(samplers.MALASampler),
    "MetropolisSampler": ObjectType(samplers.MetropolisSampler),
    "UniformSampler": ObjectType(samplers.UniformSampler),
    "BundleSolver": ObjectType(solvers.BundleSolver),
    "ExactSolver": ObjectType(solvers.ExactSolver),
    "GridSolver": ObjectType(solvers.GridSolver),
    "PSMDSolver": ObjectType(solvers.PSMDSolver),
}

_BUDGET_FIELDS = {
    "absolute_tolerance": "absolute_tolerance",
    "start_count": "start_count",
    "pilot_path_count": "pilot_path_count",
    "min_path_count": "min_path_count",
    "max_path_count": "max_path_count",
    "plan_count": "plan_count",
    "plan_horizon": "plan_horizon",
    "plan_step_count": "plan_step_count",
    "max_horizon": "max_horizon",
    "check_count": "check_count",
}


def build_record(fitted: FittedModel) -> Record:
    """All of ``fitted`` except its problem, its fingerprint and its main basis, which may hold user code."""
    penalty, state = fitted.penalty, fitted.solver_state
    return {
        "alp": _build_approximation_record(fitted.alp),
        "penalty": penalty and _build_approximation_record(penalty) | {"basis": penalty.bellman.basis},
        "policy": {"type": fitted.policy.file_tag, "state": fitted.policy.get_state()},
        "min_slack": fitted.min_slack,
        "solver": {
            "name": state.name,
            "is_complete": state.is_complete,
            "reference_gap": state.reference_gap,
        },
        "score_seed": fitted.score_seed,
        "continuous_coordinates": list(fitted.model.continuity.is_continuous),
    }


def read_record(record: Record, model: Model, alp_basis: basis.Basis, fingerprint: Record) -> FittedModel:
    """The inverse of :func:`build_record`. It restricts the continuity of ``model`` to the saved one."""
    # The saved policy depends on the saved continuity, and an older skalp may have missed a discontinuity.
    model.continuity = model.continuity.restrict(record["continuous_coordinates"])
    alp, penalty, solver = (
        _read_approximation(record["alp"], model, alp_basis),
        record["penalty"],
        record["solver"],
    )
    policy_type = {kind.file_tag: kind for kind in POLICY_TYPES}[record["policy"]["type"]]
    return FittedModel(
        alp=alp,
        policy=policy_type.from_state(record["policy"]["state"], alp.bellman),
        min_slack=record["min_slack"],
        penalty=penalty and _read_approximation(penalty, model, penalty["basis"]),
        solver_state=SolverState(solver["name"], solver["is_complete"], solver["reference_gap"]),
        fingerprint=fingerprint,
        score_seed=record["score_seed"],
    )


def _build_approximation_record(approximation: Approximation) -> Record:
    return {
        "coef": approximation.bellman.coef,
        "node_count": approximation.bellman.n_nodes,
        "dtype": approximation.bellman.dtype,
        "pairs": approximation.pairs,
        "weights": approximation.weights,
        "budget": {key: getattr(approximation.budget, field) for key, field in _BUDGET_FIELDS.items()},
    }


def _read_approximation(record: Record, model: Model, fitted_basis: basis.Basis) -> Approximation:
    bellman = create_operator(model, fitted_basis, record["coef"], record["node_count"], record["dtype"])
    budget = EvaluationBudget(**{field: record["budget"][key] for key, field in _BUDGET_FIELDS.items()})
    return Approximation(bellman, record["pairs"], record["weights"], budget)
