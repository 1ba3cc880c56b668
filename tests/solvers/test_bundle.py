import numpy as np
import pytest

import skalp
from skalp import BundleSolver, ConstraintViolationALP

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("step", ["interior-point", "piqp"])
@pytest.mark.parametrize("sampler", ["langevin", "mala", "metropolis", "uniform"])
def test_the_solver_reaches_the_exact_alp_value_of_the_backlogged_problem(sampler, step):
    est = ConstraintViolationALP(
        skalp.PolynomialBasis(2), sampler=sampler, solver=BundleSolver(step), random_state=0
    )
    assert est.fit(skalp.BackloggedInventory()).history_[-1]["lower_estimate"] == pytest.approx(
        2146.95, rel=5e-4
    )


def test_lam_scales_the_samplers_temperature():
    temperatures = []

    class RecordingSampler(skalp.LangevinSampler):
        def sample(self, *args, temperature, generator):
            temperatures.append(temperature)
            return super().sample(*args, temperature=temperature, generator=generator)

    for lam in (1, 50):
        est = ConstraintViolationALP(sampler=RecordingSampler(), lam=lam, max_iter=1, random_state=0)
        est.fit(skalp.LostSalesInventory(1))
    assert temperatures[1] == pytest.approx(50 * temperatures[0])


def test_eta_sets_the_length_of_the_step():
    mdp = skalp.LostSalesInventory(2)
    fits = [ConstraintViolationALP(eta=eta, max_iter=1, random_state=0).fit(mdp) for eta in (1e-6, 1e-4, 1)]
    short, medium, long = (np.linalg.norm(est.coef_) for est in fits)
    assert 10 * short < medium < long / 3


def test_basis_growth_respects_n_components_and_improves_on_fixed_features():
    grown, fixed = (
        ConstraintViolationALP(skalp.RandomSoftplusBasis(16), adapt_basis=adapt, random_state=0).fit(
            skalp.LostSalesInventory(3)
        )
        for adapt in (True, False)
    )
    assert max(entry["n_features"] for entry in grown.history_) == 16
    assert grown.score().lower > fixed.score().lower + 1
