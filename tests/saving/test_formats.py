import json
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import skalp
from skalp._tensors import create_generator
from skalp.mdp import fingerprint
from skalp.saving.schema import FORMAT, OBJECT_TYPES

DIRECTORY = Path(__file__).parent / "formats"
NAMES = sorted(path.stem for path in DIRECTORY.glob("*.skalp"))


def test_every_format_has_a_file():
    assert set(NAMES) >= {str(version) for version in range(1, FORMAT + 1)}


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_file_gives_its_recorded_results(name):
    estimator = skalp.load(DIRECTORY / f"{name}.skalp")
    expected = json.loads((DIRECTORY / f"{name}.json").read_text())
    assert_array_equal(estimator.coef_, expected["coef"])
    assert_allclose(estimator.value(expected["states"]), expected["value"], rtol=1e-9)
    assert_allclose(estimator.policy(expected["states"]), expected["policy"], atol=1e-6)
    assert estimator.solver_ == (name.partition("-")[2] or "bundle")
    # The searches and the random numbers may differ from those of the saving version.
    bounds, (lower, upper) = estimator.score(), expected["bounds"]
    assert max(lower, bounds.lower) <= min(upper, bounds.upper)
    assert bounds.lower >= lower - 0.25 * (upper - lower) and bounds.upper <= upper + 0.25 * (upper - lower)


@pytest.mark.parametrize(("name", "has_penalty"), [("1", False), ("2", True), ("3", True)])
def test_migration_keeps_the_penalty_and_the_state_for_a_warm_start(name, has_penalty, tmp_path):
    migrated = skalp.load(DIRECTORY / f"{name}.skalp")
    migrated.save(tmp_path / "model.skalp")
    first, second = (
        estimator.fitted_model_ for estimator in (migrated, skalp.load(tmp_path / "model.skalp"))
    )
    last_record = migrated.history_[-1]
    assert first.solver_state == ("bundle", "stopped_early" not in last_record, last_record.get("usual_gap"))
    assert (first.penalty is not None) == (second.penalty is not None) == has_penalty
    for read in (lambda f: f.solver_state, lambda f: f.score_seed, lambda f: (f.penalty or f.alp).budget):
        assert read(first) == read(second)


def test_a_new_optional_member_of_the_fingerprint_leaves_old_files_readable(monkeypatch):
    get_structure = fingerprint._get_structure
    monkeypatch.setattr(
        fingerprint, "_get_structure", lambda m: get_structure(m) | {"horizon": torch.zeros(0)}
    )
    assert skalp.load(DIRECTORY / "1.skalp").solver_ == "bundle"
    monkeypatch.setattr(
        fingerprint, "_get_structure", lambda m: get_structure(m) | {"horizon": torch.ones(1)}
    )
    with pytest.raises(ValueError, match="its horizon differs"):
        skalp.load(DIRECTORY / "1.skalp")


def test_the_schema_lists_every_public_class_that_a_model_can_hold():
    bases = (skalp.Basis, skalp.MDP, skalp.Sampler, skalp.solvers.Solver)
    public = {kind for kind in vars(skalp).values() if isinstance(kind, type) and issubclass(kind, bases)}
    assert public - set(bases) <= {object_type.kind for object_type in OBJECT_TYPES.values()}


@pytest.mark.parametrize(
    "tag", [tag for tag in OBJECT_TYPES if tag.endswith("Basis") and tag != "FunctionBasis"]
)
def test_the_schema_lists_the_fitted_attributes_of_each_basis(tag):
    kind, attributes = OBJECT_TYPES[tag]
    basis = kind().fit(skalp.Box([0], [3], integer=True), create_generator(0))
    assert vars(basis).keys() - basis.get_params().keys() == set(attributes.values())
