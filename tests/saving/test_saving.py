import copy
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

import skalp
from skalp import ConstraintViolationALP, RandomSoftplusBasis, load
from skalp._tensors import create_generator, draw_normal
from skalp.policies import NetworkPolicy
from skalp.saving import archive
from skalp.saving.schema import FORMAT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Shop(skalp.MDP):
    discount = 0.5
    state_space = skalp.Box([0], [12], integer=True)
    action_space = skalp.Box([0], [4], integer=True)
    noise = stats.binom(4, 0.5)
    initial_state = [5]

    def __init__(self, price=0.5):
        self.price = price

    def transition(self, s, a, w):
        return (s + a - w).clamp(0, 12)

    def cost(self, s, a, w):
        return (self.price * a + (s + a - w).abs())[..., 0]


class StatefulBasis(skalp.Basis):
    """A basis with random fitted state of many types."""

    def __init__(self, n=4, activation=torch.tanh):
        self.n, self.activation = n, activation

    def fit(self, space, generator):
        self.space_, self._centres = space, space.sample(self.n, generator)
        self.inner_ = [RandomSoftplusBasis(3).fit(space, generator), torch.abs]
        self.scaler_ = StandardScaler().fit(draw_normal(generator, 9, 1).numpy())
        self.layer_ = torch.nn.Linear(1, 2, dtype=torch.float64)
        self.notes_ = {"shift": np.float32(draw_normal(generator, 1).item()), 3: (None, "kept")}
        return self

    def transform(self, s):
        z = (s - self._centres[:, 0]) / self.space_.width / self.scaler_.scale_[0] + self.notes_["shift"]
        return torch.cat(
            [self.activation(z), self.inner_[1](self.inner_[0].transform(s)), self.layer_(s)], -1
        )


class IdentitySampler(skalp.Sampler):
    def sample(self, energy, space, x0, *, temperature, generator):
        return x0, {}


def fit_estimator(mdp, basis=None, **params):
    params = {"max_iter": 3, "random_state": 0, **params}
    return ConstraintViolationALP(basis or RandomSoftplusBasis(8), **params).fit(mdp)


def sample_states(est):
    return est.mdp_.state_space.sample(20, create_generator(1))


def assert_same_model(expected, actual):
    states = sample_states(expected)
    assert type(expected) is type(actual)
    assert_array_equal(expected.coef_, actual.coef_)
    assert_array_equal(expected.policy(states), actual.policy(states))
    assert_array_equal(expected.value(states).detach(), actual.value(states).detach())
    assert (expected.history_, expected.n_iter_, expected.intercept_) == (
        actual.history_,
        actual.n_iter_,
        actual.intercept_,
    )
    first, second = expected.score(), actual.score()
    assert (first, vars(first)) == (second, vars(second))


def rewrite_header(path, change):
    header, arrays = archive.read_archive(path)
    archive.write_archive(path, change(header), arrays)


@pytest.fixture(scope="module")
def fitted():
    return fit_estimator(skalp.PerishableInventory(dim=2, discount=0.5))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skalp"


@pytest.mark.parametrize(
    "mdp",
    [
        skalp.PerishableInventory(lifetime=3, lead_time=1, discount=0.3),
        skalp.BackloggedInventory(discount=0.3, demand=stats.gamma(4, scale=1.1)),
        skalp.LostSalesInventory(
            1, discount=0.3, demand=pd.Series([3, 0, 4, 4]), initial_state=pd.Series([1])
        ),
        skalp.LostSalesInventory(1, discount=0.3, demand=skalp.Scenarios([1, 5], [0.3, 0.7])),
        skalp.LinearQuadratic(A=np.eye(1), B=[[2]], discount=0.3),
        skalp.EnergyStorage(discount=0.3),
        skalp.QueueingNetwork(2, buffer=2, discount=0.3),
    ],
    ids=lambda mdp: type(mdp).__name__,
)
def test_built_in_problems_are_rebuilt(mdp, path):
    est = fit_estimator(mdp)
    est.save(path)
    assert_same_model(est, load(path))


def test_parameters_are_restored(path):
    basis = skalp.RandomFourierBasis(np.int64(6), bandwidth=(0.5, 2))
    est = fit_estimator(
        Shop(), basis, sampler=skalp.MALASampler(3), lam=0.25, random_state=np.random.RandomState(4)
    )
    est.save(str(path))
    loaded = load(str(path), Shop())
    assert_same_model(est, loaded)
    assert loaded.random_state.randint(10**9) == est.random_state.randint(10**9)
    assert repr(loaded.set_params(random_state=0)) == repr(est.set_params(random_state=0))
    assert load(path, [Shop()], lam=2, basis__n_components=9).get_params()["basis__n_components"] == 9
    with pytest.raises(ValueError, match="lamda"):
        load(path, Shop(), lamda=2)


