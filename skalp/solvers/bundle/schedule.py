"""The sizes of the bundle solver's stages."""

from typing import NamedTuple

from ...basis.ridge import get_default_feature_count
from ...search.lattice import has_short_sides
from ..base import Task
from .options import OPTIONS


class Stage(NamedTuple):
    feature_count: int
    #: Iterations of basis growth, and the minimum number of constraint generation alone.
    growth_iterations: int
    generation_iterations: int
    chain_count: int
    #: The starts of the multistart search in the last iterations.
    global_start_count: int
    #: Whether it belongs to a warm start, and is complete only if it reaches the reference gap.
    is_incremental: bool = False
    #: Whether it runs only while the reference gap is exceeded.
    is_conditional: bool = False

    @property
    def pool_size(self) -> int:
        return min(12 * max(self.feature_count, 50), max(3 * self.feature_count, 10**7 // self.feature_count))


def plan_stages(task: Task, feature_count: int) -> list[Stage]:
    """The default stage. A warm start begins with smaller ones, and a gap target adds larger ones."""
    model, dim, is_continuous = task.model, task.model.pairs.dim, task.model.continuity.is_global
    growth = round(min(max(32, 4 + 7 * dim), 46 + 1.5 * max(dim - 11, 0), 120))
    generation, chains = min(5 + dim // 2, 12), min(96 + 40 * dim, 640)
    can_enlarge = task.settings.adapt_basis and getattr(task.basis, "n_components", 0) is None
    if can_enlarge:  # Without the hindsight bound, the ALP must be tight by itself.
        default_count = get_default_feature_count(model.d) * (1 if is_continuous else 1.5)
        feature_count = max(feature_count, round(default_count))
    if is_continuous and not has_short_sides(model):
        starts = round(chains * (3 if dim <= 4 else 1.5))
    else:
        starts = chains * (10 if has_short_sides(model) else min(dim**2, 16))

    stages = [default := Stage(feature_count, growth, generation, chains, starts)]
    if task.is_refit:
        incremental = Stage(feature_count, growth // 16, generation // 3, chains, starts // 2, True)
        stages = [
            incremental,
            incremental._replace(growth_iterations=growth // 4, is_conditional=True),
            default._replace(growth_iterations=growth * 2 // 3, is_conditional=True),
        ]
    elif task.uses_reduced_first_stage:
        reduced_count = max(feature_count // 2, min(feature_count, 2 * dim))
        stages = [
            Stage(reduced_count, growth // 3, generation // 2, chains // 2, starts // 2),
            default._replace(growth_iterations=growth * 3 // 4),
        ]
    for factor in OPTIONS.stage_factors if task.has_gap_target else ():
        count = min(round(factor * feature_count), max(2000, feature_count)) if can_enlarge else feature_count
        stages.append(Stage(count, growth, generation + 2, round(factor * chains), round(factor * starts)))
    return stages
