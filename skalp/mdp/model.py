"""A user's MDP as the solvers see it: on one device, with its quadrature rules."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import F64, as_tensor, create_generator, draw_seed, find_distinct, format_point, sample_rows
from .actions import FeasibleActions
from .base import MDP
from .columns import select_state_columns
from .dependence import measure_dependence
from .expected_cost import CostIntegrator
from .members import get_member, read_criterion, read_space
from .noise import locate_controlled, parse_noise
from .planning import Control, RulePlanner
from .quadrature import Quadrature
from .space import measure_step_limits
from .switches import Switches
from .tracing import pause_tracing

#: How many periods ahead the quadrature looks for a narrow set of states.
_MAX_LOOKAHEAD = 4


class Outcomes(NamedTuple):
    cost: Tensor  # (n,), expected
    states: Tensor  # (n, q, d)
    weights: Tensor  # (n, q)


class Continuity(NamedTuple):
    """Flags for each coordinate of a pair. Kinks count as continuous."""

    #: Whether the model is continuous along it, with correct gradients.
    is_continuous: tuple[bool, ...]
    #: Whether actions may change it. The others are exogenous: the noise alone determines their path.
    is_controlled: tuple[bool, ...]

    @property
    def is_global(self) -> bool:
        return all(self.is_continuous)

    @property
    def covers_actions(self) -> bool:
        """Whether the cost of a path is continuous in its actions, for any fixed noise."""
        return all(itertools.compress(self.is_continuous, self.is_controlled))

    def restrict(self, is_allowed: bool | list[bool]) -> Continuity:
        return self._replace(is_continuous=tuple(np.logical_and(self.is_continuous, is_allowed).tolist()))


class Model:
    """Works on *pairs*: rows that hold a state followed by an action, in float64 and the user's units."""

    #: Set by ``build_checked_model``, since detecting it needs a model that has passed its checks.
    continuity: Continuity

    def __init__(self, mdp: MDP, device: torch.device | str = "cpu") -> None:
        if not isinstance(mdp, MDP):
            raise TypeError(f"Expected an instance of a skalp.MDP subclass, not {mdp!r}.")
        self.mdp, self.device = mdp, torch.device(device)
        self.criterion = read_criterion(mdp)
        self.states = read_space(mdp, "state_space").to(device)
        action_space = read_space(mdp, "action_space").to(device)
        self.d, self.k = self.states.dim, action_space.dim
        #: States by relative actions; see :class:`FeasibleActions`.
        self.pairs = self.states.times(action_space)
        #: Equally likely initial states, or None for a uniform start over a space too large to list.
        self.initial_states = self._read_start()
        s = self.states.sample(2, create_generator(0, device))
        self.actions = FeasibleActions(mdp, action_space, s)
        a = self.actions.clamp(s, action_space.low.repeat(2, 1))
        self.has_controlled_noise = mdp.get_noise_probabilities(s.clone(), a.clone()) is not None
        self.has_expected_cost = mdp.expected_cost(s.clone(), a.clone()) is not None
        self.has_rule_override = mdp.quadrature(s.clone(), a.clone(), 16) is not None
        self.noise = parse_noise(mdp.noise, is_controlled=self.has_controlled_noise)

    @property
    def is_lattice(self) -> bool:
        return self.pairs.n_points < math.inf

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        s, a = x.split([self.d, self.k], -1)
        return s, a

    def to_absolute(self, z: Tensor) -> Tensor:
        """The feasible pairs that points of :attr:`pairs` stand for."""
        if not self.actions.is_limited:
            return z
        s, relative = self.split(z)
        return torch.cat([s, self.actions.to_absolute(s, relative)], -1)

    def to_relative(self, x: Tensor) -> Tensor:
        if not self.actions.is_limited:
            return x
        s, a = self.split(x)
        return torch.cat([s, self.actions.to_relative(s, a)], -1)

    def project(self, x: Tensor) -> Tensor:
        """Feasible pairs near ``x``."""
        return self.clamp_actions(self.pairs.project(x))

    def get_interval(self, x: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        """The feasible values of one coordinate of each pair. Moving a state may need a new action."""
        s, a = self.split(x)
        matrix, limits = self.actions.get_sum_constraints(s)
        cuts = self.states.cut_matrix
        slacks = torch.cat([self.states.cut_limits - s @ cuts.T, limits - a @ matrix.T], 1)
        down, up = measure_step_limits(torch.block_diag(cuts, matrix).T[axes], slacks)
        low, high = (
            torch.cat([side.expand_as(s), limit], 1).gather(1, axes[:, None])[:, 0]
            for side, limit in zip(
                (self.states.low, self.states.high), self.actions.get_limits(s), strict=True
            )
        )
        position, is_integer = x.gather(1, axes[:, None])[:, 0], self.pairs.integer[axes]
        down, up = (torch.where(is_integer, (step + 1e-9).floor(), step) for step in (down, up))
        return torch.maximum(low, position - down), torch.minimum(high, position + up)

    def clamp_actions(self, x: Tensor) -> Tensor:
        """Pairs with these states, and feasible actions near these."""
        if not self.actions.is_limited:
            return x
        s, a = self.split(x)
        return torch.cat([s, self.actions.clamp(s, a)], -1)

    def sample_pairs(self, n: int, generator: Generator) -> Tensor:
        """Feasible pairs all over the space, many on its faces."""
        return self.to_absolute(self.pairs.scatter(n, generator))

    @cached_property
    def all_pairs(self) -> Tensor:
        """Every feasible pair, for a problem that has few."""
        pairs = self.to_absolute(self.pairs.lattice())
        return pairs[find_distinct(self.pairs.index(pairs))[0]] if self.actions.is_limited else pairs

    def draw_initial_states(self, n: int, generator: Generator) -> Tensor:
        return (
            self.states.sample(n, generator)
            if self.initial_states is None
            else sample_rows(self.initial_states, n, generator)
        )

    def get_initial_points(self, n: int, generator: Generator) -> Tensor:
        """States whose mean stands for the start: exact if it is a list, else up to ``n`` quasi-random."""
        if self.initial_states is not None:
            return self.initial_states
        sobol = torch.quasirandom.SobolEngine(self.d, scramble=True, seed=draw_seed(generator))
        points = self.states.from_unit(sobol.draw(n, dtype=F64).to(self.device))
        inside = self.states.contains(points)
        return points[inside] if inside.sum() > n / 16 else self.states.sample(n, generator)

    def draw_noise(self, generator: Generator, *shape: int) -> Tensor:
        draws = self.noise.draw(int(np.prod(shape)), np.random.default_rng(draw_seed(generator)))
        return torch.from_numpy(draws).to(self.device).view(*shape, self.noise.dim)

    def step(self, s: Tensor, a: Tensor, draws: Tensor) -> Tensor:
        """The next states, for noise from :meth:`draw_noise`."""
        return self.mdp.transition(s, a, self.resolve_noise(s, a, draws)).to(F64)

    def compute_cost(self, s: Tensor, a: Tensor, draws: Tensor) -> Tensor:
        """The costs, for noise from :meth:`draw_noise`."""
        return self.mdp.cost(s, a, self.resolve_noise(s, a, draws)).to(F64)

    def resolve_noise(self, s: Tensor, a: Tensor, draws: Tensor) -> Tensor:
        """The noise that ``draws`` stand for at these pairs; see :class:`ControlledScenarios`."""
        if not self.has_controlled_noise:
            return draws
        scenarios, _, first = locate_controlled(self.noise)
        cumulative = self.get_noise_probabilities(torch.cat([s, a], -1)).cumsum(-1)
        row = (cumulative[..., :-1] <= draws[..., first, None] * cumulative[..., -1:]).sum(-1, keepdim=True)
        return torch.cat(
            [draws[..., :first], scenarios.assemble(row), draws[..., first + scenarios.dim :]], -1
        )

    def get_noise_probabilities(self, x: Tensor) -> Tensor:
        """The probabilities (..., n) of the scenarios at these pairs, checked and normalised."""
        probabilities = as_tensor(self.mdp.get_noise_probabilities(*self.split(x)))
        totals = probabilities.sum(-1, keepdim=True)
        is_valid = ((probabilities >= -1e-12) & ((totals - 1).abs() <= 1e-6)).all(-1)
        if not is_valid.all():
            raise ValueError(
                "get_noise_probabilities must return non-negative numbers that sum to one, not "
                f"{format_point(probabilities[~is_valid][0])} at {self.format_pair(x[~is_valid][0])}."
            )
        return (probabilities / totals).clamp(min=0)

    @cached_property
    def switches(self) -> Switches:
        """The survey of everything that the slack depends on."""
        return Switches(self.evaluate_members, self)

    @cached_property
    def cost_integrator(self) -> CostIntegrator:
        return CostIntegrator(Switches(self.apply_cost, self), self._control)

    @cached_property
    def transition_quadrature(self) -> Quadrature:
        return self._build_quadrature(self.apply_transition)

    @cached_property
    def unsplit_quadrature(self) -> Quadrature:
        """For a V with kinks everywhere, where splitting at those of the model is not worth a root search."""
        base = self.transition_quadrature.planner
        return Quadrature(
            RulePlanner(base.switches, base.dependence, base.control, is_cheap=False, splits_kinks=False)
        )

    @cached_property
    def lookahead_quadrature(self) -> Quadrature:
        """A rule that is also split where the next few states meet a discontinuity."""
        if not self.switches.is_discontinuous_in_pair.any():
            return self.transition_quadrature
        return self._build_quadrature(self._evaluate_next_periods)

    @property
    def exact_rule_size(self) -> float:
        """The rule size from which expectations are exact sums."""
        if self.has_rule_override:
            return math.inf
        return max(
            self.transition_quadrature.planner.size,
            1 if self.has_expected_cost else self.cost_integrator.size,
        )

    @property
    def expectation_error(self) -> float:
        """The error that all rules and draws share, in mean absolute deviations. No comparison shows it."""
        has_intervals = self.switches.is_discontinuous_in_noise.any()
        rounding = validity.INTERVAL_ROUNDING if has_intervals else validity.EXPECTATION_ROUNDING
        return max(self.noise.table_error, rounding)

    def estimate_rule_memory(self, n_nodes: int, seed: int | None) -> int:
        """About how many evaluations of the model :meth:`compute_outcomes` holds at once, for each pair."""
        if self.has_rule_override and seed is None:
            return n_nodes
        size = self.transition_quadrature.estimate_memory(n_nodes, seed)
        return (
            size if self.has_expected_cost else max(size, self.cost_integrator.estimate_memory(n_nodes, seed))
        )

    def compute_outcomes(
        self, x: Tensor, n_nodes: int, seed: int | None = None, *, splits_kinks: bool = True
    ) -> Outcomes:
        """Expected costs, next states and their weights under a rule of about ``n_nodes`` nodes.

        A ``seed`` selects a randomised reference rule, which never comes from ``MDP.quadrature``.
        """
        s, a = self.split(x)
        override = self.mdp.quadrature(s, a, n_nodes) if seed is None else None
        quadrature = (
            self.transition_quadrature if splits_kinks or seed is not None else self.unsplit_quadrature
        )
        w, p = override or quadrature.build_rule(x, n_nodes, seed)
        states = self.evaluate_at_nodes(self.apply_transition, x, w)
        cost = self.mdp.expected_cost(s, a)
        if cost is None and override:
            cost = (self.evaluate_at_nodes(self.apply_cost, x, w) * p).sum(-1)
        elif cost is None:
            cost = self.cost_integrator.compute_mean(x, n_nodes, seed)
        return Outcomes(cost.to(F64), states, p.to(F64).expand(states.shape[:2]))

    def evaluate_at_nodes(self, function: Callable[..., Tensor], x: Tensor, w: Tensor) -> Tensor:
        """``function(s, a, w)`` at pairs (n, d + k) and noise (..., q, m), shaped (n, q, ...)."""
        shape = (len(x), w.shape[-2], -1)
        # Copies, since a user's ``s @ A`` is several times slower on an expanded view.
        return function(
            *(part[:, None].expand(shape).contiguous() for part in self.split(x)), w.expand(shape)
        )

    def evaluate_members(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        """The cost, the next state, the action limits and the noise probabilities, side by side."""
        parts = [self.apply_cost(s, a, w)[..., None], self.apply_transition(s, a, w)]
        if self.actions.is_limited:
            parts += [*self.actions.get_limits(s), self.actions.get_sum_constraints(s)[1]]
        if self.has_controlled_noise:
            parts.append(as_tensor(self.mdp.get_noise_probabilities(s, a)))
        return torch.cat(parts, -1)

    def apply_transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        """The next states, for any values of the noise."""
        return self.mdp.transition(s, a, self._replace_impossible(s, a, w)).to(F64)

    def apply_cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        """The costs, for any values of the noise."""
        return self.mdp.cost(s, a, self._replace_impossible(s, a, w)).to(F64)

    def extrapolate_pairs(self, x: Tensor) -> list[Tensor]:
        """``x`` and the pairs that follow under the same actions and median noise, as along a delay line."""
        w, sequence = self.noise.assemble(self.switches.median_latent).expand(*x.shape[:-1], -1), [x]
        for _ in range(min(self.d, _MAX_LOOKAHEAD) - 1):
            s, a = self.split(sequence[-1])
            sequence.append(self._make_feasible(self.apply_transition(s, a, w), a))
        return sequence

    def _make_feasible(self, s: Tensor, a: Tensor) -> Tensor:
        return self.clamp_actions(torch.cat([s.clamp(self.states.low, self.states.high), a], -1))

    def _evaluate_next_periods(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        sequence = self.extrapolate_pairs(self._make_feasible(self.apply_transition(s, a, w), a))
        median = self.noise.assemble(self.switches.median_latent).expand_as(w)
        return torch.cat(
            [sequence[0], *(self.evaluate_members(*self.split(x), median) for x in sequence)], -1
        )

    def _replace_impossible(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        """The user's code need not handle a scenario of probability zero, so it gets the likeliest one."""
        if not self.has_controlled_noise:
            return w
        scenarios, _, first = locate_controlled(self.noise)
        probabilities = as_tensor(self.mdp.get_noise_probabilities(s, a))
        with pause_tracing():
            before, values, after = w.tensor_split([first, first + scenarios.dim], -1)
            is_row = (values[..., None, :] == as_tensor(scenarios.values).to(w)).all(-1)
            is_possible = (is_row & (probabilities > 0)).any(-1, keepdim=True)
            likeliest = scenarios.assemble(probabilities.argmax(-1, keepdim=True))
            return torch.cat([before, values.where(is_possible, likeliest), after], -1)

    @property
    def _control(self) -> Control | None:
        return (
            (locate_controlled(self.noise)[1], self.get_noise_probabilities)
            if self.has_controlled_noise
            else None
        )

    def _build_quadrature(self, function: Callable[..., Tensor]) -> Quadrature:
        switches = Switches(function, self)
        return Quadrature(RulePlanner(switches, measure_dependence(switches), self._control, is_cheap=False))

    def validate_outcomes(self, x: Tensor, outcomes: Outcomes) -> None:
        """Raise if a cost is not finite or a next state is outside: either would void the bounds."""
        self.require_finite(x, outcomes.cost)
        excess = self.states.excess(outcomes.states) * (outcomes.weights > 0)
        if excess.max() > validity.FEASIBILITY_TOLERANCE or excess.isnan().any():
            pair, node = divmod(int(excess.argmax()), excess.shape[1])
            reached = outcomes.states[pair, node]
            distance = (reached - self.states.project(reached.nan_to_num())).abs()
            raise ValueError(
                f"transition leaves state_space: {self.format_pair(x[pair])} leads to "
                f"{format_point(reached)}, which is outside {self.states} by {format_point(distance)}. "
                + self._suggest_closure(reached)
            )

    def require_inside(self, x: Tensor, reached: Tensor) -> None:
        """Raise if a pair has led to a state outside the space."""
        self.validate_outcomes(
            x, Outcomes(torch.zeros_like(x[:, 0]), reached[:, None], torch.ones_like(x[:, :1]))
        )

    def _suggest_closure(self, reached: Tensor) -> str:
        is_fractional = self.states.integer & (
            (reached - reached.round()).abs() > validity.FEASIBILITY_TOLERANCE
        )
        if is_fractional.any():
            return f"Coordinate {int(is_fractional.byte().argmax())} is an integer one: round it."
        if reached.isnan().any():
            return "Look for 0 / 0, or the logarithm or root of a negative number."
        return "Clamp the next state, or widen the space. A date must stop at its last value, or wrap around."

    def require_finite(self, x: Tensor, costs: Tensor) -> None:
        bad = ~costs.isfinite()
        if bad.any():
            raise ValueError(
                f"cost is not finite at {self.format_pair(x[bad][0])}. It must be finite at every feasible "
                "pair: narrow action_space, action_limits or state_space, or clamp the cost."
            )

    def format_pair(self, pair: Tensor) -> str:
        s, a = self.split(pair)
        return f"state {format_point(s)} with action {format_point(a)}"

    def read_states(self, states: Any, name: str = "state") -> Tensor:
        """A user's states as a tensor (..., d), checked to lie in the space."""
        states = select_state_columns(states, self.states.names)
        s = torch.atleast_1d(as_tensor(states, name)).to(self.device)
        s = s.clone() if s.is_inference() else s  # Autograd cannot use a tensor made in inference mode.
        if s.shape[-1] != self.d:
            raise ValueError(
                f"Each {name} must have length {self.d}: expected shape ({self.d},) or (n, {self.d}), "
                f"not {tuple(s.shape)}."
            )
        rows = s.detach().reshape(-1, self.d)
        outside = (
            torch.cat([self.states.excess(block) for block in rows.split(2**16)])
            > validity.FEASIBILITY_TOLERANCE
        )
        if outside.any():
            row = int(outside.byte().argmax())
            fault = "has NaN" if rows[row].isnan().any() else f"is outside state_space, {self.states}"
            raise ValueError(
                f"The {name} {format_point(rows[row])}{f' in row {row}' * (s.ndim > 1)} {fault}."
            )
        return s

    def _read_start(self) -> Tensor | None:
        start = get_member(self.mdp, "initial_state")
        if not isinstance(start, str):
            rows = self.read_states(start, "initial_state").detach().reshape(-1, self.d)
            if not len(rows):
                raise ValueError("initial_state has no rows.")
            return self.states.project(rows)
        if start != "uniform":
            raise ValueError(f'initial_state must be a point, rows of points or "uniform", not {start!r}.')
        return self.states.lattice() if self.states.n_points <= 2**14 else None
