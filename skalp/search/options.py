"""The tuning of the slack searches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchOptions:
    max_enumerated_pair_count: int = 2**21
    max_tabular_pair_count: int = 2**18
    #: The pairs whose evaluation costs as much as one local search, with a fixed rule and with a root search.
    pairs_per_start: int = 1000
    integrals_per_start: int = 80
    reranked_pairs_per_start: int = 16
    #: The number of starts from which a search has more phases.
    thorough_start_count: int = 1024
    #: The number of pairs that a multistart search returns, and that an enumeration passes on.
    minimum_count: int = 750
    candidate_count: int = 4096
    #: The distance in widths under which two verified minima count as one.
    distinct_radius: float = 0.003
    #: The maximum size of the coarse rule. A lattice has many shallow minima, whose ranking needs more nodes.
    coarse_node_count: int = 16
    lattice_node_count: int = 24
    #: The maximum mean side of a lattice that annealing can cross in unit steps.
    max_annealed_side: int = 64
    best_first_iteration_count: int = 12
    #: An integer coordinate with at most this width needs no root search for its discontinuities.
    max_searched_width: int = 64
    max_root_step_count: int = 16
    #: The refinements of the greedy action in each cell of a grid.
    cell_refinement_count: int = 4
    #: The cells from which kinks are located along the state.
    max_cell_line_count: int = 4096


OPTIONS = SearchOptions()
