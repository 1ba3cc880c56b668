"""Policies and bounds for Markov decision processes, by approximate linear programming."""

from .basis import Basis, FunctionBasis, Guide, PolynomialBasis, RandomFourierBasis, RandomSoftplusBasis
from .bounds import Bounds
from .environment import make_env
from .estimators import ConstraintViolationALP, SampledALP, SelfGuidedALP, load
from .mdp import MDP, Box, Scenarios, check_mdp
from .plotting import (
    ConvergenceDisplay,
    PathsDisplay,
    PolicyDisplay,
    SearchDisplay,
    ValueDisplay,
    ViolationDisplay,
)
from .problems import (
    BackloggedInventory,
    EnergyStorage,
    LinearQuadratic,
    LostSalesInventory,
    PerishableInventory,
    QueueingNetwork,
)
from .samplers import LangevinSampler, MALASampler, MetropolisSampler, Sampler, SamplerInfo, UniformSampler
from .solvers import BundleSolver, PSMDSolver
from .tuning import GridSearch, gap_scorer, lower_bound_scorer, policy_cost_scorer

__version__ = "0.1.0"

__all__ = [
    "MDP",
    "BackloggedInventory",
    "Basis",
    "Bounds",
    "Box",
    "BundleSolver",
    "ConstraintViolationALP",
    "ConvergenceDisplay",
    "EnergyStorage",
    "FunctionBasis",
    "GridSearch",
    "Guide",
    "LangevinSampler",
    "LinearQuadratic",
    "LostSalesInventory",
    "MALASampler",
    "MetropolisSampler",
    "PSMDSolver",
    "PathsDisplay",
    "PerishableInventory",
    "PolicyDisplay",
    "PolynomialBasis",
    "QueueingNetwork",
    "RandomFourierBasis",
    "RandomSoftplusBasis",
    "SampledALP",
    "Sampler",
    "SamplerInfo",
    "Scenarios",
    "SearchDisplay",
    "SelfGuidedALP",
    "UniformSampler",
    "ValueDisplay",
    "ViolationDisplay",
    "check_mdp",
    "gap_scorer",
    "load",
    "lower_bound_scorer",
    "make_env",
    "policy_cost_scorer",
]
