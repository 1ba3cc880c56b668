"""Opening a saved estimator."""

import os
from typing import Any

from .._estimator import validate_params
from .._tensors import without_autograd
from ..mdp import MDP
from ..saving import ModelFile
from .base import assign_fitted_attributes, read_device, unwrap_problem
from .constraint_violation import ConstraintViolationALP
from .sampled import SampledALP, SelfGuidedALP

_ESTIMATOR_TYPES = {kind.file_tag: kind for kind in (ConstraintViolationALP, SampledALP, SelfGuidedALP)}


@without_autograd
def load(path: str | os.PathLike, mdp: MDP | None = None, **params: Any) -> Any:
    """Open an estimator written by its ``save`` method. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like
    mdp : MDP, optional
        The fitted problem. A built-in one is rebuilt from the file; your own must be passed again.
    **params
        Parameters of the estimator, which replace the saved ones. Those that hold your own code (a basis,
        a sampler, a schedule) must be passed again. The model opens on the CPU unless ``device`` is given.

    Examples
    --------
    >>> import pathlib, skalp, tempfile
    >>> est = skalp.ConstraintViolationALP(random_state=0).fit(skalp.LostSalesInventory(1, discount=0.8))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     est.save(pathlib.Path(directory, "model.skalp"))
    ...     loaded = skalp.load(pathlib.Path(directory, "model.skalp"))
    >>> loaded.score() == est.score()
    True
    """
    file = ModelFile(path)
    given = {name for name, value in {**params, "mdp": mdp}.items() if value is not None}
    if missing := [f"{name}=<{kind}>" for name, kind in file.required_arguments.items() if name not in given]:
        raise ValueError(
            f"{path} does not hold your own code. Pass it again: load(path, {', '.join(missing)})."
        )
    if file.estimator_tag not in _ESTIMATOR_TYPES:
        raise ValueError(f"{path} holds a {file.estimator_tag}, which is not one of skalp's estimators.")
    estimator = _ESTIMATOR_TYPES[file.estimator_tag](**file.read_params()).set_params(**params)
    validate_params(estimator)
    fitted = file.read_model(unwrap_problem(mdp), estimator.basis, read_device(estimator.device))
    assign_fitted_attributes(estimator, fitted, file.read_history())
    return estimator
