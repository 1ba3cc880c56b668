"""The tuning of the steps that follow the solver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FittingOptions:
    #: New random numbers give a slightly different gap, so the fit aims for this fraction of the tolerance.
    safety_factor: float = 0.85
    #: Progress has stalled if two stages leave this fraction of the width.
    stall_ratio: float = 0.9
    #: The budget of the bounds doubles with each stage, up to this multiple of the default.
    max_budget_factor: float = 16
    #: A network is trained if the greedy policy's gap exceeds this fraction of the costs' standard deviation.
    min_training_gap: float = 0.003
    training_time_fraction: float = 0.25
    #: The remaining time, in pilot runs, that the optional steps and the policy's calibration need.
    min_optional_pilots: float = 4
    min_calibration_pilots: float = 20

    #: Even a shortened first stage of penalty refinement takes this multiple of the ALP's time.
    refinement_time_ratio: float = 1.5
    #: If refinement leaves less than this fraction of the width, more stages of the ALP would not catch up.
    refined_width_ratio: float = 0.7
    #: Refinement ends after this many full stages, or after one that narrows the bounds by less than this.
    max_refinement_level: float = 4
    min_refinement_gain: float = 0.05
    #: The size of a stage near the tolerance or the deadline, as a fraction of a full one.
    short_stage_fraction: float = 0.35
    max_penalty_feature_count: int = 1500
    penalty_iteration_count: int = 12
    penalty_training_step_count: int = 150


OPTIONS = FittingOptions()
