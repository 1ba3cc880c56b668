"""Splitting a model into components that each depend on few coordinates and few noise factors.

Coordinates of the next state that share no noise factor are independent given the pair. So each group of
them needs a table only over the coordinates that it reads, and its own noise.
"""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from torch import Tensor

from .._tensors import create_generator
from ..mdp.model import Model
from ..mdp.noise import locate_controlled
from ..mdp.planning import RulePlanner
from ..mdp.quadrature import Quadrature
from ..mdp.scopes import Scope, trace_scopes
from ..mdp.tracing import LAYOUT_BATCH_SIZE
from ..quadrature_error import REPLICATE_COUNT
from ..validity import MIN_REFERENCE_NODE_COUNT

#: The limit on the pairs and on the entries of each other table. It keeps the memory under about 4 GB.
MAX_TABLE_SIZE = 2**27
#: Noise is enumerated up to the first number of outcomes, or the second if the evaluations stay within the
#: third. Any other noise is integrated by independent reference rules.
_SMALL_OUTCOME_COUNT, _MAX_OUTCOME_COUNT, _MAX_ENUMERATION_SIZE = 2**14, 2**20, 2**25
#: The limits on one sampled reference rule, for each pair and for all of them.
_MAX_SAMPLE_SIZE, _SAMPLED_EVALUATION_COUNT = 2**15, 2**20


class Component(NamedTuple):
    #: The coordinates of the next state that it determines.
    outputs: tuple[int, ...]
    scope: Scope


