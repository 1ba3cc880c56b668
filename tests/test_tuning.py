import json
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from threadpoolctl import threadpool_info

import skalp
from skalp import Bounds, ConstraintViolationALP, GridSearch, RandomSoftplusBasis
from skalp.tuning import _limit_to_one_thread

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MDP = skalp.LostSalesInventory(1, discount=0.5)
CONTINUOUS_MDP = skalp.BackloggedInventory(discount=0.3, initial_state=[0])
GRID = {"lam": [0.01, 1.0], "eta": [0.1, 10.0]}
ONE_SPLIT = [([0], [0])]


def create_estimator(**params):
    return ConstraintViolationALP(RandomSoftplusBasis(8), max_iter=4, random_state=0).set_params(**params)


def assert_same_search(expected, actual):
    for column in ("lower", "upper", "rank_test_score"):
        assert_array_equal(expected.cv_results_[column], actual.cv_results_[column])
    assert expected.best_bounds_ == actual.best_bounds_


@pytest.fixture(scope="module")
def serial_search():
    return GridSearch(create_estimator(), GRID).fit(CONTINUOUS_MDP)


def test_grid_search_cv_selects_the_narrowest_bounds():
    grid = {"sampler": ["langevin", "uniform"], "basis__n_components": [1, 8]}
    search = GridSearchCV(create_estimator(), grid, cv=ONE_SPLIT).fit([MDP])
    widths = [create_estimator(**params).fit(MDP).score().width for params in search.cv_results_["params"]]
    assert_array_equal(search.cv_results_["mean_test_score"], np.negative(widths))
    assert search.best_estimator_.score().width == min(widths) < max(widths)


@pytest.mark.parametrize("solver", ["auto", "bundle", "psmd"])
def test_randomized_search_tunes_each_solver(solver):
    distribution = stats.loguniform(0.01, 1)
    distributions = {
        "lam": distribution,
        "eta": distribution,
        "sampler__n_steps": [2, 3],
        "basis__n_components": [4, 6],
    }
    search = RandomizedSearchCV(
        create_estimator(solver=solver), distributions, n_iter=3, cv=ONE_SPLIT, random_state=0
    )
    scores = search.fit([MDP]).cv_results_["mean_test_score"]
    assert np.isfinite(scores).all() and len(set(scores)) > 1
    assert search.best_estimator_.score().item() == scores.max()


@pytest.mark.parametrize("estimator_class", [skalp.SampledALP, skalp.SelfGuidedALP])
def test_grid_search_supports_the_sampled_estimators(estimator_class):
    search = GridSearch(estimator_class(random_state=0), {"basis__n_components": [1, 12]}).fit(MDP)
    assert search.best_params_ == {"basis__n_components": 12}


def test_a_large_negative_lower_bound_ranks_last():
    class StubALP(ConstraintViolationALP):
        def fit(self, mdp):
            return self

        def score(self, mdp=None, *, random_state=None):
            # lam=1 has the lowest policy cost, and a gap of about 100% relative to its larger endpoint.
            return {1: Bounds(-1e12, 100), 2: Bounds(10, 500), 3: Bounds(99, 101)}[self.lam]

    grid = {"lam": [1, 2, 3]}
    for search in (GridSearchCV(StubALP(), grid, cv=ONE_SPLIT), GridSearch(StubALP(), grid)):
        assert search.fit([MDP]).cv_results_["rank_test_score"].tolist() == [3, 2, 1]


def test_named_scorers_prefer_the_better_model():
    scoring = {"gap": skalp.gap_scorer, "lower": skalp.lower_bound_scorer, "cost": skalp.policy_cost_scorer}
    grid = {"basis__n_components": [1, 8]}
    search = GridSearchCV(
        create_estimator(max_iter=None), grid, scoring=scoring, refit="gap", cv=ONE_SPLIT
    ).fit([MDP])
    bounds = search.best_estimator_.score()
    for name, expected in {"gap": -bounds.gap, "lower": bounds.lower, "cost": -bounds.policy_cost}.items():
        worse_score, better_score = search.cv_results_[f"mean_test_{name}"]
        assert worse_score < better_score == expected


