"""Write saved models of the current format, and the results that they gave, for ``test_formats.py``.

Run ``python tests/saving/make_fixture.py`` after raising the format. Keep the files of released formats.
"""

import json
from pathlib import Path

import skalp
from skalp.saving.schema import FORMAT


def write_fixture(estimator, states, name):
    results = {
        "states": states,
        "coef": estimator.coef_.tolist(),
        "policy": estimator.policy(states).tolist(),
        "value": estimator.value(states).tolist(),
        "bounds": list(estimator.score()),
    }
    path = Path(__file__).parent / "formats" / f"{name}.skalp"
    estimator.save(path)
    path.with_suffix(".json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    # With so few features and so tight a tolerance, the model has a penalty and a network policy.
    estimator = skalp.ConstraintViolationALP(skalp.RandomSoftplusBasis(16), tol=0.0009, random_state=3)
    estimator.fit(skalp.PerishableInventory(dim=3, discount=0.8))
    assert estimator.fitted_model_.penalty is not None
    write_fixture(estimator, [[5, 5, 5], [-3, 0, 4], [0, 2.5, 0], [1, 1, 1], [10, 10, 10]], FORMAT)
    estimator = skalp.ConstraintViolationALP(random_state=0).fit(skalp.LostSalesInventory(2, discount=0.8))
    write_fixture(estimator, [[0, 0], [3, 5], [12, 8]], f"{FORMAT}-exact")
    estimator = skalp.ConstraintViolationALP(solver="grid", random_state=0)
    write_fixture(
        estimator.fit(skalp.BackloggedInventory(discount=0.5)), [[0], [2.5], [-3]], f"{FORMAT}-grid"
    )
