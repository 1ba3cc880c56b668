"""The tuning of the grid solver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GridOptions:
    max_dim: int = 3
    max_vertex_count: int = 2**17
    #: The default stage refines until one pass over the bisected grid would evaluate the model this many
    #: times; below ``target_gap``, fewer in proportion to the gap. Later stages multiply it by the factor.
    evaluation_count: float = 2e7
    target_gap: float = 0.005
    min_gap: float = 1e-7
    stage_factor: float = 4
    stage_count: int = 4
    #: A refinement multiplies the vertices by at most this, and covers at most this fraction of the error.
    growth_factor: float = 2.2
    marked_fraction: float = 0.95
    #: An interval below this fraction of its axis is not bisected, so that its midpoint stays distinct.
    min_interval: float = 1e-7
    #: The quadrature rule doubles up to this size, while its error exceeds this fraction of the gap.
    max_node_count: int = 512
    quadrature_fraction: float = 0.25
    #: The weight of uniform states in the refinement, which keeps V accurate away from the policy's paths.
    uniform_weight: float = 1e-3
    #: If T V is convex in a cell, its interpolation error is at most twice that at the midpoint.
    overshoot_factor: float = 2.0
    undershoot_factor: float = 0.1
    #: Margins rise by this multiple of a violation that is found later.
    violation_factor: float = 2.0
    max_policy_iteration_count: int = 8
    max_generation_count: int = 8
    #: Constraint generation ends when the worst violation costs this fraction of the estimated gap; without
    #: a gap target, of at least the relative gap below.
    violation_fraction: float = 0.15
    negligible_gap: float = 3e-4
    search_start_count: int = 256


OPTIONS = GridOptions()
