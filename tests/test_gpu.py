"""These need a GPU; ``test_devices.py`` has what can be checked without one."""

import numpy as np
import pytest
import torch

import skalp
from examples.benchmarks import exact
from examples.benchmarks.instances import REFERENCE_RESULTS, create_instance
from examples.benchmarks.other_fields import EconomicGrowth, compute_growth_optimum
from skalp._cuda_graph import GraphedFunction

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def fit_on_gpu(mdp, **params):
    return skalp.ConstraintViolationALP(device="cuda", random_state=0, **params).fit(mdp)


@pytest.mark.parametrize("sampler", ["langevin", "mala", "metropolis", "uniform"])
def test_a_fit_encloses_the_optimum_and_loads_on_either_device(sampler, tmp_path):
    est, reference = fit_on_gpu(create_instance("1"), sampler=sampler), REFERENCE_RESULTS["1"]
    bounds = est.score()
    assert (
        bounds.lower <= reference.cost + reference.uncertainty
        and bounds.upper >= reference.cost - reference.uncertainty
    )
    assert bounds.gap < 0.001 and est.policy(torch.full((3,), 5.0, device="cuda")).is_cuda
    est.save(tmp_path / "model.skalp")
    assert skalp.load(tmp_path / "model.skalp", device="cuda").score() == bounds
    on_cpu = skalp.load(tmp_path / "model.skalp", device="cpu")
    np.testing.assert_allclose(on_cpu.policy([5] * 3), est.policy([5] * 3), atol=1e-6)


@pytest.mark.parametrize(
    "mdp", [skalp.QueueingNetwork(3), skalp.LostSalesInventory(2)], ids=["queues", "stock"]
)
def test_the_bounds_enclose_the_optimum_of_an_integer_problem(mdp):
    lower, upper = fit_on_gpu(mdp).score()
    assert lower <= exact.solve_on_lattice(mdp).optimum <= upper


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "mdp", [skalp.PerishableInventory(6), skalp.LinearQuadratic(3, 2)], ids=["cut", "matrices"]
)
def test_graph_capture_changes_no_result(mdp, monkeypatch):
    graphed = fit_on_gpu(mdp, max_iter=12).score()
    monkeypatch.setattr(GraphedFunction, "__call__", lambda self, *inputs: self.function(*inputs))
    assert tuple(fit_on_gpu(mdp, max_iter=12).score()) == pytest.approx(tuple(graphed), rel=1e-9)


def test_an_mdp_and_a_policy_may_read_values_on_the_host():
    class HostCheckedGrowth(EconomicGrowth):
        def transition(self, s, a, w):
            assert (s > 0).all()
            return super().transition(s, a, w)

    est = fit_on_gpu(HostCheckedGrowth())
    for lower, upper in (est.score(), est.evaluate(lambda s: np.full_like(s, 0.38))):
        assert lower <= compute_growth_optimum(HostCheckedGrowth()) <= upper < lower + 0.02


def test_a_graph_replay_uses_new_inputs_and_preserves_constants():
    shift, calls = torch.tensor([1.0, 2.0]), []

    def apply_affine_map(x):
        calls.append(len(x))
        return (x * x.new_tensor([3, 4]).add_(1) + shift.to(x),)

    graphed = GraphedFunction(apply_affine_map)
    inputs = [torch.rand(n, 2, device="cuda") for n in (5, 5, 5, 5, 7, 7, 7)]
    outputs = [graphed(x)[0] for x in inputs]
    assert calls == [5, 5, 7, 7]
    for x, output in zip(inputs, outputs, strict=True):
        torch.testing.assert_close(output, apply_affine_map(x)[0])
