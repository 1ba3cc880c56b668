"""What every scikit-learn object in skalp shares."""

from sklearn.base import BaseEstimator

from ._private_api import validate_parameter_constraints


class Configurable(BaseEstimator):
    """Parameters are stored as given, and checked on use against ``_parameter_constraints``."""

    _parameter_constraints: dict[str, list] = {}

    def _validate_params(self) -> None:
        validate_params(self)


def validate_params(instance: Configurable) -> None:
    params = instance.get_params(deep=False)
    constraints = {
        name: allowed for name, allowed in instance._parameter_constraints.items() if name in params
    }
    validate_parameter_constraints(constraints, params, caller_name=type(instance).__name__)
