"""The tuning of the bundle solver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BundleOptions:
    default_lam: float = 1.0
    default_eta: float = 3.0
    #: The weight of uniform states in the objective, which keeps the policy good away from the initial state.
    uniform_state_weight: float = 0.001
    #: The multiple of the proximal penalty without basis growth, and its factor per iteration on a model that
    #: is not continuous. There the ALP bound matters most, and short steps create no new violations.
    proximal_multiplier: float = 3.0
    proximal_growth: float = 1.2
    #: During basis growth the proximal center is shrunk by this factor, which limits the weights.
    center_decay: float = 0.95
    #: The fraction of a stage's time that basis growth may use.
    growth_time_fraction: float = 0.7
    #: The minimum fraction of the features that an iteration replaces.
    replaced_fraction: float = 0.07
    #: The factor by which the leverage of a pooled constraint decays per iteration.
    leverage_decay: float = 0.95
    trajectory_count: int = 64
    #: The factors on features and chains of the stages that follow the default one under ``tol`` or ``atol``.
    stage_factors: tuple[float, ...] = (1.5, 2, 3, 4, 5)
    #: A warm start continues while its normalized gap exceeds the reference by this factor.
    max_refit_gap_ratio: float = 1.7
    #: A continuous model of more dimensions, whose violations stay above this fraction of the costs' standard
    #: deviation, gets one iteration of constraint generation. More would degrade V on the visited states.
    max_enforced_dim: int = 16
    max_enforced_violation: float = 0.07


OPTIONS = BundleOptions()
