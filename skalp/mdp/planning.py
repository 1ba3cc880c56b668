"""The plan of a quadrature rule: each factor's node count and breakpoints, and how factors are combined."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import validity
from .breakpoints import BreakpointFinder, Scope
from .dependence import Dependence
from .factors import TAIL_RULE_SIZE, MarginalRule, RowFactor, enumerate_atoms
from .switches import Switches

#: From this size up, a rule is split at kinks that move with the pair, and not only at discontinuities.
FINE_RULE_SIZE = 64
_MAX_SEARCHED_SIZE = 512
#: On each side of a singularity. The smallest is near the resolution of float64.
_GRADED_CELL_COUNT = 36
#: With fewer nodes for each term, every product rule underestimates the tail of a sum. A sample is unbiased.
_MIN_SMOOTHED_SIZE = 48
#: A factor with no more atoms is always enumerated; up to the second size, that avoids a root search.
_MAX_SMALL_SIZE, _MAX_UNSEARCHED_SIZE = 4, 48
#: Above this kurtosis, or below this probability between breakpoints, plain quasi-Monte Carlo misses events.
_MAX_KURTOSIS, _RARE_PROBABILITY = 12, 0.02

#: The index of the factor whose probabilities depend on the pair, and the function that gives them.
Control = tuple[int, Callable[[Tensor], Tensor]]


class Level(NamedTuple):
    """The quadrature settings of one factor."""

    factor_index: int
    node_count: int
    #: How many steps of a staircase are resolved on each side of the median; 0 if it is not split at all.
    max_steps: int
    scope: Scope
    nodes_per_cell: int = 2
    #: The switching functions with non-constant roots, if all are affine in the factor and need no search.
    affine_columns: Tensor | None = None


class Plan(NamedTuple):
    levels: list[Level]
    #: This many levels share ``point_count`` quasi-Monte Carlo points; the rest form a tensor product.
    sampled_count: int = 0
    point_count: int = 0


class RulePlanner:
    """``is_cheap`` means that no value function is evaluated at the nodes, which allows more nodes.

    Without ``splits_kinks``, only reference rules are split at kinks that move with the pair.
    """

    def __init__(
        self,
        switches: Switches,
        dependence: Dependence,
        control: Control | None,
        *,
        is_cheap: bool,
        splits_kinks: bool = True,
    ) -> None:
        self.switches, self.noise, self.is_cheap = switches, switches.domain.noise, is_cheap
        self.control, self.controlled_index = control, control[0] if control else -1
        self.dependence, self._fine_size = dependence, FINE_RULE_SIZE if splits_kinks else math.inf
        self.finder = BreakpointFinder(switches, self.dependence)
        self._is_discontinuous = switches.is_discontinuous_in_noise & self.dependence.on_factor_locally.any(0)
        self._plans: dict[tuple[int, bool], Plan | None] = {}
        self._breakpoints: dict[tuple[int, int, bool], Tensor] = {}
        #: The number of nodes from which a rule is exact.
        self.size = math.prod(float(self.noise.factors[j].size) for j in self.finder.order)
        self.rare_factors = set(filter(self._has_rare_events, self.finder.order))

    def _has_rare_events(self, j: int) -> bool:
        factor = self.noise.factors[j]
        if j == self.controlled_index or factor.kurtosis > _MAX_KURTOSIS:
            return True
        if factor.size <= _MAX_SMALL_SIZE or isinstance(factor, RowFactor):
            return False
        breakpoints = self._get_constant_breakpoints(j, 8, False).cpu()
        segments = factor.build_rule(2, breakpoints, nodes_per_cell=1).weights
        has_discontinuity = (self.switches.is_discontinuous_in_noise & self.dependence.on_factor[j]).any()
        return bool(has_discontinuity or segments.min() < _RARE_PROBABILITY)

    def is_constant(self, level: Level) -> bool:
        return level.scope is Scope.CONSTANT and level.factor_index != self.controlled_index

    def make_level(self, j: int, node_count: int, scope: Scope) -> Level:
        factor = self.noise.factors[j]
        max_size = _MAX_SMALL_SIZE if scope is Scope.CONSTANT else _MAX_UNSEARCHED_SIZE
        if j == self.controlled_index or factor.size <= max(node_count, max_size):
            return Level(j, int(factor.size), 0, Scope.CONSTANT)
        if isinstance(factor, RowFactor):
            return Level(j, node_count, 0, Scope.CONSTANT)
        nodes_per_cell = 1 if self._is_piecewise_constant(j) else 2
        return Level(j, node_count, 8 + node_count, scope, nodes_per_cell)

    def _is_smoothed(self, j: int) -> bool:
        """Whether the factor moves a breakpoint of a later one, as each term but the last of a sum does."""
        return bool(
            (self.dependence.on_factor_locally[j] & self.finder.is_coupled & ~self.finder.is_last[j]).any()
        )

    def _is_piecewise_constant(self, j: int) -> bool:
        """Whether the function, integrated over the later factors, is constant between breakpoints."""
        return not (self.dependence.output_on_factor_locally[j] or self._is_smoothed(j))

    def get_plan(self, node_count: int, is_reference: bool) -> Plan | None:
        if (node_count, is_reference) not in self._plans:
            with torch.no_grad():
                plan = self._make_plan(node_count, is_reference)
            if plan and not is_reference:  # A reference rule does not rely on the affinity test.
                is_fine = node_count >= self._fine_size and not plan.sampled_count
                plan = plan._replace(levels=[self._mark_affine(level, is_fine) for level in plan.levels])
            self._plans[node_count, is_reference] = plan
        return self._plans[node_count, is_reference]

    def _mark_affine(self, level: Level, is_fine: bool) -> Level:
        columns = self.finder.select_affine(level.factor_index, self._is_discontinuous | is_fine)
        if level.scope is Scope.CONSTANT or columns is None or not columns.any():
            return level
        needs_nodes = level.scope is Scope.PAIR and (columns & self.finder.is_coupled).any()
        return level if needs_nodes else level._replace(affine_columns=columns)

    def _make_plan(self, node_count: int, is_reference: bool) -> Plan | None:
        """None selects ``Noise.rule``, which matches moments with the fewest nodes."""
        order, factors = self.finder.order, self.noise.factors
        budget = node_count
        growth = min(4 ** max(len(order) - 1, 0), 16)
        if is_reference:
            budget = max(
                budget, validity.MIN_REFERENCE_NODE_COUNT * (16 if self.finder.is_coupled.any() else growth)
            )
        elif (self._is_discontinuous & self.finder.is_coupled).any():  # One root search per node.
            budget = min(4 * budget if self.is_cheap else budget, _MAX_SEARCHED_SIZE)
        elif self.is_cheap:
            budget *= growth
        limit = max(4 * budget, 2**14 if is_reference else 128)
        product_limit = (
            4 * limit if is_reference and self.is_cheap and self.finder.is_coupled.any() else limit
        )
        if self.size <= (limit * (8 if self.is_cheap else 1) if is_reference else budget):
            return Plan([self.make_level(j, int(factors[j].size), Scope.CONSTANT) for j in order])
        is_fine = is_reference or node_count >= self._fine_size
        max_size = max(node_count, validity.MIN_REFERENCE_NODE_COUNT if is_reference else FINE_RULE_SIZE)
        if len(order) <= 2 or self.rare_factors:
            if levels := self._plan_product(budget, max_size, product_limit, is_fine, is_reference):
                return Plan(levels)
        elif not (is_reference or self.is_cheap):
            return None

        is_required = self.switches.tracer.may_be_discontinuous if is_reference else self._is_discontinuous
        scopes = [self.finder.get_scope(j, is_required, can_search_nodes=is_fine) for j in order]
        size = min(max(budget // (2 * len(order)), TAIL_RULE_SIZE if is_reference else 4), 256)
        sizes = [
            budget if isinstance(factors[j], RowFactor) else 4 if scope is Scope.NODE else size
            for j, scope in zip(order, scopes, strict=True)
        ]
        # Integrating out the factor along which a coupled threshold is split makes the integrand smooth.
        is_split = scopes[-1] is Scope.NODE and len(order) > 1
        point_count = max(budget // (4 if is_split else 1), 16 * len(order))
        return Plan(
            [self.make_level(*entry) for entry in zip(order, sizes, scopes, strict=True)],
            len(order) - is_split,
            point_count,
        )

    def _plan_product(
        self, budget: int, max_size: int, limit: int, is_fine: bool, is_reference: bool
    ) -> list[Level] | None:
        """Divide ``budget`` evenly: at most ``max_size`` per factor and ``limit`` in total once split."""
        finder, dependence, is_staircase = self.finder, self.dependence, self.switches.tracer.is_staircase
        is_required = torch.ones_like(self._is_discontinuous) if is_fine else self._is_discontinuous
        scopes = {
            j: finder.get_scope(j, is_required & (dependence.on_factor_locally[j] | is_reference))
            for j in finder.order
        }
        # Breakpoints suffice for a piecewise constant function, unless it is a staircase.
        fixed = {
            j: 4 if is_reference else 2
            for j in finder.order
            if self._is_piecewise_constant(j) and not (dependence.on_factor_locally[j] & is_staircase).any()
        }
        probes = self.switches.points[:32, : finder.pair_dim]
        while True:
            sizes, remaining = dict(fixed), float(budget)
            free = sorted(
                (j for j in finder.order if j not in fixed), key=lambda j: self.noise.factors[j].size
            )
            for rank, j in enumerate(free):
                size = max(2, 2 * int(remaining ** (1 / (len(free) - rank)) / 2 + 1e-9))
                sizes[j] = self.make_level(j, min(size, max_size), scopes[j]).node_count
                remaining /= sizes[j]
            levels = [self.make_level(j, sizes[j], scopes[j]) for j in finder.order]
            coarse = [level for level in levels if level.max_steps and level.node_count < _MIN_SMOOTHED_SIZE]
            if is_reference and any(self._is_smoothed(level.factor_index) for level in coarse):
                return None
            counts = (self._count_nodes(probes, level) for level in levels)
            if len(levels) == 1 or math.prod(counts) <= limit:
                return levels
            if budget <= (4 if is_reference else 2) ** len(free):
                return None
            budget //= 2

    def _count_nodes(self, probes: Tensor, level: Level) -> int:
        breakpoints = self.find_breakpoints(probes, self.switches.median_latent[None, None], level)
        return self.build_marginal(probes, breakpoints, level, 0.0).nodes.shape[2]

    def _get_constant_breakpoints(self, j: int, max_steps: int, include_smooth: bool) -> Tensor:
        if (key := (j, max_steps, include_smooth)) not in self._breakpoints:
            self._breakpoints[key] = self.finder.find_constant(*key)
        return self._breakpoints[key]

    def find_breakpoints(self, x: Tensor, latent: Tensor, level: Level) -> Tensor:
        """Shaped (n or 1, q or 1, r), given the nodes ``latent`` of the earlier factors."""
        roots = self._find_roots(x, latent, level)
        if level.factor_index not in self.switches.singular_factors or level.node_count < TAIL_RULE_SIZE:
            return roots
        # Cells that shrink geometrically towards each root integrate a pole there.
        grid = self.switches.grids[level.factor_index]
        offsets = (grid[5] - grid[3]) * 0.4 ** torch.arange(1, _GRADED_CELL_COUNT + 1).to(grid)
        graded = roots.detach()[..., None] + torch.cat([offsets, -offsets])
        return torch.cat([roots, graded.flatten(2)], 2)

    def _find_roots(self, x: Tensor, latent: Tensor, level: Level) -> Tensor:
        j, node_count, max_steps, scope, _, affine_columns = level
        if not max_steps:
            return x.new_zeros(1, 1, 0)
        if affine_columns is not None:
            nodes = latent if scope is Scope.NODE else self.switches.median_latent[None, None]
            roots = self.finder.solve_affine(j, x, nodes, affine_columns)
            constant = self._get_constant_breakpoints(j, max_steps, node_count >= TAIL_RULE_SIZE)
            return torch.cat([roots, constant.expand(*roots.shape[:2], -1)], 2)
        if scope is Scope.NODE:
            return self.finder.find_for_nodes(j, x, latent, max_steps)
        if scope is Scope.PAIR:
            return self.finder.find_for_pairs(j, x, max_steps, node_count >= 12)[:, None]
        return self._get_constant_breakpoints(j, max_steps, node_count >= TAIL_RULE_SIZE)[None, None]

    def build_marginal(self, x: Tensor, breakpoints: Tensor, level: Level, shift: float) -> MarginalRule:
        """The rule of one factor, shaped (n or 1, q or 1, r)."""
        if level.factor_index == self.controlled_index:
            assert self.control is not None
            return enumerate_atoms(self.control[1](x)[:, None])
        rule = self.noise.factors[level.factor_index].build_rule(
            level.node_count, breakpoints.cpu(), shift, level.nodes_per_cell
        )
        return MarginalRule(*(part.to(x).view(*[1] * (3 - part.ndim), *part.shape) for part in rule))