class Factorization:
    """The scopes of a model with at most ``MAX_TABLE_SIZE`` pairs, and the sizes of its tables."""

    def __init__(self, model: Model) -> None:
        self.model, self.shape = model, tuple(int(width) + 1 for width in model.pairs.width.tolist())
        self._quadratures: dict[frozenset[int], Quadrature] = {}
        mdp, actions = model.mdp, model.actions
        self.constraint_scope = Scope()
        if actions.is_limited:
            [self.constraint_scope] = self._trace(lambda s, a, w: actions.compute_violation(s, a))
        [self.cost_scope] = self._trace(
            (lambda s, a, w: mdp.expected_cost(s, a)) if model.has_expected_cost else mdp.cost
        )

        components: list[Component] = []
        for output, scope in enumerate(self._trace(mdp.transition)):
            coupled = [other for other in components if other.scope.factors & scope.factors]
            components = [other for other in components if other not in coupled]
            components.append(_merge_components([*coupled, Component((output,), scope)]))
        # Scopes that overlap can make the factored form larger than one table of all transitions.
        joint = _merge_components(components)
        candidates = [components, [joint]] if joint.scope.factors else [components]
        self.components = min(candidates, key=self._estimate_sweep_cost)

    @property
    def random_components(self) -> list[Component]:
        return [component for component in self.components if component.scope.factors]

    @property
    def fits_in_memory(self) -> bool:
        return self._estimate_sweep_cost(self.components) < math.inf

    @property
    def sweep_cost(self) -> float:
        """About the number of memory accesses in one step of value iteration."""
        return math.prod(self.shape) + self._estimate_sweep_cost(self.components)

    @property
    def evaluation_count(self) -> float:
        """About how many times the tables evaluate the model."""
        counts = [self.count_points(c.scope.coordinates) * self.count_nodes(c.scope) for c in self.components]
        return sum(counts) + self.count_points(self.cost_scope.coordinates) * self.cost_node_count

    @functools.cached_property
    def cost_node_count(self) -> int:
        if self.is_enumerated(self.cost_scope):
            return self.count_nodes(self.cost_scope)
        return REPLICATE_COUNT * self.model.cost_integrator.estimate_memory(
            self.select_rule_size(self.cost_scope), 0
        )

    def count_points(self, coordinates: Collection[int]) -> int:
        return math.prod(self.shape[j] for j in coordinates)

    def is_enumerated(self, scope: Scope) -> bool:
        """Whether every outcome of the scope's noise is listed, so that its expectations are exact sums."""
        limit = min(_MAX_OUTCOME_COUNT, _MAX_ENUMERATION_SIZE // self.count_points(scope.coordinates))
        outcome_count = math.prod(self.model.noise.factors[j].size for j in scope.factors)
        return outcome_count <= max(limit, _SMALL_OUTCOME_COUNT)

    def select_rule_size(self, scope: Scope) -> int:
        """A rule over many factors is a sample, whose error is the whole gap, so it is as large as fits."""
        if len(scope.factors) <= 2:
            return MIN_REFERENCE_NODE_COUNT
        size = min(_MAX_SAMPLE_SIZE, _SAMPLED_EVALUATION_COUNT // self.count_points(scope.coordinates))
        return max(MIN_REFERENCE_NODE_COUNT, 2 ** size.bit_length() // 2)

    def count_nodes(self, scope: Scope) -> int:
        """Evaluations per pair. Noise that is not enumerated gets several reference rules."""
        if self.is_enumerated(scope):
            return math.prod(int(self.model.noise.factors[j].size) for j in scope.factors)
        return REPLICATE_COUNT * self._get_quadrature(scope).estimate_memory(self.select_rule_size(scope), 0)

    def build_rule(self, scope: Scope, x: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """Noise (n or 1, q, m) and weights (n or 1, q). Factors outside ``scope`` are at their medians."""
        if not self.is_enumerated(scope):
            return self._get_quadrature(scope).build_rule(x, self.select_rule_size(scope), seed)
        model = self.model
        latent, weights = model.switches.median_latent[None], x.new_ones(1, 1)
        for j in sorted(scope.factors):
            factor = model.noise.factors[j]
            nodes, probabilities = (part.to(x) for part in factor.get_unsplit_rule(int(factor.size)))
            if j == self._controlled_index:
                probabilities = model.get_noise_probabilities(x)
            latent = latent.repeat_interleave(len(nodes), 0)
            latent[:, j] = nodes.repeat(weights.shape[1])
            weights = (weights[..., None] * probabilities[..., None, :]).flatten(1)
        return model.noise.assemble(latent)[None], weights

    @functools.cached_property
    def _controlled_index(self) -> int | None:
        return locate_controlled(self.model.noise)[1] if self.model.has_controlled_noise else None

    def _get_quadrature(self, scope: Scope) -> Quadrature:
        if scope.factors not in self._quadratures:
            planner = self.model.transition_quadrature.planner
            dependence = planner.dependence.restrict(sorted(scope.factors))
            restricted = RulePlanner(planner.switches, dependence, planner.control, is_cheap=False)
            self._quadratures[scope.factors] = Quadrature(restricted)
        return self._quadratures[scope.factors]

    def _estimate_sweep_cost(self, components: list[Component]) -> float:
        """The multiplications that one expectation of V takes, or infinity if a table is too large."""
        size, cost = self.count_points(tuple(range(self.model.d))), 0.0
        for outputs, scope in components:
            if scope.factors:
                row_count, column_count = self.count_points(scope.coordinates), self.count_points(outputs)
                entry_count = row_count * min(self.count_nodes(scope), column_count)
                cost, size = cost + entry_count * (size // column_count) / 4, size // column_count * row_count
                # An entry takes 12 bytes, twice over during assembly, and again in each replicate.
                copy_count = 2 if self.is_enumerated(scope) else REPLICATE_COUNT + 2
                cost += size if max(size, copy_count * entry_count) <= MAX_TABLE_SIZE else math.inf
        return cost

    def _trace(self, function: Callable[..., Any]) -> list[Scope]:
        """The scope of each output of ``function(s, a, w)``, including that of its noise's probabilities."""
        model, generator = self.model, create_generator(0, self.model.device)
        s, a = model.split(model.sample_pairs(LAYOUT_BATCH_SIZE, generator))
        inputs = s, a, model.resolve_noise(s, a, model.draw_noise(generator, LAYOUT_BATCH_SIZE)), model.noise
        scopes = trace_scopes(function, *inputs)
        if model.has_controlled_noise:
            columns = trace_scopes(lambda s, a, w: model.mdp.get_noise_probabilities(s, a), *inputs)
            read = Scope(functools.reduce(Scope.merge, columns).coordinates)
            scopes = [
                scope.merge(read) if self._controlled_index in scope.factors else scope for scope in scopes
            ]
        return scopes


def _merge_components(components: list[Component]) -> Component:
    outputs = sorted(j for component in components for j in component.outputs)
    return Component(tuple(outputs), functools.reduce(Scope.merge, (scope for _, scope in components)))
