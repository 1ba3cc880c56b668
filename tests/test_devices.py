"""On a fake device, no tensor is left on the host."""

import math

import pytest

import skalp
from examples.benchmarks import exact
from tests.fake_device import DEVICE, FakeDevice


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("mdp", "solver"),
    [
        (skalp.PerishableInventory(6, discount=0.5), "bundle"),
        (skalp.QueueingNetwork(2, discount=0.5), "psmd"),
    ],
    ids=["continuous", "lattice"],
)
def test_all_tensors_stay_on_the_device(mdp, solver, tmp_path):
    est = skalp.ConstraintViolationALP(
        skalp.RandomSoftplusBasis(24), solver=solver, max_iter=6, max_time=3, device=DEVICE, random_state=0
    )
    with FakeDevice():
        bounds = est.fit(mdp).score()
        action = est.policy(mdp.initial_state)
        est.save(tmp_path / "model.skalp")
    on_cpu = skalp.load(tmp_path / "model.skalp", device="cpu")
    assert on_cpu.policy(mdp.initial_state) == pytest.approx(action)
    # The path counts depend on the device, so the CPU may use other random numbers.
    expected = on_cpu.score()
    standard_error = math.hypot(bounds.policy_cost_se, expected.policy_cost_se)
    assert bounds.policy_cost == pytest.approx(expected.policy_cost, abs=5 * standard_error)
    assert -math.inf < bounds.lower < expected.upper and expected.lower < bounds.upper < math.inf
    assert bounds.lower < bounds.upper
    tolerance = 0.05 * abs(expected.policy_cost - expected.alp_bound)
    assert bounds.alp_bound == pytest.approx(expected.alp_bound, rel=1e-3, abs=tolerance)
    if mdp.state_space.n_integer:
        assert bounds.lower <= exact.solve_on_lattice(mdp).optimum <= bounds.upper


@pytest.mark.parametrize(
    ("mdp", "solver"),
    [
        (skalp.LostSalesInventory(2, discount=0.999), "exact"),
        (skalp.BackloggedInventory(discount=0.5), "grid"),
    ],
    ids=["exact", "grid"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_tables_stay_on_the_device(mdp, solver):
    on_device, on_cpu = (
        skalp.ConstraintViolationALP(solver=solver, max_iter=6, device=device, random_state=0)
        for device in (DEVICE, "cpu")
    )
    with FakeDevice():
        bounds = on_device.fit(mdp).score()
    assert tuple(bounds) == pytest.approx(tuple(on_cpu.fit(mdp).score()), rel=0.01)