@pytest.mark.parametrize(
    "est",
    [
        skalp.SampledALP(n_constraints=50, state_relevance=np.array([[1.0], [4.0]])),
        skalp.SelfGuidedALP(n_constraints=50, batch_size=2),
        ConstraintViolationALP(
            solver=skalp.PSMDSolver(skalp.Box([-np.inf] * 4, [9] * 4, cuts=([[1] * 4], [9])))
        ),
    ],
    ids=lambda est: type(est).__name__,
)
def test_every_estimator_is_restored(est, path):
    est.set_params(basis__n_components=4, max_iter=3, random_state=0).fit(Shop()).save(path)
    loaded = load(path, Shop())
    assert_same_model(est, loaded)
    assert repr(loaded) == repr(est)


def test_a_schedule_is_a_required_argument_of_load(path):
    def get_temperature(t):
        return 1 / (t + 1)

    est = fit_estimator(Shop(), solver="psmd", lam=get_temperature)
    est.save(path)
    with pytest.raises(ValueError, match="lam=<get_temperature>"):
        load(path, Shop())
    assert_same_model(est, load(path, Shop(), lam=get_temperature))


def test_a_new_process_gives_the_same_policy_and_bounds(fitted, path):
    fitted.save(path)
    code = (
        "import json, sys, skalp, torch; torch.set_num_threads(int(sys.argv[2]));"
        "est = skalp.load(sys.argv[1]);"
        "print(json.dumps([est.policy([[1, 2], [-4, 0]]).tolist(), est.score()]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, path, str(torch.get_num_threads())])
    assert json.loads(output) == [fitted.policy([[1, 2], [-4, 0]]).tolist(), list(fitted.score())]


def test_a_network_policy_is_restored(fitted, path):
    shapes = {"linear_weight": (1, 2), "linear_bias": (1,), "hidden_1_weight": (4, 2), "hidden_1_bias": (4,)}
    shapes |= {"hidden_2_weight": (4, 4), "hidden_2_bias": (4,), "output_weight": (1, 4)}
    state = {
        name: draw_normal(create_generator(i), *shape).float()
        for i, (name, shape) in enumerate(shapes.items())
    }
    fives = torch.full((2,), 5.0, dtype=torch.float64)
    state |= {"input_mean": fives, "input_scale": fives}
    state |= {"output_mean": fives[:1], "output_scale": fives[:1] / 5}
    est = copy.deepcopy(fitted)
    policy = NetworkPolicy.from_state(state, est.fitted_model_.alp.bellman)
    est.fitted_model_ = replace(est.fitted_model_, policy=policy, score_seed=7)
    est.save(path)
    assert_same_model(est, load(path))
    assert not np.allclose(est.policy(sample_states(est)), fitted.policy(sample_states(est)))


def test_the_saved_continuity_restricts_the_detected_one(fitted, path):
    est = copy.deepcopy(fitted)
    model = est.fitted_model_.model
    model.continuity = model.continuity.restrict(False)
    est.save(path)
    # Loading rebuilds the action search, which a policy caches together with the continuity that it read.
    est.fitted_model_ = replace(est.fitted_model_, policy=replace(est.fitted_model_.policy))
    loaded = load(path)
    assert fitted.fitted_model_.model.continuity.is_global
    assert loaded.fitted_model_.model.continuity == model.continuity
    assert_array_equal(loaded.policy(sample_states(est)), est.policy(sample_states(est)))


def test_a_loaded_model_resumes_with_warm_start(fitted, path):
    fitted.save(path)
    loaded = load(path, warm_start=True).fit(fitted.mdp_)
    expected = copy.deepcopy(fitted).set_params(warm_start=True).fit(fitted.mdp_)
    assert_array_equal(loaded.coef_, expected.coef_)
    assert not np.array_equal(loaded.coef_, fitted.coef_)


def test_a_model_saved_with_a_gpu_as_its_device_loads_on_the_cpu(fitted, path):
    copy.deepcopy(fitted).set_params(device=torch.device("cuda:0")).save(path)
    assert load(path).device is None
    assert_same_model(fitted, load(path, device="cpu"))


def test_missing_user_code_is_named_and_its_state_is_restored(path):
    est = fit_estimator(Shop(), StatefulBasis(), sampler=IdentitySampler())
    est.save(path)
    with pytest.raises(ValueError, match=r"basis=<StatefulBasis>, sampler=<IdentitySampler>, mdp=<Shop>"):
        load(path)
    with pytest.raises(ValueError, match=r"load\(path, sampler=<IdentitySampler>\)"):
        load(path, Shop(), basis=StatefulBasis())
    given = StatefulBasis()
    loaded = load(path, Shop(), basis=given, sampler=IdentitySampler())
    assert_same_model(est, loaded)
    assert loaded.basis_.notes_ == est.basis_.notes_
    assert vars(given) == vars(StatefulBasis())
    with pytest.raises(ValueError, match="not the basis"):
        load(path, Shop(), basis=StatefulBasis(activation=torch.sin), sampler=IdentitySampler())


def test_a_function_basis_is_required_and_checked(path):
    basis = skalp.FunctionBasis(lambda s: torch.cat([s, s**2], -1))
    est = fit_estimator(Shop(), basis)
    est.save(path)
    assert_same_model(est, load(path, Shop(), basis=basis))
    for wrong in (skalp.FunctionBasis(lambda s: torch.cat([s, s**3], -1)), skalp.PolynomialBasis(3)):
        with pytest.raises(ValueError, match="not the basis"):
            load(path, Shop(), basis=wrong)


def test_state_in_a_closure_is_rejected_when_saving(path):
    class ClosureBasis(skalp.Basis):
        def fit(self, space, generator):
            shift = draw_normal(generator, 3)
            self.features_ = lambda s: (s + shift).sin()
            return self

        def transform(self, s):
            return self.features_(s)

    with pytest.raises(ValueError, match=r"basis_\.features_"):
        fit_estimator(Shop(), ClosureBasis()).save(path)
    assert not os.listdir(path.parent)


def test_a_built_in_problem_that_its_fields_do_not_describe_is_a_required_argument(path):
    class DoubledCostInventory(skalp.LostSalesInventory):
        def cost(self, s, a, w):
            return 2 * super().cost(s, a, w)

    modified = skalp.LostSalesInventory(1, discount=0.3)
    modified.noise = stats.poisson(2)
    histogram = skalp.LostSalesInventory(
        1, discount=0.3, demand=stats.rv_discrete(values=([1, 4], [0.5, 0.5]))
    )
    for mdp in (DoubledCostInventory(1, discount=0.3), modified, histogram):
        est = fit_estimator(mdp)
        est.save(path)
        with pytest.raises(ValueError, match=f"mdp=<{type(mdp).__name__}>"):
            load(path)
        assert_same_model(est, load(path, mdp))


def test_another_mdp_is_rejected(path):
    fit_estimator(Shop()).save(path)
    with pytest.raises(ValueError, match=r"not the MDP.*cost differs"):
        load(path, Shop(price=0.6))


def test_the_file_holds_plain_arrays_only(fitted, path):
    fitted.save(path)
    with np.load(path, allow_pickle=False) as file:
        assert {array.dtype.kind for array in file.values()} <= set("biuf")


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_rejected(fitted, path, fraction):
    fitted.save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        load(path)


def test_a_damaged_or_foreign_file_is_rejected(fitted, path):
    fitted.save(path)
    data = bytearray(path.read_bytes())
    data[200] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        load(path)
    for arrays in ({"x": np.ones(2)}, {"skalp": np.array([{}], dtype=object)}):
        with path.open("wb") as file:
            np.savez(file, **arrays)
        with pytest.raises(ValueError, match="not a skalp model"):
            load(path)


def test_a_newer_format_is_rejected(fitted, path):
    fitted.save(path)
    rewrite_header(path, lambda header: {"format": FORMAT + 1})
    with pytest.raises(ValueError, match="Upgrade skalp"):
        load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"estimator": "LangevinSampler"},
        {"mdp": ["object", "Path", ["dict", []], ["dict", []]]},
        {"mdp": ["distribution", "describe", ["list", []], ["dict", []]]},
    ],
)
def test_only_allowlisted_types_are_instantiated(fitted, path, change):
    fitted.save(path)
    rewrite_header(path, lambda header: {**header, **change})
    with pytest.raises(ValueError, match=r"does not build|not one of skalp's"):
        load(path)


def test_a_failed_save_preserves_the_existing_file(fitted, path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    fitted.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fitted.save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_save_errors_name_their_cause(fitted, path):
    class SubclassedALP(ConstraintViolationALP):
        pass

    with pytest.raises(NotFittedError):
        ConstraintViolationALP().save(path)
    with pytest.raises(FileNotFoundError, match=r"directory .* does not exist"):
        fitted.save(path / "deeper")
    with pytest.raises(TypeError, match="SubclassedALP"):
        SubclassedALP(max_iter=1).fit(Shop()).save(path)
