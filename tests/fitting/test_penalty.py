import pytest
import torch

from skalp._tensors import create_generator, draw_normal
from skalp.basis import RandomSoftplusBasis
from skalp.bellman import create_operator
from skalp.fitting.penalty import PenaltyRegression
from skalp.mdp.check import build_checked_model
from skalp.problems import LinearQuadratic
from skalp.solvers.base import Solution


class RescaledLinearQuadratic(LinearQuadratic):
    unit = 1.0

    def expected_cost(self, s, a):
        return self.unit * (super().expected_cost(s, a) + 100)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@torch.no_grad()
def test_the_penalty_matches_the_riccati_value_up_to_a_constant_in_any_units(unit):
    mdp, generator = RescaledLinearQuadratic(2, 1, discount=0.7), create_generator(0)
    solution, mdp.unit = mdp.riccati(), unit
    model = build_checked_model(mdp, torch.device("cpu"))
    states = 0.1 * model.states.high * draw_normal(generator, 500, 2).clamp(-2, 2)
    expected = unit * (states @ torch.from_numpy(solution.matrix) * states).sum(1)

    # An initial V of the right magnitude, fitted on uniform states, most of which no path visits.
    basis, uniform = RandomSoftplusBasis(8).fit(model.states, generator), model.states.sample(200, generator)
    target = unit * (uniform @ torch.from_numpy(solution.matrix) * uniform).sum(1)
    initial = create_operator(model, basis, torch.linalg.lstsq(basis.transform(uniform), target).solution, 16)

    def get_optimal_actions(s):
        return model.actions.clamp(s, -s @ torch.from_numpy(solution.gain).T)

    pairs = torch.cat([states, get_optimal_actions(states)], 1)
    regression = PenaltyRegression(Solution(initial, pairs, torch.ones(500).double() / 500), None, generator)
    for new_feature_count in (6, 6, 6, 0):
        regression.iterate(get_optimal_actions, new_feature_count, 24)
    before, after = (
        (v.compute_values(states) - expected).std() for v in (initial, regression.solution.bellman)
    )
    assert after < 0.05 * expected.std() < before
