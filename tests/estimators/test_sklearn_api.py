import copy
import pickle

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import estimator_checks

import skalp
from skalp import ConstraintViolationALP, LangevinSampler, RandomSoftplusBasis
from skalp.estimators.base import BaseALP

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MDP = skalp.LostSalesInventory(1, discount=0.5)
STATES = [[0], [3], [9]]
PUBLIC_CLASSES = [
    estimator_class
    for estimator_class in map(vars(skalp).get, skalp.__all__)
    if isinstance(estimator_class, type) and issubclass(estimator_class, BaseEstimator)
]
REQUIRED_ARGUMENTS = {
    skalp.FunctionBasis: [torch.sin],
    skalp.GridSearch: [ConstraintViolationALP(), {"lam": [1]}],
}
parametrize_estimators = pytest.mark.parametrize(
    "estimator_class",
    [estimator_class for estimator_class in PUBLIC_CLASSES if issubclass(estimator_class, BaseALP)],
)


def create_estimator(estimator_class):
    est = estimator_class(RandomSoftplusBasis(6), max_iter=3, random_state=0)
    return est.set_params(n_constraints=200) if "n_constraints" in est.get_params() else est


@pytest.mark.parametrize("estimator_class", PUBLIC_CLASSES)
def test_scikit_learns_checks_that_need_no_data(estimator_class):
    for check in (
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimator_tags_renamed,
        estimator_checks.check_valid_tag_types,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_mixin_order,
    ):
        check(estimator_class.__name__, estimator_class(*REQUIRED_ARGUMENTS.get(estimator_class, [])))


def test_repr_shows_only_what_was_changed():
    assert repr(ConstraintViolationALP()) == "ConstraintViolationALP()"
    est = ConstraintViolationALP(RandomSoftplusBasis(9), lam=2)
    assert repr(est) == "ConstraintViolationALP(basis=RandomSoftplusBasis(n_components=9), lam=2)"


def test_nested_parameters_resolve_names_to_objects():
    est = ConstraintViolationALP().set_params(basis__n_components=7, sampler="mala", sampler__step_size=0.1)
    assert (type(est.basis), type(est.sampler)) == (RandomSoftplusBasis, skalp.MALASampler)
    params = clone(est).get_params()
    assert (params["basis__n_components"], params["sampler__step_size"]) == (7, 0.1)
    with pytest.raises(ValueError, match=r"gibbs.*langevin"):
        est.set_params(sampler="gibbs", sampler__n_steps=2)
    with pytest.raises(ValueError, match="n_componets"):
        est.set_params(basis__n_componets=2)


@parametrize_estimators
def test_an_unfitted_estimator_raises_not_fitted_error(estimator_class):
    est = estimator_class()
    for method, *arguments in [
        (est.policy, [0]),
        (est.predict, [0]),
        (est.value, [0]),
        (est.score,),
        (est.evaluate, abs),
    ]:
        with pytest.raises(NotFittedError):
            method(*arguments)


@parametrize_estimators
def test_a_clone_is_unfitted_and_fits_the_same_coefficients(estimator_class):
    est = create_estimator(estimator_class)
    assert est.fit(MDP) is est
    duplicate = clone(est)
    assert not hasattr(duplicate, "coef_") and repr(duplicate) == repr(est)
    assert_array_equal(duplicate.fit([MDP]).coef_, est.coef_)


@parametrize_estimators
def test_pickles_and_copies_give_the_same_results(estimator_class):
    est = create_estimator(estimator_class).fit(MDP)
    for duplicate in (pickle.loads(pickle.dumps(est)), copy.deepcopy(est)):
        assert_array_equal(duplicate.policy(STATES), est.policy(STATES))
        assert_array_equal(duplicate.value(STATES), est.value(STATES))
        assert duplicate.score() == est.score()
    assert vars(pickle.loads(pickle.dumps(est.score()))) == vars(est.score())


@parametrize_estimators
def test_fit_does_not_modify_parameters(estimator_class):
    est = create_estimator(estimator_class)
    if estimator_class is ConstraintViolationALP:
        est.set_params(sampler=LangevinSampler(), solver=skalp.BundleSolver())
    parameters = est.get_params(deep=False)
    before = joblib.hash(parameters)
    est.fit(MDP).score()
    assert all(getattr(est, name) is value for name, value in parameters.items())
    assert joblib.hash(parameters) == before and est.basis_ is not est.basis


@parametrize_estimators
def test_fit_and_score_preserve_the_global_random_state(estimator_class):
    def hash_global_state():
        return joblib.hash([torch.get_rng_state().numpy(), np.random.get_state()])

    before = hash_global_state()
    create_estimator(estimator_class).fit(MDP).score()
    assert hash_global_state() == before


class InterruptingSampler(LangevinSampler):
    """Simulates Ctrl-C after ``n_iterations`` calls."""

    def __init__(self, n_iterations=0):
        super().__init__()
        self.n_iterations = n_iterations

    def sample(self, *args, **kwargs):
        self.n_iterations -= 1
        if self.n_iterations < 0:
            raise KeyboardInterrupt
        return super().sample(*args, **kwargs)


def test_interrupt_leaves_a_usable_model_that_warm_start_resumes():
    mdp = skalp.BackloggedInventory(discount=0.6, initial_state=[0])
    est = ConstraintViolationALP(RandomSoftplusBasis(16), sampler=InterruptingSampler(2), random_state=0)
    with pytest.warns(ConvergenceWarning, match="interrupted"):
        est.fit(mdp)
    interrupted_bounds, cold_start = est.score(), est.history_[0]
    assert est.n_iter_ == 2 and mdp.action_space.contains(est.policy([0]))

    est.set_params(sampler="langevin", warm_start=True).fit(mdp)
    resumed_bounds = est.score()
    assert est.history_[0]["n_constraints"] > cold_start["n_constraints"]
    assert resumed_bounds.width < interrupted_bounds.width
    assert max(interrupted_bounds.lower, resumed_bounds.lower) < min(
        interrupted_bounds.upper, resumed_bounds.upper
    )


def test_interrupt_before_the_first_iteration_keeps_the_previous_fit():
    est = create_estimator(ConstraintViolationALP).fit(MDP)
    bounds = est.score()
    with pytest.raises(KeyboardInterrupt):
        est.set_params(sampler=InterruptingSampler(0)).fit(MDP)
    assert est.score() == bounds