def test_results_load_into_pandas_and_match_the_best_candidate(serial_search):
    table = pd.DataFrame(serial_search.cv_results_)
    best = table.loc[serial_search.best_index_]
    assert len(table) == 4 and table.width.nunique() > 1
    assert (best.width, best.rank_test_score) == (table.width.min(), 1)
    assert serial_search.best_params_ == best.params == {"lam": best.param_lam, "eta": best.param_eta}
    assert serial_search.best_estimator_.lam == best.param_lam
    assert best.gap == Bounds(best.lower, best.upper).gap


def test_best_bounds_use_independent_random_numbers(serial_search):
    lower, upper = (serial_search.cv_results_[end][serial_search.best_index_] for end in ("lower", "upper"))
    assert serial_search.best_bounds_.upper != upper
    assert max(serial_search.best_bounds_.lower, lower) < min(serial_search.best_bounds_.upper, upper)


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0)])
def test_candidates_share_random_numbers(random_state):
    est = create_estimator(random_state=random_state)
    search = GridSearch(est, {"lam": [0.1, 0.1]}).fit(MDP)
    first, second = search.cv_results_["upper"]
    with _limit_to_one_thread():  # as for the candidates, since the thread count changes rounding error
        assert first == second == search.best_estimator_.score().upper
    assert est.random_state is random_state and not hasattr(est, "coef_")


def test_a_failed_candidate_is_recorded_and_the_search_continues():
    with pytest.warns(FitFailedWarning, match="'sampler' parameter"):
        search = GridSearch(create_estimator(), [{"sampler": ["gibbs", "mala"]}, {"lam": [0.5]}]).fit(MDP)
    table = pd.DataFrame(search.cv_results_)
    assert table.failed.tolist() == table.gap.isna().tolist() == [True, False, False]
    assert table.rank_test_score[0] == 3 and search.best_index_ > 0


def test_error_names_the_invalid_input():
    with pytest.raises(ValueError, match="lamda"):
        GridSearch(create_estimator(), [GRID, {"lamda": [1]}]).fit(MDP)
    with pytest.raises(TypeError, match="needs to be a list"):
        GridSearch(create_estimator(), {"lam": 1}).fit(MDP)
    with pytest.raises(TypeError, match=r"skalp\.MDP"):
        GridSearch(create_estimator(), GRID).fit("inventory")
    with pytest.raises(ValueError, match=r"(?s)All the 1 fits failed.*'lam' parameter"):
        GridSearch(create_estimator(), {"lam": [-1]}).fit(MDP)


def test_candidates_get_one_thread_and_the_setting_is_restored():
    thread_counts = set()

    class RecordingSampler(skalp.UniformSampler):
        def sample(self, *args, **kwargs):
            thread_counts.update(
                [torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())]
            )
            return super().sample(*args, **kwargs)

    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        pools = threadpool_info()
        GridSearch(create_estimator(sampler=RecordingSampler()), {"max_iter": [1]}).fit(MDP)
        assert (thread_counts, torch.get_num_threads(), threadpool_info()) == ({1}, 2, pools)
    finally:
        torch.set_num_threads(original_thread_count)


def test_threads_give_the_same_results(serial_search):
    with joblib.parallel_config(backend="threading"):
        assert_same_search(serial_search, clone(serial_search).set_params(n_jobs=2).fit(CONTINUOUS_MDP))


def test_a_dask_cluster_gives_the_same_results(serial_search, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            search = clone(serial_search).set_params(n_jobs=-1).fit(CONTINUOUS_MDP)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_same_search(serial_search, search)


def test_processes_give_the_same_results_for_an_mdp_defined_in_main(serial_search):
    code = f"""
import json, skalp
class CustomInventory(skalp.BackloggedInventory):
    def transition(self, s, a, w):
        return (s + a - w).clamp(-10, 10)
est = skalp.ConstraintViolationALP(skalp.RandomSoftplusBasis(8), max_iter=4, random_state=0)
search = skalp.GridSearch(est, {GRID}, n_jobs=2).fit(CustomInventory(discount=0.3, initial_state=[0]))
print(json.dumps([search.cv_results_["width"].tolist(), search.best_bounds_]))
"""
    output = subprocess.check_output([sys.executable, "-c", code])
    assert json.loads(output) == [
        serial_search.cv_results_["width"].tolist(),
        list(serial_search.best_bounds_),
    ]
